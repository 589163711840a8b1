"""Maximum and average pooling, their gradients, and other uses of sliding windows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, Constant, aligned, extremes, integers, require, sizes_of
from workbench.ops.definition import VALUE, kernel
from workbench.ops.lazy_jax import jax, jnp, lax
from workbench.ops.shape_rules import Partial, like_first, spelled_by_first
from workbench.ops.tf.convolution import transposed
from workbench.ops.windows import dilated, pair_at, window_count, window_padding


@dataclass(frozen=True)
class _Window:
    """Sizes and strides for every dimension, so that the data format does not matter."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    padding: str
    explicit: tuple[int, ...] = ()

    @staticmethod
    def of(attributes: Mapping[str, Any], *operands: Constant) -> "_Window":
        """From the attributes, or from the `ksize` and `strides` operands of a V2 op."""
        values = {**attributes, **dict(zip(("ksize", "strides"), map(integers, operands), strict=False))}
        require(values.keys() >= {"ksize", "strides", "padding"}, "it needs 'ksize', 'strides' and 'padding'")
        require(min(*values["ksize"], *values["strides"]) > 0, "window sizes and strides must be positive")
        return _Window(values["ksize"], values["strides"], values["padding"], values.get("explicit_paddings", ()))

    def _along_axes(self, shape: Shape) -> list[tuple[Any, ...]]:
        require(len(shape) == len(self.sizes), f"the input must have rank {len(self.sizes)}")
        rows = enumerate(zip(shape, self.sizes, self.strides, strict=True))
        return [(*row, self.padding, pair_at(self.explicit, axis)) for axis, row in rows]

    def output_shape(self, shape: Shape) -> Shape:
        return tuple(window_count(*axis) for axis in self._along_axes(shape))

    def paddings(self, shape: tuple[int, ...]) -> list[tuple[int, int]]:
        return [window_padding(*axis) for axis in self._along_axes(shape)]

    def maximum(self, x: Array) -> Array:
        return lax.reduce_window(x, extremes(x.dtype)[0], lax.max, self.sizes, self.strides, self.paddings(x.shape))

    def average(self, x: Array) -> Array:
        """Padding does not count."""
        paddings, counts = self.paddings(x.shape), np.ones((), x.dtype)
        sums = lax.reduce_window(x, x.dtype.type(0), lax.add, self.sizes, self.strides, paddings)
        for axis, (low, high) in enumerate(paddings):
            starts = np.arange(sums.shape[axis] if low or high else 1) * self.strides[axis] - low
            inside = np.minimum(starts + self.sizes[axis], x.shape[axis]) - np.maximum(starts, 0)
            counts = counts * aligned(inside.astype(x.dtype), axis, x.ndim)
        return sums / counts

    def argmax(self, x: Array) -> Array:
        """Where in the flattened `x` each window has its first maximum."""

        def better(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
            wins = (first[0] > second[0]) | ((first[0] == second[0]) & (first[1] < second[1]))
            return jnp.where(wins, first[0], second[0]), jnp.where(wins, first[1], second[1])

        operands = x, jnp.arange(x.size, dtype=np.int32).reshape(x.shape)
        start = extremes(x.dtype)[0], np.int32(x.size)
        return lax.reduce_window(operands, start, better, self.sizes, self.strides, self.paddings(x.shape))[1]


def _pooled(x: Partial, **attributes: Any) -> Shape:
    window = _Window.of(attributes)
    return window.output_shape(x.sizes(len(window.sizes)))


_WINDOW = {"ksize": VALUE, "strides": VALUE}


@kernel("tf.MaxPool", "tf.MaxPool3D", shape=_pooled)
def max_pool(x: Array, **attributes: Any) -> Array:
    return _Window.of(attributes).maximum(x)


@kernel("tf.MaxPoolV2", needs=_WINDOW)
def max_pool_v2(x: Array, ksize: Constant, strides: Constant, **attributes: Any) -> Array:
    return _Window.of(attributes, ksize, strides).maximum(x)


@kernel("tf.MaxPoolGrad", "tf.MaxPool3DGrad", shape=like_first)
def max_pool_grad(x: Array, y: Array, dy: Array, **attributes: Any) -> Array:
    return jax.vjp(_Window.of(attributes).maximum, x)[1](dy)[0]


@kernel("tf.MaxPoolGradV2", needs=_WINDOW, shape=like_first)
def max_pool_grad_v2(x: Array, y: Array, dy: Array, ksize: Constant, strides: Constant, **attributes: Any) -> Array:
    return jax.vjp(_Window.of(attributes, ksize, strides).maximum, x)[1](dy)[0]


@kernel("tf.MaxPoolGradGrad", "tf.MaxPool3DGradGrad", shape=lambda x, y, ddx: y.shape)
def max_pool_grad_grad(x: Array, y: Array, ddx: Array, **attributes: Any) -> Array:
    return ddx.ravel()[_Window.of(attributes).argmax(x)]


@kernel("tf.MaxPoolGradGradV2", needs=_WINDOW, shape=lambda x, y, *others: y.shape)
def max_pool_grad_grad_v2(
    x: Array, y: Array, ddx: Array, ksize: Constant, strides: Constant, **attributes: Any
) -> Array:
    return ddx.ravel()[_Window.of(attributes, ksize, strides).argmax(x)]


@kernel("tf.MaxPoolWithArgmax", shape=lambda x, **attributes: [_pooled(x, **attributes)] * 2)
def max_pool_with_argmax(x: Array, *, include_batch_in_index: bool, **attributes: Any) -> list[Array]:
    places = _Window.of(attributes).argmax(x)
    return [x.ravel()[places], places if include_batch_in_index else places % math.prod(x.shape[1:])]


@kernel("tf.MaxPoolGradWithArgmax", shape=like_first)
def max_pool_grad_with_argmax(x: Array, dy: Array, places: Array, *, include_batch_in_index: bool) -> Array:
    offsets = 0 if include_batch_in_index else aligned(np.arange(len(x)) * math.prod(x.shape[1:]), 0, x.ndim)
    return jnp.zeros(x.size, dy.dtype).at[places + offsets].add(dy).reshape(x.shape)


@kernel("tf.AvgPool", "tf.AvgPool3D", shape=_pooled, widens=True)
def avg_pool(x: Array, **attributes: Any) -> Array:
    return _Window.of(attributes).average(x)


@kernel("tf.AvgPoolGrad", "tf.AvgPool3DGrad", needs={"shape": VALUE}, shape=spelled_by_first, widens=True)
def avg_pool_grad(shape: Constant, dy: Array, **attributes: Any) -> Array:
    return transposed(_Window.of(attributes).average, sizes_of(shape), dy)


def _patches(x: Array, window: _Window, rates: tuple[int, ...], filler: Array) -> Array:
    """For each place of the window, its elements along a new axis before the channels."""
    spread = _Window(tuple(map(dilated, window.sizes, rates)), window.strides, window.padding)
    counts: Any = spread.output_shape(x.shape)
    x = lax.pad(x, filler, [(*pair, 0) for pair in spread.paddings(x.shape)])
    corners = [np.multiply(place, rates) for place in np.ndindex(window.sizes)]
    spans = np.maximum(np.subtract(counts, 1) * window.strides + 1, 0)
    return jnp.stack([x[*map(slice, corner, corner + spans, window.strides)] for corner in corners], -2)


@kernel("tf.ExtractImagePatches", "tf.ExtractVolumePatches")
def extract_patches(
    x: Array, *, ksizes: tuple[int, ...], strides: tuple[int, ...], padding: str, rates: tuple[int, ...] = ()
) -> Array:
    patches = _patches(x, _Window(ksizes, strides, padding), rates or (1,) * x.ndim, x.dtype.type(0))
    return patches.reshape(*patches.shape[:-2], math.prod(patches.shape[-2:]))


@kernel("tf.Dilation2D")
def dilation(x: Array, filters: Array, *, strides: tuple[int, ...], rates: tuple[int, ...], padding: str) -> Array:
    patches = _patches(x, _Window((1, *filters.shape[:2], 1), strides, padding), rates, extremes(x.dtype)[0])
    sums = patches + filters.reshape(-1, filters.shape[2])
    # Taking at the argmax, unlike `max`, sends the whole gradient to one element.
    return jnp.take_along_axis(sums, jnp.argmax(sums, -2, keepdims=True), -2)[..., 0, :]


@kernel("tf.Dilation2DBackpropInput", shape=like_first)
def dilation_backprop_input(x: Array, filters: Array, dy: Array, **attributes: Any) -> Array:
    return _dilation_gradients(x, filters, dy, attributes)[0]


@kernel("tf.Dilation2DBackpropFilter", shape=lambda x, filters, dy: filters.shape)
def dilation_backprop_filter(x: Array, filters: Array, dy: Array, **attributes: Any) -> Array:
    return _dilation_gradients(x, filters, dy, attributes)[1]


def _dilation_gradients(x: Array, filters: Array, dy: Array, attributes: Mapping[str, Any]) -> Any:
    window = {name: attributes[name] for name in ("strides", "rates", "padding")}
    return jax.vjp(lambda *operands: dilation(*operands, **window), x, filters)[1](dy)
