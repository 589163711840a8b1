"""Ops that measure shapes, compute with them, or change only the shape of a tensor."""

import math
from typing import Any

import numpy as np

from workbench.dialects.tf import held_type
from workbench.ir import Op, Shape, Type, shapes_agree
from workbench.ops.arrays import Array, Constant, Library, assume, axis_of, integers, require, sizes_of
from workbench.ops.definition import RANK, SHAPE, VALUE, kernel
from workbench.ops.interfaces import Measures, Reads, Rearranges
from workbench.ops.numerics import comparable
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import broadcast, inserted, like_each, like_first, measured, product, scalars


def verify_shape_lengths(op: Op) -> None:
    """TensorFlow's verifier takes any vector for the shape of a scalar."""
    if len(op.results) != len(op.operands):
        raise op.error(f"has {len(op.results)} results for {len(op.operands)} operands")
    for operand, result in zip(op.operand_types, op.result_types, strict=True):
        rank = (held_type(operand) or operand.element).rank if op.has(Reads) else operand.rank
        if rank and not shapes_agree(result.shape, (rank,)):
            raise op.error(f"has {result} for the shape of a tensor of rank {rank}")


@kernel("tf.Shape", needs={"x": SHAPE}, shape=measured, forwards=True, verify=verify_shape_lengths, traits=[Measures()])
def shape_of(x: Any) -> Constant:
    return np.array(np.shape(x), np.int64)


@kernel(
    "tf.ShapeN",
    needs={"inputs": SHAPE},
    shape=lambda inputs, *, results: [measured(x, results=results) for x in inputs],
    forwards=True,
    verify=verify_shape_lengths,
    traits=[Measures()],
)
def shape_of_each(inputs: list[Any]) -> list[Constant]:
    return [shape_of(x) for x in inputs]


@kernel("tf.Size", needs={"x": SHAPE}, shape=scalars, forwards=True)
def size_of(x: Any) -> int:
    return math.prod(np.shape(x))


@kernel("tf.Rank", needs={"x": RANK}, shape=scalars, forwards=True)
def rank_of(x: Any) -> int:
    return len(np.shape(x))


def _reshaped(x: Partial, shape: Partial, *, results: tuple[Type, ...] = ()) -> Shape | None:
    sizes, given = shape.as_shape(), list(shape.entries)
    count = None if x.shape is None else product(x.shape)
    require(min(given, default=0) >= -1 and given.count(-1) <= 1, f"{given} is not a shape with at most one -1")
    for result in results if None not in (x.shape or ()) else ():
        require(None in (count, result.size) or count == result.size, f"{count} elements do not make a {result}")
    if sizes is None or count is None or sizes.count(None) != 1:
        return sizes
    # As in TensorFlow, sizes of zero on both sides cancel.
    rest = math.prod(size for size in sizes if size)
    count = math.prod(size for size in x.shape or () if size) if 0 in sizes else count
    require(count % rest == 0, f"{count} elements cannot be divided into groups of {rest}")
    return tuple(count // rest if size is None else size for size in sizes)


@kernel("tf.Reshape", needs={"shape": VALUE}, shape=_reshaped, traits=[Rearranges()])
def reshape(x: Array, shape: Constant, *, xp: Library) -> Array:
    sizes = integers(shape)
    require(min(sizes, default=0) >= -1 and sizes.count(-1) <= 1, f"{list(sizes)} is not a shape with at most one -1")
    return xp.reshape(x, _reshaped(Partial(x.shape), Partial(shape.shape, value=shape)))


def _expanded(x: Partial, axis: Partial) -> Shape | None:
    return None if x.shape is None or axis.value is None else inserted(x.shape, axis.value, 1)


@kernel("tf.ExpandDims", needs={"axis": VALUE}, shape=_expanded, traits=[Rearranges()])
def expand_dims(x: Array, axis: Constant, *, xp: Library) -> Array:
    return xp.reshape(x, _expanded(Partial(x.shape), Partial((), value=axis)))


def _squeezed(x: Partial, *, squeeze_dims: tuple[int, ...]) -> Shape | None:
    if x.shape is None or (not squeeze_dims and None in x.shape):
        return None
    axes = {axis_of(axis, len(x.shape)) for axis in squeeze_dims}
    assume(all(x.shape[axis] in (1, None) for axis in axes), "only dimensions of size 1 can be squeezed")
    return tuple(size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1))


