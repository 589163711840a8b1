"""Quantization by a range of real numbers. A quantized tensor is an array of the integers that store it."""

from typing import Any

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, DType, Library, aligned, float_info, require, widened
from workbench.ops.definition import kernel
from workbench.ops.numerics import round_half_away, round_half_up
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_first
from workbench.ops.tf.activations import masked

_HIGHEST_INT32 = 2**31 - 128
"""The highest that float32 holds."""


def _other_axes(x: Array, axis: int) -> tuple[int, ...]:
    """Return the axes that share one range: all of them if `axis` is -1."""
    require(-1 <= axis < x.ndim, f"the axis must be -1 or a dimension of the input, not {axis}")
    return tuple(other for other in range(x.ndim) if other != axis)


def _spread(x: Array, low: Array, high: Array, axis: int) -> list[Array]:
    """Return the ends of one range, or of one for each index along `axis`, shaped to broadcast against `x`."""
    _other_axes(x, axis)
    if axis == -1:
        require(low.size == high.size == 1, "without an axis, the minimum and the maximum must be single numbers")
        return [low.reshape(()), high.reshape(())]
    require(low.shape == high.shape == (x.shape[axis],), f"there must be a range for each index along axis {axis}")
    return [aligned(end, axis, x.ndim) for end in (low, high)]


def _largest_scales(low: Array, high: Array, first: Array, last: Array, xp: Library) -> list[Array]:
    """Return the largest factor that keeps `low` at or above `first`, and the same for `high` and `last`."""
    limit = float_info(low.dtype).max
    return [xp.where(step * end > 0, step / end, limit) for step, end in ((first, low), (last, high))]


def _stored(steps: Array, dtype: DType, xp: Library) -> Array:
    info = np.iinfo(dtype)
    return xp.clip(steps, info.min, min(info.max, _HIGHEST_INT32)).astype(dtype)


def _middle(dtype: DType) -> float:
    """Return how far a signed type's steps are shifted against those of the unsigned one."""
    return -float(np.iinfo(dtype).min)


def _step_count(dtype: DType) -> float:
    return 2.0 ** (8 * dtype.itemsize) - 1


def _quantized_shapes(x: Partial, low: Partial, high: Partial, *, axis: int) -> list[Shape | None]:
    ends = () if axis == -1 else (low.length,)
    return [x.shape, ends, ends]


@kernel("tf.QuantizeV2", shape=_quantized_shapes)
def quantize(
    x: Array,
    low: Array,
    high: Array,
    *,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
    dtype: DType,
    xp: Library,
) -> list[Array]:
    """The steps, and the range that they stand for: the given one, widened to hold zero."""
    require(round_mode != "HALF_TO_EVEN" or mode == "SCALED", "only the mode SCALED can round half to even")
    require(axis == -1 or mode != "MIN_FIRST", "the mode MIN_FIRST takes no axis")
    low, high = _spread(x, low, high, axis)
    require(xp is not np or not (high < low).any(), "the maximum must not be less than the minimum")
    least_width = xp.maximum(1, xp.maximum(abs(low), abs(high))) * ensure_minimum_range
    low = xp.minimum(low, 0)
    high = xp.maximum(xp.maximum(high, low + least_width), 0)
    if mode == "SCALED":
        first, last = float(np.iinfo(dtype).min + narrow_range), float(np.iinfo(dtype).max)
        scale = xp.minimum(*_largest_scales(low, high, first, last, xp))
        low, high = first / scale, last / scale
        steps = xp.clip(x, low, high) * scale
        steps = xp.rint(steps) if round_mode == "HALF_TO_EVEN" else round_half_away(steps, xp)
    elif mode == "MIN_FIRST":
        scale = xp.where(low == high, 0, _step_count(dtype) / (high - low))
        steps = round_half_away(x * scale, xp) - (round_half_away(low * scale, xp) + _middle(dtype))
    else:
        steps = (xp.clip(x, low, high) - low) * (_step_count(dtype) / (high - low))
        steps = round_half_away(steps - _middle(dtype), xp) if dtype.kind == "i" else round_half_up(steps, xp)
    return [_stored(steps, dtype, xp), *[end.reshape(() if axis == -1 else end.size) for end in (low, high)]]


@kernel("tf.Dequantize", shape=like_first)
def dequantize(x: Array, low: Array, high: Array, *, mode: str, narrow_range: bool, axis: int, xp: Library) -> Array:
    require(axis == -1 or mode != "MIN_FIRST", "the mode MIN_FIRST takes no axis")
    (low, high), steps, info = _spread(x, low, high, axis), x.astype(np.float32), np.iinfo(x.dtype)
    if mode == "SCALED":
        scale = high / float(info.max)
        return steps * (xp.maximum(low / float(info.min + narrow_range), scale) if info.min else scale)
    scale = (high - low) / _step_count(x.dtype)
    if mode == "MIN_FIRST":
        start = xp.where(low == high, low, round_half_away(low / scale, xp) * scale)
        return start + _middle(x.dtype) * scale + steps * scale
    return (steps + _middle(x.dtype)) * scale + low


