"""Quantization by a scale and a zero point, and arithmetic on such tensors.

From one scale to another, TensorFlow's CPU kernels multiply in fixed point, and XLA in float32.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.dialects.tf import attribute, operand_groups
from workbench.ir import Op, Shape
from workbench.ops.arrays import Array, Library, aligned, require
from workbench.ops.definition import define, kernel
from workbench.ops.lazy_jax import jnp, lax, on_host_device
from workbench.ops.numerics import round_half_away, round_half_up
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import broadcasts, like_first
from workbench.ops.tf.xla_ops import convolution_layouts
from workbench.ops.windows import dilated, pair_at, window_padding

_INT32 = np.iinfo(np.int32)


@dataclass(frozen=True)
class _Quantization:
    """A step `q` stands for `(q - zero) * scale`, and lies from `first` to `last`. Both arrays broadcast against it."""

    scale: Array
    zero: Array
    first: int
    last: int

    @staticmethod
    def of(
        shape: tuple[int, ...], scales: Array, zeros: Array, prefix: str, attributes: Mapping[str, Any], xp: Library
    ) -> _Quantization:
        """For a tensor of `shape`, from the attributes whose names start with `prefix`."""
        axis, first, last = (attributes[f"{prefix}quantization_{name}"] for name in ("axis", "min_val", "max_val"))
        require(-1 <= axis < len(shape), f"{prefix}quantization_axis must be -1 or a dimension of its tensor")
        expected = () if axis == -1 else (shape[axis],)
        require(
            scales.shape == zeros.shape == expected,
            f"{prefix}scales and {prefix}zero_points must have the shape {list(expected)}",
        )
        require(xp is not np or (scales > 0).all(), f"{prefix}scales must be positive")
        if axis != -1:
            scales, zeros = aligned(scales, axis, len(shape)), aligned(zeros, axis, len(shape))
        return _Quantization(scales, zeros, first, last)

    def clip(self, steps: Array, xp: Library) -> Array:
        return xp.clip(steps, self.first, self.last)

    def nearest(self, steps: Array) -> Array:
        """Round real steps as XLA does, whose conversion stops at the ends of int32."""
        return jnp.rint(jnp.clip(steps, float(self.first), float(self.last))).astype(np.int32)


def _in_fixed_point(steps: Array, factor: Array) -> Array:
    """Multiply by a float64 that is rounded to 31 bits, and round half up."""
    fraction, exponent = np.frexp(factor)
    multiplier = round_half_away(fraction * 2**31, np).astype(np.int64)
    multiplier = np.where(exponent < -31, 0, np.where(exponent > 30, _INT32.max, multiplier))
    shift = 31 - np.clip(exponent, -31, 30).astype(np.int64)
    return (steps.astype(np.int64) * multiplier + (1 << (shift - 1))) >> shift


def _requantized(steps: Array, old: _Quantization, new: _Quantization, xp: Library) -> Array:
    if xp is np:
        moved = _in_fixed_point(steps.astype(np.int64) - old.zero, old.scale.astype(np.float64) / new.scale)
        return new.clip(moved + new.zero, xp)
    factor = old.scale / new.scale
    shift = new.zero.astype(np.float32) - old.zero.astype(np.float32) * factor
    is_same = (old.scale == new.scale) & (old.zero == new.zero)  # Then float32 must not round large steps.
    moved = new.nearest(steps.astype(np.float32) * factor + shift)
    return xp.where(is_same, new.clip(steps.astype(np.int32), xp), moved)


def _verify_granularity(op: Op) -> None:
    """Scales and zero points are scalars for a whole tensor, and vectors along a quantization axis."""
    for name, (operand,) in operand_groups(op).items():
        if (prefix := name.removesuffix("scales").removesuffix("zero_points")) != name:
            axis = attribute(op, f"{prefix}quantization_axis")
            if operand.type.rank not in (None, rank := int(axis != -1)):
                raise op.error(f"has {prefix}quantization_axis = {axis}, so '{name}' must have rank {rank}")


define("tf.UniformQuantizedDotHybrid", "tf.UniformQuantizedConvolutionHybrid", verify=_verify_granularity)


@kernel("tf.UniformQuantize", shape=like_first, verify=_verify_granularity)
def quantize(x: Array, scales: Array, zeros: Array, *, xp: Library, **attributes: Any) -> Array:
    new = _Quantization.of(x.shape, scales, zeros, "", attributes, xp)
    if xp is np:
        return new.clip(round_half_up(x * (1 / new.scale), xp).astype(np.float64) + new.zero, xp)
    return new.nearest(x / new.scale + new.zero.astype(np.float32))


@kernel("tf.UniformDequantize", shape=like_first, verify=_verify_granularity)
def dequantize(steps: Array, scales: Array, zeros: Array, *, xp: Library, **attributes: Any) -> Array:
    old = _Quantization.of(steps.shape, scales, zeros, "", attributes, xp)
    return (steps.astype(np.int32) - old.zero).astype(np.float32) * old.scale


def _quantizations(
    shapes: Mapping[str, tuple[int, ...]], parameters: tuple[Array, ...], attributes: Mapping[str, Any], xp: Library
) -> list[_Quantization]:
    """Return one for each named shape. `parameters` are their scales and zero points, in turn."""
    tensors = zip(shapes.items(), parameters[::2], parameters[1::2], strict=True)
    return [_Quantization.of(shape, scale, zero, f"{name}_", attributes, xp) for (name, shape), scale, zero in tensors]


@kernel("tf.UniformRequantize", shape=like_first, verify=_verify_granularity)
def requantize(steps: Array, *parameters: Array, xp: Library, **attributes: Any) -> Array:
    axes = {attributes["input_quantization_axis"], attributes["output_quantization_axis"]}
    require(len(axes - {-1}) < 2, "the input and the output must not have different quantization axes")
    old, new = _quantizations({"input": steps.shape, "output": steps.shape}, parameters, attributes, xp)
    return _requantized(steps, old, new, xp)


@kernel("tf.UniformQuantizedClipByValue", shape=like_first, verify=_verify_granularity)
def clip(
    steps: Array, low: Array, high: Array, scales: Array, zeros: Array, *, xp: Library, **attributes: Any
) -> Array:
    own = _Quantization.of(steps.shape, scales, zeros, "", attributes, xp)
    require({low.shape, high.shape} <= {(), scales.shape, steps.shape}, "the bounds must have the shape of the scales")
    low, high = (end.reshape(own.scale.shape) if end.shape == scales.shape else end for end in (low, high))
    return xp.minimum(xp.maximum(steps, low), high)


@kernel("tf.UniformQuantizedAdd", shape=lambda lhs, rhs, *others: broadcasts(lhs, rhs), verify=_verify_granularity)
def add(lhs: Array, rhs: Array, *parameters: Array, xp: Library, **attributes: Any) -> Array:
    shapes = {"lhs": lhs.shape, "rhs": rhs.shape, "output": np.broadcast_shapes(lhs.shape, rhs.shape)}
    left, right, new = _quantizations(shapes, parameters, attributes, xp)
    unbounded = replace(new, first=_INT32.min, last=_INT32.max)
    return new.clip(_requantized(lhs, left, unbounded, xp) + _requantized(rhs, right, unbounded, xp) - new.zero, xp)


def _product(
    multiply: Callable[[Array, Array], Array],
    operands: tuple[Array, Array],
    features: tuple[int, int],
    parameters: tuple[Array, ...],
    attributes: Mapping[str, Any],
    xp: Library,
) -> Array:
    """Apply `multiply` to int32 steps. `features` are the axes of the output's features in `rhs` and the result."""
    require(attributes["lhs_quantization_axis"] == -1, "lhs must have one scale")
    for name, axis in zip(("rhs", "output"), features, strict=True):
        require(attributes[f"{name}_quantization_axis"] in (-1, axis), f"{name}_quantization_axis must be -1 or {axis}")
    lhs, rhs = (operand.astype(np.int32) for operand in operands)
    left, right = _quantizations({"lhs": lhs.shape, "rhs": rhs.shape}, parameters[:4], attributes, xp)
    total = multiply(lhs - left.zero, rhs - right.zero)
    (new,) = _quantizations({"output": total.shape}, parameters[4:], attributes, xp)
    right_scale = aligned(right.scale, features[1], total.ndim)
    if xp is np:
        factor = left.scale.astype(np.float64) * right_scale / new.scale
        return new.clip(_in_fixed_point(np.asarray(total), factor) + new.zero, xp)
    factor = left.scale * right_scale / new.scale

    def scaled(steps: Array) -> Array:
        return xp.where(abs(factor - 1) > 1e-3, (steps.astype(np.float32) * factor).astype(np.int32), steps)

    # XLA truncates the product of the steps as they are, and apart from that what their zero points add to it.
    plain = multiply(lhs, rhs)
    return new.clip(scaled(plain) - scaled(plain - total) + new.zero, xp)


