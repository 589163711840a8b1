"""Ops that involve the other replicas.

Each has its meaning in NumPy and its StableHLO, which share no code, so that each is a check on the other.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from workbench.dialects import tf
from workbench.dialects.stablehlo import constant, core_count, replica_count, replica_id, struct
from workbench.ir import I1, I64, Block, Builder, Dense, Op, Shape, TensorType, Type, Value
from workbench.ops.arrays import Constant, axis_of, require, widened
from workbench.ops.definition import VALUE, Lowering, define
from workbench.ops.interfaces import Exchange, OnEachReplica, Stateful
from workbench.ops.numerics import flushing_denormals
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_first, replaced, scalars

Operands = tuple[Value, ...]
ByReplica = Sequence[Sequence[Constant]]
WithinGroup = Callable[..., list[Constant]]
"""From the op, the inputs of a group's members and the op's further operands, to the members' results."""

_REDUCERS = {"Add": "add", "Mean": "add", "Mul": "multiply", "Min": "minimum", "Max": "maximum"}
"""NumPy and StableHLO have the same names for them."""
_NEEDED: Sequence[str] = ("group_assignment", "group_size", "scatter_dimension")
_BOOLEAN_REDUCERS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}


def _define_grouped(name: str, meaning: WithinGroup, lower: Lowering, shape: Callable[..., Shape | None]) -> None:
    """Define an exchange within groups of replicas. The op lists the groups, or gives a group's size and key."""

    def combine(op: Op, operands: ByReplica) -> list[Constant]:
        return meaning(op, [own[0] for own in operands], *(() if _is_keyed(op) else operands[0][2:]))

    operands = (tf.facts(name) or tf.OpFacts()).operands
    needs = {operand: VALUE for operand in operands if operand in _NEEDED}
    # Ordering tokens, where an op has them, take the place of the order that all keyed collectives share.
    order = Stateful("collective", instance=lambda op: None if any(map(tf.is_resource, op.operand_types)) else "")
    traits = [Exchange(combine, _groups), *[order] * ("group_key" in operands)]
    define(name, traits=traits, needs=needs, shape=shape, lower=lower)


def _is_keyed(op: Op) -> bool:
    return "group_key" in tf.operand_groups(op)


def _checked(groups: Constant, replicas: int) -> Constant:
    """One row of replicas for each group. XLA ends the process unless they hold each replica once."""
    if groups.size == 0:
        return np.arange(replicas)[None]
    is_partition = groups.ndim == 2 and sorted(groups.flat) == list(range(replicas))
    require(is_partition, f"the replica groups {groups.tolist()} must hold each of {replicas} replicas once")
    return groups


def _groups(op: Op, present: Mapping[int, Sequence[Any]], replicas: int) -> list[list[int]]:
    given = np.asarray(next(iter(present.values()))[1])
    if not _is_keyed(op):
        return list(_checked(given, replicas).tolist())
    groups: dict[int, list[int]] = {}
    for replica, (_, _, key, *_) in sorted(present.items()):
        groups.setdefault(key.item(), []).append(replica)
    whole = [group for group in groups.values() if len(group) == given.item()]
    require(len(whole) == len(groups) or len(present) < replicas, f"the groups {groups} are not of size {given.item()}")
    return whole


def _known(op: Op, index: int) -> Constant:
    array = tf.constant_value(op.operands[index])
    assert array is not None
    return array


def _compiled_groups(op: Op) -> Constant:
    replicas = replica_count(op)
    if not _is_keyed(op):
        groups = _known(op, 1)
    elif assignment := op.operands[2].producer("tf.CollectiveAssignGroupV2"):
        groups = _known(assignment, 0)
    else:
        groups = np.arange(min(_known(op, 1).item(), replicas + 1))[None]
    return _checked(groups, replicas)


