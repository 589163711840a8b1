"""Reductions and scans along axes."""

import math
from collections.abc import Callable

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import (
    Array,
    Constant,
    DType,
    Library,
    along,
    axes_of,
    axis_of,
    extremes,
    is_integral,
    require,
    widened,
)
from workbench.ops.definition import VALUE, kernel
from workbench.ops.interfaces import Reduces, Scans
from workbench.ops.lazy_jax import lax
from workbench.ops.numerics import flushed, nan_as_highest, nan_as_lowest
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import scalars, unknown
from workbench.ops.tf.binary import divide

Axes = tuple[int, ...]
Reducer = Callable[[Array, Axes, Library], Array]


def reduced(x: Partial, axes: Partial, *, keep_dims: bool = False) -> Shape | None:
    if x.shape is None or axes.value is None:
        return unknown(x.rank) if keep_dims else None
    gone = {axis_of(axis, len(x.shape)) for axis in axes.value.flat}
    return tuple(1 if axis in gone else size for axis, size in enumerate(x.shape) if keep_dims or axis not in gone)


def sum_over(x: Array, axes: Axes, xp: Library, keep_dims: bool = False) -> Array:
    """A sum in at least float32, and in float64 with NumPy, whose sums across rows would otherwise drift."""
    x = widened(x)
    accumulator = np.result_type(x.dtype, np.float64) if xp is np and not is_integral(x) else x.dtype
    return xp.sum(x, axes, dtype=accumulator, keepdims=keep_dims).astype(x.dtype)


_FROM_ZERO, _FROM_ONE = Reduces(lambda dtype: 0), Reduces(lambda dtype: 1)
_FROM_LOWEST, _FROM_HIGHEST = Reduces(lambda dtype: extremes(dtype)[0]), Reduces(lambda dtype: extremes(dtype)[1])


def _reduction(name: str, *traits: Reduces, uses_64_bits: bool = False) -> Callable[[Reducer], Reducer]:
    def register(reducer: Reducer) -> Reducer:
        @kernel(name, needs={"axes": VALUE}, shape=reduced, uses_64_bits=uses_64_bits, traits=traits)
        def reduce(x: Array, axes: Constant, *, keep_dims: bool, xp: Library) -> Array:
            gone = axes_of(axes, x.ndim)
            result = reducer(x, gone, xp)
            return xp.expand_dims(result, gone) if keep_dims else result

        return reducer

    return register


_reduction("tf.Sum", _FROM_ZERO)(sum_over)
_reduction("tf.Prod", _FROM_ONE)(lambda x, axes, xp: xp.prod(widened(x), axes, dtype=widened(x).dtype))
_reduction("tf.All", _FROM_ONE)(lambda x, axes, xp: xp.all(x, axes))
_reduction("tf.Any", _FROM_ZERO)(lambda x, axes, xp: xp.any(x, axes))
_reduction("tf.Max", _FROM_LOWEST)(lambda x, axes, xp: _extreme(xp.max, x, axes, extremes(x.dtype)[0]))
_reduction("tf.Min", _FROM_HIGHEST)(lambda x, axes, xp: _extreme(xp.min, x, axes, extremes(x.dtype)[1]))
_reduction("tf.EuclideanNorm", _FROM_ZERO)(
    lambda x, axes, xp: xp.sqrt(sum_over(widened(x) * xp.conj(widened(x)), axes, xp))
)


def _extreme(reduce: Callable[..., Array], x: Array, axes: Axes, identity: Array) -> Array:
    return reduce(x, axes) if x.size else reduce(x, axes, initial=identity)


@_reduction("tf.Mean", uses_64_bits=True)
def mean_over(x: Array, axes: Axes, xp: Library) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    if not is_integral(x):
        return sum_over(x, axes, xp) / count
    total = sum_over(x.astype(f"{x.dtype.kind}8"), axes, xp)
    return divide(total, xp.asarray(max(count, 1), total.dtype), xp=xp)


@kernel("tf.L2Loss", shape=scalars, widens=True)
def l2_loss(x: Array, *, xp: Library) -> Array:
    return sum_over(x * x, tuple(range(x.ndim)), xp) / 2


def _without_axis(x: Partial, axis: Partial) -> Shape | None:
    return unknown(x.rank - 1) if x.rank and axis.value is None else reduced(x, axis)


@kernel("tf.ArgMax", needs={"axis": VALUE}, shape=_without_axis, widens=True, traits=[_FROM_LOWEST])
def arg_max(x: Array, axis: Constant, *, dtype: DType, xp: Library) -> Array:
    """A NaN is passed over. The CPU kernel starts from the lowest finite value, so that ties with -inf."""
    x = np.fmax(x, extremes(x.dtype, finite=True)[0]) if xp is np else nan_as_lowest(x, xp)
    return _place_of("argmax", x, axis_of(axis, x.ndim), dtype, xp)


@kernel("tf.ArgMin", needs={"axis": VALUE}, shape=_without_axis, widens=True, traits=[_FROM_HIGHEST])
def arg_min(x: Array, axis: Constant, *, dtype: DType, xp: Library) -> Array:
    x = np.fmin(x, extremes(x.dtype, finite=True)[1]) if xp is np else nan_as_highest(x, xp)
    return _place_of("argmin", x, axis_of(axis, x.ndim), dtype, xp)


def _place_of(function: str, x: Array, axis: int, dtype: DType, xp: Library) -> Array:
    if xp is np:
        return getattr(np, function)(flushed(x), axis)
    return getattr(lax, function)(x, axis, np.promote_types(dtype, np.int32))


def _scanned(x: Partial, axis: Partial) -> Shape | None:
    if x.rank is not None and axis.value is not None:
        axis_of(axis.value, x.rank)
    return x.shape


def _scan(name: str, identity: float, scan: Callable[[Array, int, Library], Array]) -> None:
    @kernel(name, needs={"axis": VALUE}, shape=_scanned, widens=True, traits=[Scans(lambda dtype: identity)])
    def cumulate(x: Array, axis: Constant, *, exclusive: bool, reverse: bool, xp: Library) -> Array:
        require(axis.ndim == 0, "the axis must be a scalar")
        position = axis_of(axis, x.ndim)
        if not x.size:
            return x
        x = xp.flip(x, position) if reverse else x
        if exclusive:
            first = xp.full_like(x[along(position, slice(1))], identity)
            x = xp.concatenate([first, x[along(position, slice(-1))]], position)
        scanned = scan(flushed(x, xp), position, xp)
        return xp.flip(scanned, position) if reverse else scanned


_scan("tf.Cumsum", 0, lambda x, axis, xp: xp.cumsum(x, axis, dtype=x.dtype))
_scan("tf.Cumprod", 1, lambda x, axis, xp: xp.cumprod(x, axis, dtype=x.dtype))
_scan(
    "tf.CumulativeLogsumexp",
    -math.inf,
    lambda x, axis, xp: np.logaddexp.accumulate(x, axis) if xp is np else lax.cumlogsumexp(x, axis),
)
