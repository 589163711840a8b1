"""Evaluating collectives on the host: the replicas rendezvous, and the op's definition combines their operands."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from workbench.ir import Op
from workbench.ops.evaluate import errors_at
from workbench.ops.interfaces import Exchange, OnEachReplica
from workbench.ops.tf.collectives import reduced
from workbench.runtime.rules import PerCore, Values, rule
from workbench.runtime.scopes import Scope


@rule(OnEachReplica)
def compute_on_replica(op: Op, operands: Values, scope: Scope) -> Values:
    with errors_at(op, operands):
        return OnEachReplica.cast(op).compute(scope.replica, *map(np.asarray, operands))


@rule(Exchange)
async def exchange(op: Op, operands: Values, scope: Scope) -> Values:
    if scope.replicas is None:
        return [_combine_whole_groups(op, 1, {0: operands})[0]]
    combine = partial(_combine_whole_groups, op, scope.replicas.count)
    return [await scope.replicas.rendezvous(scope.run.scheduler, op, scope.replica, operands, combine)]


def _combine_whole_groups(op: Op, count: int, present: Mapping[int, Values]) -> dict[int, Any]:
    """Return the results of those of `count` replicas whose whole group is `present`."""
    inputs = [own[0][0] if isinstance(own[0], PerCore) else own[0] for _, own in sorted(present.items())]
    if len(shapes := dict.fromkeys(map(np.shape, inputs))) > 1:
        raise op.error(f"needs one shape in all replicas, but gets {' and '.join(str(list(own)) for own in shapes)}")
    with errors_at(op, present[min(present)]):
        groups = [group for group in Exchange.cast(op).groups(op, present, count) if present.keys() >= set(group)]
    results: dict[int, Any] = {}
    for group in groups:
        results.update(zip(group, _combine(op, [present[member] for member in group]), strict=True))
    return results


def _combine(op: Op, operands: list[Values]) -> Sequence[Any]:
    if isinstance(operands[0][0], PerCore):
        return _combine_shards(op, operands)
    arrays = [[np.asarray(operand) for operand in own] for own in operands]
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
