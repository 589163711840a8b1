"""Applying padding rules, and keeping track of the true sizes of what they make."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from workbench.analysis.device_support import value_operands
from workbench.ir import (
    I1,
    I32,
    I64,
    Builder,
    Dense,
    Dictionary,
    Op,
    TensorType,
    Type,
    Value,
    WorkbenchError,
    is_integer,
)
from workbench.ops.arrays import Constant
from workbench.ops.evaluate import errors_at
from workbench.ops.padded.intervals import Interval
from workbench.ops.padded.rules import rule_for
from workbench.ops.padded.sizes import Element, RunTimeSize, Size, Term
from workbench.ops.padded.tensors import CannotPadError, Padded, Program, RunTimeOperandError, UnboundedError
from workbench.passes.legalization.compile_time_values import CompileTimeValues
from workbench.passes.legalization.padding.value_ranges import ValueRanges

_FAR = 2**30
"""An index beyond this is beyond any tensor, and is brought within it so that sums with it fit in 32 bits."""


class Padder(Program):
    """Until `finish`, the IR holds a padded tensor as the result of a `tf.Identity`, whose type shows what is not known."""

    def __init__(self, values: CompileTimeValues, ranges: ValueRanges, resolve: Callable[[Op], None]) -> None:
        """`resolve` gives static types to the results of an op whose operands have them."""
        self.ranges, self._values, self._resolve = ranges, values, resolve
        self.padded: dict[Value, Padded] = {}
        self._sources: dict[Value, Op] = {}
        """For a padded tensor, the op that first made a size depend on the run."""
        self._made: dict[Hashable, Op] = {}
        self._builder: Builder

    def takes_padding(self, op: Op) -> bool:
        return bool(self.padded) and any(operand in self.padded for operand in op.operands)

    def get(self, value: Value) -> Padded:
        return self.padded.get(value) or Padded(self, value, value.type.static_shape or ())

    def pad(self, op: Op) -> None:
        """Replace `op` by what its rule writes."""
        with self.before(op):
            if (rule := rule_for(op)) is None:
                raise CannotPadError("cannot take a tensor whose size is known only at run time")
            results = list(map(self.put, rule.apply(self, list(map(self.get, op.operands)))))
        op.replace_with(results, "a size is known only at run time, so it works on tensors that are padded to a bound")

    def put(self, tensor: Padded) -> Value:
        """The value that stands for `tensor` among the ops that are yet to be resolved."""
        if tensor.is_plain:
            return tensor.value
        shape = [size if isinstance(size, int) else None for size in tensor.sizes]
        value = self._builder.value("tf.Identity", [tensor.value], TensorType(shape, tensor.element))
        self.padded[value] = tensor
        self._sources[value] = next((self._sources[own] for own in self.op.operands if own in self._sources), self.op)
        return value

    def finish(self) -> None:
        for value in self.padded:
            if value.op and value.op.is_attached:
                value.op.replace_with(value.op.operands)

    @contextmanager
    def before(self, anchor: Op, op: Op | None = None) -> Iterator[None]:
        """Add ops before `anchor` on behalf of `op`, by default the same, which is where errors are reported."""
        self.op = op = op or anchor
        self._builder = Builder.before(anchor, op)
        with errors_at(op, op.operand_types):
            try:
                yield
            except RunTimeOperandError as error:
                index = [self.get(operand).value for operand in op.operands].index(error.value)
                raise self._values.run_time_error(op, index) from None
            except CannotPadError as error:
                raise self._explained(op, error) from None

    def _explained(self, op: Op, problem: CannotPadError) -> WorkbenchError:
        unknown = [index for index in value_operands(op) if not self._values.is_known(op.operands[index])]
        if isinstance(problem, UnboundedError) and unknown:
            advice = " that nothing bounds; a bound, as from tf.minimum, would do instead"
            return self._values.run_time_error(op, unknown[-1], advice)
        error = op.error(str(problem))
        if source := next((self._sources[own] for own in op.operands if own in self._sources), None):
            error.note(f"the size comes from '{source.name}'", source)
        return error

    def is_visible(self, value: Value) -> bool:
        """Whether an op that is added now may read `value`."""
        assert self._builder.anchor is not None
        return value.dominates(self._builder.anchor)

    # What rules ask

    def known(self, value: Value) -> Constant | None:
        return self._values.array(value) if self._values.is_known(value) else None

    def elements(self, value: Value) -> list[Size]:
        if (elements := self.ranges.elements(value)) is None:
            raise CannotPadError(f"takes its sizes from a {value.type}, which is no short tensor of integers")
        return list(elements.flat)

    def interval(self, value: Value) -> Interval:
        return self.ranges.interval(value)

    def limit(self, value: Value, interval: Interval) -> None:
        self.ranges.limit(value, interval)

    def emit_all(self, name: str, operands: Sequence[Any], elements: Sequence[Type], **attributes: Any) -> list[Padded]:
        values = tuple(self.tensor(operand).value for operand in operands)
        # The op's own replacement may have effects. All else is plain arithmetic, which need not be done twice.
        key = (name, values, tuple(elements), Dictionary(attributes), self.op if name == self.op.name else None)
        if (op := self._made.get(key)) is None or not self.is_visible(op.results[0]):
            op = self._builder.op(name, values, [TensorType(None, element) for element in elements], attributes)
            self._resolve(op)
            self._made[key] = op
        return list(map(self.get, op.results))

    def tensor(self, given: Any, element: Type = I32) -> Padded:
        if isinstance(given, Padded):
            return given
        sizes = np.array(given, object)
        if not any(isinstance(size, RunTimeSize) for size in sizes.flat):
            return self._constant(Dense(np.array(sizes.tolist(), element.dtype)))
        scalars = [self._computed(size) for size in sizes.flat]
        made = self.emit("tf.Pack", *scalars, axis=0).reshape(sizes.shape) if sizes.ndim else scalars[0]
        made = made.cast(element)
        if is_integer(element):
            self.ranges.state(made.value, sizes)
        return made

    def _constant(self, dense: Dense) -> Padded:
        if (op := self._made.get(dense)) is None or not self.is_visible(op.result):
            op = self._made[dense] = self._builder.op("tf.Const", [], [dense.type], {"value": dense})
        return self.get(op.result)

    def _computed(self, size: Size) -> Padded:
        if isinstance(size, int):
            return self.tensor(max(-_FAR, min(size, _FAR)))
        total = reduce(Padded.__add__, (self._term(term) * factor for term, factor in size.multiples.items()))
        return total + self._computed(size.constant) if size.constant else total

    def _term(self, term: Term) -> Padded:
        if isinstance(term, Element):
            tensor = self.get(term.tensor)
            scalar = tensor.reshape([-1]).cut(0, term.index, 1).reshape([]) if tensor.rank else tensor
            return (scalar.clipped(-_FAR, _FAR) if scalar.element is I64 else scalar).cast(I32)
        first, second, *choices = map(self._computed, term.operands)
        if choices:
            return self.where(self.emit(term.name, first, second, element=I1), *choices)
        return self.emit(term.name, first, second)
