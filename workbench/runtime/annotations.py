"""TPU annotations before any pass has formed clusters from them: an annotated op runs once in each replica."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from workbench.dialects.tf.replication import METADATA, REPLICATED_INPUT, REPLICATED_OUTPUT
from workbench.ir import Function, Op, Value, WorkbenchError
from workbench.runtime.padding import padding_maps, trimmed
from workbench.runtime.replicas import PerReplica, Replicas, in_replica
from workbench.runtime.rules import Rule, Values, rule
from workbench.runtime.scheduling import Job
from workbench.runtime.scopes import Scope, Settings

_CLUSTER_ATTRIBUTES = ("_replication_info", "_tpu_replicate")


class Annotations:
    """What the annotations of one function say."""

    def __init__(self, function: Function, settings: Settings) -> None:
        describing = [op for op in function.walk(METADATA, "tf_device.launch_func") if _cluster_of(op)]
        self.counts = {_cluster_of(op): op.require("num_replicas", int) for op in describing if "num_replicas" in op}
        inputs = list(function.walk(REPLICATED_INPUT))
        self.paddings: dict[Op, list[tuple[int, Op]]] = {}
        """For a padded input, each padded dimension and the input that gives its real size."""
        for metadata in (op for op in describing if op.name == METADATA and op.get("padding_map")):
            own = {op.get("index"): op for op in inputs if _feeds(op, _cluster_of(metadata))}
            sizes = {op.get("index"): op for op in inputs} | own
            for padded, dimension, size in padding_maps(metadata):
                if padded in own and size in sizes:
                    self.paddings.setdefault(own[padded], []).append((dimension, sizes[size]))
        widths = [*self.counts.values(), *(len(op.operands) for op in inputs)]
        self.have_effect = bool(self.paddings) or max(widths, default=1) > 1

    def adapt(self, op: Op, plain: Rule, operands: Sequence[Value]) -> tuple[Rule, Sequence[Value]]:
        """The rule for `op` in this function, and the values that the rule takes."""
        if op in self.paddings:
            sizes = [size for _, source in self.paddings[op] for size in source.operands]
            return partial(_padded_input, self.paddings[op]), [*operands, *sizes]
        if op.name in (REPLICATED_INPUT, REPLICATED_OUTPUT, METADATA):
            return plain, operands
        name = _cluster_of(op)
        return partial(_in_each_replica, plain, name, self.counts.get(name)), operands


@rule(REPLICATED_INPUT)
def replicated_input(op: Op, operands: Values, scope: Scope) -> Values:
    return operands if len(operands) == 1 else [PerReplica(operands)]


@rule(REPLICATED_OUTPUT)
def replicated_output(op: Op, operands: Values, scope: Scope) -> Values:
    return operands[0] if isinstance(operands[0], PerReplica) else [operands[0]] * len(op.results)


@rule(METADATA)
def replicate_metadata(op: Op, operands: Values, scope: Scope) -> Values:
    return []


@rule("tf.TPUCompilationResult")
def compilation_result(op: Op, operands: Values, scope: Scope) -> Values:
    return [np.array(b"", object)]


async def _in_each_replica(plain: Rule, name: str, count: int | None, op: Op, operands: Values, scope: Scope) -> Values:
    captured = {value: scope.frame[value] for value in op.captured_values()} if name and op.regions else {}
    spread = [value for value in (*operands, *captured.values()) if isinstance(value, PerReplica)]
    count = count or (len(spread[0]) if spread else 1)
    if scope.replicas is not None or (count == 1 and not spread):
        return await _apply(plain, op, operands, scope)
    # Ops between an input and its cluster have no annotation, and neither has what tf-tpu-rewrite makes.
    replicas = scope.clusters.setdefault(name, Replicas(count)) if name else Replicas(count)
    for values in spread:
        if len(values) != count:
            raise op.error(f"runs in {count} replicas, but has an input that is replicated {len(values)} times")
        replicas.hand_out(values)

    def job(replica: int) -> Job[Values]:
        frame = (captured or scope.frame) if op.regions else {}
        frame = {value: in_replica(held, replica) for value, held in frame.items()}
        own = replace(scope, frame=frame, replicas=replicas, replica=replica)
        return _apply(plain, op, [in_replica(value, replica) for value in operands], own)

    outcomes = await scope.run.scheduler.gather(map(job, range(count)))
    return [PerReplica(values) for values in zip(*outcomes, strict=True)]


async def _apply(plain: Rule, op: Op, operands: Values, scope: Scope) -> Values:
    try:
        results = plain(op, operands, scope)
    except WorkbenchError as error:
        scope.add_replica(error)
        raise
    values: Values = await results if inspect.iscoroutine(results) else results
    return values


def _padded_input(paddings: list[tuple[int, Op]], op: Op, operands: Values, scope: Scope) -> Values:
    count = len(op.operands)
    values, rest = operands[:count], operands[count:]
    for dimension, source in paddings:
        sizes, rest = rest[: len(source.operands)], rest[len(source.operands) :]
        values = [trimmed(op, value, dimension, sizes[index % len(sizes)]) for index, value in enumerate(values)]
    return replicated_input(op, values, scope)


def _cluster_of(op: Op) -> str:
    return next((str(op[name]) for name in _CLUSTER_ATTRIBUTES if op.get(name)), "")


def _feeds(replicated: Op, cluster: str) -> bool:
    parent = replicated.parent
    outside = parent.users if parent and parent.name == "tf_executor.island" else []
    return any(_cluster_of(user) == cluster for user in (*replicated.users, *outside))
