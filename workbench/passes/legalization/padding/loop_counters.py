"""Bounds for the values that a loop carries, from its condition and from what each iteration adds."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from workbench.dialects import tf
from workbench.ir import I32, I64, Value
from workbench.ops.control_flow import If, Loop, forwarded_from
from workbench.ops.padded.intervals import ANYTHING, Interval
from workbench.ops.padded.rules import value_rule
from workbench.ops.padded.sizes import RunTimeSize, interval_of, interval_over_branches

if TYPE_CHECKING:
    from workbench.passes.legalization.padding.value_ranges import ValueRanges


class LoopCounters:
    def __init__(self, loop: Loop, ranges: ValueRanges) -> None:
        self._loop, self._ranges = loop, ranges

    def interval(self, value: Value) -> Interval:
        """The interval of a result of the loop, or of an argument of one of its blocks."""
        index, is_in_body = value.index, value.op is None and value.block is self._loop.body
        if (ranges := self._without(index)) is None:
            return ANYTHING
        first = ranges.interval(self._loop.op.operands[index])
        found = Interval.hull([first, ranges.interval(self._loop.body.terminator.operands[index])])
        if self._is_counter(index):
            step, allowed = self._step(index), self._allowed(index)
            steps = Interval(0, max(LoopCounters(self._loop, ranges).most_iterations() - is_in_body, 0))
            found = _common(found, first + step * steps)
            found = _common(found, allowed if is_in_body else Interval.hull([first, allowed + step]))
        return found

    def most_iterations(self) -> float:
        counts = [math.inf]
        for index in filter(self._is_counter, range(len(self._loop.op.operands))):
            if (allowed := self._allowed(index)) == ANYTHING:
                continue
            first, step = self._ranges.interval(self._loop.op.operands[index]), self._step(index)
            if step.low >= 1:
                counts.append(((allowed - first) // step).high + 1)
            elif step.high <= -1:
                counts.append(((first - allowed) // -step).high + 1)
        return max(min(counts), 0)

    def _is_counter(self, index: int) -> bool:
        type_ = self._loop.op.operands[index].type
        return type_.size == 1 and type_.element in (I32, I64)

    def _without(self, index: int) -> ValueRanges | None:
        return self._ranges.without(*(block.arguments[index] for block in self._loop.blocks))

    def _step(self, index: int) -> Interval:
        """What one iteration adds."""
        if (ranges := self._without(index)) is None:
            return ANYTHING
        body = self._loop.body
        before, after = ranges.scalar(body.arguments[index]), ranges.scalar(body.terminator.operands[index])
        return ANYTHING if before is None or after is None else interval_over_branches(after - before)

    def _allowed(self, index: int) -> Interval:
        """The values for which the condition can hold."""
        condition, allowed = self._loop.condition, ANYTHING
        ranges = self._ranges.without(*condition.arguments)
        if ranges is None or not isinstance(counter := ranges.scalar(condition.arguments[index]), RunTimeSize):
            return allowed
        for comparison in _conjuncts(condition.terminator.operands[0]):
            rule = comparison.op and value_rule(comparison.op).excess
            if comparison.op and rule and None not in (sides := list(map(ranges.scalar, comparison.op.operands))):
                excess = rule(*sides)  # The comparison holds while this is 0 or less.
                allowed = _common(allowed, Interval(high=interval_of(counter - excess).high))
                allowed = _common(allowed, Interval(low=interval_of(counter + excess).low))
        return allowed


def _conjuncts(predicate: Value) -> Iterator[Value]:
    """Yield predicates that hold whenever this one does."""
    pending = [predicate]
    while pending:
        yield (value := forwarded_from(pending.pop()))
        if (op := value.op) is None:
            continue
        if op.name == "tf.LogicalAnd" or (op.name == "tf.ToBool" and op.operands[0].type is value.type):
            pending += op.operands
        elif op.regions and (branch := If.of(op)):  # AutoGraph's `and`.
            then, otherwise = (forwarded_from(block.terminator.operands[value.index]) for block in branch.blocks)
            constant = tf.constant_value(otherwise)
            if otherwise is forwarded_from(branch.selector) or (constant is not None and not constant.any()):
                pending += [branch.selector, then]


def _common(first: Interval, second: Interval) -> Interval:
    """What both hold; or the first, if that is nothing, as in a body that never runs."""
    low, high = max(first.low, second.low), min(first.high, second.high)
    return Interval(low, high) if low <= high else first
