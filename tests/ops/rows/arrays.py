import numpy as np

from tests.ops.table import (
    ANY,
    FINITE,
    FLOATS,
    NUMBERS,
    TIES,
    WIDE,
    bf16,
    boolean,
    c64,
    call,
    f32,
    f64,
    i32,
    i64,
    ints,
    row,
    string,
    u8,
)
from workbench.ops.handles import Variable


@row("Identity Snapshot StopGradient PreventGradient GuaranteeConst DeepCopy DebugGradientIdentity", (f32, i64))
@row("Shape Size Rank ZerosLike Identity", ANY)
@row("OnesLike", (*NUMBERS, boolean))
@row("ToBool", (f32, i32, boolean, string), rounds=2)
@row("XlaSharding", xla=True)
def one_tensor(draw):
    return call(draw.array())


@row("Where", (f32, i64, boolean, c64))
def where(draw):
    return call(draw.array(draw.shape(1)))


@row("Shape Size")
def wide_shape(draw):
    return call(draw.array(), out_type=i64)


@row("ShapeN IdentityN", (f32, string))
@row("XlaOptimizationBarrier", xla=True)
def several_tensors(draw):
    return call([draw.array() for _ in range(3)])


@row("EnsureShape PlaceholderWithDefault", rounds=2)
def declared_shape(draw):
    x = draw.array()
    return call(x, shape=[draw.choice(size, None) for size in x.shape])


@row("CheckNumerics CheckNumericsV2", FLOATS, harsh=FINITE)
def check_numerics(draw):
    return call(draw.array(), message="finite")


@row("Reshape", ANY, rounds=2)
def reshape(draw):
    x = draw.array()
    sizes = [*draw.random.permutation(x.shape).astype(int).tolist(), 1]
    sizes[draw.axis(len(sizes))] = -1
    return call(x, draw.index(draw.choice(sizes, [x.size])))


@row("ExpandDims", ANY)
def expand_dims(draw):
    x = draw.array()
    return call(x, draw.index(draw.axis(x.ndim + 1)))


@row("Squeeze", ANY)
def squeeze(draw):
    return call(draw.array((1, 3, 1, 2)), axis=draw.choice([], [0], [-2], [0, 2]))


@row("BroadcastTo", ANY)
def broadcast_to(draw):
    shape = draw.shape()
    return call(draw.array(draw.broadcastable(shape)), draw.index(shape))


@row("BroadcastArgs BroadcastGradientArgs", (i32, i64), rounds=10)
def two_shapes(draw):
    shape = draw.shape()
    return call(*[np.array(draw.broadcastable(shape), draw.dtype) for _ in range(2)])


@row("ConcatOffset", rounds=2)
def concat_offset(draw):
    return call(np.int32(draw.choice(1, -2)), [ints(2, draw.integer(0, 5), 7) for _ in range(3)])


@row("InvertPermutation", (i32, i64))
def invert_permutation(draw):
    return call(draw.random.permutation(6).astype(draw.dtype))


@row("UnravelIndex", (i32, i64))
def unravel_index(draw):
    return call(draw.indices(draw.choice((), (5,)), 24, draw.dtype), np.array([2, 3, 4], draw.dtype))


@row("DataFormatDimMap", (i32, i64))
def dim_map(draw):
    return call(draw.array((6,), low=-4, high=3), src_format="NHWC", dst_format=draw.choice("NCHW", "HWNC"))


@row("DataFormatVecPermute", (i32, i64), rounds=2)
def vec_permute(draw):
    return call(draw.array(draw.choice((4,), (2,), (4, 2))), src_format="NHWC", dst_format=draw.choice("NCHW", "WHNC"))


@row("Fill", ANY)
def fill(draw):
    return call(draw.index(draw.shape()), draw.array(()))


@row("Empty", (f32, i64, string))
def empty(draw):
    return call(ints(*draw.shape()), dtype=draw.dtype, init=True)


@row("Range", (bf16, f32, f64, i32, i64), rounds=2, harsh=())  # Other bounds are refused.
def arange(draw):
    start, delta = draw.array(()), draw.positive(()) * draw.choice(1, -1)
    return call(*[np.asarray(x, draw.dtype) for x in (start, start + delta * draw.choice(0, 3.5, 6.25), delta)])


@row("LinSpace", WIDE, rounds=2, harsh=TIES)
def lin_space(draw):
    return call(draw.array(()), draw.array(()), draw.index(draw.choice(1, 2, 7)))


@row("OneHot", ANY)
def one_hot(draw):
    indices = draw.array(draw.shape(0, 3), draw.choice(u8, i32, i64), -1, 5)
    return call(indices, np.int32(4), draw.array(()), draw.array(()), axis=draw.integer(-1, indices.ndim))


@row("Transpose", ANY)
@row("ConjugateTranspose", (f32, c64))
def transpose(draw):
    x = draw.array(draw.shape(2))
    return call(x, draw.index(draw.random.permutation(x.ndim)))


