"""Tensor lists and optionals, on the host. For the device, passes turn them into plain tensors."""

from dataclasses import replace
from typing import Any

import numpy as np

from workbench.dialects.tf import held_type
from workbench.ir import Shape, Type, shapes_agree
from workbench.ops.arrays import Array, Constant, DType, integers, require, require_indices, zeros
from workbench.ops.definition import DATA_DEPENDENT, VALUE, kernel
from workbench.ops.handles import OptionalValue, TensorList
from workbench.ops.shape_rules import merge, scalars, spell_shape

_IRREGULAR = "makes a list whose length or shapes are known only at run time, and XLA needs them in advance"

Results = tuple[Type, ...]


def _shape(element_shape: Constant) -> Shape | None:
    """A scalar -1 leaves the rank open."""
    return tuple(size if size >= 0 else None for size in integers(element_shape)) if element_shape.ndim else None


def _new(size: int, element_shape: Constant, results: Results) -> TensorList:
    held = held_type(results[0])
    return TensorList((None,) * size, held.dtype if held else None, _shape(element_shape))


def _fitting(items: TensorList, item: Array) -> Array:
    shape = np.shape(item)
    require(shapes_agree(items.element_shape, shape), f"the list holds items of {spell_shape(items.element_shape)}")
    return item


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
    blank = zeros(_item_shape(items, _shape(element_shape)), dtype)
    return np.stack([blank if item is None else item for item in (*chosen, None)])[:-1]


def _resized(items: TensorList, size: int) -> TensorList:
    return replace(items, items=items.items[:size] + (None,) * (size - len(items.items)))


@kernel("tf.EmptyTensorList", needs={"element_shape": VALUE, "capacity": VALUE}, shape=scalars, forwards=True)
def empty_list(element_shape: Constant, capacity: Constant, *, results: Results) -> TensorList:
    return replace(_new(0, element_shape, results), capacity=int(capacity) if capacity >= 0 else None)


@kernel("tf.TensorListReserve", needs={"element_shape": VALUE, "size": VALUE}, shape=scalars, forwards=True)
def reserve(element_shape: Constant, size: Constant, *, results: Results) -> TensorList:
    require(size >= 0, "the size of a list must not be negative")
    return _new(int(size), element_shape, results)


@kernel("tf.TensorListFromTensor", shape=scalars, forwards=True)
def from_tensor(x: Array, element_shape: Constant) -> TensorList:
    require(x.ndim and shapes_agree(_shape(element_shape), x.shape[1:]), "the rows do not have the element shape")
    rows = np.asarray(x)
    return TensorList(tuple(rows[index, ...] for index in range(len(rows))), x.dtype, _shape(element_shape))


@kernel("tf.TensorListLength", shape=scalars, forwards=True)
def length(items: TensorList) -> int:
    return len(items.items)


@kernel("tf.TensorListElementShape", forwards=True)
def element_shape_of(items: TensorList) -> Constant:
    shape = items.element_shape
    return np.array(-1 if shape is None else [-1 if size is None else size for size in shape], np.int64)


@kernel("tf.TensorListPushBack", shape=scalars, forwards=True)
def push_back(items: TensorList, item: Any) -> TensorList:
    require(items.capacity is None or len(items.items) < items.capacity, f"the list is full at {items.capacity} items")
    return replace(items, items=(*items.items, _fitting(items, item)))


@kernel("tf.TensorListPopBack", forwards=True)
def pop_back(items: TensorList, element_shape: Constant, *, results: Results) -> list[Any]:
    require(items.items, "the list is empty")
    last = len(items.items) - 1
    return [_resized(items, last), _read(items, last, element_shape, results[1].dtype)]


@kernel("tf.TensorListGetItem", forwards=True)
def get_item(items: TensorList, index: Constant, element_shape: Constant, *, dtype: DType | None) -> Any:
    return _read(items, index.item(), element_shape, dtype)


