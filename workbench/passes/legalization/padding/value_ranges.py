"""What can be said at compile time of numbers that are run-time data: how they relate, and between what they lie."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.tensor_lists import Families
from workbench.ir import I1, I32, I64, Op, Type, Value, is_float, is_integer
from workbench.ops.arrays import float_info
from workbench.ops.containers import ListOp, is_placeholder
from workbench.ops.control_flow import Branch, Loop
from workbench.ops.infer import fold
from workbench.ops.interfaces import Forwards, Rearranges
from workbench.ops.padded.intervals import ANYTHING, ZERO, Interval
from workbench.ops.padded.rules import value_rule
from workbench.ops.padded.sizes import Element, Size, interval_of, product, size_from
from workbench.passes.legalization.compile_time_values import CompileTimeValues
from workbench.passes.legalization.padding.loop_counters import LoopCounters

_MOST_ELEMENTS = 64
"""A longer tensor is data, and no shape."""
_LONGEST_CHAIN = 60
"""Beyond this many ops, nothing is known."""
_DEEPEST_NESTING = 6
"""How many loop values may be looked into for the sake of another."""

Sizes = NDArray[Any]
"""An array of `Size`."""


class ValueRanges:
    """Looks back from a value only when it is asked. What it says holds in every run, also of ops not yet resolved."""

    def __init__(self, values: CompileTimeValues, families: Families) -> None:
        self._values, self._families = values, families
        self._limits: dict[Value, Interval] = {}
        self._stated: dict[Value, Sizes] = {}
        self._intervals: dict[Value, Interval] = {}
        self._elements: dict[Value, Sizes | None] = {}
        self._open: frozenset[Value] = frozenset()
        self._depth = self._nesting = 0

    def limit(self, value: Value, interval: Interval) -> None:
        self._limits[value] = Interval.hull([interval, self._limits.get(value, interval)])

    def state(self, value: Value, elements: Sizes) -> None:
        """Note that `value` was made of these sizes."""
        self._stated.setdefault(value, elements)

    def without(self, *carried: Value) -> ValueRanges | None:
        """Ranges in which these values of a loop may be anything, to see what an iteration does with them."""
        if self._nesting >= _DEEPEST_NESTING:
            return None
        other = ValueRanges(self._values, self._families)
        other._limits, other._stated, other._depth = self._limits, self._stated, self._depth
        other._open, other._nesting = self._open | {*carried}, self._nesting + 1
        return other

    def elements(self, value: Value) -> Sizes | None:
        """Each element of a small tensor of integers; None for any other."""
        if value in self._stated:
            return self._stated[value]
        if value not in self._elements:
            with self._deeper() as may_look:
                found = self._derived(value) if may_look and is_integer(value.type) else None
                self._elements[value] = self._opaque(value) if found is None else found
        return self._elements[value]

    def scalar(self, value: Value) -> Size | None:
        elements = self.elements(value)
        return None if elements is None or elements.size != 1 else elements.item()

    def interval(self, value: Value) -> Interval:
        """An interval that holds all elements of `value`, apart from padding."""
        elements = self.elements(value)
        return self._coarse(value) if elements is None else Interval.hull(map(interval_of, elements.flat))

    @contextmanager
    def _deeper(self) -> Iterator[bool]:
        self._depth += 1
        try:
            yield self._depth <= _LONGEST_CHAIN
        finally:
            self._depth -= 1

    # Element by element

    def _derived(self, value: Value) -> Sizes | None:
        if self._values.is_known(value):
            array = self._values.array(value)
            return array.astype(object) if array.size <= _MOST_ELEMENTS else None
        if (op := value.op) is None or value in self._limits or value.type.element not in (I32, I64):
            return None
        if op.has(Forwards):
            is_padded = op.operands[value.index].type.is_static and not value.type.is_static
            return None if is_padded else self.elements(op.operands[value.index])
        if op.has(Branch) and op.regions:
            return self._one_of(value, _yields(op, value.index), is_branch=True)
        if (access := ListOp.of(op)) and access.is_stack_op and access.reads:
            return self._one_of(value, [own.op.operands[-1] for own in self._writers(access)])
        if function := value_rule(op).on_sizes:
            operands = list(map(self.elements, op.operands))
            if any(own is None for own in operands) or op.operands[0].type.element not in (I32, I64):
                return None
            return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)
        if op.name == "tf.Prod" and (x := self.elements(op.operands[0])) is not None and x.ndim == 1:
            is_total = op.operands[1].type.size == 1
            return _array([product(x)], (1,) if op.get("keep_dims") else ()) if is_total else None
        return self._rearranged(op, value) if _copied(op) else None

    def _rearranged(self, op: Op, value: Value) -> Sizes | None:
        """Run `op` on numbers that stand for its operands' elements."""
        data, pool, operands = _copied(op), list[Size]([0]), {}
        for index, operand in enumerate(op.operands):
            if index in data and (elements := self.elements(operand)) is not None:
                operands[index] = np.arange(elements.size, dtype=operand.type.dtype).reshape(elements.shape) + len(pool)
                pool += elements.flat
            elif index not in data and self._values.is_known(operand):
                operands[index] = self._values.array(operand)
            else:
                return None
        results = fold(op, operands) if (value.type.size or 0) <= _MOST_ELEMENTS else None
        if not results or results[value.index].size > _MOST_ELEMENTS:
            return None
        return _array([pool[number] for number in results[value.index].flat], results[value.index].shape)

    def _one_of(self, value: Value, sources: list[Value], *, is_branch: bool = False) -> Sizes | None:
        choices = [own for own in map(self.elements, sources) if own is not None]
        if not choices or len(choices) < len(sources) or any(own.shape != value.type.shape for own in choices):
            return None
        columns = enumerate(zip(*[own.flat for own in choices], strict=True))
        terms = [Element(value, at, Interval.hull(map(interval_of, own)), own * is_branch) for at, own in columns]
        return _array(list(map(size_from, terms)), choices[0].shape)

    def _opaque(self, value: Value) -> Sizes | None:
        shape = value.type.static_shape
        if shape is None or math.prod(shape) > _MOST_ELEMENTS or not is_integer(value.type):
            return None
        interval = self._coarse(value)
        return _array([size_from(Element(value, index, interval)) for index in range(math.prod(shape))], shape)

    # All elements at once

    def _coarse(self, value: Value) -> Interval:
        if value not in self._intervals:
            with self._deeper() as may_look:
                is_number = is_integer(value.type) or is_float(value.type)
                found = self._computed(value) if may_look and is_number and value not in self._open else ANYTHING
            self._intervals[value] = _in_type(found, value.type)
        return self._intervals[value]

    def _computed(self, value: Value) -> Interval:
        if value in self._limits:
            return self._limits[value]
        if self._values.is_known(value):
            array = self._values.array(value).astype(np.float64)
            return Interval.around([float(array.min()), float(array.max())] if array.size else [])
        op = value.op or value.block.parent
        assert op is not None
        if op.has(Loop) and op.regions:
            return LoopCounters(Loop.cast(op), self).interval(value)
        if value.op is None:
            return ANYTHING
        if op.has(Forwards):
            return self.interval(op.operands[value.index])
        if op.has(Branch) and op.regions:
            return Interval.hull(map(self.interval, _yields(op, value.index)))
        if (access := ListOp.of(op)) and access.reads and is_integer(value.type):
            written = (own for writer in self._writers(access) for own in writer.op.operands)
            return Interval.hull(
                [ZERO, *(self.interval(own) for own in written if own.type.element is value.type.element)]
            )
        if rule := value_rule(op).interval:
            return _with_rounding(rule(op, *map(self.interval, op.operands)), value.type)
        sources = [op.operands[index] for index in _copied(op)]
        return Interval.hull(self.interval(own) for own in sources if own.type.size != 0) if sources else ANYTHING

    def _writers(self, access: ListOp) -> list[ListOp]:
        return [own for own in self._families.members(access.container) if own.writes]


