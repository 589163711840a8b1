"""What replicas compute together, in NumPy: the meaning against which compiled collectives are checked."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.dialects.tf import attribute
from workbench.ir import Op
from workbench.kernels.arrays import require, widened
from workbench.kernels.numerics import flushing_denormals
from workbench.runtime.replicas import Combine, whole_groups
from workbench.runtime.rules import PerCore, Values, rule
from workbench.runtime.scopes import Scope

Tensor = NDArray[Any]
Exchange = Callable[..., Sequence[Tensor]]
"""From the op, each replica's input, and replica 0's other operands, to each replica's result."""

_REDUCERS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": np.add,
    "Mean": np.add,
    "Mul": np.multiply,
    "Min": np.minimum,
    "Max": np.maximum,
}


def collective(*names: str) -> Callable[[Exchange], Exchange]:
    def register(exchange: Exchange) -> Exchange:
        async def meet(op: Op, operands: Values, scope: Scope) -> Values:
            combine = partial(_exchange, exchange, op)
            if scope.replicas is None:
                return combine([operands])
            in_groups = partial(_exchange_in_groups, op, scope.replicas.count, combine)
            return [await scope.replicas.meet(scope.run.scheduler, op, scope.replica, operands, combine, in_groups)]

        rule(*names)(meet)
        return exchange

    return register


@rule("tf.XlaReplicaId")
def replica_id(op: Op, operands: Values, scope: Scope) -> Values:
    return [np.array(scope.replica, np.int32)]


@collective("tf.CrossReplicaSum", "tf.XlaAllReduce")
def all_reduce(op: Op, inputs: list[Tensor], groups: Tensor) -> list[Tensor]:
    return _by_group(inputs, groups, lambda members: [_reduced(members, op.get("reduce_op", "Add"))] * len(members))


@collective("tf.XlaReduceScatter")
def reduce_scatter(op: Op, inputs: list[Tensor], groups: Tensor, dimension: Tensor) -> list[Tensor]:
    def scatter(members: list[Tensor]) -> list[Tensor]:
        return np.split(_reduced(members, op["reduce_op"]), len(members), dimension.item())

    return _by_group(inputs, groups, scatter)


@collective("tf.AllToAll")
def all_to_all(op: Op, inputs: list[Tensor], groups: Tensor) -> list[Tensor]:
    def swap(members: list[Tensor]) -> list[Tensor]:
        require(op["split_count"] == len(members), f"split_count is {op['split_count']} in a group of {len(members)}")
        return _swapped(members, op["split_dimension"], op["concat_dimension"])

    return _by_group(inputs, groups, swap)


@collective("tf.CollectivePermute")
def permute(op: Op, inputs: list[Tensor], pairs: Tensor) -> list[Tensor]:
    require(pairs.ndim == 2 and pairs.shape[1] == 2, "the pairs must be a matrix of two columns")
    require(((pairs >= 0) & (pairs < len(inputs))).all(), f"the pairs {pairs.tolist()} name a missing replica")
    sources = {target: source for source, target in pairs.tolist()}
    return [inputs[sources[index]] if index in sources else np.zeros_like(own) for index, own in enumerate(inputs)]


@rule("tf.CollectiveAssignGroupV2")
def assign_group(op: Op, operands: Values, scope: Scope) -> Values:
    groups, member, base_key = map(np.asarray, operands)
    if groups.ndim != 2 or member.size != 1 or len(places := np.argwhere(groups == member)) != 1:
        raise op.error(f"does not find {member.tolist()} once in the groups {groups.tolist()}")
    return [np.array(groups.shape[1], np.int32), np.array(base_key + places[0, 0], np.int32)]


@collective("tf.CollectiveReduceV2", "tf.CollectiveReduceScatterV2")
def reduce_by_key(op: Op, inputs: list[Tensor], groups: Tensor) -> list[Tensor]:
    def combine(members: list[Tensor]) -> list[Tensor]:
        total = _reduced(members, op["merge_op"])
        total = _divided(total, len(members)) if attribute(op, "final_op") == "Div" else total
        return np.split(total, len(members)) if "Scatter" in op.name else [total] * len(members)

    return _by_group(inputs, groups, combine)


@collective("tf.CollectiveGatherV2")
def gather_by_key(op: Op, inputs: list[Tensor], groups: Tensor) -> list[Tensor]:
    return _by_group(inputs, groups, lambda members: [np.concatenate(members)] * len(members))


