"""Ops whose results' shapes depend on their operands' values, so that a device pads them to a bound."""

import numpy as np

from workbench.ir import Shape, Type
from workbench.ops.arrays import Constant, axis_of, require, require_indices
from workbench.ops.definition import DATA_DEPENDENT, kernel
from workbench.ops.interfaces import PaddedByTensorFlow, StaysOnDevice
from workbench.ops.numerics import flushed
from workbench.ops.partial import Partial

Results = tuple[Type, ...]

_PADDED = [PaddedByTensorFlow()]


@kernel("tf.Where", shape=lambda x: (None, x.rank), host_only=DATA_DEPENDENT, traits=_PADDED)
def where(x: Constant) -> Constant:
    return np.argwhere(flushed(x))


def _unique(x: Constant, axis: int, count: int) -> list[Constant]:
    """The distinct slices in order of first occurrence; for each slice its place among them; and their counts."""
    places: dict[tuple[object, ...], int] = {}
    slices = np.moveaxis(flushed(x), axis, 0)
    # Each NaN becomes an object of its own, and so stays distinct, as in TensorFlow.
    rows = slices.reshape(len(slices), slices[:1].size).tolist()
    ids = np.array([places.setdefault(tuple(row), len(places)) for row in rows], np.int64)
    _, first, counts = np.unique(ids, return_index=True, return_counts=True)
    return [np.take(x, first, axis), ids, counts][:count]


@kernel("tf.Unique", shape=lambda x: [(None,), x.sizes(1)], host_only=DATA_DEPENDENT, traits=_PADDED)
@kernel("tf.UniqueWithCounts", shape=lambda x: [(None,), x.sizes(1), (None,)], host_only=DATA_DEPENDENT)
def unique(x: Constant, *, results: Results) -> list[Constant]:
    require(x.ndim == 1, "the operand must be a vector")
    return _unique(x, 0, len(results))


@kernel("tf.UniqueV2", host_only=DATA_DEPENDENT, traits=_PADDED)
@kernel("tf.UniqueWithCountsV2", host_only=DATA_DEPENDENT)
def unique_slices(x: Constant, axis: Constant, *, results: Results) -> list[Constant]:
    return _unique(x, axis_of(axis, x.ndim), len(results)) if axis.size else unique(x, results=results)


@kernel("tf.ListDiff", shape=lambda x, y: [(None,), (None,)], host_only=DATA_DEPENDENT, traits=[StaysOnDevice()])
def list_diff(x: Constant, y: Constant) -> list[Constant]:
    require(x.ndim == y.ndim == 1, "both operands must be vectors")
    places = np.flatnonzero(~np.isin(flushed(x), flushed(y)))
    return [x[places], places]


def _partitions(data: Partial, partitions: Partial, *, results: Results) -> list[Shape | None]:
    if data.shape is None or partitions.rank is None:
        return []
    return [(None, *data.shape[partitions.rank :])] * len(results)


@kernel("tf.DynamicPartition", shape=_partitions, host_only=DATA_DEPENDENT, traits=_PADDED)
def dynamic_partition(data: Constant, partitions: Constant, *, results: Results) -> list[Constant]:
    require(data.shape[: partitions.ndim] == partitions.shape, "the shape of the data must start with the partitions'")
    require_indices(partitions, len(results), "partitions")
    return [data[partitions == part] for part in range(len(results))]
