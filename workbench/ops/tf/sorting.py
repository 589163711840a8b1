"""Sorting, the largest elements, and searches in sorted rows."""

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, Constant, Library, axis_of, require
from workbench.ops.definition import VALUE, kernel
from workbench.ops.lazy_jax import jnp, lax
from workbench.ops.shape_rules import Partial, like_first


def _top_shapes(x: Partial, k: Partial) -> list[Shape | None]:
    return [None if x.shape is None else (*x.shape[:-1], k.integer)] * 2


@kernel("tf.TopKV2", needs={"k": VALUE}, shape=_top_shapes)
def top_k(x: Array, k: Constant | int) -> list[Array]:
    require(x.ndim and 0 <= k <= x.shape[-1], f"the last dimension does not have {k} elements")
    return list(lax.top_k(x, int(k)))


@kernel("tf.ApproxTopK")
def approx_top_k(x: Array, *, k: int, reduction_dimension: int, is_max_k: bool) -> list[Array]:
    """The exact answer, which meets any recall target."""
    axis = axis_of(reduction_dimension, x.ndim)
    _, places = top_k(jnp.moveaxis(x if is_max_k else -x, axis, -1), k)
    places = jnp.moveaxis(places, -1, axis)
    return [jnp.take_along_axis(x, places, axis), places]


@kernel("tf.NthElement", needs={"n": VALUE}, shape=lambda x, n: x.shape and x.shape[:-1], widens=True)
def nth_element(x: Array, n: Constant, *, reverse: bool, xp: Library) -> Array:
    require(x.ndim and 0 <= n < x.shape[-1], f"the last dimension has no element {n}")
    return xp.sort(x)[..., -1 - int(n) if reverse else int(n)]


@kernel("tf.InTopKV2", shape=lambda predictions, targets, k: targets.sizes(1))
def in_top_k_v2(predictions: Array, targets: Array, k: Array, *, xp: Library) -> Array:
    classes = predictions.shape[1]
    score = xp.take_along_axis(predictions, xp.clip(targets, 0, classes - 1)[:, None], 1)
    is_valid = (targets >= 0) & (targets < classes) & xp.isfinite(predictions).all(1)
    return is_valid & ((predictions > score).sum(1) < k)


@kernel("tf.InTopK", shape=lambda predictions, targets: targets.sizes(1))
def in_top_k(predictions: Array, targets: Array, *, k: int, xp: Library) -> Array:
    return in_top_k_v2(predictions, targets, k, xp=xp)


def _search_rows(rows: Array, values: Array, side: str) -> Array:
    require(rows.ndim == values.ndim == 2 and len(rows) == len(values), "there must be values for each sorted row")
    return jnp.vectorize(lambda row, sought: jnp.searchsorted(row, sought, side), signature="(n),(m)->(m)")(
        rows, values
    )


@kernel("tf.LowerBound", shape=lambda rows, values: values.sizes(2))
def lower_bound(rows: Array, values: Array) -> Array:
    return _search_rows(rows, values, "left")


@kernel("tf.UpperBound", shape=lambda rows, values: values.sizes(2))
def upper_bound(rows: Array, values: Array) -> Array:
    return _search_rows(rows, values, "right")


@kernel("tf.Bucketize", shape=like_first)
def bucketize(x: Array, *, boundaries: tuple[float, ...], xp: Library) -> Array:
    require(sorted(boundaries) == list(boundaries), "the boundaries must be sorted")
    return (~(x[..., None] < xp.asarray(boundaries, np.float32))).sum(-1)