@row("ReverseV2", ANY)
def reverse(draw):
    x = draw.array(draw.shape(1))
    return call(x, draw.index(draw.axes(x.ndim)))


@row("Reverse", rounds=2)
def reverse_by_mask(draw):
    x = draw.array(draw.shape(1))
    return call(x, draw.array((x.ndim,), boolean))


@row("ReverseSequence", (f32, i64, boolean))
def reverse_sequence(draw):
    x, (batch, steps) = draw.array((3, 4, 5)), draw.random.permutation(3)[:2].tolist()
    return call(x, draw.indices((x.shape[batch],), x.shape[steps] + 1), seq_dim=steps, batch_dim=batch)


@row("Roll", (f32, i64, string), rounds=2)
def roll(draw):
    x = draw.array(draw.shape(1, may_be_empty=False))
    return call(x, draw.array((2,), i32, -7, 7), draw.index([draw.axis(x.ndim), draw.axis(x.ndim)]))


@row("Tile", ANY)
def tile(draw):
    x = draw.array()
    return call(x, draw.index([draw.choice(0, 1, 1, 2, 2, 3) for _ in x.shape]))


@row("SpaceToBatchND", (f32, i64))
def space_to_batch_nd(draw):
    return call(draw.array((2, 5, 4, 3)), *draw.choice((ints(2, 3), ints([1, 0], [0, 2])), (ints(3), ints([2, 2]))))


@row("BatchToSpaceND", (f32, i64))
def batch_to_space_nd(draw):
    return call(draw.array((12, 2, 3, 2)), *draw.choice((ints(2, 3), ints([1, 0], [0, 2])), (ints(3), ints([2, 2]))))


@row("SpaceToBatch BatchToSpace")
def square_blocks(draw):
    return call(draw.array((8, 3, 4, 2)), ints([1, 0], [1, 1]), block_size=2)


@row("SpaceToDepth DepthToSpace", (f32, i64))
def depth_blocks(draw):
    return call(draw.array((2, 4, 6, 8)), block_size=2)


@row("SpaceToDepth DepthToSpace", xla=True)
def depth_blocks_channels_first(draw):
    return call(draw.array((2, 8, 4, 6)), block_size=2, data_format="NCHW")


@row("Pad PadV2", ANY)
def pad(draw):
    x = draw.array()
    return call(x, draw.indices((x.ndim, 2), 3), *[draw.array(())] * (draw.name == "PadV2"))


@row("MirrorPad MirrorPadGrad", (f32, i64), rounds=3)
def mirror_pad(draw):
    shape, mode = np.array(draw.shape(1, 3, may_be_empty=False)), draw.choice("REFLECT", "SYMMETRIC")
    paddings = draw.indices((len(shape), 2), shape[:, None] + (mode == "SYMMETRIC"), i32)
    return call(draw.array(tuple(shape + paddings.sum(1) * ("Grad" in draw.name))), paddings, mode=mode)


@row("ConcatV2 Concat", ANY)
def concat(draw):
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    values = [draw.array((*shape[:axis], draw.integer(0, 3), *shape[axis:][1:])) for _ in range(3)]
    return call(np.int32(axis), values) if draw.name == "Concat" else call(values, draw.index(axis))


@row("Pack", ANY)
def pack(draw):
    shape = draw.shape()
    return call([draw.array(shape) for _ in range(draw.integer(1, 3))], axis=draw.axis(len(shape) + 1))


@row("Unpack", ANY)
def unpack(draw):
    x = draw.array(draw.shape(1, may_be_empty=False))
    axis = draw.axis(x.ndim)
    return call(x, num=x.shape[axis], axis=axis)


@row("Split", ANY)
def split(draw):
    return call(np.int32(draw.axis(3)), draw.array((6, draw.choice(0, 6), 12)), num_split=draw.choice(1, 2, 3))


@row("SplitV", ANY)
def split_unevenly(draw):
    return call(draw.array((6, 6)), draw.index(draw.choice([1, -1, 2], [0, 2, 4])), np.int32(draw.axis(2)), num_split=3)


@row("XlaSplitND ReadVariableXlaSplitND", (f32, i32), xla=True)
def split_nd(draw):
    shape, paddings = ((4, 6), []) if draw.dtype == f32 else ((3, 4), [1, 2])
    if draw.name == "XlaSplitND":
        return call(draw.array(shape), N=6, num_splits=[2, 3], paddings=paddings)
    return call(Variable(draw.array(shape)), T=draw.dtype, N=6, num_splits=[2, 3], paddings=paddings)


@row("XlaConcatND AssignVariableXlaConcatND", (f32, i32), xla=True)
def concat_nd(draw):
    shape, paddings = ((4, 6), []) if draw.dtype == f32 else ((3, 4), [1, 2])
    variable = [Variable(draw.array(shape))] * draw.name.startswith("Assign")
    return call(*variable, [draw.array((2, 2)) for _ in range(6)], num_concats=[2, 3], paddings=paddings)


