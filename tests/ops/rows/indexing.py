import numpy as np

from tests.ops.table import (
    ANY,
    FLOATS,
    NO_NAN,
    NUMBERS,
    REALS,
    WIDE,
    boolean,
    c64,
    call,
    f16,
    f32,
    i32,
    i64,
    ints,
    row,
    string,
)
from workbench.ops.handles import Variable


@row("GatherV2", ANY, rounds=3)
def gather(draw):
    params = draw.array(draw.shape(1, may_be_empty=False))
    axis = draw.integer(0, params.ndim - 1)
    batch_dims = draw.integer(0, axis)
    indices = draw.indices(params.shape[:batch_dims] + draw.shape(0, 2), params.shape[axis])
    if 0 < batch_dims < indices.ndim and draw.flag():
        batch_dims -= indices.ndim
    return call(params, indices, draw.index(axis - params.ndim * draw.flag()), batch_dims=batch_dims)


@row("Gather", (f32, string))
def gather_rows(draw):
    return call(draw.array((4, *draw.shape(0, 2))), draw.indices(draw.shape(0, 2), 4))


@row("ResourceGather", (f32, i64), rounds=2)
def resource_gather(draw):
    return call(
        Variable(draw.array((3, 3, 2))), draw.indices((3, 4), 3), dtype=draw.dtype, batch_dims=draw.integer(0, 1)
    )


def _points(draw, shape, *, distinct=False):
    """Index vectors into a tensor of `shape`, and the shape of what they select."""
    depth = draw.integer(1, len(shape))
    points = draw.indices((*draw.shape(1, 2), depth), shape[:depth])
    points = np.unique(points.reshape(-1, depth), axis=0) if distinct else points
    return points, points.shape[:-1] + shape[depth:]


@row("GatherNd", ANY)
def gather_nd(draw):
    params = draw.array(draw.shape(1, may_be_empty=False))
    return call(params, _points(draw, params.shape)[0])


@row("GatherNd", rounds=2)
def gather_one_point_or_all(draw):
    return call(draw.array((3, 4)), draw.choice(ints(2, 1), np.zeros((2, 0), i32)))


@row("GatherNd", compiles=False)
def gather_ignoring_bad_points(draw):
    return call(draw.array((3, 4)), ints([1], [5], [-1], [2]), bad_indices_policy="IGNORE")


@row("ResourceGatherNd", (f32, i64))
def resource_gather_nd(draw):
    return call(Variable(draw.array((3, 4, 2))), _points(draw, (3, 4, 2))[0], dtype=draw.dtype)


@row("ScatterNd", (*WIDE, i32, c64), rounds=2)
def scatter_nd(draw):
    shape = draw.shape(1, may_be_empty=False)
    points, selected = _points(draw, shape)
    return call(points, draw.array(selected), np.array(shape, points.dtype))


@row("TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax TensorScatterUpdate", (*WIDE, i32))
@row("TensorScatterUpdate", (boolean, string))
@row("ResourceScatterNdAdd ResourceScatterNdSub ResourceScatterNdMin ResourceScatterNdMax", (f32, i64))
@row("ResourceScatterNdUpdate", (f32, i64))
def scatter_points(draw):
    x = draw.array(draw.shape(1, may_be_empty=False))
    points, selected = _points(draw, x.shape, distinct="Update" in draw.name)
    return call(Variable(x) if "Resource" in draw.name else x, points, draw.array(selected))


@row("TensorScatterAdd")
def scatter_ignoring_bad_points(draw):
    return call(draw.array((3, 4)), ints([1], [5], [-1], [2]), draw.array((4, 4)), bad_indices_policy="IGNORE")


@row("ResourceScatterAdd ResourceScatterSub ResourceScatterMul ResourceScatterDiv", (*WIDE, i32))
@row("ResourceScatterMin ResourceScatterMax ResourceScatterUpdate", (f16, f32, i64))
def scatter_rows(draw):
    indices = ints(3, 0) if "Update" in draw.name else draw.indices(draw.shape(0, 2), 4)
    return call(Variable(draw.array((4, 2), high=90)), indices, draw.positive(draw.choice((), (*indices.shape, 2))))


@row("InplaceAdd InplaceSub InplaceUpdate", (f32, i64))
def inplace(draw):
    return call(draw.array((4, 2)), ints(-1, 0, 5), draw.array((3, 2)))


@row("DynamicPartition", (f32, string))
def dynamic_partition(draw):
    return call(draw.array((3, 4, 2)), draw.indices(draw.choice((), (3,), (3, 4)), 3, i32), num_partitions=3)


@row("DynamicStitch ParallelDynamicStitch", (f32, i64))
def dynamic_stitch(draw):
    again = 1 if draw.name == "DynamicStitch" else 6
    return call([np.int32(4), ints([0, 5], [1, 2]), ints(3, again)], [draw.array((*s, 2)) for s in ((), (2, 2), (2,))])


@row("SparseToDense", (f32, i64, string), rounds=2)
def sparse_to_dense(draw):
    indices, shape = draw.choice((ints([0, 1], [2, 0]), ints(3, 2)), (ints(1, 3), ints(5)))
    return call(indices, shape, draw.array(draw.choice((), (2,))), draw.array(()))


