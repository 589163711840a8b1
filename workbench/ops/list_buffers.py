"""A tensor list as XLA can hold it: a tensor with a row for each item that it may ever have, and a count.

A list of lists has the rows of an inner list in each of its own, and the counts of all inner lists after its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.dialects.tf import constant, constant_value, held_type, most_refined
from workbench.ir import I32, Builder, Op, TensorType, Type, Value
from workbench.ops.arrays import Constant
from workbench.ops.control_flow import forwarded_from

SIZE = TensorType([1], I32)
INNER_LISTS = "_inner_lists"
"""On an op that makes a list of lists: `capacity` and `is_full` for its items, then for their items, and so on."""


class Layout(NamedTuple):
    type: Type
    is_full: bool
    """Whether every row is an item, always. A list that is pushed onto is not full."""
    inner: Layout | None = None
    """In a list of lists, the layout of the items."""

    @property
    def counts(self) -> int:
        """How many lists there are, with those inside."""
        return 1 + ((self.type.static_shape or (0,))[0] * self.inner.counts if self.inner else 0)

    @property
    def size_type(self) -> Type:
        return TensorType([self.counts], I32)


class Buffer(NamedTuple):
    rows: Value
    size: Value
    is_full: bool
    inner: Layout | None = None

    @staticmethod
    def full(builder: Builder, rows: Value) -> Buffer:
        return Buffer(rows, vector(builder, (rows.type.static_shape or ())[:1]), True)

    @property
    def layout(self) -> Layout:
        return Layout(self.rows.type, self.is_full, self.inner)

    @property
    def capacity(self) -> int:
        return (self.rows.type.static_shape or (0,))[0]

    @property
    def item_shape(self) -> tuple[int, ...]:
        return (self.rows.type.static_shape or ())[1:]

    def shaped(self, *leading: int | None) -> TensorType:
        """The type of items that are stacked to these sizes."""
        return TensorType([*leading, *self.item_shape], self.rows.type.element)

    def require_room(self, op: Op, item: Buffer | Value | None = None) -> None:
        """Raise at `op` unless the buffer has a row, and one that `item` fits."""
        if self.capacity == 0:
            raise op.error("uses an item of a list that has room for none; under XLA, a list keeps its first size")
        if item and isinstance(item, Buffer) != bool(self.inner):
            raise op.error("mixes lists and tensors in one list, which XLA cannot hold in a buffer")
        item = item.rows if isinstance(item, Buffer) else item
        if item and most_refined(item.type, self.shaped()) is None:
            raise op.error(f"puts a {item.type} into a list of {self.shaped()}; under XLA, all items have one shape")

    def require_stack(self, op: Op) -> None:
        if self.is_full:
            raise op.error("changes the length of a list whose size is fixed; make the list with tf.EmptyTensorList")

    def length(self, builder: Builder) -> Value:
        """How many items the list has, as a vector of one number."""
        return read_row(builder, self.size, vector(builder, [0])) if self.inner else self.size

    def with_length(self, builder: Builder, length: Value) -> Buffer:
        return self._replace(size=write_row(builder, self.size, vector(builder, [0]), length) if self.inner else length)

    def read(self, builder: Builder, index: Value) -> Buffer | Value:
        item = read_item(builder, self.rows, index)
        if self.inner is None:
            return item
        bounds = [_inner_counts_at(builder, self.inner, index), vector(builder, [self.inner.counts])]
        size = builder.value("tf.Slice", [self.size, *bounds], self.inner.size_type)
        return Buffer(item, size, self.inner.is_full, self.inner.inner)

    def written(self, builder: Builder, index: Value, item: Buffer | Value) -> Buffer:
        if not isinstance(item, Buffer):
            return self._replace(rows=write_item(builder, self.rows, index, item))
        size = write_row(builder, self.size, _inner_counts_at(builder, item.layout, index), item.size)
        return self._replace(rows=write_item(builder, self.rows, index, item.rows), size=size)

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


_SCATTER = {"bad_indices_policy": ""}


def _inner_counts_at(builder: Builder, inner: Layout, index: Value) -> Value:
    before = builder.value("tf.Mul", [index, vector(builder, [inner.counts])], SIZE)
    return builder.value("tf.AddV2", [before, vector(builder, [1])], SIZE)


def inner_layout(op: Op) -> Layout | None:
    """Return the layout that `INNER_LISTS` states for the items of the list that `op` makes, if it has that."""
    levels, item, layout = op.get(INNER_LISTS, ()), held_type(op.result.type), None
    for _ in levels:
        item = item and held_type(item)
    for level in reversed(levels):
        item = TensorType([level["capacity"], *static_shape(op, item)], (item or op.result.type).element)
        layout = Layout(item, bool(level["is_full"]), layout)
    return layout


def read_row(builder: Builder, rows: Value, index: Value) -> Value:
    """The item at `index`, which is a vector of one number, with a leading axis of size 1."""
    shape = _row_shape(rows)
    sizes = vector(builder, shape)
    start = _followed_by(builder, index, [0] * len(shape[1:]))
    return builder.value("tf.Slice", [rows, start, sizes], TensorType(shape, rows.type.element))


def write_row(builder: Builder, rows: Value, index: Value, row: Value) -> Value:
    start = _followed_by(builder, index, [0] * len(_row_shape(rows)[1:]))
    return builder.value("tf.XlaDynamicUpdateSlice", [rows, row, start], rows.type)


def read_item(builder: Builder, rows: Value, index: Value) -> Value:
    return reshape(builder, read_row(builder, rows, index), _row_shape(rows)[1:])


def write_item(builder: Builder, rows: Value, index: Value, item: Value) -> Value:
    return write_row(builder, rows, index, reshape(builder, item, _row_shape(rows)))


def _row_shape(rows: Value) -> tuple[int, ...]:
    return (1, *(rows.type.static_shape or ())[1:])


def known_operand(op: Op, index: int) -> Constant | None:
    return constant_value(forwarded_from(op.operands[index]))


def known_count(op: Op, what: str) -> int:
    """The size that the second operand of `op` gives its list. `what` names it in errors."""
    known = known_operand(op, 1)
    if known is None or known.size != 1:
        raise op.error(f"needs a constant {what}: XLA allocates the whole list in advance")
    if known.item() < 0:
        raise op.error(
            "makes a list with no limit on its length, which XLA cannot allocate; "
            "if it serves the gradient of a loop, give tf.while_loop a maximum_iterations"
        )
    return int(known.item())


def static_shape(op: Op, type_: Type | None) -> tuple[int, ...]:
    """The shape of what `op` puts in a list; an error unless a buffer can hold that."""
    if type_ is not None and (type_.dtype is None or type_.dtype == object):
        raise op.error(f"makes a list of {type_.element}, which XLA cannot hold in a buffer")
    if type_ is None or type_.static_shape is None:
        raise op.error(f"needs a static shape for the list's items, but has {type_ or 'no type for them'}")
    return type_.static_shape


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
