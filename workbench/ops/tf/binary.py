"""Elementwise functions of several tensors, which broadcast."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from workbench.ir import Op, Shape, shapes_agree
from workbench.ops.arrays import Array, Library, assume, is_complex, is_integral, padded_to_rank, require
from workbench.ops.containers import Itemwise
from workbench.ops.definition import kernel
from workbench.ops.handles import OptionalValue, TensorList
from workbench.ops.interfaces import Elementwise
from workbench.ops.lazy_jax import lax
from workbench.ops.numerics import comparable, flushed, nan_as_highest, nan_as_lowest
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import broadcast, broadcasts, like_all, like_first, merge
from workbench.ops.verify import verify_broadcast

_IN_BOTH_LIBRARIES = {
    "Add": "add",
    "Atan2": "arctan2",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "LogicalAnd": "logical_and",
    "LogicalOr": "logical_or",
    "Mul": "multiply",
    "NextAfter": "nextafter",
    "Sub": "subtract",
}
_COMPARING = {
    "Greater": "greater",
    "GreaterEqual": "greater_equal",
    "Less": "less",
    "LessEqual": "less_equal",
    "Maximum": "maximum",
    "Minimum": "minimum",
}


def _library_function(name: str) -> Callable[..., Array]:
    return lambda x, y, *, xp: getattr(xp, name)(x, y)


def _comparing_function(name: str) -> Callable[..., Array]:
    return lambda x, y, *, xp: getattr(xp, name)(comparable(x, xp), comparable(y, xp))


for _op, _function in _COMPARING.items():
    kernel(f"tf.{_op}", shape=broadcasts, traits=[Elementwise()])(_comparing_function(_function))
for _op, _function in _IN_BOTH_LIBRARIES.items():
    kernel(f"tf.{_op}", shape=broadcasts, traits=[Elementwise()])(_library_function(_function))
kernel("tf.AddV2", shape=broadcasts, traits=[Elementwise(), Itemwise()])(_library_function("add"))


def _require_divisor(y: Array, xp: Library) -> None:
    require(xp is not np or not is_integral(y) or y.all(), "integer division by zero")


@kernel("tf.Div", "tf.RealDiv", shape=broadcasts, traits=[Elementwise(is_partial=True)])
def divide(x: Array, y: Array, *, xp: Library) -> Array:
    if not is_integral(x):
        return x / y
    _require_divisor(y, xp)
    return (x - np.fmod(x, y)) // y if xp is np else lax.div(*xp.broadcast_arrays(x, y))


@kernel("tf.TruncateDiv", shape=broadcasts, traits=[Elementwise(is_partial=True)])
def truncate_div(x: Array, y: Array, *, xp: Library) -> Array:
    return divide(x, y, xp=xp) if is_integral(x) else xp.trunc(x / y)


@kernel("tf.FloorDiv", shape=broadcasts, traits=[Elementwise(is_partial=True)])
def floor_div(x: Array, y: Array, *, xp: Library) -> Array:
    _require_divisor(y, xp)
    return x // y if is_integral(x) else xp.floor(x / y)


@kernel("tf.Mod", "tf.TruncateMod", shape=broadcasts, traits=[Elementwise(is_partial=True)])
def truncate_mod(x: Array, y: Array, *, xp: Library) -> Array:
    _require_divisor(y, xp)
    return xp.fmod(x, y)


@kernel("tf.FloorMod", shape=broadcasts, traits=[Elementwise(is_partial=True)])
def floor_mod(x: Array, y: Array, *, xp: Library) -> Array:
    rest = truncate_mod(x, y, xp=xp)
    return xp.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


@kernel("tf.DivNoNan", shape=broadcasts, traits=[Elementwise()])
def div_no_nan(x: Array, y: Array, *, xp: Library) -> Array:
    # XLA multiplies by the reciprocal of a broadcast that only a division uses, and a huge divisor's flushes to 0.
    x, y = xp.broadcast_arrays(x, comparable(y, xp))
    return xp.where(y == 0, 0, x / y)


@kernel("tf.MulNoNan", shape=broadcasts, traits=[Elementwise()])
def mul_no_nan(x: Array, y: Array, *, xp: Library) -> Array:
    return xp.where(comparable(y, xp) == 0, 0, x * y)


@kernel("tf.Xdivy", shape=broadcasts, traits=[Elementwise()])
def xdivy(x: Array, y: Array, *, xp: Library) -> Array:
    return xp.where(comparable(x, xp) == 0, 0, x / y)


@kernel("tf.Xlogy", shape=broadcasts, traits=[Elementwise()])
def xlogy(x: Array, y: Array, *, xp: Library) -> Array:
    return xp.where(comparable(x, xp) == 0, 0, x * xp.log(flushed(y, xp)))


@kernel("tf.Xlog1py", shape=broadcasts, traits=[Elementwise()])
def xlog1py(x: Array, y: Array, *, xp: Library) -> Array:
    return xp.where(comparable(x, xp) == 0, 0, x * xp.log1p(flushed(y, xp)))


@kernel("tf.Pow", shape=broadcasts, traits=[Elementwise(is_partial=True)])
def power(x: Array, y: Array, *, xp: Library) -> Array:
    if xp is np or not is_integral(x):
        return xp.power(flushed(x, xp), flushed(y, xp))
    # JAX looks at only six bits of an integer exponent.
    result, exponent = xp.ones_like(x), y
    square = x
    for _ in range(y.dtype.itemsize * 8):
        result = xp.where(exponent & 1, result * square, result)
        square, exponent = square * square, exponent >> 1
    return xp.where((y < 0) & (abs(x) != 1), 0, result)


@kernel("tf.SquaredDifference", shape=broadcasts, traits=[Elementwise()])
def squared_difference(x: Array, y: Array, *, xp: Library) -> Array:
    difference = x - y
    return difference * (xp.conjugate(difference) if is_complex(x) else difference)


@kernel("tf.Complex", shape=broadcasts, traits=[Elementwise()])
def make_complex(real: Array, imag: Array, *, xp: Library) -> Array:
    real, imag = xp.broadcast_arrays(real, imag)
    if xp is not np:
        return lax.complex(real, imag)
    return np.stack([real, imag], -1).view(np.result_type(real, np.complex64))[..., 0]


def _shift_count(y: Array, xp: Library) -> Array:
    """The CPU kernels clamp the count. In XLA, one that is out of range shifts every bit out."""
    return y if xp is not np else np.clip(y, 0, y.dtype.itemsize * 8 - 1)


@kernel("tf.LeftShift", shape=broadcasts, traits=[Elementwise()])
def left_shift(x: Array, y: Array, *, xp: Library) -> Array:
    return x << _shift_count(y, xp)


@kernel("tf.RightShift", shape=broadcasts, traits=[Elementwise()])
def right_shift(x: Array, y: Array, *, xp: Library) -> Array:
    return x >> _shift_count(y, xp)


def _can_broadcast(first: Shape, second: Shape) -> bool:
    return all(a == b or {a, b} & {1, None} for a, b in zip(first[::-1], second[::-1], strict=False))


def _comparison_shape(x: Partial, y: Partial, *, incompatible_shape_error: bool) -> Shape | None:
    if incompatible_shape_error or x.shape is None or y.shape is None:
        return broadcasts(x, y)
    if not _can_broadcast(x.shape, y.shape):
        return ()
    return None if x.shape and y.shape and None in (*x.shape, *y.shape) else broadcasts(x, y)


def _verify_comparison(op: Op) -> None:
    if op.get("incompatible_shape_error", True):
        verify_broadcast(op)


@kernel("tf.Equal", shape=_comparison_shape, verify=_verify_comparison, traits=[Elementwise()])
def equal(x: Array, y: Array, *, incompatible_shape_error: bool, xp: Library) -> Array:
    x, y = comparable(x, xp), comparable(y, xp)
    return xp.equal(x, y) if incompatible_shape_error or _can_broadcast(x.shape, y.shape) else xp.asarray(False)


@kernel("tf.NotEqual", shape=_comparison_shape, verify=_verify_comparison, traits=[Elementwise()])
def not_equal(x: Array, y: Array, *, incompatible_shape_error: bool, xp: Library) -> Array:
    x, y = comparable(x, xp), comparable(y, xp)
    return xp.not_equal(x, y) if incompatible_shape_error or _can_broadcast(x.shape, y.shape) else xp.asarray(True)


@kernel("tf.ApproximateEqual", shape=like_all, traits=[Elementwise()])
def approximate_equal(x: Array, y: Array, *, tolerance: float, xp: Library) -> Array:
    return np.abs(x - y) <= tolerance if xp is np else xp.abs(x - y) < tolerance


def _select_shape(condition: Partial, t: Partial, e: Partial) -> Shape | None:
    require(condition.rank != 1 or 0 not in (t.rank, e.rank), "a vector cannot choose between scalars")
    shape, chosen = merge(t.shape, e.shape), condition.shape if (condition.rank or 0) > 1 else None
    require(chosen is None or shape is None or len(chosen) == len(shape), "the condition has the wrong rank")
    assume(shapes_agree(shape, chosen), "the condition must have the shape of the choices")
    return merge(shape, chosen)


@kernel("tf.Select", shape=_select_shape)
def select(condition: Array, t: Array, e: Array, *, xp: Library) -> Array:
    require(t.shape == e.shape, "the two choices must have the same shape")
    require(condition.shape in ((), t.shape[:1], t.shape), "the condition must choose elements, rows or the whole")
    return xp.where(padded_to_rank(condition, t.ndim), t, e)


@kernel("tf.SelectV2", shape=broadcasts, traits=[Elementwise()])
def select_v2(condition: Array, t: Array, e: Array, *, xp: Library) -> Array:
    return xp.where(condition, t, e)


@kernel("tf.ClipByValue", shape=like_first, traits=[Elementwise()])
def clip_by_value(t: Array, low: Array, high: Array, *, xp: Library) -> Array:
    require(broadcast(t.shape, low.shape, high.shape) == t.shape, "the bounds must fit the shape of the tensor")
    t, low, high = (comparable(x, xp) for x in (t, nan_as_lowest(low, xp), nan_as_highest(high, xp)))
    # Where the bounds cross, the CPU kernel gives the lower one, and XLA the upper.
    return np.maximum(np.minimum(t, high), low) if xp is np else xp.minimum(xp.maximum(t, low), high)


@kernel("tf.AddN", "tf.AccumulateNV2", shape=lambda inputs: like_all(*inputs), traits=[Itemwise()])
def add_n(inputs: list[Array], *, xp: Library) -> Array:
    return reduce(_add_alike, inputs)


def _add_alike(x: Any, y: Any) -> Any:
    """Gradients of loops and branches add up tensor lists and optionals too."""
    if x is None or y is None:
        return y if x is None else x
    if isinstance(x, TensorList):
        require(len(x.items) == len(y.items), f"lists of {len(x.items)} and {len(y.items)} items cannot be added")
        return TensorList(tuple(map(_add_alike, x.items, y.items)), x.dtype, merge(x.element_shape, y.element_shape))
    if isinstance(x, OptionalValue):
        require((x.components is None) == (y.components is None), "only one of the optionals has a value")
        return x if x.components is None else OptionalValue(tuple(map(_add_alike, x.components, y.components)))
    require(shapes_agree(x.shape, y.shape), "all inputs must have the same shape")
    return x + y
