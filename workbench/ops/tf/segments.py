"""Reductions over the rows that share an id, and counting."""

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import (
    Array,
    Constant,
    DType,
    Library,
    extremes,
    padded_to_rank,
    require,
    require_indices,
    widened,
)
from workbench.ops.definition import DATA_DEPENDENT, VALUE, kernel
from workbench.ops.numerics import flushing_denormals
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import merge
from workbench.ops.tf.binary import divide
from workbench.ops.tf.gathering import gather_rows
from workbench.ops.tf.scattering import scatter

_COMBINERS = {"Sum": "Add", "Prod": "Mul", "Min": "Min", "Max": "Max"}


def _segmented(data: Partial, ids: Partial, count: Partial) -> Shape | None:
    require(min(count.entries, default=0) >= 0, "the number of segments is negative")
    if data.shape is None or ids.rank is None:
        return None
    merge(data.shape[: ids.rank], ids.shape)
    return (count.integer, *data.shape[ids.rank :])


def _reduce(reduction: str, data: Array, ids: Array, count: int, xp: Library, *, finite: bool = True) -> Array:
    """Rows with a negative id are left out. If `finite`, a maximum starts from the lowest finite value, not -inf."""
    require(data.shape[: ids.ndim] == ids.shape, "the shape of the data must start with that of the segment ids")
    require(count >= 0, "the number of segments is negative")
    if xp is np:
        require_indices(np.maximum(ids, 0) if count else ids[ids >= 0], count, "segment_ids")
        data, ids = data[ids >= 0], ids[ids >= 0]
    if reduction in ("Min", "Max"):
        identity = extremes(data.dtype, finite=finite)[reduction == "Min"]
    else:
        data, identity = widened(data), int(reduction == "Prod")
    start = xp.full((count, *data.shape[ids.ndim :]), identity, data.dtype)
    return scatter(start, (ids,), data, _COMBINERS[reduction], xp)


def _counts(ids: Array, count: int, like: Array, xp: Library) -> Array:
    """The size of each segment, to broadcast against `like`."""
    return padded_to_rank(_reduce("Sum", xp.ones(ids.shape, np.int32), ids, count, xp), like.ndim)


def _sorted_count(ids: Constant) -> int:
    require(ids.ndim == 1 and (np.diff(ids, prepend=0) >= 0).all(), "the segment ids must rise from 0 or more")
    return int(ids[-1]) + 1 if ids.size else 0


def _rows(data: Partial, count: int | None) -> Shape | None:
    return data.shape and (count, *data.shape[1:])


def _sorted_segments(data: Partial, *indices_and_ids: Partial) -> Shape | None:
    ids = indices_and_ids[-1].value
    return _rows(data, None if ids is None else _sorted_count(ids))


def _counted_segments(data: Partial, indices: Partial, ids: Partial, count: Partial) -> Shape | None:
    return _rows(data, count.integer)


def _register_reduction(reduction: str) -> None:
    @kernel(f"tf.UnsortedSegment{reduction}", f"tf.Segment{reduction}V2", needs={"count": VALUE}, shape=_segmented)
    def with_count(data: Array, ids: Array, count: Constant, *, xp: Library) -> Array:
        return _reduce(reduction, data, ids, count.item(), xp)

    @kernel(f"tf.Segment{reduction}", needs={"ids": VALUE}, shape=_sorted_segments)
    def in_order(data: Array, ids: Constant, *, xp: Library) -> Array:
        reduced = _reduce(reduction, data, ids, count := _sorted_count(ids), xp, finite=False)
        return xp.where(_counts(ids, count, reduced, np) > 0, reduced, int(reduction == "Prod"))


for _reduction in _COMBINERS:
    _register_reduction(_reduction)


@kernel("tf.SegmentMean", needs={"ids": VALUE}, shape=_sorted_segments)
def segment_mean(data: Array, ids: Constant, *, xp: Library) -> Array:
    sums = _reduce("Sum", data, ids, count := _sorted_count(ids), xp)
    return divide(sums, np.maximum(_counts(ids, count, sums, np), 1).astype(sums.dtype), xp=xp)


