"""Evaluating ops, blocks and functions. What does not depend on values is worked out once."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from workbench.dialects.tf_executor import Graph, Island, is_control
from workbench.dialects.tf_executor.parallel_ids import parallel_branches
from workbench.ir import Block, Function, Module, Op, Value, WorkbenchError
from workbench.passes.outside_compilation.markers import MAP_MARKER
from workbench.runtime.annotations import Annotations
from workbench.runtime.mapped_ops import on_each_shard
from workbench.runtime.replicas import in_replica
from workbench.runtime.rules import Rule, Values, call_kernel, find_rule
from workbench.runtime.scopes import Scope, Settings

_CALLS_PER_STACK = 32
"""Each call takes several of Python's frames, so after this many the next begins on a new stack."""
_MOST_RECURSIVE_CALLS = 500


class Step(NamedTuple):
    op: Op
    rule: Rule
    may_wait: bool
    operands: Sequence[Value]
    results: Sequence[Value]
    copy: tuple[str, int] | None
    """The replicate op and the replica for which export copied the op."""
    device: str

    def inputs(self) -> list[Value]:
        return [*self.operands, *(self.op.captured_values() if self.op.regions else ())]


class Plan(NamedTuple):
    steps: list[tuple[Step, list[Value]]]
    """Each with the values that nothing needs after it."""
    returned: Sequence[Value]


def step_for(op: Op, annotations: Annotations | None, settings: Settings) -> Step:
    results = [result for result in op.results if not is_control(result)]
    if isinstance(op, Island) and (wrapped := op.wrapped):
        op = wrapped
    rule = find_rule(op) or call_kernel
    if settings.interceptor is not None:
        rule = settings.interceptor(rule)
    operands: Sequence[Value] = [operand for operand in op.operands if not is_control(operand)]
    if MAP_MARKER in op and not inspect.iscoroutinefunction(rule):
        rule = partial(on_each_shard, rule)
    if annotations is not None:
        rule, operands = annotations.adapt(op, rule, operands)
    may_wait = inspect.iscoroutinefunction(rule)
    copies = [(group, int(own)) for group, own in parallel_branches(op).items() if group[0] == "r" and own.isdecimal()]
    device = op.get("device") if may_wait and isinstance(op.get("device"), str) else ""
    return Step(op, rule, may_wait, operands, results, copies[-1] if copies else None, device)


def annotations_around(block: Block, settings: Settings) -> Annotations | None:
    holder = block.parent
    function = holder if holder is None or isinstance(holder, Function) else holder.enclosing(Function)
    annotations = settings.prepared(Annotations, function) if function else None
    return annotations if annotations and annotations.have_effect else None


def perform(step: Step, scope: Scope) -> None:
    """Evaluate a step that never waits."""
    if step.copy:
        scope = _placed(step, scope)
    try:
        results = step.rule(step.op, [scope.frame[operand] for operand in step.operands], scope)
    except WorkbenchError as error:
        scope.add_replica(error)
        raise
    _store(step, results, scope)


async def perform_waiting(step: Step, scope: Scope) -> None:
    if step.copy or step.device:
        scope = _placed(step, scope)
    _store(step, await step.rule(step.op, [scope.frame[operand] for operand in step.operands], scope), scope)


async def evaluate_block(block: Block, arguments: Values, scope: Scope) -> Values:
    """The values that `block` ends with."""
    settings, frame = scope.run.settings, scope.frame
    plan = settings.prepared(_plan, block)
    if len(arguments) != len(block.arguments):
        assert block.parent is not None
        raise block.parent.error(f"has a body of {len(block.arguments)} arguments, which is given {len(arguments)}")
    frame.update(zip(block.arguments, arguments, strict=True))
    for step, finished in plan.steps:
        if step.may_wait:
            await perform_waiting(step, scope)
        else:
            perform(step, scope)
        for value in finished:
            del frame[value]
    return [frame[value] for value in plan.returned]


async def call(function: Function, arguments: Values, scope: Scope) -> Values:
    if function.is_declaration:
        raise function.error(f"declares @{function.symbol} without a body, so it cannot run")
    depth = scope.depth + 1
    # Without recursion, no chain of calls is longer than the list of functions.
    if (excess := depth - _MOST_RECURSIVE_CALLS) > 0 and excess > scope.run.settings.prepared(
        _size, Module.around(function)
    ):
        raise RecursionError
    job = evaluate_block(function.body, arguments, replace(scope, frame={}, clusters={}, depth=depth))
    results = await (job if depth % _CALLS_PER_STACK else scope.run.scheduler.start_next(job))
    return [in_replica(value, 0) for value in results]


def _size(module: Module, settings: Settings) -> int:
    return len(module.functions)


def _plan(block: Block, settings: Settings) -> Plan:
    annotations = annotations_around(block, settings)
    steps = [step_for(op, annotations, settings) for op in block.ops_without_terminator]
    last_use = dict.fromkeys(block.arguments, 0) if steps else {}
    for index, step in enumerate(steps):
        last_use.update({value: index for value in step.inputs() if value in last_use})
        last_use.update(dict.fromkeys(step.results, index))
    returned = block.terminator.operands
    finished: list[list[Value]] = [[] for _ in steps]
    for value in last_use.keys() - returned:
        finished[last_use[value]].append(value)
    return Plan(list(zip(steps, finished, strict=True)), returned)


def _placed(step: Step, scope: Scope) -> Scope:
    group, replica = step.copy if step.copy and not scope.replicas else (scope.exported_from, scope.replica)
    return replace(scope, exported_from=group, replica=replica, device=step.device or scope.device)


def _store(step: Step, values: Values, scope: Scope) -> None:
    if len(values) != len(step.results):
        raise step.op.error(f"has {len(step.results)} results, but computes {len(values)}")
    if scope.run.monitor is not None:
        values = scope.run.revised(step.op, scope.replica, values)
    scope.frame.update(zip(step.results, values, strict=True))
    if scope.run.observer is not None and not isinstance(step.op, Graph | Island):
        scope.run.observe(step.op, scope.replica, values)
