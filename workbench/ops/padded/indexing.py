"""Gathers, scatters and segment reductions. An index in the padding reads the first element, and writes nothing."""

import math
from collections.abc import Sequence

from workbench.ir import I32
from workbench.ops.arrays import require
from workbench.ops.binding import bind
from workbench.ops.padded.rules import padding_rule
from workbench.ops.padded.sizes import Size, maximum, product
from workbench.ops.padded.slicing import filled
from workbench.ops.padded.tensors import CannotPadError, Padded, Program, bound_of, common_size


def _led_by(indices: Padded, count: int, data: Padded) -> tuple[Padded, Padded]:
    """Both tensors, with the same sizes along their first `count` axes."""
    require(count <= min(indices.rank, data.rank), "the shape of the data must start with that of the indices")
    shared = list(map(common_size, zip(indices.sizes[:count], data.sizes[:count], strict=True)))
    return indices.sized([*shared, *indices.sizes[count:]]), data.sized([*shared, *data.sizes[count:]])


def _signed(indices: Padded) -> Padded:
    """Indices in a type that holds -1 and any bound."""
    return indices if indices.dtype.kind == "i" and indices.dtype.itemsize >= 4 else indices.cast(I32)


def _not_empty(params: Padded, axes: Sequence[int]) -> Padded:
    """`params` with a first element along `axes`, for the padding of the indices to read."""
    return params.fitted(max(bound, axis in axes) for axis, bound in enumerate(params.bounds))


@padding_rule("GatherV2")
def gather(program: Program, params: Padded, indices: Padded, axis: Padded, *, batch_dims: int = 0) -> Padded:
    position, count = params.axis(axis), batch_dims + (indices.rank if batch_dims < 0 else 0)
    indices, params = _led_by(_signed(indices), count, params)
    inside = indices.masked(0)
    if position in params.padded_axes:  # As without padding, a device clamps an index.
        inside = inside.clipped(0, maximum(params.sizes[position] - 1, 0))
    gathered = program.emit("tf.GatherV2", _not_empty(params, [position]), inside, position, batch_dims=int(count))
    return gathered.sized((*params.sizes[:position], *indices.sizes[count:], *params.sizes[position + 1 :]))


@padding_rule("Gather")
def gather_rows(program: Program, params: Padded, indices: Padded) -> Padded:
    return gather(program, params, indices, program.tensor(0))


def _index_length(indices: Padded) -> int:
    if not indices.rank or not isinstance(length := indices.sizes[-1], int):
        raise CannotPadError("takes indices whose length is known only at run time")
    return length


@padding_rule("GatherNd")
def gather_nd(program: Program, params: Padded, indices: Padded) -> Padded:
    length, inside = _index_length(indices), _signed(indices).masked(0)
    if any(axis < length for axis in params.padded_axes):
        last = program.tensor([maximum(size - 1, 0) for size in params.sizes[:length]], inside.element)
        inside = program.emit("tf.Minimum", inside, last)
    (gathered,) = program.again(_not_empty(params, range(length)), inside)
    return gathered.sized((*indices.sizes[:-1], *params.sizes[length:]))


@padding_rule("ResourceGatherNd")
def resource_gather_nd(program: Program, params: Padded, indices: Padded) -> list[Padded]:
    gathered = program.emit("tf.GatherNd", params, indices.masked(0))
    return [gathered.sized((*indices.sizes[:-1], *params.sizes[_index_length(indices) :])), params]


def _scattered(name: str, target: Padded, indices: Padded, updates: Padded) -> Padded:
    if indices.rank == 1 and updates.rank == target.rank:  # A vector of indices into the first axis.
        indices = indices.reshaped([*indices.sizes, 1])
    row = target.sizes[_index_length(indices) :]
    if updates.rank:
        indices, updates = _led_by(indices, indices.rank - 1, updates)
        updates = updates.sized([*indices.sizes[:-1], *row])
    outside = _signed(indices).masked(-1)
    return target.program.emit(name, target, outside, updates, bad_indices_policy="IGNORE").sized(target.sizes)


@padding_rule("TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate")
def tensor_scatter(program: Program, target: Padded, indices: Padded, updates: Padded) -> Padded:
    return _scattered(program.op.name, target, indices, updates)