def _resized(shape: Shape, count: int | None, split: int | None = None, joined: int | None = None) -> Shape:
    """`shape` with one axis split among `count` replicas, and one joined from them."""
    if split is not None:
        size = shape[split]
        require(
            not (size and count and size % count), f"dimension {split} does not split evenly among {count} replicas"
        )
        shape = replaced(shape, split, None if size is None or not count else size // count)
    if joined is not None:
        size = shape[joined]
        shape = replaced(shape, joined, None if size is None or not count else size * count)
    return shape


def _retyped(value: Value, groups: Constant, split: int | None = None, joined: int | None = None) -> Type:
    return TensorType(_resized(value.type.shape or (), groups.shape[1], split, joined), value.type.element)


def _of_same_rank(x: Partial, *others: object) -> Shape | None:
    return x.shape and (None,) * len(x.shape)


# Reductions


def _reduction(op: Op) -> tuple[str, bool]:
    """The name of the op's reducer, and whether the total is then divided by the group's size."""
    kind = op.get("reduce_op") or op.get("merge_op", "Add")
    require(kind in _REDUCERS, f"it cannot reduce by '{kind}', only by {', '.join(_REDUCERS)}")
    return _REDUCERS[kind], kind == "Mean" or op.get("final_op") == "Div"


def reduced(op: Op, members: Sequence[Constant]) -> Constant:
    reducer, is_mean = _reduction(op)
    with flushing_denormals():
        total = reduce(getattr(np, reducer), map(widened, members))
        return np.asarray(total / len(members) if is_mean else total).astype(members[0].dtype)


def _lower_reduction(builder: Builder, op: Op, name: str, value: Value, type_: Type, **attributes: object) -> Value:
    (reducer, is_mean), groups = _reduction(op), _compiled_groups(op)
    scalar = TensorType((), type_.element)
    body = Block([scalar, scalar])
    inner = Builder.at_end(body, op)
    combiner = _BOOLEAN_REDUCERS[reducer] if type_.element is I1 else reducer
    inner.op("stablehlo.return", [inner.value(f"stablehlo.{combiner}", body.arguments, scalar)])
    total = builder.op(name, [value], [type_], {**attributes, "replica_groups": Dense(groups, I64)}, [body]).result
    if not is_mean:
        return total
    return builder.value("stablehlo.divide", [total, constant(builder, Dense(groups.shape[1], type_))], type_)


def _all_reduce(op: Op, members: list[Constant]) -> list[Constant]:
    return [reduced(op, members)] * len(members)


def _lower_all_reduce(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    attributes = {}
    if op.get("mode") == "CrossReplicaAndPartition" and core_count(op) > 1:
        # Having a channel is what brings in the other cores. `xla-legalize-tf` numbers them.
        attributes["channel_handle"] = struct("channel_handle", handle=1, type=1)
    return [_lower_reduction(builder, op, "stablehlo.all_reduce", operands[0], operands[0].type, **attributes)]


def _reduce_scatter(op: Op, members: list[Constant], axis: Constant | int = 0) -> list[Constant]:
    return np.split(reduced(op, members), len(members), int(axis))


def _lower_reduce_scatter(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    value = operands[0]
    axis = axis_of(0 if _is_keyed(op) else _known(op, 2), value.type.rank or 0)
    type_ = _retyped(value, _compiled_groups(op), split=axis)
    return [_lower_reduction(builder, op, "stablehlo.reduce_scatter", value, type_, scatter_dimension=axis)]


for _name in "tf.CrossReplicaSum", "tf.XlaAllReduce", "tf.CollectiveReduceV2":
    _define_grouped(_name, _all_reduce, _lower_all_reduce, like_first)
for _name in "tf.XlaReduceScatter", "tf.CollectiveReduceScatterV2":
    _define_grouped(_name, _reduce_scatter, _lower_reduce_scatter, _of_same_rank)
define("tf.CollectiveReduce", shape=like_first)
define("tf.NcclAllReduce", traits=[Stateful("nccl", instance=["device"])], shape=like_first)


# Moving values between replicas


def _all_gather(op: Op, members: list[Constant]) -> list[Constant]:
    return [np.concatenate(members)] * len(members)


def _lower_all_gather(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    value, groups = operands[0], _compiled_groups(op)
    type_ = _retyped(value, groups, joined=axis_of(0, value.type.rank or 0))
    attributes = {"all_gather_dim": 0, "replica_groups": Dense(groups, I64)}
    return [builder.value("stablehlo.all_gather", [value], type_, attributes)]


def _all_to_all_axes(op: Op, rank: int, group_size: int) -> tuple[int, int]:
    count = op.get("split_count", group_size)
    require(count == group_size, f"it splits into {count} parts, but its groups have {group_size} replicas")
    return axis_of(op.get("split_dimension", 0), rank), axis_of(op.get("concat_dimension", 0), rank)


def _all_to_all(op: Op, members: list[Constant]) -> list[Constant]:
    split, joined = _all_to_all_axes(op, members[0].ndim, len(members))
    pieces = [np.split(member, len(members), split) for member in members]
    return [np.concatenate(received, joined) for received in zip(*pieces, strict=True)]


def _all_to_all_shape(
    x: Partial, groups: Partial, *, split_count: int, split_dimension: int, concat_dimension: int
) -> Shape | None:
    if x.shape is None:
        return None
    return _resized(
        x.shape, split_count, *(axis_of(axis, len(x.shape)) for axis in (split_dimension, concat_dimension))
    )


def _lower_all_to_all(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    value, groups = operands[0], _compiled_groups(op)
    split, joined = _all_to_all_axes(op, value.type.rank or 0, groups.shape[1])
    attributes = {
        "split_dimension": split,
        "concat_dimension": joined,
        "split_count": groups.shape[1],
        "replica_groups": Dense(groups, I64),
    }
    return [builder.value("stablehlo.all_to_all", [value], _retyped(value, groups, split, joined), attributes)]


def _checked_pairs(pairs: Constant, replicas: int) -> Constant:
    is_sound = pairs.ndim == 2 and pairs.shape[1] == 2 and ((pairs >= 0) & (pairs < replicas)).all()
    rule = f"(source, target) pairs of its {replicas} replicas, with each at most once on either side"
    require(
        is_sound and all(len(set(side)) == len(pairs) for side in pairs.T), f"it needs {rule}, not {pairs.tolist()}"
    )
    return pairs


def _permute(op: Op, operands: ByReplica) -> list[Constant]:
    received = {target: operands[source][0] for source, target in _checked_pairs(operands[0][1], len(operands))}
    return [received.get(replica, np.zeros_like(own[0])) for replica, own in enumerate(operands)]


def _lower_permute(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    attributes = {"source_target_pairs": Dense(_checked_pairs(_known(op, 1), replica_count(op)), I64)}
    return [builder.value("stablehlo.collective_permute", operands[:1], operands[0].type, attributes)]


_define_grouped("tf.CollectiveGatherV2", _all_gather, _lower_all_gather, _of_same_rank)
_define_grouped("tf.AllToAll", _all_to_all, _lower_all_to_all, _all_to_all_shape)
_define_grouped("tf.CollectiveAllToAllV2", _all_to_all, _lower_all_to_all, like_first)
define(
    "tf.CollectivePermute",
    traits=[Exchange(_permute)],
    needs={"source_target_pairs": VALUE},
    shape=like_first,
    lower=_lower_permute,
)


# A replica's own place


def _replica_id(replica: int) -> list[Constant]:
    return [np.array(replica, np.int32)]


def _lower_replica_id(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    return [builder.value("stablehlo.convert", [replica_id(builder)], TensorType((), op.result.type.element))]


def _assign_group(replica: int, groups: Constant, member: Constant, base_key: Constant) -> list[Constant]:
    places = np.argwhere(groups == member) if groups.ndim == 2 and member.size == 1 else np.empty(0)
    require(len(places) == 1, f"{member.tolist()} is not once in the groups {groups.tolist()}")
    return [np.array(groups.shape[1], np.int32), np.array(base_key + places[0, 0], np.int32)]


def _lower_assign_group(builder: Builder, op: Op, operands: Operands) -> list[Value]:
    """The key means nothing to XLA: a collective that is given it looks up the groups here."""
    return [constant(builder, Dense(_known(op, 0).shape[-1], op.results[0].type.element)), operands[2]]


define("tf.XlaReplicaId", traits=[OnEachReplica(_replica_id)], shape=scalars, lower=_lower_replica_id)
define(
    "tf.CollectiveAssignGroupV2",
    traits=[OnEachReplica(_assign_group)],
    needs={"group_assignment": VALUE},
    lower=_lower_assign_group,
)
