"""Ops that make tensors from a few numbers."""

from typing import Any

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, Constant, DType, Library, aligned, axis_of, require, sizes_of, zeros
from workbench.ops.containers import Itemwise
from workbench.ops.definition import VALUE, kernel
from workbench.ops.handles import OptionalValue, TensorList
from workbench.ops.interfaces import Elementwise
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import inserted, like_first, spelled_by_first


@kernel("tf.Fill", needs={"shape": VALUE}, shape=spelled_by_first)
def fill(shape: Constant, value: Array, *, xp: Library) -> Array:
    require(value.size == 1, "the value must be a scalar")
    return xp.broadcast_to(value.reshape(()), sizes_of(shape))


@kernel("tf.Empty", needs={"shape": VALUE}, shape=spelled_by_first)
def empty(shape: Constant, *, dtype: DType, xp: Library) -> Array:
    return zeros(sizes_of(shape), dtype, xp)


@kernel("tf.ZerosLike", shape=like_first, traits=[Elementwise(), Itemwise()])
def zeros_like(x: Any, *, xp: Library) -> Any:
    if isinstance(x, TensorList):
        items = tuple(None if item is None else zeros_like(item, xp=xp) for item in x.items)
        return TensorList(items, x.dtype, x.element_shape)
    if isinstance(x, OptionalValue):
        return x if x.components is None else OptionalValue(tuple(zeros_like(part, xp=xp) for part in x.components))
    return zeros(x.shape, x.dtype, xp)


@kernel("tf.OnesLike", shape=like_first, traits=[Elementwise()])
def ones_like(x: Array, *, xp: Library) -> Array:
    return xp.ones(x.shape, x.dtype)


def _range_length(start: Constant, limit: Constant, delta: Constant) -> int:
    require(start.size == limit.size == delta.size == 1, "start, limit and delta must be scalars")
    first, last, step = start.item(), limit.item(), delta.item()
    require(step != 0, "delta must not be 0")
    require(first <= last if step > 0 else first >= last, f"a delta of {step} does not lead from {first} to {last}")
    return len(range(first, last, step)) if isinstance(step, int) else int(np.ceil(abs((limit - start) / delta)).item())


def _range_shape(start: Partial, limit: Partial, delta: Partial) -> Shape:
    if start.value is None or limit.value is None or delta.value is None:
        return (None,)
    return (_range_length(start.value, limit.value, delta.value),)


@kernel("tf.Range", needs={"start": VALUE, "limit": VALUE, "delta": VALUE}, shape=_range_shape)
def arange(start: Constant, limit: Constant, delta: Constant, *, xp: Library) -> Array:
    return xp.arange(_range_length(start, limit, delta)).astype(start.dtype) * delta.ravel() + start.ravel()


@kernel("tf.LinSpace", needs={"num": VALUE}, shape=lambda start, stop, num: (num.integer,), widens=True)
def lin_space(start: Array, stop: Array, num: Constant, *, xp: Library) -> Array:
    require(num > 0, "num must be positive")
    return xp.linspace(start, stop, int(num))


def _one_hot_shape(indices: Partial, depth: Partial, *values: Partial, axis: int) -> Shape | None:
    require(min(depth.entries, default=0) >= 0, "the depth must not be negative")
    require(axis >= -1, "the axis must be -1 or more")
    return None if indices.shape is None else inserted(indices.shape, axis, depth.integer)


@kernel("tf.OneHot", needs={"depth": VALUE}, shape=_one_hot_shape)
def one_hot(indices: Array, depth: Constant, on: Array, off: Array, *, axis: int, xp: Library) -> Array:
    require(depth >= 0, "the depth must not be negative")
    require(on.ndim == off.ndim == 0, "on_value and off_value must be scalars")
    axis = axis_of(axis, indices.ndim + 1)
    classes = aligned(xp.arange(int(depth), dtype=np.int32), axis, indices.ndim + 1)
    return xp.where(xp.expand_dims(indices, axis) == classes, on, off)