@row("UnsortedSegmentSum UnsortedSegmentProd", NUMBERS)
@row("UnsortedSegmentMin UnsortedSegmentMax", REALS)
def unsorted_segments(draw):
    data = draw.array(draw.shape(1, 3), low=-1, high=2)
    return call(data, draw.indices(data.shape[: draw.integer(1, data.ndim)], 6) - 1, draw.index(5))


def _sorted_ids(draw):
    return np.sort(draw.indices((6,), 5))


@row("SegmentSum SegmentProd SegmentMin SegmentMax SegmentMean", (*WIDE, i32))
def sorted_segments(draw):
    return call(draw.array((6, *draw.shape(0, 2, may_be_empty=False))), _sorted_ids(draw))


@row("SegmentMin SegmentMax UnsortedSegmentMin UnsortedSegmentMax", FLOATS)
@row("SegmentMinV2 SegmentMaxV2", xla=True)
def segments_of_infinities(draw):
    data = np.array([-np.inf, -np.inf, np.inf, np.inf], draw.dtype)
    return call(data, ints(0, 0, 2, 2), *[np.int32(4)] * ("Unsorted" in draw.name or "V2" in draw.name))


@row("SegmentSumV2 SegmentProdV2", (f32, i32), xla=True)
@row("SegmentMinV2 SegmentMaxV2", (f32, i32), xla=True, harsh=NO_NAN)  # On CPUs, its XLA drops some.
def counted_segments(draw):
    return call(draw.array((6, 2)), _sorted_ids(draw), np.int32(6))


for _reduction in ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"):

    @row(f"{_reduction} {_reduction}WithNumSegments {_reduction}Grad {_reduction}GradV2", WIDE)
    def sparse_segments(draw):
        ids, count = _sorted_ids(draw), [np.int32(7)] * ("Grad" in draw.name or "With" in draw.name)
        return call(draw.array((ids[-1] + 1 if "Grad" in draw.name else 4, 3)), draw.indices((6,), 4), ids, *count)


@row("Bincount", (f32, i32), rounds=2)
def bincount(draw):
    return call(draw.indices((12,), 7, i32), np.int32(5), draw.array((draw.choice(0, 12),)))


@row("DenseBincount", (f32, i64), rounds=3)
def dense_bincount(draw):
    values, is_binary = draw.indices(draw.choice((9,), (3, 6)), 7, i32), draw.flag()
    weights = draw.array((0,) if is_binary or draw.flag() else values.shape)
    return call(values, np.int32(5), weights, binary_output=is_binary)


@row("HistogramFixedWidth", (*WIDE, i32), harsh=NO_NAN)  # A NaN is refused.
def histogram(draw):
    return call(draw.array((4, 9), low=-9, high=9), np.array([-4, 7], draw.dtype), np.int32(5))


@row("TopKV2", REALS, harsh=NO_NAN)  # With k = 1, the width of the processor's vectors decides what a NaN does.
def top_k(draw):
    return call(draw.array((*draw.shape(0, 2), 6)), np.int32(draw.integer(0, 6)), index_type=draw.index_type())


@row("TopKV2", rounds=6, differs=True)
def top_k_of_long_rows_with_nan(draw):
    size = draw.choice(5, 16, 40, 150)
    return call(draw.with_edges((6, size)), np.int32(draw.choice(size, size, 2, draw.integer(2, size))))


@row("ApproxTopK", rounds=3, xla=True)
def approx_top_k(draw):
    return call(draw.array((5, 6)), k=3, reduction_dimension=draw.choice(0, -1), is_max_k=draw.flag())


@row("ApproxTopK", xla=True, harsh=())
def approx_top_k_candidates(draw):
    return call(draw.distinct((2, 700)), k=4, recall_target=0.9, aggregate_to_topk=False)


@row("ScatterNd", (boolean,), xla=True)
def scatter_flags(draw):
    return call(draw.indices((6, 1), 3, i32), draw.array((6,)), ints(4))


@row("NthElement", (f32, i64), rounds=2, harsh=NO_NAN)  # C++ leaves the outcome with a NaN undefined.
def nth_element(draw):
    return call(draw.array((*draw.shape(0, 2), 6)), np.int32(draw.integer(0, 5)), reverse=draw.flag())


@row("InTopK InTopKV2", rounds=2, differs=True)
def in_top_k(draw):
    predictions, targets = draw.array((20, 4)).round(), draw.indices((20,), 5, i32)
    predictions[0, 1] = np.nan
    return call(predictions, targets, np.int32(2)) if "V2" in draw.name else call(predictions, targets, k=2)


@row("LowerBound UpperBound", (f32, i64))
def search(draw):
    return call(np.sort(draw.array((3, 6)).round()), draw.array((3, 4)).round(), out_type=draw.index_type())


@row("Bucketize", (*WIDE, i32), differs=True)
def bucketize(draw):
    return call(draw.with_edges((4, 9)), boundaries=[-1.0, 0.0, 0.5, 2.0])
