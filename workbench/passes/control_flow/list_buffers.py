"""A tensor list as XLA can hold it: a tensor with a row for each item that it may ever have, and a count."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.dialects.tf import constant
from workbench.ir import I32, Builder, Op, TensorType, Type, Value

SIZE = TensorType([1], I32)


class Layout(NamedTuple):
    type: Type
    is_full: bool
    """Whether every row is an item, always. A list that is pushed onto is not full."""


class Buffer(NamedTuple):
    rows: Value
    size: Value
    is_full: bool

    @property
    def layout(self) -> Layout:
        return Layout(self.rows.type, self.is_full)

    @property
    def capacity(self) -> int:
        return (self.rows.type.static_shape or (0,))[0]

    @property
    def item_shape(self) -> tuple[int, ...]:
        return (self.rows.type.static_shape or ())[1:]

    def shaped(self, *leading: int | None) -> TensorType:
        """The type of items that are stacked to these sizes."""
        return TensorType([*leading, *self.item_shape], self.rows.type.element)

    def read(self, builder: Builder, index: Value) -> Value:
        sizes = vector(builder, [1, *self.item_shape])
        row = builder.value("tf.Slice", [self.rows, self._start(builder, index), sizes], self.shaped(1))
        return reshape(builder, row, self.item_shape)

    def written(self, builder: Builder, index: Value, item: Value) -> Buffer:
        row = reshape(builder, item, [1, *self.item_shape])
        operands = [self.rows, row, self._start(builder, index)]
        return self._replace(rows=builder.value("tf.XlaDynamicUpdateSlice", operands, self.rows.type))

    def scattered(self, builder: Builder, indices: Value, items: Value) -> Buffer:
        column = reshape(builder, indices, [-1 if indices.type.size is None else indices.type.size, 1])
        rows = builder.value("tf.TensorScatterUpdate", [self.rows, column, items], self.rows.type, _SCATTER)
        return self._replace(rows=rows)

    def first_rows(self, builder: Builder, count: int | None) -> Value:
        """`count` rows, or without it as many as the list has items when the program runs."""
        if count == self.capacity:
            return self.rows
        start = vector(builder, [0] * (1 + len(self.item_shape)))
        leading = self.size if count is None else vector(builder, [count])
        sizes = _followed_by(builder, leading, self.item_shape)
        return builder.value("tf.Slice", [self.rows, start, sizes], self.shaped(count))

    def _start(self, builder: Builder, index: Value) -> Value:
        return _followed_by(builder, index, [0] * len(self.item_shape))


_SCATTER = {"bad_indices_policy": ""}


def vector(builder: Builder, sizes: Sequence[int]) -> Value:
    if (largest := max(sizes, default=0)) > np.iinfo(np.int32).max:
        op = builder.origin if isinstance(builder.origin, Op) else builder.origin[0]
        raise op.error(f"needs a buffer with a size of {largest}, but a list's sizes have 32 bits")
    return constant(builder, np.array(sizes, np.int32))


def reshape(builder: Builder, value: Value, shape: Sequence[int]) -> Value:
    type_ = TensorType([None if size < 0 else size for size in shape], value.type.element)
    return builder.value("tf.Reshape", [value, vector(builder, shape)], type_)


def zeros(builder: Builder, shape: Sequence[int], element: Type) -> Value:
    zero = constant(builder, 0, I32)
    if element is not I32:
        zero = builder.value("tf.Cast", [zero], TensorType((), element))
    return builder.value("tf.BroadcastTo", [zero, vector(builder, shape)], TensorType(shape, element))


def concatenate(builder: Builder, parts: Sequence[Value], type_: Type) -> Value:
    return builder.value("tf.ConcatV2", [*parts, constant(builder, 0, I32)], type_)


def _followed_by(builder: Builder, first: Value, others: Sequence[int]) -> Value:
    if not others:
        return first
    return concatenate(builder, [first, vector(builder, others)], TensorType([1 + len(others)], I32))
