"""Convolutions in one to three dimensions, depthwise and grouped, and their gradients."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, Constant, Library, is_integral, require, sizes_of
from workbench.ops.definition import VALUE, kernel
from workbench.ops.host_convolution import Patches
from workbench.ops.lazy_jax import jax, jnp, lax
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import merge, product
from workbench.ops.windows import dilated, pair_at, window_count, window_padding


@dataclass(frozen=True)
class _Convolution:
    """An op's attributes. Strides, dilations and explicit paddings cover every dimension of the input."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: str
    explicit: tuple[int, ...]
    channels: int
    is_depthwise: bool

    @staticmethod
    def of(attributes: Mapping[str, Any], is_depthwise: bool = False) -> "_Convolution":
        require("strides" in attributes and "padding" in attributes, "it needs the attributes 'strides' and 'padding'")
        strides, layout = attributes["strides"], attributes.get("data_format", "NHWC")
        channels = 1 if layout.startswith("NC") or layout == "CHANNELS_FIRST" else len(strides) - 1
        dilations = attributes.get("dilations") or (1,) * len(strides)
        require(min(*strides, *dilations) > 0, "strides and dilations must be positive")
        require(strides[0] == strides[channels] == 1, "the batch and the channels must have a stride of 1")
        explicit = attributes.get("explicit_paddings", ())
        return _Convolution(strides, dilations, attributes["padding"], explicit, channels, is_depthwise)

    @property
    def rank(self) -> int:
        return len(self.strides)

    @property
    def spatial(self) -> list[int]:
        return [axis for axis in range(1, self.rank) if axis != self.channels]

    def output_shape(self, x: Partial, filters: Partial) -> Shape:
        shape, window = list(x.sizes(self.rank)), filters.sizes(self.rank)
        depth, channels = window[-2], shape[self.channels]
        require(
            not (depth and channels and channels % depth), f"filters of depth {depth} do not divide {channels} channels"
        )
        require(len(self.dilations) == self.rank, "there must be as many dilations as strides")
        if self.padding == "EXPLICIT":
            require(
                len(self.explicit) == 2 * self.rank and min(self.explicit) >= 0,
                "explicit_paddings must have two sizes for each dimension",
            )
        for axis, size in zip(self.spatial, window, strict=False):
            extent = size and dilated(size, self.dilations[axis])
            shape[axis] = window_count(
                shape[axis], extent, self.strides[axis], self.padding, pair_at(self.explicit, axis)
            )
        shape[self.channels] = product(window[-2:]) if self.is_depthwise else window[-1]
        return tuple(shape)

    def apply(self, x: Array, filters: Array, xp: Library = jnp) -> Array:
        shape = self.output_shape(Partial(x.shape), Partial(filters.shape))
        if not x.size or not filters.size or 0 in shape:
            return xp.zeros(shape, x.dtype)
        patches, filters = self._patches(x.shape, filters.shape), self._grouped(filters)
        if xp is np:
            return self._in_layout(patches.convolve(self._channels_last(x), filters))
        image = (0, self.channels, *self.spatial)
        numbers = lax.ConvDimensionNumbers(image, (self.rank - 1, self.rank - 2, *range(self.rank - 2)), image)
        return lax.conv_general_dilated(
            x, filters, patches.strides, patches.paddings, None, patches.dilations, numbers, patches.groups
        )

    def input_gradient(self, shape: tuple[int, ...], filters: Array, dy: Array, xp: Library) -> Array:
        if len(shape) == self.rank - 2:  # Only the spatial sizes are given.
            depth = filters.shape[-2]
            shape = (len(dy), depth, *shape) if self.channels == 1 else (len(dy), *shape, depth)
        if xp is not np and not is_integral(dy):
            return transposed(lambda x: self.apply(x, filters), shape, dy)
        if self._is_empty(shape, filters.shape, dy):
            return xp.zeros(shape, dy.dtype)
        if xp is not np:
            return self._integer_input_gradient(shape, filters, dy)
        sizes = tuple(shape[axis] for axis in (0, *self.spatial, self.channels))
        patches = self._patches(shape, filters.shape)
        return self._in_layout(patches.input_gradient(sizes, self._grouped(filters), self._channels_last(dy)))

    def _integer_input_gradient(self, shape: tuple[int, ...], filters: Array, dy: Array) -> Array:
        """Return the spread-out `dy` convolved with the mirrored filters, since JAX cannot transpose integers."""
        (*window, depth, _), channels, margins = filters.shape, shape[self.channels], [(0, 0, 0)] * self.rank
        for axis, size in zip(self.spatial, window, strict=True):
            extent, stride = dilated(size, self.dilations[axis]), self.strides[axis]
            low, _ = window_padding(shape[axis], extent, stride, self.padding, pair_at(self.explicit, axis))
            margins[axis] = extent - 1 - low, shape[axis] + low - dilated(dy.shape[axis], stride), stride - 1
        grouped = jnp.flip(filters, tuple(range(len(window)))).reshape(*window, depth, channels // depth, -1)
        mirrored = grouped.swapaxes(-1, -3).reshape(*window, -1, channels)
        plain = replace(self, strides=(1,) * self.rank, padding="VALID", explicit=())
        return plain.apply(lax.pad(dy, dy.dtype.type(0), margins), mirrored)

    def filter_gradient(self, x: Array, shape: tuple[int, ...], dy: Array, xp: Library) -> Array:
        if xp is not np:
            return transposed(lambda filters: self.apply(x, filters), shape, dy)
        if self._is_empty(x.shape, shape, dy):
            return np.zeros(shape, dy.dtype)
        return self._patches(x.shape, shape).filter_gradient(*map(self._channels_last, (x, dy))).reshape(shape)

    def _patches(self, image: tuple[int, ...], filters: tuple[int, ...]) -> Patches:
        channels, depth = image[self.channels], filters[-2]
        require(not self.is_depthwise or depth == channels, "there must be filters for each channel")
        groups = channels if self.is_depthwise else channels // depth
        require(self.is_depthwise or not filters[-1] % groups, f"{groups} groups do not divide {filters[-1]} filters")
        strides, dilations = ([values[axis] for axis in self.spatial] for values in (self.strides, self.dilations))
        paddings = [
            window_padding(image[axis], dilated(size, dilation), stride, self.padding, pair_at(self.explicit, axis))
            for axis, size, stride, dilation in zip(self.spatial, filters, strides, dilations, strict=False)
        ]
        return Patches(filters[:-2], strides, dilations, paddings, groups)

    def _is_empty(self, image: tuple[int, ...], filters: tuple[int, ...], dy: Array) -> bool:
        """Return whether a gradient has no terms. Refuse a `dy` that is not shaped as the result."""
        expected = self.output_shape(Partial(image), Partial(filters))
        require(dy.shape == expected, f"the incoming gradient must have the shape {list(expected)}")
        return 0 in (*image, *filters, *expected)

    def _grouped(self, filters: Array) -> Array:
        return filters.reshape(*filters.shape[:-2], 1, -1) if self.is_depthwise else filters

    def _channels_last(self, x: Array) -> Array:
        return np.moveaxis(x, self.channels, -1)

    def _in_layout(self, x: Array) -> Array:
        return np.ascontiguousarray(np.moveaxis(x, -1, self.channels))


def transposed(linear: Callable[[Array], Array], shape: tuple[int, ...], dy: Array) -> Array:
    """The gradient of a linear function of a tensor of `shape`."""
    operand = jax.ShapeDtypeStruct(shape, dy.dtype)
    expected = jax.eval_shape(linear, operand).shape
    require(dy.shape == expected, f"the incoming gradient must have the shape {list(expected)}")
    return jax.linear_transpose(linear, operand)(dy)[0]


def _input_shape(sizes: Partial, filters: Partial, dy: Partial, **attributes: Any) -> Shape | None:
    convolution, shape = _Convolution.of(attributes), sizes.as_shape()
    batch = (dy.sizes(convolution.rank)[0], *[None] * (convolution.rank - 1))
    if shape is not None and len(shape) == convolution.rank - 2:
        depth = filters.sizes(convolution.rank)[-2]
        shape = (None, depth, *shape) if convolution.channels == 1 else (None, *shape, depth)
    return merge(batch, shape)


def _register(forward: str, input_gradient: str, filter_gradient: str, is_depthwise: bool = False) -> None:
    def output_shape(x: Partial, filters: Partial, **attributes: Any) -> Shape:
        return _Convolution.of(attributes, is_depthwise).output_shape(x, filters)

    @kernel(forward, shape=output_shape)
    def convolve(x: Array, filters: Array, *, xp: Library, **attributes: Any) -> Array:
        return _Convolution.of(attributes, is_depthwise).apply(x, filters, xp)

    # TensorFlow's verifier asks only for ranks here, which the facts have.
    @kernel(input_gradient, needs={"sizes": VALUE}, shape=_input_shape, verify=lambda op: None)
    def backprop_input(sizes: Constant, filters: Array, dy: Array, *, xp: Library, **attributes: Any) -> Array:
        return _Convolution.of(attributes, is_depthwise).input_gradient(sizes_of(sizes), filters, dy, xp)

    @kernel(filter_gradient, needs={"sizes": VALUE}, shape=lambda x, sizes, dy: sizes.as_shape())
    def backprop_filter(x: Array, sizes: Constant, dy: Array, *, xp: Library, **attributes: Any) -> Array:
        return _Convolution.of(attributes, is_depthwise).filter_gradient(x, sizes_of(sizes), dy, xp)


_register("tf.Conv2D", "tf.Conv2DBackpropInput", "tf.Conv2DBackpropFilter")
_register("tf.Conv3D", "tf.Conv3DBackpropInputV2", "tf.Conv3DBackpropFilterV2")
_register(
    "tf.DepthwiseConv2dNative",
    "tf.DepthwiseConv2dNativeBackpropInput",
    "tf.DepthwiseConv2dNativeBackpropFilter",
    is_depthwise=True,
)


@kernel("tf.Conv")
def convolve_batches(x: Array, filters: Array, *, xp: Library, **attributes: Any) -> Array:
    batch = x.shape[: x.ndim - filters.ndim + 1]
    y = _Convolution.of(attributes).apply(x.reshape(product(batch), *x.shape[len(batch) :]), filters, xp)
    return y.reshape(batch + y.shape[1:])