def _dot_shape(lhs: Partial, rhs: Partial, *others: Partial) -> Shape:
    return lhs.sizes(2)[0], rhs.sizes(2)[1]


@kernel("tf.UniformQuantizedDot", shape=_dot_shape, verify=_verify_granularity)
def dot(lhs: Array, rhs: Array, *parameters: Array, xp: Library, **attributes: Any) -> Array:
    require(lhs.ndim == rhs.ndim == 2, "the operands must be matrices")
    return _product(xp.matmul, (lhs, rhs), (1, 1), parameters, attributes, xp)


def _layouts(text: str, rank: int) -> Any:
    """Return the dimension numbers that an attribute holds. Without any, batch and features come first."""
    from workbench import protos
    from workbench.protos.messages import QuantizedConvolutionDimensions

    if not text:
        return lax.ConvDimensionNumbers(*[tuple(range(rank))] * 3)
    numbers = protos.decode_either(QuantizedConvolutionDimensions, text)
    if numbers is None:
        raise ValueError("the attribute 'dimension_numbers' cannot be read")
    return convolution_layouts(numbers)


@kernel("tf.UniformQuantizedConvolution", verify=_verify_granularity)
def convolve(lhs: Array, rhs: Array, *parameters: Array, xp: Library, **attributes: Any) -> Array:
    layouts, ones = _layouts(attributes["dimension_numbers"], lhs.ndim), (1,) * (lhs.ndim - 2)
    strides, spacings, dilations = (
        attributes[name] or ones for name in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    require(lhs.ndim == rhs.ndim == len(layouts.lhs_spec), "the operands and the dimension numbers must have one rank")
    padding, explicit = attributes["padding"], attributes["explicit_padding"]
    require(len(explicit) == 2 * len(ones) * (padding == "EXPLICIT"), "explicit_padding does not fit the padding")
    margins = [(0, 0, 0)] * lhs.ndim
    axes = zip(layouts.lhs_spec[2:], layouts.rhs_spec[2:], strides, spacings, dilations, strict=True)
    for index, (axis, window, stride, spacing, dilation) in enumerate(axes):
        size, extent = dilated(lhs.shape[axis], spacing), dilated(rhs.shape[window], dilation)
        margins[axis] = (*window_padding(size, extent, stride, padding, pair_at(explicit, index)), spacing - 1)
    groups = attributes["feature_group_count"], attributes["batch_group_count"]

    def multiply(x: Array, filters: Array) -> Array:
        return lax.conv_general_dilated(x, filters, strides, "VALID", None, dilations, layouts, *groups)

    require(parameters[1].ndim == 0, "lhs must have one zero point")
    with on_host_device() if xp is np else nullcontext():
        padded = xp.asarray(lax.pad(lhs.astype(np.int32), parameters[1], margins))
        features = layouts.rhs_spec[0], layouts.out_spec[1]
        return _product(multiply, (padded, rhs), features, parameters, attributes, xp)