def _register_sparse(reduction: str, exponent: float) -> None:
    def scaled(rows: Array, ids: Array, xp: Library) -> Array:
        sizes = xp.maximum(_counts(ids, len(rows), rows, xp), 1).astype(rows.dtype)
        return rows / sizes**exponent if exponent else rows

    @kernel(f"tf.SparseSegment{reduction}WithNumSegments", needs={"count": VALUE}, shape=_counted_segments)
    def with_count(data: Array, indices: Array, ids: Array, count: Constant, *, xp: Library) -> Array:
        return scaled(_reduce("Sum", gather_rows(data, indices, xp=xp), ids, count.item(), xp), ids, xp)

    @kernel(f"tf.SparseSegment{reduction}", needs={"ids": VALUE}, shape=_sorted_segments)
    def in_order(data: Array, indices: Array, ids: Constant, *, xp: Library) -> Array:
        return with_count(data, indices, ids, np.array(_sorted_count(ids)), xp=xp)

    @kernel(f"tf.SparseSegment{reduction}Grad", needs={"count": VALUE}, shape=_counted_segments)
    def gradient(dy: Array, indices: Array, ids: Array, count: Constant, *, xp: Library) -> Array:
        return _reduce("Sum", gather_rows(scaled(widened(dy), ids, xp), ids, xp=xp), indices, count.item(), xp)

    @kernel(
        f"tf.SparseSegment{reduction}GradV2",
        shape=lambda dy, *others: [_rows(dy, None), (None,)],
        host_only=DATA_DEPENDENT,
    )
    def sparse_gradient(dy: Constant, indices: Constant, ids: Constant, count: Constant) -> list[Constant]:
        touched, places = np.unique(indices, return_inverse=True)
        with flushing_denormals():
            return [gradient(dy, places, ids, np.array(len(touched)), xp=np), touched]


for _reduction, _exponent in (("Sum", 0), ("Mean", 1), ("SqrtN", 0.5)):
    _register_sparse(_reduction, _exponent)


@kernel("tf.DenseBincount", needs={"size": VALUE})
def dense_bincount(values: Array, size: Constant, weights: Array, *, binary_output: bool, xp: Library) -> Array:
    require(xp is not np or (values >= 0).all(), "the values must not be negative")
    require(values.ndim <= 2, "the values must have a rank of 2 or less")
    bins, rows = size.item(), len(values) if values.ndim == 2 else 1
    offsets = np.arange(rows)[:, None] * bins if values.ndim == 2 else 0
    ids = xp.where((values >= 0) & (values < bins), values + offsets, -1)
    amounts = weights if weights.size and not binary_output else xp.ones(values.shape, weights.dtype)
    totals = _reduce("Sum", amounts, ids, rows * bins, xp).reshape((rows, bins) if values.ndim == 2 else (bins,))
    return totals != 0 if binary_output else totals


@kernel("tf.Bincount", needs={"size": VALUE}, shape=lambda values, size, weights: (size.integer,))
def bincount(values: Array, size: Constant, weights: Array, *, xp: Library) -> Array:
    return dense_bincount(values.ravel(), size, weights.ravel(), binary_output=False, xp=xp)


@kernel(
    "tf.HistogramFixedWidth",
    needs={"bins": VALUE},
    shape=lambda values, bounds, bins: (bins.integer,),
    uses_64_bits=True,
)
def histogram(values: Array, bounds: Array, bins: Constant, *, dtype: DType, xp: Library) -> Array:
    require(bins > 0 and (xp is not np or bounds[0] < bounds[1]), "there must be bins, over a range that is not empty")
    require(xp is not np or not np.isnan(values).any(), "the values must not be NaN")
    step = (bounds[1] - bounds[0]).astype(np.float64) / int(bins)
    ids = xp.minimum((xp.maximum(values.ravel(), bounds[0]) - bounds[0]).astype(np.float64) / step, int(bins) - 1)
    return _reduce("Sum", xp.ones(ids.shape, dtype), ids.astype(np.int32), int(bins), xp)