@kernel("tf.Squeeze", shape=_squeezed, traits=[Rearranges()])
def squeeze(x: Array, *, squeeze_dims: tuple[int, ...], xp: Library) -> Array:
    return xp.reshape(x, _squeezed(Partial(x.shape), squeeze_dims=squeeze_dims))


@kernel("tf.BroadcastTo", needs={"shape": VALUE}, shape=lambda x, shape: shape.as_shape())
def broadcast_to(x: Array, shape: Constant, *, xp: Library) -> Array:
    return xp.broadcast_to(x, sizes_of(shape))


def _longer(first: Partial, second: Partial) -> Shape:
    return (None if first.length is None or second.length is None else max(first.length, second.length),)


@kernel("tf.BroadcastArgs", needs={"first": VALUE, "second": VALUE}, shape=_longer)
def broadcast_args(first: Constant, second: Constant, *, xp: Library) -> Array:
    return np.array(broadcast(sizes_of(first), sizes_of(second)), first.dtype)


def _axes_to_sum(first: Constant, second: Constant) -> list[Constant]:
    shapes = sizes_of(first), sizes_of(second)
    rank = len(broadcast(*shapes) or ())
    if shapes[0] == shapes[1]:
        return [np.zeros(0, first.dtype)] * 2
    return [np.flatnonzero(np.array((1,) * (rank - len(shape)) + shape) == 1) for shape in shapes]


def _axis_counts(first: Partial, second: Partial) -> list[Shape]:
    if first.value is None or second.value is None or min(integers(first.value) + integers(second.value) + (0,)) < 0:
        return [(None,), (None,)]
    return [axes.shape for axes in _axes_to_sum(first.value, second.value)]


@kernel("tf.BroadcastGradientArgs", needs={"first": VALUE, "second": VALUE}, shape=_axis_counts)
def broadcast_gradient_args(first: Constant, second: Constant, *, xp: Library) -> list[Constant]:
    return _axes_to_sum(first, second)


@kernel("tf.ConcatOffset", needs={"axis": VALUE}, shape=lambda axis, shapes: like_each(shapes))
def concat_offset(axis: Constant, shapes: list[Array], *, xp: Library) -> list[Array]:
    stacked = xp.stack(shapes)
    is_joined = np.arange(stacked.shape[1]) == axis_of(axis, stacked.shape[1])
    require(xp is not np or (is_joined | (stacked == stacked[0])).all(), "the shapes may differ only along the axis")
    return list(xp.where(is_joined, xp.cumsum(stacked, 0) - stacked, 0))


@kernel("tf.InvertPermutation", shape=like_first)
def invert_permutation(x: Array, *, xp: Library) -> Array:
    require(x.ndim == 1, "a permutation must be a vector")
    require(xp is not np or (np.sort(x) == np.arange(len(x))).all(), "the operand is not a permutation")
    return xp.argsort(x)


@kernel("tf.UnravelIndex", shape=lambda indices, dims: None if indices.shape is None else (dims.length, *indices.shape))
def unravel_index(indices: Array, dims: Array, *, xp: Library) -> Array:
    if xp is np:
        return np.stack(np.unravel_index(indices, integers(dims)))
    strides = xp.append(xp.cumprod(dims[::-1])[::-1][1:], 1)
    return xp.moveaxis(indices[..., None] // strides % dims, -1, 0)


@kernel("tf.DataFormatDimMap", shape=like_first)
def data_format_dim_map(x: Array, *, src_format: str, dst_format: str, xp: Library) -> Array:
    return xp.asarray([dst_format.index(letter) for letter in src_format])[x % len(src_format)]


@kernel("tf.DataFormatVecPermute", shape=like_first)
def data_format_vec_permute(x: Array, *, src_format: str, dst_format: str, xp: Library) -> Array:
    require(x.ndim and x.shape[1:] in ((), (2,)), "the operand must be a vector, or a matrix with two columns")
    if len(x) == len(src_format) - 2:  # Only the spatial dimensions.
        src_format, dst_format = (order.replace("N", "").replace("C", "") for order in (src_format, dst_format))
    require(len(x) == len(src_format), f"the operand does not have the dimensions of {src_format}")
    return x[np.array([src_format.index(letter) for letter in dst_format])]


@kernel("tf.ToBool", shape=scalars)
def to_bool(x: Array, *, xp: Library) -> Array:
    return x.size > 0 if x.ndim else comparable(x, xp) != (b"" if x.dtype == object else 0)