@padding_rule(
    "ResourceScatterNdAdd ResourceScatterNdMax ResourceScatterNdMin ResourceScatterNdSub ResourceScatterNdUpdate"
)
def resource_scatter_nd(program: Program, target: Padded, indices: Padded, updates: Padded) -> Padded:
    name = bind(program.op).definition.name.replace("ResourceScatterNd", "TensorScatter")
    return _scattered(name, target, indices, updates)


@padding_rule("ScatterNd")
def scatter_nd(program: Program, indices: Padded, updates: Padded, shape: Padded) -> Padded:
    zeros = filled(program.tensor(0, updates.element), shape.entries)
    return _scattered("tf.TensorScatterAdd", zeros, indices, updates)


@padding_rule("SparseToDense")
def sparse_to_dense(program: Program, indices: Padded, shape: Padded, values: Padded, default: Padded) -> Padded:
    points = indices if indices.rank == 2 else indices.reshaped([*(indices.sizes or [1]), 1])
    return _scattered("tf.TensorScatterUpdate", filled(default, shape.entries), points, values)


@padding_rule("""
    ResourceScatterDiv ResourceScatterMax ResourceScatterMin ResourceScatterMul ResourceScatterSub
    ResourceSparseApplyAdadelta ResourceSparseApplyAdagrad ResourceSparseApplyAdagradDA ResourceSparseApplyAdagradV2
    ResourceSparseApplyCenteredRMSProp ResourceSparseApplyFtrl ResourceSparseApplyFtrlV2
    ResourceSparseApplyMomentum ResourceSparseApplyProximalAdagrad ResourceSparseApplyProximalGradientDescent
    ResourceSparseApplyKerasMomentum ResourceSparseApplyRMSProp
""")
def update_rows(program: Program, *operands: Padded) -> list[Padded]:
    """Each variable gets a spare row, which takes the updates in the padding."""
    binding, given = bind(program.op), list(operands)
    names = [name.rstrip("*") for name in binding.definition.facts.operands]
    at_indices, at_rows = names.index("indices"), names.index("updates" if "updates" in names else "grad")
    indices, rows, count = given[at_indices], given[at_rows], operands[0].bounds[0]
    if rows.rank:
        indices, rows = _led_by(indices, indices.rank, rows)
        rows = rows.sized([*indices.sizes, *operands[0].sizes[1:]])
    given[at_indices], given[at_rows] = indices.masked(count), rows.masked(1)
    for index in binding.variables:
        given[index] = given[index].fitted((count + 1, *given[index].bounds[1:]))
    return [
        new.sized(operands[index].sizes) for new, index in zip(program.again(*given), binding.variables, strict=True)
    ]


def _segments(name: str, data: Padded, ids: Padded, count: Size) -> Padded:
    ids, data = _led_by(_signed(ids), ids.rank, data)
    reduced = data.program.emit(name, data, ids.masked(-1), bound_of(count))
    return reduced.sized((count, *data.sizes[ids.rank :]))


def _count_of(ids: Padded) -> Size:
    """One more than the greatest of `ids`, or 0 if there are none."""
    greatest = ids.program.emit("tf.Max", _signed(ids).masked(-1), list(range(ids.rank)))
    return maximum(greatest.entry + 1, 0) if math.prod(ids.bounds) else 0


def _members(ids: Padded, count: Size, like: Padded) -> Padded:
    """How many of `ids` name each segment, to broadcast against `like`."""
    ones = filled(ids.program.tensor(1), ids.sizes)
    return _segments("tf.UnsortedSegmentSum", ones, ids, count).along(0, like.rank)


def _register_segments(reduction: str) -> None:
    name = f"tf.UnsortedSegment{reduction}"

    @padding_rule(f"UnsortedSegment{reduction} Segment{reduction}V2")
    def with_count(program: Program, data: Padded, ids: Padded, count: Padded) -> Padded:
        return _segments(name, data, ids, maximum(count.entry, 0))

    @padding_rule(f"Segment{reduction}")
    def in_order(program: Program, data: Padded, ids: Padded) -> Padded:
        reduced = _segments(name, data, ids, count := _count_of(ids))
        return program.where(_members(ids, count, reduced) >= 1, reduced, int(reduction == "Prod")).sized(reduced.sizes)


