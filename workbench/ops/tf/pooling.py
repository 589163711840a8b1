"""Maximum and average pooling, their gradients, and other uses of sliding windows."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import (
    Array,
    Constant,
    Library,
    aligned,
    extremes,
    integers,
    is_integral,
    require,
    sizes_of,
    widened,
)
from workbench.ops.definition import VALUE, kernel
from workbench.ops.interfaces import PerExample
from workbench.ops.lazy_jax import jax, jnp, lax
from workbench.ops.numerics import flushed, nan_as_lowest
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_first, like_image
from workbench.ops.tf.convolution import transposed
from workbench.ops.windows import dilated, pair_at, window_count, window_padding

_VOLUME_TOLERANCE = 1e-5
"""The CPU kernel of `MaxPool3DGrad` takes an element this close to the pooled value for the maximum."""
_WINDOW = {"ksize": VALUE, "strides": VALUE}
Steps = Constant | tuple[int, ...]
"""A number for each dimension: an operand of a V2 op, and an attribute of the others."""


@dataclass(frozen=True)
class _Window:
    """Sizes and strides for every dimension, so that the data format does not matter."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    padding: str
    explicit: tuple[int, ...] = ()

    @staticmethod
    def of(attributes: Mapping[str, Any], *operands: Steps) -> "_Window":
        """From the attributes, unless `operands` give `ksize` and `strides`."""
        values = {
            **attributes,
            **dict(zip(("ksize", "strides"), map(integers, map(np.asarray, operands)), strict=False)),
        }
        require(values.keys() >= {"ksize", "strides", "padding"}, "it needs 'ksize', 'strides' and 'padding'")
        require(min(*values["ksize"], *values["strides"]) > 0, "window sizes and strides must be positive")
        sizes, strides = values["ksize"], values["strides"]
        if values.get("data_format") == "NCHW_VECT_C":
            require(sizes[1] == strides[1] == 1, "vectorized channels cannot be pooled")
            sizes, strides = (*sizes, 1), (*strides, 1)
        return _Window(sizes, strides, values["padding"], values.get("explicit_paddings", ()))

    def dilated(self, rates: tuple[int, ...]) -> "_Window":
        return _Window(tuple(map(dilated, self.sizes, rates)), self.strides, self.padding)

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

    def views(self, x: Constant, filler: Any) -> Iterator[Constant]:
        """For each position within the window, in row-major order, yield what every window holds there."""
        counts: Any = self.output_shape(x.shape)
        spans = np.maximum(np.subtract(counts, 1) * self.strides + 1, 0)
        padded = np.pad(x, self.paddings(x.shape), constant_values=filler)
        for corner in np.ndindex(self.sizes):
            yield padded[*map(slice, corner, corner + spans, self.strides)]

    def candidates(self, x: Constant) -> Iterator[tuple[Constant, Constant]]:
        """As `views`, each with its places in the flattened `x`. Those of padding are -1."""
        places = np.arange(x.size).reshape(x.shape)
        return zip(self.views(flushed(widened(x)), 0), self.views(places, -1), strict=True)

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


@kernel("tf.MaxPool", "tf.MaxPool3D", shape=_pooled)
@kernel("tf.MaxPoolV2", needs=_WINDOW, traits=[PerExample()])
def max_pool(x: Array, ksize: Steps, strides: Steps, *, xp: Library, **attributes: Any) -> Array:
    """A NaN is passed over. The CPU kernel for images starts from the lowest finite value, the others from -inf."""
    window = _Window.of(attributes, ksize, strides)
    if xp is not np:
        return window.maximum(nan_as_lowest(x, xp))
    lowest = widened(extremes(x.dtype, finite=x.ndim == 4)[0])
    return reduce(np.fmax, window.views(flushed(widened(x)), lowest), lowest)


def _argmax(window: _Window, x: Array, xp: Library) -> Array:
    """Return where in the flattened `x` each window has its first maximum. Only a leading NaN counts as one."""
    if xp is not np:
        first = window.argmax(jnp.zeros_like(x))
        return jnp.where(jnp.isnan(x.ravel()[first]), first, window.argmax(nan_as_lowest(x, xp)))
    (best, chosen), *others = window.candidates(x)
    for values, places in others:
        wins = (places >= 0) & ((chosen < 0) | (values > best))
        best, chosen = np.where(wins, values, best), np.where(wins, places, chosen)
    return chosen