def _unpacked(packed: Partial, *, transpose_output: bool) -> Shape | None:
    if not packed.shape:
        return None
    shape = (*packed.shape[:-1], packed.shape[-1] and 4 * packed.shape[-1])
    return shape[::-1] if transpose_output else shape


@kernel("tf.XlaDequantize", shape=_unpacked)
def dequantize_packed(
    packed: Array, *, min_range: float, max_range: float, mode: str, transpose_output: bool, dtype: DType, xp: Library
) -> Array:
    """Each word holds four unsigned steps, the first in its highest byte. The arithmetic is in bfloat16."""
    require(mode == "MIN_COMBINED", f"the mode must be MIN_COMBINED, not {mode}")
    require(packed.ndim, "the input must have a rank of 1 or more")
    steps = (packed[..., None] >> np.array([24, 16, 8, 0], np.uint32)) & 0xFF
    low, high = dtype.type(min_range), dtype.type(max_range)
    x = steps.reshape(*packed.shape[:-1], 4 * packed.shape[-1]).astype(dtype) * ((high - low) / dtype.type(255)) + low
    return x.T if transpose_output else x


@kernel("tf.QuantizeAndDequantizeV3", shape=like_first)
def round_trip_with_bits(
    x: Array, low: Array, high: Array, num_bits: Array, *, xp: Library, **attributes: Any
) -> Array:
    """Round `x` to the nearest of the steps, which are spaced so that zero is one and the range fits."""
    is_signed, axis = attributes["signed_input"], attributes.get("axis", -1)
    require(num_bits.ndim == 0, "num_bits must be a scalar")
    if isinstance(num_bits, np.ndarray):
        require(0 < num_bits < 63 - is_signed, f"num_bits must be from 1 to {62 - is_signed}, not {num_bits}")
    others = _other_axes(x, axis)
    if attributes["range_given"]:
        low, high = _spread(x, low, high, axis)
        require(xp is not np or (low <= high).all(), "the minimum must not be greater than the maximum")
    elif x.size:
        low, high = x.min(others, keepdims=True), x.max(others, keepdims=True)
    else:
        return x
    count = xp.ldexp(xp.ones((), widened(x).dtype), num_bits - is_signed).astype(x.dtype)
    first, last = (attributes.get("narrow_range", False) - count) * is_signed, count - 1
    first, last = first.astype(x.dtype), last.astype(x.dtype)
    from_low, from_high = _largest_scales(low, high, first, last, xp)
    is_low_tighter = from_low < from_high
    step = xp.where(is_low_tighter, low / first, high / last)
    if attributes["range_given"]:
        x = xp.minimum(x, xp.where(is_low_tighter, last * step, high))
        x = xp.maximum(x, xp.where(is_low_tighter, low, first * step))
    steps = x * xp.where(is_low_tighter, from_low, from_high)
    return (round_half_up(steps, xp) if attributes.get("round_mode") == "HALF_UP" else xp.rint(steps)) * step


@kernel("tf.QuantizeAndDequantizeV2", "tf.QuantizeAndDequantizeV4", shape=like_first)
def round_trip(x: Array, low: Array, high: Array, *, num_bits: int, xp: Library, **attributes: Any) -> Array:
    return round_trip_with_bits(x, low, high, np.array(num_bits, np.int32), xp=xp, **attributes)


@kernel("tf.QuantizeAndDequantize", shape=like_first)
def round_trip_fixed(x: Array, *, input_min: float, input_max: float, xp: Library, **attributes: Any) -> Array:
    require(not attributes["range_given"] or input_min <= input_max, "input_min must not be greater than input_max")
    return round_trip(x, xp.asarray(input_min, x.dtype), xp.asarray(input_max, x.dtype), xp=xp, **attributes)


@kernel("tf.QuantizeAndDequantizeV4Grad", shape=lambda dy, x, low, high: [x.shape, low.shape, high.shape])
def round_trip_grad(dy: Array, x: Array, low: Array, high: Array, *, axis: int, xp: Library) -> list[Array]:
    """The gradient passes inside the range, and the ends get none."""
    require(dy.shape == x.shape, "the gradient must have the shape of the input")
    start, stop = _spread(x, low, high, axis)
    return [masked(dy, (x >= start) & (x <= stop), xp), xp.zeros_like(low), xp.zeros_like(high)]