for _reduction in "Sum", "Prod", "Min", "Max":
    _register_segments(_reduction)


@padding_rule("SegmentMean")
def segment_mean(program: Program, data: Padded, ids: Padded) -> Padded:
    sums = _segments("tf.UnsortedSegmentSum", data, ids, count := _count_of(ids))
    divisors = program.emit("tf.Maximum", _members(ids, count, sums), 1).cast(sums.element)
    return program.emit("tf.Div", sums, divisors).sized(sums.sizes)


def _register_sparse(reduction: str, exponent: float) -> None:
    def scaled(rows: Padded, ids: Padded) -> Padded:
        members = rows.program.emit("tf.Maximum", _members(ids, rows.sizes[0], rows), 1).cast(rows.element)
        return (rows / rows.program.emit("tf.Pow", members, rows.program.tensor(exponent, rows.element))).sized(
            rows.sizes
        )

    @padding_rule(f"SparseSegment{reduction} SparseSegment{reduction}WithNumSegments")
    def forward(program: Program, data: Padded, indices: Padded, ids: Padded, count: Padded | None = None) -> Padded:
        segments = _count_of(ids) if count is None else maximum(count.entry, 0)
        sums = _segments("tf.UnsortedSegmentSum", gather_rows(program, data, indices), ids, segments)
        return scaled(sums, ids) if exponent else sums

    @padding_rule(f"SparseSegment{reduction}Grad")
    def gradient(program: Program, dy: Padded, indices: Padded, ids: Padded, count: Padded) -> Padded:
        rows = gather_rows(program, scaled(dy, ids) if exponent else dy, ids)
        return _segments("tf.UnsortedSegmentSum", rows, indices, maximum(count.entry, 0))


for _reduction, _exponent in ("Sum", 0), ("Mean", 1), ("SqrtN", 0.5):
    _register_sparse(_reduction, _exponent)


@padding_rule("Bincount DenseBincount")
def bincount(program: Program, values: Padded, size: Padded, weights: Padded) -> Padded:
    """A value that has no bin is not counted."""
    count = maximum(size.entry, 0)
    if math.prod(weights.bounds):
        values, weights = _led_by(values, values.rank, weights)
    (counts,) = program.again(values.masked(bound_of(count)), bound_of(count), weights)
    return counts.sized((*values.sizes[: counts.rank - 1], count))


@padding_rule("HistogramFixedWidth")
def histogram(program: Program, values: Padded, limits: Padded, bins: Padded) -> Padded:
    """The padding is counted in the first bin, and then taken from it."""
    (counts,) = program.again(values.masked(limits.cut(0, 0, 1)), limits, bins.known)
    surplus = program.tensor([math.prod(values.bounds) - product(values.sizes)], counts.element)
    return counts - surplus.fitted(counts.bounds)


@padding_rule("InvertPermutation")
def invert_permutation(program: Program, x: Padded) -> Padded:
    return program.again(x.masked(program.iota(x.bounds[0]).cast(x.element)))[0].sized(x.sizes)


@padding_rule("DynamicStitch ParallelDynamicStitch")
def dynamic_stitch(program: Program, indices: list[Padded], data: list[Padded]) -> Padded:
    pairs = [_led_by(places, places.rank, part) for places, part in zip(indices, data, strict=True)]
    row = list(map(common_size, zip(*[part.sizes[places.rank :] for places, part in pairs], strict=True)))
    places, rows = [], []
    for own, part in pairs:
        places.append(own.masked(-1).reshape([length := math.prod(own.bounds)]))
        rows.append(part.sized([*own.sizes, *row]).reshape([length, *map(bound_of, row)]))
    targets, zeros = program.join(places), filled(program.tensor(0, data[0].element), [1, *row])
    # The last row written to a place wins; a place that gets none takes the row of zeros in front.
    numbers, count = program.iota(targets.bounds[0]) + 1, _count_of(targets)
    sources = program.emit("tf.Maximum", _segments("tf.UnsortedSegmentMax", numbers, targets, count), 0)
    return program.join([zeros, *rows]).take(sources).sized([count, *row])