@kernel("tf.MaxPoolGrad", shape=like_image)
@kernel("tf.MaxPoolGradV2", needs=_WINDOW, shape=like_image, traits=[PerExample((0, 1, 2))])
@kernel("tf.MaxPool3DGrad", shape=lambda x, y, dy: x.shape or (None,) * 5)
def max_pool_grad(
    x: Array, y: Array, dy: Array, ksize: Steps, strides: Steps, *, xp: Library, **attributes: Any
) -> Array:
    window = _Window.of(attributes, ksize, strides)
    require(dy.shape == window.output_shape(x.shape), "the incoming gradient must have the shape of the pooled result")
    if xp is not np and is_integral(x):  # JAX's gradient of integers is zero.
        return jnp.zeros(x.size, dy.dtype).at[window.argmax(x)].add(dy).reshape(x.shape)
    if xp is not np:
        return jax.vjp(window.maximum, x)[1](dy)[0]
    if x.ndim == 4:
        return _summed_at(_argmax(window, x, xp), dy, x.shape)
    # The CPU kernel for volumes gives the whole gradient to each of several maxima.
    tied = [
        np.where(abs(values - widened(y)) < _VOLUME_TOLERANCE, places, -1) for values, places in window.candidates(x)
    ]
    return sum(_summed_at(places, dy, x.shape) for places in tied)


def _summed_at(places: Constant, amounts: Constant, shape: tuple[int, ...]) -> Constant:
    """Return the total of `amounts` at each place of a flattened tensor of `shape`. The place -1 is left out."""
    return np.bincount(places.ravel() + 1, widened(amounts).ravel(), math.prod(shape) + 1)[1:].reshape(shape)


@kernel("tf.MaxPoolGradGrad", "tf.MaxPool3DGradGrad", shape=lambda x, y, ddx: y.shape)
@kernel("tf.MaxPoolGradGradV2", needs=_WINDOW, shape=lambda x, y, *others: y.shape)
def max_pool_grad_grad(
    x: Array, y: Array, ddx: Array, ksize: Steps, strides: Steps, *, xp: Library, **attributes: Any
) -> Array:
    window = _Window.of(attributes, ksize, strides)
    require(ddx.shape == x.shape, "the gradient must have the shape of the input")
    if xp is not np:
        return ddx.ravel()[window.argmax(x)]
    chosen: Array = -1
    for values, places in window.candidates(x):
        chosen = np.where((chosen < 0) & (values == widened(y)), places, chosen)
    return np.where(chosen < 0, 0, ddx.ravel()[chosen])


@kernel("tf.MaxPoolWithArgmax", shape=lambda x, **attributes: [_pooled(x, **attributes)] * 2)
def max_pool_with_argmax(x: Array, *, include_batch_in_index: bool, xp: Library, **attributes: Any) -> list[Array]:
    places = _argmax(_Window.of(attributes), x, xp)
    return [x.ravel()[places], places if include_batch_in_index else places % math.prod(x.shape[1:])]


@kernel("tf.MaxPoolGradWithArgmax", shape=like_image)
def max_pool_grad_with_argmax(x: Array, dy: Array, places: Array, *, include_batch_in_index: bool) -> Array:
    offsets = 0 if include_batch_in_index else aligned(np.arange(len(x)) * math.prod(x.shape[1:]), 0, x.ndim)
    return jnp.zeros(x.size, dy.dtype).at[places + offsets].add(dy).reshape(x.shape)


@kernel("tf.AvgPool", "tf.AvgPool3D", shape=_pooled, widens=True)
def avg_pool(x: Array, **attributes: Any) -> Array:
    return _Window.of(attributes).average(x)


def _spelled_input(shape: Partial, dy: Partial, **attributes: Any) -> Shape:
    window = _Window.of(attributes)
    return shape.as_shape() or (None,) * len(window.sizes)


@kernel("tf.AvgPoolGrad", "tf.AvgPool3DGrad", needs={"shape": VALUE}, shape=_spelled_input, widens=True)
def avg_pool_grad(shape: Constant, dy: Array, **attributes: Any) -> Array:
    return transposed(_Window.of(attributes).average, sizes_of(shape), dy)


