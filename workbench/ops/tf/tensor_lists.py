"""Tensor lists. Each op has a kernel for the host, a shape rule, and a decomposition into buffers for the device."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.dialects.tf import attribute, constant, held_type, most_refined
from workbench.ir import I32, I64, Builder, Op, Shape, TensorType, Type, Value, shapes_agree
from workbench.ops import list_buffers as buffers
from workbench.ops.arrays import Array, Constant, DType, integers, require, require_indices, zeros
from workbench.ops.containers import ListOp, holding
from workbench.ops.definition import VALUE, kernel
from workbench.ops.handles import TensorList
from workbench.ops.list_buffers import SIZE, Buffer, Layout, known_count, known_operand, reshape, static_shape, vector
from workbench.ops.partial import Partial, only_type, shape_elements
from workbench.ops.shape_rules import merge, product, scalars, spell_shape

_IRREGULAR = "makes a list whose length or shapes are known only at run time, and XLA needs them in advance"

Results = tuple[Type, ...]
Family = Sequence[ListOp]


def _shape(element_shape: Constant | None) -> Shape | None:
    """The shape that an `element_shape` operand spells. A scalar -1 leaves the rank open."""
    if element_shape is None or not element_shape.ndim:
        return None
    return tuple(size if size >= 0 else None for size in integers(element_shape))


def spelled(shape: Shape | None) -> Constant:
    """Return `shape` as an `element_shape` operand."""
    return np.array(-1 if shape is None else [-1 if size is None else size for size in shape], np.int64)


def _stated_shape(element_shape: Partial) -> Shape | None:
    """As `_shape`. A vector that is not known still gives the rank."""
    return element_shape.as_shape() if element_shape.rank == 1 else None


def _rows(x: Partial) -> list[Partial]:
    return [only_type(TensorType(x.shape[1:] if x.shape else None, x.type.element))]


# Making lists


def _new(size: int, element_shape: Constant, results: Results) -> TensorList:
    held = held_type(results[0])
    return TensorList((None,) * size, held.dtype if held else None, _shape(element_shape))


def _made(results: Results, element_shape: Partial, count: int | None, rows: Partial | None = None) -> Partial:
    """A new list of `count` items, whose element type is that of `rows`, or else as declared."""
    like = rows.type if rows else held_type(results[0])
    items = [TensorType(_stated_shape(element_shape), like.element)] if like else []
    return Partial.of(holding(results[0], items), count=count)


def _zeroed(builder: Builder, op: Op, what: str, *, is_full: bool) -> Buffer:
    """The buffer of a new list. `what` names its capacity in errors."""
    capacity, held, inner = known_count(op, what), held_type(op.result.type), buffers.inner_layout(op)
    held = held and (most_refined(held, TensorType(_shape(known_operand(op, 0)), held.element)) or held)
    item = inner.type if inner else held
    rows = buffers.zeros(builder, [capacity, *static_shape(op, item)], (item or op.result.type).element)
    if inner:
        return Buffer(rows, buffers.zeros(builder, [Layout(rows.type, is_full, inner).counts], I32), is_full, inner)
    return Buffer(rows, reshape(builder, op.operands[1], [1]) if is_full else vector(builder, [0]), is_full)


def _decompose_empty(builder: Builder, op: Op) -> list[Buffer]:
    return [_zeroed(builder, op, "max_num_elements", is_full=False)]


@kernel(
    "tf.EmptyTensorList",
    needs={"capacity": VALUE},
    shape=lambda element_shape, capacity, *, results: _made(results, element_shape, 0),
    forwards=True,
    traits=[ListOp(makes=True, is_stack_op=True, decompose=_decompose_empty)],
)
def empty_list(element_shape: Constant, capacity: Constant, *, results: Results) -> TensorList:
    return replace(_new(0, element_shape, results), capacity=int(capacity) if capacity >= 0 else None)


def _decompose_reserve(builder: Builder, op: Op) -> list[Buffer]:
    return [_zeroed(builder, op, "number of elements", is_full=True)]


@kernel(
    "tf.TensorListReserve",
    needs={"size": VALUE},
    shape=lambda element_shape, size, *, results: _made(results, element_shape, size.integer),
    forwards=True,
    traits=[ListOp(makes=True, decompose=_decompose_reserve)],
)
def reserve(element_shape: Constant, size: Constant, *, results: Results) -> TensorList:
    require(size >= 0, "the size of a list must not be negative")
    return _new(int(size), element_shape, results)


def _decompose_from_tensor(builder: Builder, op: Op) -> list[Buffer]:
    x = op.operands[0]
    if not static_shape(op, x.type):
        raise op.error("cannot make a list of the rows of a scalar")
    return [Buffer.full(builder, builder.value("tf.Identity", [x], x.type))]


@kernel(
    "tf.TensorListFromTensor",
    shape=lambda x, element_shape, *, results: _made(results, element_shape, x.length, x),
    forwards=True,
    traits=[ListOp(makes=True, writes=lambda x, *_: _rows(x), decompose=_decompose_from_tensor)],
)
def from_tensor(x: Array, element_shape: Constant) -> TensorList:
    require(x.ndim and shapes_agree(_shape(element_shape), x.shape[1:]), "the rows do not have the element shape")
    rows = np.asarray(x)
    return TensorList(tuple(rows[index, ...] for index in range(len(rows))), x.dtype, _shape(element_shape))


def _decompose_scatter(builder: Builder, op: Op) -> list[Buffer]:
    items, indices = op.operands[:2]
    stated, places = known_operand(op, 3) if len(op.operands) > 3 else np.array(-1), known_operand(op, 1)
    if stated is None or (places is None and stated < 0):
        raise op.error("needs constant indices or a constant number of elements to know the list's length")
    capacity = max(int(stated), 0 if places is None else int(places.max(initial=-1)) + 1)
    rows = buffers.zeros(builder, [capacity, *static_shape(op, items.type)[1:]], items.type.element)
    return [Buffer.full(builder, rows).scattered(builder, indices, items)]


@kernel(
    "tf.TensorListScatter",
    "tf.TensorListScatterV2",
    shape=lambda x, indices, element_shape, *size, results: _made(results, element_shape, None, x),
    host_only=_IRREGULAR,
    traits=[ListOp(makes=True, writes=lambda x, *_: _rows(x), decompose=_decompose_scatter)],
)
def scatter(x: Array, indices: Constant, element_shape: Constant, size: Constant | int = -1) -> TensorList:
    if size >= 0:
        require_indices(indices, int(size))
    return scatter_into(TensorList((None,) * max(int(size), 0), x.dtype, _shape(element_shape)), x, indices)


def _pieces(x: Partial, element_shape: Partial, lengths: Partial) -> list[Partial]:
    sizes = set() if lengths.value is None else set(integers(lengths.value))
    length = sizes.pop() if len(sizes) == 1 else None
    return [only_type(TensorType(x.shape and (length, *x.shape[1:]), x.type.element))]


def _decompose_split(builder: Builder, op: Op) -> list[Buffer]:
    shape, lengths = static_shape(op, op.operands[0].type), known_operand(op, 2)
    if lengths is None or len(set(lengths.flat)) != 1 or shape[:1] != (lengths.sum(),):
        raise op.error("needs constant, equal lengths that add up to the tensor's")
    rows = reshape(builder, op.operands[0], [lengths.size, shape[0] // lengths.size, *shape[1:]])
    return [Buffer.full(builder, rows)]


@kernel(
    "tf.TensorListSplit",
    needs={"lengths": VALUE},
    shape=scalars,
    forwards=True,
    traits=[ListOp(makes=True, writes=_pieces, counted_by=2, decompose=_decompose_split)],
)
def split(x: Array, element_shape: Constant, lengths: Constant) -> TensorList:
    lengths = np.asarray(lengths)
    require((lengths >= 0).all() and lengths.sum() == len(x), f"the lengths do not add up to {len(x)}")
    return TensorList(tuple(np.split(np.asarray(x), np.cumsum(lengths))[:-1]), x.dtype, _shape(element_shape))


@kernel("tf.TensorListConcatLists", shape=scalars, host_only=_IRREGULAR)
def concat_lists(first: TensorList, second: TensorList) -> TensorList:
    return replace(first, items=first.items + second.items)


# Measuring lists


def _decompose_length(builder: Builder, op: Op, buffer: Buffer) -> list[Value]:
    return [constant(builder, buffer.capacity, I32) if buffer.is_full else reshape(builder, buffer.length(builder), [])]


@kernel(
    "tf.TensorListLength",
    shape=lambda items: () if items.count is None else Partial.of(I32, np.array(items.count)),
    forwards=True,
    traits=[ListOp(measures="length", decompose=_decompose_length)],
)
def length(items: TensorList) -> int:
    return len(items.items)


def _held_sizes(items: Partial, *, results: Results) -> Partial | None:
    held = held_type(items.type)
    return Partial.of(results[0], shape_elements(held.shape or ())) if held and held.is_static else None


def _decompose_element_shape(builder: Builder, op: Op, buffer: Buffer) -> list[Value]:
    return [constant(builder, shape_elements(buffer.item_shape), op.result.type.element)]


@kernel(
    "tf.TensorListElementShape",
    shape=_held_sizes,
    forwards=True,
    traits=[ListOp(measures="item shape", decompose=_decompose_element_shape)],
)
def element_shape_of(items: TensorList) -> Constant:
    return spelled(items.element_shape)


# Writing items


def _fitting(items: TensorList, item: Array) -> Array:
    shape = np.shape(item)
    require(shapes_agree(items.element_shape, shape), f"the list holds items of {spell_shape(items.element_shape)}")
    return item


def _resized(items: TensorList, size: int) -> TensorList:
    return replace(items, items=items.items[:size] + (None,) * (size - len(items.items)))


def _with_count(items: Partial, count: int | None) -> Partial:
    return Partial.of(items.type, None, count, items.sources)


def _last(*operands: Partial) -> Sequence[Partial]:
    return operands[-1:]


def _misused_push(op: Op, family: Family) -> str | None:
    is_fixed = any(other.makes and not other.is_stack_op for other in family)
    return "grows a list that was made with a fixed size" if is_fixed else None


def _decompose_push(builder: Builder, op: Op, buffer: Buffer, inner: Buffer | None = None) -> list[Buffer]:
    item, top = inner or op.operands[1], buffer.length(builder)
    buffer.require_stack(op)
    buffer.require_room(op, item)
    pushed = buffer.written(builder, top, item)
    return [pushed.with_length(builder, builder.value("tf.AddV2", [top, vector(builder, [1])], SIZE))]


@kernel(
    "tf.TensorListPushBack",
    shape=lambda items, item: _with_count(items, None if items.count is None else items.count + 1),
    forwards=True,
    traits=[ListOp(updates=True, writes=_last, is_stack_op=True, misuse=_misused_push, decompose=_decompose_push)],
)
def push_back(items: TensorList, item: Any) -> TensorList:
    require(items.capacity is None or len(items.items) < items.capacity, f"the list is full at {items.capacity} items")
    return replace(items, items=(*items.items, _fitting(items, item)))


def _misused_index(op: Op, family: Family) -> str | None:
    if op.get("resize_if_index_out_of_bounds"):
        return "may grow its list, whose size must be fixed on the device"
    starts_empty = any(other.makes and other.is_stack_op for other in family)
    return "writes by index to a list that starts empty" if starts_empty else None


def _after_set(items: Partial, index: Partial, item: Partial, *, resize_if_index_out_of_bounds: bool) -> Partial:
    return _with_count(items, None if resize_if_index_out_of_bounds else items.count)


def _decompose_set(builder: Builder, op: Op, buffer: Buffer, inner: Buffer | None = None) -> list[Buffer]:
    index, item = known_operand(op, 1), inner or op.operands[2]
    is_inside = buffer.is_full and index is not None and index < buffer.capacity
    if op.get("resize_if_index_out_of_bounds") and not is_inside:
        advice = "give the TensorArray its final size, and dynamic_size=False"
        raise op.error(f"may grow a list of size {buffer.capacity}, which XLA cannot do; {advice}")
    buffer.require_room(op, item)
    return [buffer.written(builder, reshape(builder, op.operands[1], [1]), item)]


@kernel(
    "tf.TensorListSetItem",
    shape=_after_set,
    forwards=True,
    traits=[ListOp(updates=True, writes=_last, misuse=_misused_index, decompose=_decompose_set)],
)
def set_item(items: TensorList, index: Constant, item: Any, *, resize_if_index_out_of_bounds: bool) -> TensorList:
    at, size = index.item(), len(items.items)
    require(at >= 0 and (resize_if_index_out_of_bounds or at < size), f"index {at} is outside a list of {size} items")
    old = _resized(items, max(size, at + 1)).items
    return replace(items, items=(*old[:at], _fitting(items, item), *old[at + 1 :]))


def _after_scatter(items: Partial, x: Partial, indices: Partial) -> Partial:
    fits = indices.value is not None and items.count is not None and (indices.value < items.count).all()
    return _with_count(items, items.count if fits else None)


def _decompose_into(builder: Builder, op: Op, buffer: Buffer) -> list[Buffer]:
    indices = known_operand(op, 2)
    if buffer.capacity == 0 or (indices is not None and indices.max(initial=0) >= buffer.capacity):
        raise op.error(f"grows a list of size {buffer.capacity}, which XLA cannot do; give the list its final size")
    return [buffer.scattered(builder, op.operands[2], op.operands[1])]


@kernel(
    "tf.TensorListScatterIntoExistingList",
    shape=_after_scatter,
    forwards=True,
    traits=[ListOp(updates=True, writes=lambda _, x, at: _rows(x), misuse=_misused_index, decompose=_decompose_into)],
)
def scatter_into(items: TensorList, x: Array, indices: Constant) -> TensorList:
    places, rows = integers(indices), np.asarray(x)
    require(len(places) == len(rows) and min(places, default=0) >= 0, "each row needs an index that is not negative")
    listed = list(_resized(items, max(len(items.items), max(places, default=-1) + 1)).items)
    for row, place in enumerate(places):
        listed[place] = rows[row, ...]
    return replace(items, items=tuple(listed))


def _decompose_resize(builder: Builder, op: Op, buffer: Buffer) -> list[Buffer]:
    count = known_count(op, "size")
    if not buffer.is_full:
        raise op.error("needs a list of a fixed size")
    if count < buffer.capacity:
        return [Buffer.full(builder, buffer.first_rows(builder, count))]
    added = buffers.zeros(builder, [count - buffer.capacity, *buffer.item_shape], buffer.rows.type.element)
    return [Buffer.full(builder, buffers.concatenate(builder, [buffer.rows, added], buffer.shaped(count)))]


@kernel(
    "tf.TensorListResize",
    shape=lambda items, size: _with_count(items, size.integer),
    host_only=_IRREGULAR,
    traits=[ListOp(updates=True, decompose=_decompose_resize)],
)
def resize(items: TensorList, size: Constant) -> TensorList:
    require(size >= 0, "the size of a list must not be negative")
    return _resized(items, int(size))


# Reading items


def _item_shape(items: TensorList, requested: Shape | None) -> tuple[int, ...]:
    shape = merge(items.element_shape, requested)
    if shape is None or None in shape:
        shape = merge(shape, *[np.shape(item) for item in items.items if item is not None])
    require(shape is not None and None not in shape, f"an item was never set, and its shape is {spell_shape(shape)}")
    return tuple(size or 0 for size in shape or ())


def _read(items: TensorList, index: int, element_shape: Constant, dtype: DType | None) -> Any:
    require(0 <= index < len(items.items), f"index {index} is outside a list of {len(items.items)} items")
    if (item := items.items[index]) is not None:
        return item
    if dtype is None:  # In a list of lists.
        return TensorList((), None, None)
    return zeros(_item_shape(items, _shape(element_shape)), dtype)


def _stacked(items: TensorList, indices: Constant, element_shape: Constant, dtype: DType) -> Array:
    require_indices(indices, len(items.items))
    chosen = [items.items[index] for index in integers(indices)]
    if chosen and all(item is not None for item in chosen):
        return np.stack([np.asarray(item) for item in chosen])
    unset = zeros(_item_shape(items, _shape(element_shape)), dtype)
    return np.stack([unset if item is None else item for item in (*chosen, None)])[:-1]


def _items(items: Partial, element_shape: Partial | None, result: Type, *leading: int | None) -> Partial:
    """An item of the list, or several that are stacked to the `leading` sizes."""
    held = held_type(items.type)
    asked = TensorType(_stated_shape(element_shape) if element_shape else None, (held or result).element)
    item = (held and most_refined(asked, held)) or asked
    return only_type(TensorType(None if item.shape is None else (*leading, *item.shape), item.element))


def _popped(items: Partial, element_shape: Partial, *, results: Results) -> list[Partial]:
    return [_with_count(items, items.count - 1 if items.count else None), _items(items, element_shape, results[1])]


def _decompose_pop(builder: Builder, op: Op, buffer: Buffer) -> list[Buffer | Value]:
    buffer.require_stack(op)
    buffer.require_room(op)
    rows = builder.value("tf.Identity", [buffer.rows], buffer.rows.type)
    top = builder.value("tf.Sub", [buffer.length(builder), vector(builder, [1])], SIZE)
    popped = buffer._replace(rows=rows).with_length(builder, top)
    return [popped, popped.read(builder, top)]


@kernel(
    "tf.TensorListPopBack",
    shape=_popped,
    forwards=True,
    traits=[ListOp(updates=True, reads="item", is_stack_op=True, decompose=_decompose_pop)],
)
def pop_back(items: TensorList, element_shape: Constant, *, results: Results) -> list[Any]:
    require(items.items, "the list is empty")
    last = len(items.items) - 1
    return [_resized(items, last), _read(items, last, element_shape, results[1].dtype)]


def _decompose_get(builder: Builder, op: Op, buffer: Buffer) -> list[Buffer | Value]:
    buffer.require_room(op)
    return [buffer.read(builder, reshape(builder, op.operands[1], [1]))]


@kernel(
    "tf.TensorListGetItem",
    shape=lambda items, index, element_shape, *, results: _items(items, element_shape, results[0]),
    forwards=True,
    traits=[ListOp(reads="item", decompose=_decompose_get)],
)
def get_item(items: TensorList, index: Constant, element_shape: Constant, *, dtype: DType | None) -> Any:
    return _read(items, index.item(), element_shape, dtype)


def _all_items(items: Partial, element_shape: Partial, *, num_elements: int, results: Results) -> Partial:
    return _items(items, element_shape, results[0], num_elements if num_elements >= 0 else items.count)


def _misused_stack(op: Op, family: Family) -> str | None:
    is_unknown = any(other.is_stack_op for other in family) and attribute(op, "num_elements") < 0
    return "stacks a list whose length is known only at run time" if is_unknown else None


def _decompose_stack(builder: Builder, op: Op, buffer: Buffer) -> list[Value]:
    shape, stated = op.result.type.shape, attribute(op, "num_elements")
    count = stated if stated >= 0 else shape[0] if shape else None
    if count is not None and (count != buffer.capacity if buffer.is_full else count > buffer.capacity):
        raise op.error(f"expects {count} items of a list of size {buffer.capacity}")
    return [buffer.first_rows(builder, buffer.capacity if buffer.is_full else count)]


@kernel(
    "tf.TensorListStack",
    shape=_all_items,
    forwards=True,
    traits=[ListOp(reads="items", misuse=_misused_stack, decompose=_decompose_stack)],
)
def stack(items: TensorList, element_shape: Constant, *, num_elements: int, dtype: DType) -> Array:
    require(num_elements in (-1, len(items.items)), f"the list has {len(items.items)} items, not {num_elements}")
    return _stacked(items, np.arange(len(items.items)), element_shape, dtype)


def _decompose_gather(builder: Builder, op: Op, buffer: Buffer) -> list[Value]:
    operands = [buffer.rows, op.operands[1], constant(builder, 0, I32)]
    return [builder.value("tf.GatherV2", operands, buffer.shaped(op.operands[1].type.size))]


@kernel(
    "tf.TensorListGather",
    shape=lambda items, indices, element_shape, *, results: _items(items, element_shape, results[0], indices.length),
    forwards=True,
    traits=[ListOp(reads="items", decompose=_decompose_gather)],
)
def gather(items: TensorList, indices: Constant, element_shape: Constant, *, dtype: DType) -> Array:
    return _stacked(items, np.asarray(indices), element_shape, dtype)


def _concatenated(items: Partial, *hints: Partial, results: Results) -> list[Shape | None]:
    shape = _items(items, hints[0] if hints else None, results[0], items.count).shape
    return [shape and (product(shape[:2]), *shape[2:]), (items.count,)]


def _decompose_concat(builder: Builder, op: Op, buffer: Buffer) -> list[Value]:
    if not buffer.is_full or not buffer.item_shape:
        raise op.error("needs a list of a fixed size, whose items are not scalars")
    length, *others = buffer.item_shape
    joined = reshape(builder, buffer.rows, [buffer.capacity * length, *others])
    return [joined, constant(builder, length, TensorType([buffer.capacity], I64))]


_CONCATENATES = [ListOp(reads="concatenation", decompose=_decompose_concat)]


@kernel("tf.TensorListConcatV2", shape=_concatenated, forwards=True, traits=_CONCATENATES)
def concat(items: TensorList, element_shape: Constant, leading_dims: Constant, *, dtype: DType) -> list[Array]:
    shapes = [items.element_shape, _shape(element_shape), *[item.shape for item in items.items if item is not None]]
    row = _item_shape(TensorList((), dtype, None), merge(*[shape and shape[1:] for shape in shapes]))
    usual = (merge(*shapes[:2]) or (None,))[0]
    parts = []
    for index, item in enumerate(items.items):
        if item is None:
            require(usual is not None or index < len(leading_dims), f"item {index} was never set, and has no length")
            item = zeros((int(leading_dims[index]) if usual is None else usual, *row), dtype)
        parts.append(item)
    return [np.concatenate([zeros((0, *row), dtype), *parts]), np.array([len(part) for part in parts], np.int64)]


@kernel("tf.TensorListConcat", shape=_concatenated, forwards=True, traits=_CONCATENATES)
def concat_v1(items: TensorList, *, element_shape: Shape | None, dtype: DType) -> list[Array]:
    return concat(items, spelled(element_shape), np.zeros(0, np.int64), dtype=dtype)
