"""Evaluating collectives on the host: the replicas rendezvous, and the op's definition combines their operands."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from workbench.dialects.tf import operand_groups
from workbench.ir import Op
from workbench.ops.evaluate import errors_at
from workbench.ops.interfaces import Exchange, OnEachReplica
from workbench.ops.tf.collectives import reduced
from workbench.runtime.replicas import whole_groups
from workbench.runtime.rules import PerCore, Values, rule
from workbench.runtime.scopes import Scope


@rule(*OnEachReplica.names())
def compute_on_replica(op: Op, operands: Values, scope: Scope) -> Values:
    with errors_at(op, operands):
        return OnEachReplica.cast(op).compute(scope.replica, *map(np.asarray, operands))


@rule(*Exchange.names())
async def exchange(op: Op, operands: Values, scope: Scope) -> Values:
    combine = partial(_combine, op)
    if scope.replicas is None:
        return combine([operands])
    in_groups = partial(_combine_whole_groups, op, scope.replicas.count)
    return [await scope.replicas.rendezvous(scope.run.scheduler, op, scope.replica, operands, combine, in_groups)]


def _combine_whole_groups(op: Op, count: int, present: Mapping[int, Values]) -> dict[int, Any]:
    """Return the results of those of `count` replicas whose whole group is `present`."""
    groups = operand_groups(op)
    listed = np.asarray(next(iter(present.values()))[1])
    if "group_key" in groups:
        keys = {replica: np.asarray(own[2]).item() for replica, own in sorted(present.items())}
        sizes = Counter(keys.values())
        members = [replica for replica, key in keys.items() if sizes[key] == listed.item()]
        return dict(zip(members, _combine(op, [present[member] for member in members]), strict=True)) if members else {}
    is_grouped = "group_assignment" in groups and listed.ndim == 2 and sorted(listed.flat) == list(range(count))
    return whole_groups(listed.tolist(), partial(_combine, op), present) if is_grouped else {}


def _combine(op: Op, operands: list[Values]) -> Sequence[Any]:
    if isinstance(operands[0][0], PerCore):
        return _combine_shards(op, operands)
    arrays = [[np.asarray(operand) for operand in own] for own in operands]
    if len(shapes := dict.fromkeys(own[0].shape for own in arrays)) > 1:
        raise op.error(f"needs one shape in all replicas, but gets {' and '.join(str(list(own)) for own in shapes)}")
    with errors_at(op, arrays[0]):
        return Exchange.cast(op).combine(op, arrays)


def _combine_shards(op: Op, operands: list[Values]) -> list[Any]:
    """Each core exchanges with its peers in the other replicas, unless the op reduces over cores as well."""
    cores = range(len(operands[0][0]))
    by_core = [_combine(op, [[own[0][core], *own[1:]] for own in operands]) for core in cores]
    by_replica = [list(shards) for shards in zip(*by_core, strict=True)]
    if op.get("mode") == "CrossReplicaAndPartition":
        return [reduced(op, shards) for shards in by_replica]
    return [PerCore(shards) for shards in by_replica]
