"""Sorting, the largest elements, and searches in sorted rows."""

from collections.abc import Callable

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, Constant, Library, axis_of, is_float, require, widened
from workbench.ops.definition import VALUE, kernel
from workbench.ops.interfaces import Elementwise
from workbench.ops.lazy_jax import jax, jnp, lax
from workbench.ops.numerics import flushed
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_first
from workbench.ops.unordered import top_places


def _top_shapes(x: Partial, k: Partial) -> list[Shape | None]:
    return [None if x.shape is None else (*x.shape[:-1], k.integer)] * 2


@kernel("tf.TopKV2", needs={"k": VALUE}, shape=_top_shapes)
def top_k(x: Array, k: Constant | int, *, xp: Library) -> list[Array]:
    require(x.ndim and 0 <= k <= x.shape[-1], f"the last dimension does not have {k} elements")
    if xp is not np:
        return list(lax.top_k(x, int(k)))
    places = np.zeros((*x.shape[:-1], int(k)), np.intp)
    if places.size:
        places = _largest(flushed(widened(x)).reshape(-1, x.shape[-1]), int(k)).reshape(places.shape)
    return [np.take_along_axis(x, places, -1), places]


def _largest(rows: Constant, k: int) -> Constant:
    """Return the positions of the `k` largest elements of each row, in falling order. Of equal ones, the first wins."""
    has_nan = np.isnan(rows).any(1, keepdims=True)
    keys = np.where(has_nan, 0, -rows) if is_float(rows) else ~rows
    last = np.partition(keys, k - 1)[:, k - 1, None]
    is_ahead, is_tied = keys < last, keys == last
    is_taken = is_ahead | (is_tied & (is_tied.cumsum(1) <= k - is_ahead.sum(1, keepdims=True)))
    places = np.nonzero(is_taken)[1].reshape(-1, k)
    places = np.take_along_axis(places, np.argsort(np.take_along_axis(keys, places, 1), kind="stable"), 1)
    for index in np.flatnonzero(has_nan):
        places[index] = top_places(rows[index].tolist(), k)
    return places


@kernel("tf.ApproxTopK")
def approx_top_k(
    x: Array,
    *,
    k: int,
    reduction_dimension: int,
    is_max_k: bool,
    recall_target: float,
    reduction_input_size_override: int,
    aggregate_to_topk: bool,
) -> list[Array]:
    """The exact answer, which meets any recall target. Without aggregation it is as long as XLA's candidates."""
    axis = axis_of(reduction_dimension, x.ndim)
    require(0 < recall_target <= 1, "the recall target must be in (0, 1]")
    if not aggregate_to_topk:
        options = k, axis, recall_target, reduction_input_size_override, False
        k = jax.eval_shape(lambda x: lax.approx_max_k(x, *options)[0], x).shape[axis]
    _, places = top_k(jnp.moveaxis(x if is_max_k else -x, axis, -1), k, xp=jnp)
    places = jnp.moveaxis(places, -1, axis)
    return [jnp.take_along_axis(x, places, axis), places]


@kernel("tf.NthElement", needs={"n": VALUE}, shape=lambda x, n: x.shape and x.shape[:-1], widens=True)
def nth_element(x: Array, n: Constant, *, reverse: bool, xp: Library) -> Array:
    require(x.ndim and 0 <= n < x.shape[-1], f"the last dimension has no element {n}")
    return xp.sort(flushed(x, xp))[..., -1 - int(n) if reverse else int(n)]


@kernel("tf.InTopK", shape=lambda predictions, targets: targets.sizes(1))
def in_top_k(predictions: Array, targets: Array, *, k: Array, xp: Library) -> Array:
    classes = predictions.shape[1]
    score = xp.take_along_axis(predictions, xp.clip(targets, 0, classes - 1)[:, None], 1)
    is_valid = (targets >= 0) & (targets < classes) & xp.isfinite(predictions).all(1)
    return is_valid & ((predictions > score).sum(1) < k)


@kernel("tf.InTopKV2", shape=lambda predictions, targets, k: targets.sizes(1))
def in_top_k_v2(predictions: Array, targets: Array, k: Array, *, xp: Library) -> Array:
    """In XLA, only the target's own score must be finite, and a target that is out of range scores 0."""
    require(predictions.ndim == 2 and targets.shape == predictions.shape[:1], "there must be one target for each row")
    if xp is np:
        return in_top_k(predictions, targets, k=k, xp=xp)
    is_target = targets[:, None] == xp.arange(predictions.shape[1], dtype=targets.dtype)
    score = xp.where(is_target, predictions, 0).sum(1)
    return xp.isfinite(score) & ((predictions > score[:, None]).sum(1) < k)


def _bisect(rows: Array, values: Array, is_before: Callable[[Array, Array], Array], xp: Library) -> Array:
    """For each value, return how many elements lead its row for which `is_before(element, value)`."""
    require(rows.ndim == values.ndim == 2 and len(rows) == len(values), "there must be values for each sorted row")
    size = rows.shape[1]
    low, high = xp.zeros(values.shape, np.int32), xp.full(values.shape, size, np.int32)
    for _ in range(size.bit_length()):
        middle = low + ((high - low) >> 1)
        goes_up = (low < high) & is_before(xp.take_along_axis(rows, xp.minimum(middle, size - 1), 1), values)
        low, high = xp.where(goes_up, middle + 1, low), xp.where(goes_up, high, middle)
    return low


@kernel("tf.LowerBound", shape=lambda rows, values: values.sizes(2), widens=True)
def lower_bound(rows: Array, values: Array, *, xp: Library) -> Array:
    return _bisect(rows, values, xp.less, xp)


@kernel("tf.UpperBound", shape=lambda rows, values: values.sizes(2), widens=True)
def upper_bound(rows: Array, values: Array, *, xp: Library) -> Array:
    """A NaN value goes last. A NaN in a row is before every value for the CPU kernel, and after them for XLA."""
    if xp is np:
        return _bisect(rows, values, lambda element, value: ~(value < element), xp)
    return _bisect(rows, values, lambda element, value: (element <= value) | xp.isnan(value), xp)


@kernel("tf.Bucketize", shape=like_first, traits=[Elementwise()])
def bucketize(x: Array, *, boundaries: tuple[float, ...], xp: Library) -> Array:
    require(sorted(boundaries) == list(boundaries), "the boundaries must be sorted")
    x, edges = x[..., None], xp.asarray(boundaries, np.float32)
    return (~(x < edges) if xp is np else x >= edges).sum(-1)  # A NaN goes last on the CPU, and first in XLA.