@row("Slice", ANY, rounds=2)
def take_slice(draw):
    x, dtype = draw.array(), draw.index_type()
    begin = [draw.integer(0, size) // 2 for size in x.shape]
    sizes = [draw.integer(0, size - start) or size - start for size, start in zip(x.shape, begin, strict=True)]
    return call(x, np.array(begin, dtype), np.array(sizes, dtype))


@row("Slice", rounds=2, compiles=False)
def slice_to_the_end(draw):
    return call(draw.array((4, 5)), ints(1, draw.integer(0, 5)), ints(2, -1))


def _subscript(draw, shape):
    """A random Python subscript, and its spelling as vectors and masks."""

    def entry(size):
        bounds = [draw.choice(None, draw.integer(-size - 2, size + 2)) for _ in range(2)]
        index = draw.axis(size) if size else slice(None)
        return draw.choice(index, slice(None), slice(*bounds), slice(*bounds, draw.choice(2, -1, -2)))

    entries = list(map(entry, shape))
    start = draw.integer(0, len(entries))
    entries[start : draw.choice(start, start + 1, len(entries))] = [...]
    entries = entries[:-1] if entries[-1] is ... and len(entries) > 1 and draw.flag() else entries
    for _ in range(draw.integer(0, 2)):
        entries.insert(draw.integer(0, len(entries)), None)
    ranges = [slice(e, e + 1) if isinstance(e, int) else e if isinstance(e, slice) else slice(0, 0) for e in entries]
    vectors = np.array([(r.start or 0, r.stop or 0, r.step or 1) for r in ranges], draw.index_type()).T
    tests = {
        "begin_mask": lambda e: isinstance(e, slice) and e.start is None,
        "end_mask": lambda e: isinstance(e, slice) and e.stop is None,
        "ellipsis_mask": lambda e: e is ...,
        "new_axis_mask": lambda e: e is None,
        "shrink_axis_mask": lambda e: isinstance(e, int),
    }
    masks = {name: sum(test(e) << bit for bit, e in enumerate(entries)) for name, test in tests.items()}
    return np.zeros(shape)[tuple(entries)].shape, vectors, masks


@row("StridedSlice", ANY, rounds=8)
def strided_slice(draw):
    x = draw.array()
    _, vectors, masks = _subscript(draw, x.shape)
    return call(x, *vectors, **masks)


@row("StridedSliceGrad TensorStridedSliceUpdate ResourceStridedSliceAssign", (f32, i64), rounds=8)
def strided_update(draw):
    x = draw.array(draw.shape(1))
    shape, vectors, masks = _subscript(draw, x.shape)
    target = {"S": np.array(x.shape, vectors.dtype), "T": x, "R": Variable(x)}[draw.name[0]]
    return call(target, *vectors, draw.array(shape), **masks)


@row("MatrixBandPart", (*NUMBERS, boolean))
def band_part(draw):
    return call(draw.array((*draw.shape(0, 2), 4, 5)), *draw.array((2,), draw.index_type(), -1, 3))


@row(
    "MatrixDiagV2 MatrixDiagV3 MatrixDiagPartV2 MatrixDiagPartV3 MatrixSetDiagV2 MatrixSetDiagV3", (f32, i64), rounds=4
)
def diagonals(draw):
    batch, rows, columns = draw.shape(0, 2, may_be_empty=False), draw.integer(2, 5), draw.integer(2, 5)
    low, high = sorted(draw.integer(1 - rows, columns - 1) for _ in range(2))
    length = min(rows + min(high, 0), columns - max(low, 0))
    matrix, packed = draw.array((*batch, rows, columns)), draw.array((*batch, *[high - low + 1] * (high > low), length))
    align = {"align": draw.choice("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT")} if "3" in draw.name else {}
    if "Part" in draw.name:
        return call(matrix, ints(low, high), draw.array(()), **align)
    if "Set" in draw.name:
        return call(matrix, packed, ints(low, high), **align)
    sizes = draw.choice(ints(rows, columns), ints(-1, -1), ints(rows, -1))
    return call(packed, ints(low, high), *sizes, draw.array(()), **align)


@row("MatrixDiag MatrixDiagPart Diag", (f32, i64, c64))
def main_diagonal(draw):
    return call(draw.array(draw.shape(2, 3)))


@row("MatrixSetDiag", (f32, i64))
def set_main_diagonal(draw):
    return call(draw.array((2, 3, 4)), draw.array((2, 3)))


@row("DiagPart", (f32, i64))
def diag_part(draw):
    return call(draw.array(draw.shape(1, 2) * 2))


@row("Unique UniqueWithCounts", (f32, i64, string))
def unique(draw):
    return call(draw.with_edges((draw.choice(0, 30, 30),)), out_idx=draw.index_type())


@row("UniqueV2 UniqueWithCountsV2", (i32,), rounds=3)
def unique_slices(draw):
    return call(draw.array(draw.choice((9, 2), (2, 9)), low=0, high=1), draw.index([draw.axis(2)]))


@row("ListDiff", (i32, string))
def list_diff(draw):
    return call(draw.array((9,)), draw.array((3,)))