@collective("tf.CollectiveAllToAllV2")
def all_to_all_by_key(op: Op, inputs: list[Tensor], groups: Tensor) -> list[Tensor]:
    return _by_group(inputs, groups, lambda members: _swapped(members, 0, 0))


def _exchange(exchange: Exchange, op: Op, operands: list[Values]) -> Sequence[Tensor]:
    if isinstance(operands[0][0], PerCore):
        return _exchange_shards(exchange, op, operands)
    inputs = [np.asarray(own[0]) for own in operands]
    if len(shapes := dict.fromkeys(own.shape for own in inputs)) > 1:
        raise op.error(f"needs one shape in all replicas, but gets {' and '.join(str(list(own)) for own in shapes)}")
    try:
        others = [_groups_by_key(operands)] if op.name.endswith("V2") else map(np.asarray, operands[0][1:])
        return exchange(op, inputs, *others)
    except (ValueError, IndexError, TypeError) as problem:
        raise op.error(f"failed in {len(inputs)} replicas: {problem}") from None


def _exchange_in_groups(op: Op, count: int, combine: Combine, present: Mapping[int, Values]) -> dict[int, Any]:
    """Return the results of the replicas whose whole group is `present`, of `count` replicas."""
    listed = np.asarray(next(iter(present.values()))[1])
    if op.name.endswith("V2"):
        keys = {replica: np.asarray(own[2]).item() for replica, own in sorted(present.items())}
        sizes = Counter(keys.values())
        members = [replica for replica, key in keys.items() if sizes[key] == listed.item()]
        return dict(zip(members, combine([present[member] for member in members]), strict=True)) if members else {}
    is_grouped = op.name != "tf.CollectivePermute" and listed.ndim == 2 and sorted(listed.flat) == list(range(count))
    return whole_groups(listed.tolist(), combine, present) if is_grouped else {}


def _exchange_shards(exchange: Exchange, op: Op, operands: list[Values]) -> list[Any]:
    """Each core exchanges with its peers in the other replicas, unless the op reduces over cores as well."""
    cores = range(len(operands[0][0]))
    by_core = [_exchange(exchange, op, [[own[0][core], *own[1:]] for own in operands]) for core in cores]
    by_replica = [list(shards) for shards in zip(*by_core, strict=True)]
    if op.get("mode") == "CrossReplicaAndPartition":
        return [_reduced(shards, op["reduce_op"]) for shards in by_replica]
    return [PerCore(shards) for shards in by_replica]


def _groups_by_key(operands: list[Values]) -> Tensor:
    """The V2 ops give a group's size and key in place of its members."""
    groups: dict[int, list[int]] = {}
    for replica, own in enumerate(operands):
        groups.setdefault(np.asarray(own[2]).item(), []).append(replica)
    size = np.asarray(operands[0][1]).item()
    require(all(len(group) == size for group in groups.values()), f"the groups {groups} are not of size {size}")
    return np.array(list(groups.values()))


def _by_group(inputs: list[Tensor], groups: Tensor, combine: Callable[[list[Tensor]], list[Tensor]]) -> list[Tensor]:
    groups = groups if groups.size else np.arange(len(inputs))[None]
    is_partition = groups.ndim == 2 and sorted(groups.flat) == list(range(len(inputs)))
    require(is_partition, f"the groups {groups.tolist()} must name each replica once")
    results: dict[int, Tensor] = {}
    for group in groups.tolist():
        results.update(zip(group, combine([inputs[replica] for replica in group]), strict=True))
    return [results[replica] for replica in range(len(inputs))]


def _reduced(members: list[Tensor], kind: str) -> Tensor:
    require(kind in _REDUCERS, f"'{kind}' is none of {', '.join(_REDUCERS)}")
    with flushing_denormals():
        total = np.asarray(reduce(_REDUCERS[kind], map(widened, members)))
        return (_divided(total, len(members)) if kind == "Mean" else total).astype(members[0].dtype)


def _divided(total: Tensor, count: int) -> Tensor:
    return np.asarray(total / count).astype(total.dtype)


def _swapped(members: list[Tensor], split: int, concatenate: int) -> list[Tensor]:
    pieces = [np.split(member, len(members), split) for member in members]
    return [np.concatenate(received, concatenate) for received in zip(*pieces, strict=True)]