@kernel("tf.TensorListSetItem", shape=scalars, forwards=True)
def set_item(items: TensorList, index: Constant, item: Any, *, resize_if_index_out_of_bounds: bool) -> TensorList:
    at, size = index.item(), len(items.items)
    require(at >= 0 and (resize_if_index_out_of_bounds or at < size), f"index {at} is outside a list of {size} items")
    old = _resized(items, max(size, at + 1)).items
    return replace(items, items=(*old[:at], _fitting(items, item), *old[at + 1 :]))


@kernel("tf.TensorListStack", forwards=True)
def stack(items: TensorList, element_shape: Constant, *, num_elements: int, dtype: DType) -> Array:
    require(num_elements in (-1, len(items.items)), f"the list has {len(items.items)} items, not {num_elements}")
    return _stacked(items, np.arange(len(items.items)), element_shape, dtype)


@kernel("tf.TensorListGather", forwards=True)
def gather(items: TensorList, indices: Constant, element_shape: Constant, *, dtype: DType) -> Array:
    return _stacked(items, np.asarray(indices), element_shape, dtype)


@kernel("tf.TensorListScatterIntoExistingList", shape=scalars, forwards=True)
def scatter_into(items: TensorList, x: Array, indices: Constant) -> TensorList:
    places, rows = integers(indices), np.asarray(x)
    require(len(places) == len(rows) and min(places, default=0) >= 0, "each row needs an index that is not negative")
    listed = list(_resized(items, max(len(items.items), max(places, default=-1) + 1)).items)
    for row, place in enumerate(places):
        listed[place] = rows[row, ...]
    return replace(items, items=tuple(listed))


@kernel("tf.TensorListScatter", "tf.TensorListScatterV2", shape=scalars, host_only=_IRREGULAR)
def scatter(x: Array, indices: Constant, element_shape: Constant, size: Constant | int = -1) -> TensorList:
    if size >= 0:
        require_indices(indices, int(size))
    return scatter_into(TensorList((None,) * max(int(size), 0), x.dtype, _shape(element_shape)), x, indices)


@kernel("tf.TensorListResize", shape=scalars, host_only=_IRREGULAR)
def resize(items: TensorList, size: Constant) -> TensorList:
    require(size >= 0, "the size of a list must not be negative")
    return _resized(items, int(size))


@kernel("tf.TensorListSplit", shape=scalars, host_only=_IRREGULAR)
def split(x: Array, element_shape: Constant, lengths: Constant) -> TensorList:
    require((lengths >= 0).all() and lengths.sum() == len(x), f"the lengths do not add up to {len(x)}")
    return TensorList(tuple(np.split(x, np.cumsum(lengths))[:-1]), x.dtype, _shape(element_shape))


@kernel("tf.TensorListConcatV2", host_only=DATA_DEPENDENT)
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


@kernel("tf.TensorListConcat", host_only=DATA_DEPENDENT)
def concat_v1(items: TensorList, *, element_shape: Shape | None, dtype: DType) -> list[Array]:
    return concat(items, element_shape_of(TensorList((), dtype, element_shape)), np.zeros(0, np.int64), dtype=dtype)


@kernel("tf.TensorListConcatLists", shape=scalars, host_only=_IRREGULAR)
def concat_lists(first: TensorList, second: TensorList) -> TensorList:
    return replace(first, items=first.items + second.items)


@kernel("tf.OptionalFromValue", shape=scalars, forwards=True)
def optional_from_value(components: list[Any]) -> OptionalValue:
    return OptionalValue(tuple(components))


@kernel("tf.OptionalNone", shape=scalars, forwards=True)
def optional_none() -> OptionalValue:
    return OptionalValue(None)


@kernel("tf.OptionalHasValue", shape=scalars, forwards=True)
def optional_has_value(optional: OptionalValue) -> bool:
    return optional.components is not None


@kernel("tf.OptionalGetValue", forwards=True)
def optional_get_value(optional: OptionalValue) -> list[Any]:
    require(optional.components is not None, "the optional has no value")
    return list(optional.components or ())