def _copied(op: Op) -> tuple[int, ...]:
    """The operands of whose elements the results of `op` are made; none if it computes others."""
    if op.name == "tf.DynamicStitch":  # A place that gets no element is 0.
        return tuple(range(len(op.operands) // 2, len(op.operands)))
    data = moves.data if (moves := Rearranges.of(op)) else value_rule(op).copies
    return tuple(range(len(op.operands))[data or slice(0)])


def _yields(op: Op, index: int) -> list[Value]:
    yielded = (block.terminator.operands[index] for block in Branch.cast(op).blocks)
    return [value for value in yielded if not is_placeholder(value)]


def _array(sizes: list[Size], shape: tuple[int, ...]) -> Sizes:
    return np.array(sizes, object).reshape(shape)


def _with_rounding(interval: Interval, type_: Type) -> Interval:
    """A device may round a float in any direction, and more than once."""
    if type_.dtype is None or not is_float(type_):
        return interval
    error = 4 * float(float_info(type_.dtype).eps)
    return interval * Interval(1 - error, 1 + error)


def _in_type(interval: Interval, type_: Type) -> Interval:
    """Narrow integers wrap around. Sizes are taken to stay clear of the ends of the wide ones."""
    if type_.element is I1:
        return Interval(0, 1)
    if type_.dtype is None or type_.dtype.kind not in "iu":
        return interval
    limits, interval = np.iinfo(type_.dtype), interval.rounded_outward()
    if type_.element in (I32, I64) or (limits.min <= interval.low and interval.high <= limits.max):
        return interval
    return Interval(limits.min, limits.max)
