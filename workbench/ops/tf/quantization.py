"""Fake quantization, for quantization-aware training."""

from typing import Any

import numpy as np

from workbench.ops.arrays import Array, Library, require
from workbench.ops.definition import kernel
from workbench.ops.shape_rules import like_first
from workbench.ops.tf.reductions import sum_over


def _nudged(low: Array, high: Array, num_bits: int, narrow_range: bool, xp: Library) -> tuple[Array, Array, Array]:
    """The range moved so that zero is one of its steps, and the size of a step."""
    require(2 <= num_bits <= 16, "num_bits must be from 2 to 16")
    first, last = int(narrow_range), 2**num_bits - 1
    step = (high - low) / (last - first)
    zero = xp.floor(xp.clip(first - low / step, first, last) + 0.5)
    return (first - zero) * step, (last - zero) * step, step


@kernel("tf.FakeQuantWithMinMaxVars", "tf.FakeQuantWithMinMaxVarsPerChannel", shape=like_first)
def fake_quantize(x: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool, xp: Library) -> Array:
    start, stop, step = _nudged(low, high, num_bits, narrow_range, xp)
    rounded = xp.floor((xp.clip(x, start, stop) - start) / step + 0.5) * step + start
    return xp.where((low == 0) & (high == 0), 0, rounded)


@kernel(
    "tf.FakeQuantWithMinMaxVarsGradient",
    "tf.FakeQuantWithMinMaxVarsPerChannelGradient",
    shape=lambda dy, x, low, high: [x.shape, low.shape, high.shape],
)
def fake_quantize_grad(
    dy: Array, x: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool, xp: Library
) -> list[Array]:
    start, stop, _ = _nudged(low, high, num_bits, narrow_range, xp)
    is_below, is_above, others = x < start, x > stop, tuple(range(x.ndim - low.ndim))
    clipped = [sum_over(xp.where(side, dy, 0), others, xp) for side in (is_below, is_above)]
    return [xp.where(is_below | is_above, 0, dy), *clipped]


def _fixed_range(attributes: dict[str, Any]) -> dict[str, Any]:
    bounds = {"low": np.float32(attributes["min"]), "high": np.float32(attributes["max"])}
    require(bounds["low"] < bounds["high"], "min must be less than max")
    return {**bounds, "num_bits": attributes["num_bits"], "narrow_range": attributes["narrow_range"]}


@kernel("tf.FakeQuantWithMinMaxArgs", shape=like_first)
def fake_quantize_fixed(x: Array, *, xp: Library, **attributes: Any) -> Array:
    return fake_quantize(x, xp=xp, **_fixed_range(attributes))


@kernel("tf.FakeQuantWithMinMaxArgsGradient", shape=like_first)
def fake_quantize_fixed_grad(dy: Array, x: Array, *, xp: Library, **attributes: Any) -> Array:
    return fake_quantize_grad(dy, x, xp=xp, **_fixed_range(attributes))[0]
