"""Ops that select by the data. What they select is moved to the front, and counted."""

import math

from workbench.ir import I1, I32
from workbench.ops.arrays import require
from workbench.ops.padded.intervals import Interval
from workbench.ops.padded.rules import padding_rule
from workbench.ops.padded.sizes import Size
from workbench.ops.padded.tensors import Padded, Program, common_size


def places_of(is_selected: Padded) -> Padded:
    """The places at which a whole vector is true, in order. The padding is zeros."""
    program, (bound,) = is_selected.program, is_selected.bounds
    ones = is_selected.cast(I32)
    targets = program.where(is_selected, program.emit("tf.Cumsum", ones, 0, exclusive=True), -1)
    places = program.emit("tf.UnsortedSegmentSum", program.iota(bound), targets, bound)
    program.limit(places.value, Interval(0, max(bound - 1, 0)))
    return places.sized([ones.sum([0]).entry])


@padding_rule("Where", selects=slice(0))
def where(program: Program, x: Padded) -> Padded:
    places = places_of((x.cast(I1) & x.is_inside()).reshape([math.prod(x.bounds)]))
    coordinates = places.reshape([*places.bounds, 1])
    if x.rank != 1:
        strides = [max(math.prod(x.bounds[axis + 1 :]), 1) for axis in range(x.rank)]
        coordinates = coordinates // strides % [max(bound, 1) for bound in x.bounds]
    return coordinates.cast(program.op.result.type.element).sized([places.sizes[0], x.rank])


def _first_equal_elements(x: Padded) -> Padded:
    """For each element of a vector of real numbers, the first place that holds its like. Sorting finds them."""
    program, (bound,) = x.program, x.bounds
    own, is_number = program.iota(bound), x.equals(x) & x.is_inside()  # A NaN is like nothing.
    keys, order = program.emit_all("tf.TopKV2", [program.where(is_number, x, 0), bound], [x.element, I32])
    is_new = ~keys.equals(keys.take((own - 1).clipped(0, bound)))
    groups = program.emit("tf.UnsortedSegmentSum", program.emit("tf.Cumsum", is_new.cast(I32), 0), order, bound)
    firsts = program.emit("tf.UnsortedSegmentMin", own, program.where(is_number, groups, -1), bound)
    return program.where(is_number, firsts.take(groups), own)


def _first_equal_slices(x: Padded, axis: int) -> Padded:
    """As `_first_equal_elements`, for slices, which are compared in pairs."""
    program, bound = x.program, x.bounds[axis]
    order = [axis, *(other for other in range(x.rank) if other != axis)]
    rows = program.emit("tf.Transpose", x.masked(0), order).reshape([bound, 1, math.prod(x.bounds) // bound])
    are_equal = program.emit("tf.All", rows.equals(rows.reshape([1, bound, rows.bounds[2]])), [2])
    own = program.iota(bound)
    return program.emit("tf.Min", program.where(are_equal, own, own.reshape([bound, 1])), [1])


@padding_rule("Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2", selects=slice(1))
def unique(program: Program, x: Padded, axes: Padded | None = None) -> list[Padded]:
    named = [] if axes is None else x.axes(axes)
    require(len(named) == 1 or (not named and x.rank == 1), "the operand must be a vector, or there must be one axis")
    axis, results = named[0] if named else 0, program.op.result_types
    own = program.iota(bound := x.bounds[axis]).sized([x.sizes[axis]])
    if not bound:
        return [x, own.cast(results[1].element), own.cast(results[1].element)][: len(results)]
    is_sortable = x.rank == 1 and x.dtype.kind not in "bc"
    firsts = _first_equal_elements(x) if is_sortable else _first_equal_slices(x, axis)
    is_first = firsts.equals(own) & own.is_inside()
    places = places_of(is_first)
    ids = program.emit("tf.Cumsum", is_first.cast(I32), 0, exclusive=True).take(firsts).sized(own.sizes)
    program.limit(ids.value, Interval(0, bound - 1))
    found = [_slices(x, places, axis), ids.cast(results[1].element)]
    if len(results) == 3:
        counts = program.emit("tf.UnsortedSegmentSum", program.tensor(1).broadcast_to([bound]), ids.masked(-1), bound)
        found.append(counts.sized(places.sizes).cast(results[2].element))
    return found


def _slices(x: Padded, places: Padded, axis: int = 0) -> Padded:
    sizes: list[Size] = [*x.sizes[:axis], places.sizes[0], *x.sizes[axis + 1 :]]
    return x.take(places, axis).sized(sizes)


@padding_rule("ListDiff", selects=slice(1))
def list_diff(program: Program, x: Padded, y: Padded) -> list[Padded]:
    require(x.rank == y.rank == 1, "both operands must be vectors")
    is_shared = program.emit("tf.Any", x.reshape([*x.bounds, 1]).equals(y) & y.is_inside(), [1])
    places = places_of(~is_shared & x.is_inside())
    return [_slices(x, places), places.cast(program.op.result_types[1].element)]


@padding_rule("DynamicPartition", selects=slice(None))
def dynamic_partition(program: Program, data: Padded, partitions: Padded) -> list[Padded]:
    require(partitions.rank <= data.rank, "the shape of the data must start with the partitions'")
    shared = list(map(common_size, zip(partitions.sizes, data.sizes, strict=False)))
    partitions, row = partitions.sized(shared), data.sizes[partitions.rank :]
    data, count = data.sized([*shared, *row]), math.prod(partitions.bounds)
    rows = data.reshape([count, *data.bounds[partitions.rank :]]).sized([count, *row])
    parts = partitions.masked(-1).reshape([count])
    return [_slices(rows, places_of(parts.equals(part))) for part in range(len(program.op.results))]