def _patches(x: Array, window: _Window, rates: tuple[int, ...], filler: Array) -> Array:
    """For each place of the window, its elements along a new axis before the channels."""
    spread = window.dilated(rates)
    counts: Any = spread.output_shape(x.shape)
    x = lax.pad(x, filler, [(*pair, 0) for pair in spread.paddings(x.shape)])
    corners = [np.multiply(place, rates) for place in np.ndindex(window.sizes)]
    spans = np.maximum(np.subtract(counts, 1) * window.strides + 1, 0)
    return jnp.stack([x[*map(slice, corner, corner + spans, window.strides)] for corner in corners], -2)


@kernel("tf.ExtractImagePatches", "tf.ExtractVolumePatches", traits=[PerExample()])
def extract_patches(
    x: Array, *, ksizes: tuple[int, ...], strides: tuple[int, ...], padding: str, rates: tuple[int, ...] = ()
) -> Array:
    for steps in filter(None, (ksizes, strides, rates)):
        require(steps[0] == steps[-1] == 1 and min(steps) > 0, "patches slide over the spatial dimensions only")
    patches = _patches(x, _Window(ksizes, strides, padding), rates or (1,) * x.ndim, x.dtype.type(0))
    return patches.reshape(*patches.shape[:-2], math.prod(patches.shape[-2:]))


def _dilation_window(filters: Array, attributes: Mapping[str, Any]) -> _Window:
    return _Window((1, *filters.shape[:2], 1), attributes["strides"], attributes["padding"])


def _dilation_sums(x: Array, filters: Array, attributes: Mapping[str, Any]) -> tuple[Array, Array]:
    """Return each window plus the filter, as the maximum sees it, along the axis before the channels; and their places.

    Those are in the flattened `x`, and -1 for padding.
    """
    window, lowest = _dilation_window(filters, attributes), extremes(x.dtype, finite=True)[0]
    places = _patches(jnp.arange(x.size, dtype=np.int32).reshape(x.shape), window, attributes["rates"], np.int32(-1))
    sums = _patches(x, window, attributes["rates"], x.dtype.type(0)) + filters.reshape(-1, filters.shape[2])
    return jnp.where(places < 0, lowest, jnp.fmax(sums, lowest)), places


@kernel("tf.Dilation2D", traits=[PerExample()])
def dilation(x: Array, filters: Array, **attributes: Any) -> Array:
    return _dilation_sums(x, filters, attributes)[0].max(-2)


@kernel("tf.Dilation2DBackpropInput", shape=like_first)
def dilation_backprop_input(x: Array, filters: Array, dy: Array, **attributes: Any) -> Array:
    return _dilation_gradients(x, filters, dy, attributes)[0]


@kernel("tf.Dilation2DBackpropFilter", shape=lambda x, filters, dy: filters.shape)
def dilation_backprop_filter(x: Array, filters: Array, dy: Array, **attributes: Any) -> Array:
    return _dilation_gradients(x, filters, dy, attributes)[1]


def _dilation_gradients(x: Array, filters: Array, dy: Array, attributes: Mapping[str, Any]) -> Any:
    """Each gradient goes to its window's first maximum; from a window of only NaN and -inf, to its first corner."""
    window = _dilation_window(filters, attributes).dilated(attributes["rates"])
    (top, _), (left, _) = window.paddings(x.shape)[1:3]
    rows = np.maximum(np.arange(dy.shape[1]) * window.strides[1] - top, 0)
    columns = np.maximum(np.arange(dy.shape[2]) * window.strides[2] - left, 0)
    corners = jnp.arange(x.size, dtype=np.int32).reshape(x.shape)[:, rows[:, None], columns]
    sums, places = _dilation_sums(x, filters, attributes)
    require(dy.shape == sums.shape[:3] + sums.shape[4:], "the incoming gradient must have the shape of the result")
    best = lax.argmax(sums, 3, np.int32)
    chosen = jnp.take_along_axis(places, best[..., None, :], -2)[..., 0, :]
    chosen = jnp.where((sums > extremes(x.dtype, finite=True)[0]).any(-2), chosen, corners)
    taps = best * filters.shape[2] + np.arange(filters.shape[2], dtype=np.int32)
    return [jnp.zeros(of.size, dy.dtype).at[at].add(dy).reshape(of.shape) for of, at in ((x, chosen), (filters, taps))]
