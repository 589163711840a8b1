"""Fake quantization, for quantization-aware training."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, Library, require
from workbench.ops.definition import kernel
from workbench.ops.interfaces import Elementwise
from workbench.ops.numerics import round_half_away, round_half_up
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_first
from workbench.ops.tf.activations import masked
from workbench.ops.tf.reductions import sum_over


@dataclass(frozen=True)
class _Grid:
    """The values from `start` to `stop`, `step` apart: a range that is nudged so that zero is one of them.

    At a tie, the last bit of a quotient decides a whole step. So each op keeps the order of operations of TensorFlow's
    kernel for it, which differs from op to op, and between the CPU and XLA.
    """

    start: Array
    stop: Array
    step: Array
    steps_per_unit: Array

    @staticmethod
    def of(low: Array, high: Array, attributes: dict[str, Any], xp: Library) -> "_Grid":
        require(2 <= attributes["num_bits"] <= 16, "num_bits must be from 2 to 16")
        first, last = int(attributes["narrow_range"]), 2 ** attributes["num_bits"] - 1
        step, steps_per_unit = (high - low) / (last - first), (last - first) / (high - low)
        if xp is np:
            zero = round_half_away(xp.clip(first - low / step, first, last), xp)
        else:
            zero = round_half_up(xp.clip(first - low * steps_per_unit, first, last), xp)
        return _Grid((first - zero) * step, (last - zero) * step, step, steps_per_unit)

    def nearest(self, x: Array, xp: Library, *, divides: bool = False) -> Array:
        shifted = xp.clip(x, self.start, self.stop) - self.start
        if xp is not np:
            scale = 1 / self.step if divides else self.steps_per_unit
            return round_half_up(shifted * scale, xp) * self.step + self.start
        steps = shifted / self.step if divides else shifted * self.steps_per_unit
        return round_half_up(steps - round_half_up(-self.start * self.steps_per_unit, xp), xp) * self.step

    def holds(self, x: Array) -> Array:
        return (x >= self.start) & (x <= self.stop)


def _require_ranges(x: Array, low: Array, high: Array) -> None:
    require(low.shape == high.shape in ((), x.shape[-1:]), "there must be one range, or one for each channel")


def _quantized(x: Partial, *bounds: Partial, num_bits: int) -> Shape | None:
    require(2 <= num_bits <= 16, "num_bits must be from 2 to 16")
    return x.shape


@kernel("tf.FakeQuantWithMinMaxVars", "tf.FakeQuantWithMinMaxVarsPerChannel", shape=_quantized)
def fake_quantize(x: Array, low: Array, high: Array, *, xp: Library, **attributes: Any) -> Array:
    _require_ranges(x, low, high)
    if xp is not np and low.ndim:
        low, high = xp.broadcast_to(low, x.shape), xp.broadcast_to(high, x.shape)
    grid = _Grid.of(low, high, attributes, xp)
    return xp.where((low == 0) & (high == 0), 0, grid.nearest(x, xp, divides=not low.ndim))


@kernel(
    "tf.FakeQuantWithMinMaxVarsGradient",
    "tf.FakeQuantWithMinMaxVarsPerChannelGradient",
    shape=lambda dy, x, low, high: [x.shape, low.shape, high.shape],
)
def fake_quantize_grad(dy: Array, x: Array, low: Array, high: Array, *, xp: Library, **attributes: Any) -> list[Array]:
    _require_ranges(x, low, high)
    require(dy.shape == x.shape, "the gradient must have the shape of the input")
    grid, is_off, others = _Grid.of(low, high, attributes, xp), (low == 0) & (high == 0), range(x.ndim - low.ndim)
    clipped = [sum_over(masked(dy, side, xp), tuple(others), xp) for side in (x < grid.start, x > grid.stop)]
    return [masked(dy, grid.holds(x) | is_off, xp), *[xp.where(is_off, 0, total) for total in clipped]]


def _fixed_grid(attributes: dict[str, Any]) -> _Grid:
    low, high = np.float32(attributes["min"]), np.float32(attributes["max"])
    require(low < high, "min must be less than max")
    return _Grid.of(low, high, attributes, np)


@kernel("tf.FakeQuantWithMinMaxArgs", shape=_quantized, traits=[Elementwise()])
def fake_quantize_fixed(x: Array, *, xp: Library, **attributes: Any) -> Array:
    return _fixed_grid(attributes).nearest(x, xp)


@kernel("tf.FakeQuantWithMinMaxArgsGradient", shape=like_first, traits=[Elementwise()])
def fake_quantize_fixed_grad(dy: Array, x: Array, *, xp: Library, **attributes: Any) -> Array:
    require(dy.shape == x.shape, "the gradient must have the shape of the input")
    return masked(dy, _fixed_grid(attributes).holds(x), xp)
