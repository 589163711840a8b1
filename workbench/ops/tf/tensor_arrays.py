"""TensorFlow 1's TensorArrays. Each op has a kernel for the host, and a decomposition for the device.

The `flow` that these ops hand on only orders them in a graph, so its value does not matter. The host, like XLA and
unlike TensorFlow's CPU kernels, lets an item be read or written twice.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.dialects.tf import constant
from workbench.ir import F32, I1, I32, I64, Builder, Op, Shape, TensorType, Type, Value, shapes_agree
from workbench.ops.arrays import Array, Constant, DType, integers, require, require_indices
from workbench.ops.definition import VALUE, Trait, kernel
from workbench.ops.handles import ItemStore, TensorList
from workbench.ops.interfaces import Reads, StaysOnDevice
from workbench.ops.list_buffers import (
    SIZE,
    known_operand,
    read_item,
    read_row,
    reshape,
    vector,
    write_item,
    write_row,
    zeros,
)
from workbench.ops.shape_rules import spell_shape
from workbench.ops.stores import Store, TensorArrayOp
from workbench.ops.tf import tensor_lists as lists

_ANY_SHAPE = np.array(-1)


def _traits(*others: Trait, **fields: Any) -> list[Trait]:
    return [*others, StaysOnDevice(), TensorArrayOp(**fields)]


def _sum(builder: Builder, first: Value, second: Value) -> Value:
    return builder.value("tf.LogicalOr" if first.type.element is I1 else "tf.AddV2", [first, second], first.type)


def _stated_item(op: Op) -> Type:
    return TensorType(getattr(op.get("element_shape"), "shape", None), F32)


def _row_of(items: Type) -> Type:
    return TensorType(items.shape[1:] if items.shape else None, items.element)


def _make(builder: Builder, op: Op, type_: Type) -> list[Store | Value]:
    if op.get("dynamic_size"):
        raise op.error("makes a TensorArray that may grow, which XLA cannot allocate; give it its final size")
    rows = zeros(builder, type_.static_shape or (), type_.element)
    array = Store.declared(builder, type_)
    array.assign(builder, rows)
    return [array, constant(builder, 0, F32)]


@kernel(
    "tf.TensorArrayV3",
    needs={"size": VALUE},
    shape=lambda size: [None, None],
    forwards=True,
    traits=_traits(decompose=_make, element_attribute="dtype", item=_stated_item),
)
def new_array(
    size: Constant, *, element_shape: Shape | None, dynamic_size: bool, identical_element_shapes: bool
) -> list[Any]:
    require(size >= 0, "the size of a TensorArray must not be negative")
    unset = TensorList((None,) * size.item(), None, element_shape)
    return [ItemStore(unset, may_grow=dynamic_size, has_one_shape=identical_element_shapes), 0]


@kernel("tf.TensorArrayCloseV3", forwards=True, traits=_traits(decompose=lambda builder, op, array: []))
def close(array: ItemStore) -> None:
    """The items go with the last use of the handle."""


def _size(builder: Builder, op: Op, array: Store) -> list[Value]:
    return [constant(builder, array.shape[0], I32)]


@kernel("tf.TensorArraySizeV3", forwards=True, traits=_traits(Reads(), decompose=_size, measures=True))
def size_of(array: ItemStore, flow: Array) -> int:
    return len(array.contents.items)


def _gradient(builder: Builder, op: Op, array: Store) -> list[Store | Value]:
    return [array.companion(builder, op.require("source", str)), op.operands[1]]


@kernel("tf.TensorArrayGradV3", forwards=True, traits=_traits(decompose=_gradient, companion_attribute="source"))
def gradient(array: ItemStore, flow: Array, *, source: str) -> list[Any]:
    return gradient_with_shape(array, flow, np.zeros(0, int), source=source)


@kernel("tf.TensorArrayGradWithShape", host_only="has no XLA kernel in TensorFlow either", forwards=True)
def gradient_with_shape(array: ItemStore, flow: Array, shape_to_prepend: Constant, *, source: str) -> list[Any]:
    if source not in array.gradients:
        leading, shape = integers(shape_to_prepend), array.contents.element_shape
        items = [
            None if item is None else np.broadcast_to(np.zeros((), item.dtype), (*leading, *item.shape))
            for item in array.contents.items
        ]
        contents = TensorList(tuple(items), None, None if shape is None else (*leading, *shape))
        array.gradients[source], array.may_grow = ItemStore(contents, accumulates=True), False
    return [array.gradients[source], flow]


def _put(array: ItemStore, indices: Sequence[int], items: Sequence[Any], *, adds: bool) -> None:
    """Write `items` at `indices`. With `adds`, an item is added to one that is there already."""
    require(len(indices) == len(items), f"there are {len(indices)} indices for {len(items)} items")
    shape, stored = array.contents.element_shape, list(array.contents.items)
    if array.may_grow:
        stored += [None] * (max(indices, default=-1) + 1 - len(stored))
    require_indices(np.array(indices, int), len(stored))
    for index, item in zip(indices, items, strict=True):
        require(shapes_agree(shape, item.shape), f"the TensorArray holds items of {spell_shape(shape)}")
        shape = item.shape if array.has_one_shape else shape
        if adds and (old := stored[index]) is not None:
            require(old.shape == item.shape, f"the item at {index} has the shape {list(old.shape)}")
            item = np.asarray(np.add(old, item))
        stored[index] = item
    array.contents = replace(array.contents, items=tuple(stored), element_shape=shape)


# One item


def _read(builder: Builder, op: Op, array: Store) -> list[Value]:
    array.require_room(op)
    return [read_item(builder, array.read(builder), reshape(builder, op.operands[1], [1]))]


def _write(builder: Builder, op: Op, array: Store) -> list[Value]:
    _, index, item, flow = op.operands
    array.require_room(op, item.type)
    rows, index = array.read(builder), reshape(builder, index, [1])
    if array.accumulates:
        old = read_row(builder, rows, index)
        rows = write_row(builder, rows, index, _sum(builder, reshape(builder, item, [1, *array.shape[1:]]), old))
    else:
        rows = write_item(builder, rows, index, item)
    array.assign(builder, rows)
    return [flow]


@kernel("tf.TensorArrayReadV3", forwards=True, traits=_traits(Reads(), decompose=_read))
def read(array: ItemStore, index: Constant, flow: Array, *, dtype: DType | None) -> Any:
    return lists.get_item(array.contents, index, _ANY_SHAPE, dtype=dtype)


@kernel("tf.TensorArrayWriteV3", forwards=True, traits=_traits(decompose=_write, item=lambda op: op.operands[2].type))
def write(array: ItemStore, index: Constant, item: Array, flow: Array) -> Array:
    _put(array, [index.item()], [item], adds=array.accumulates)
    return flow


# Items by their indices


def _consecutive_indices(op: Op, array: Store) -> range | None:
    """The indices that `op` takes, if they are constant, in range, and count up by one."""
    known = known_operand(op, 1)
    if known is None or known.ndim != 1 or not known.size:
        return None
    span = range(int(known[0]), int(known[0]) + known.size)
    return span if np.array_equal(known, span) and span.start >= 0 and span.stop <= array.shape[0] else None


def _slice(builder: Builder, value: Value, start: int, shape: Sequence[int]) -> Value:
    bounds = [vector(builder, [start] + [0] * (len(shape) - 1)), vector(builder, shape)]
    return builder.value("tf.Slice", [value, *bounds], TensorType(shape, value.type.element))


def _gather(builder: Builder, op: Op, array: Store) -> list[Value]:
    rows, indices = array.read(builder), op.operands[1]
    if span := _consecutive_indices(op, array):
        return [_slice(builder, rows, span.start, [len(span), *array.shape[1:]])]
    type_ = TensorType([indices.type.size, *array.shape[1:]], rows.type.element)
    return [builder.value("tf.GatherV2", [rows, indices, constant(builder, 0, I32)], type_)]


def _gathered_item(op: Op) -> Type:
    return row if (row := _row_of(op.result.type)).is_static else _stated_item(op)


def _scatter(builder: Builder, op: Op, array: Store) -> list[Value]:
    """Items are added to what is there: zeros, unless this is a gradient, since no index may be written twice."""
    _, indices, items, flow = op.operands
    count = items.type.shape[0] if indices.type.size is None and items.type.shape else indices.type.size
    if count:
        array.require_room(op, _row_of(items.type))
    rows = array.read(builder)
    if _consecutive_indices(op, array) == range(array.shape[0]):
        rows = _sum(builder, rows, items)
    elif count is None:
        rows = builder.value("tf.TensorScatterAdd", [rows, reshape(builder, indices, [-1, 1]), items], rows.type)
    else:
        sizes = vector(builder, [1, *array.shape[1:]])
        for position in range(count):
            index = builder.value("tf.Slice", [indices, vector(builder, [position]), vector(builder, [1])], SIZE)
            old = read_row(builder, rows, index)
            start = vector(builder, [position] + [0] * len(array.shape[1:]))
            new = builder.value("tf.Slice", [items, start, sizes], old.type)
            rows = write_row(builder, rows, index, _sum(builder, old, new))
    array.assign(builder, rows)
    return [flow]


@kernel("tf.TensorArrayGatherV3", forwards=True, traits=_traits(Reads(), decompose=_gather, item=_gathered_item))
def gather(array: ItemStore, indices: Constant, flow: Array, *, element_shape: Shape | None, dtype: DType) -> Array:
    return lists.gather(array.contents, indices, lists.spelled(element_shape), dtype=dtype)


@kernel(
    "tf.TensorArrayScatterV3",
    forwards=True,
    traits=_traits(decompose=_scatter, item=lambda op: _row_of(op.operands[2].type)),
)
def scatter(array: ItemStore, indices: Constant, items: Array, flow: Array) -> Array:
    _put(array, integers(indices), lists.from_tensor(items, _ANY_SHAPE).items, adds=True)
    return flow


# All items, end to end


def _concatenate(builder: Builder, op: Op, array: Store) -> list[Value]:
    if len(array.shape) < 2:
        raise op.error("cannot concatenate scalars")
    count, length, *others = array.shape
    joined = reshape(builder, array.read(builder), [count * length, *others])
    return [joined, constant(builder, np.full(count, length), I64)]


def _piece(op: Op) -> Type | None:
    """The type of each piece of a split, if they are known to have one."""
    whole, lengths = op.operands[1].type, known_operand(op, 2)
    if lengths is None or not whole.shape or len(set(lengths.flat)) != 1:
        return None
    return TensorType([int(lengths.flat[0]), *whole.shape[1:]], whole.element)


def _split(builder: Builder, op: Op, array: Store) -> list[Value]:
    lengths = known_operand(op, 2)
    if lengths is None or len(array.shape) < 2 or lengths.tolist() != [array.shape[1]] * array.shape[0]:
        raise op.error(f"needs constant lengths that cut its operand into the rows of a {array.type}")
    array.require_room(op, _piece(op))
    pieces = reshape(builder, op.operands[1], array.shape)
    array.assign(builder, _sum(builder, array.read(builder), pieces))
    return [op.operands[3]]


@kernel("tf.TensorArrayConcatV3", forwards=True, traits=_traits(Reads(), decompose=_concatenate))
def concatenate(array: ItemStore, flow: Array, *, element_shape_except0: Shape | None, dtype: DType) -> list[Array]:
    shape = None if element_shape_except0 is None else (None, *element_shape_except0)
    return lists.concat_v1(array.contents, element_shape=shape, dtype=dtype)


@kernel("tf.TensorArraySplitV3", needs={"lengths": VALUE}, forwards=True, traits=_traits(decompose=_split, item=_piece))
def split(array: ItemStore, whole: Array, lengths: Constant, flow: Array) -> Array:
    pieces, size = lists.split(whole, _ANY_SHAPE, lengths).items, len(array.contents.items)
    require(array.may_grow or len(pieces) == size, f"there are {len(pieces)} lengths for {size} items")
    _put(array, range(len(pieces)), pieces, adds=True)
    return flow
