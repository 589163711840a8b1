"""Ops that move or repeat elements."""

import math
from fractions import Fraction
from functools import partial

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, Constant, Library, aligned, axes_of, axis_of, integers, require, sizes_of
from workbench.ops.definition import VALUE, kernel
from workbench.ops.interfaces import PerExample, Rearranges
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_first, merge, product, total, unknown
from workbench.ops.tf.padding import pad


def _transposed(x: Partial, perm: Partial) -> Shape | None:
    if perm.value is None:
        return unknown(perm.length if x.rank is None else x.rank)
    sizes = x.sizes(perm.value.size)
    return tuple(sizes[axis_of(axis, len(sizes))] for axis in integers(perm.value))


@kernel("tf.Transpose", needs={"perm": VALUE}, shape=_transposed)
def transpose(x: Array, perm: Constant, *, xp: Library) -> Array:
    return xp.transpose(x, perm.tolist())


@kernel("tf.ConjugateTranspose", needs={"perm": VALUE}, shape=_transposed)
def conjugate_transpose(x: Array, perm: Constant, *, xp: Library) -> Array:
    return xp.transpose(x.conj() if x.dtype.kind == "c" else x, perm.tolist())


@kernel("tf.ReverseV2", needs={"axes": VALUE}, shape=like_first, traits=[Rearranges()])
def reverse(x: Array, axes: Constant, *, xp: Library) -> Array:
    return xp.flip(x, axes_of(axes, x.ndim))


@kernel("tf.Reverse", needs={"is_reversed": VALUE}, shape=like_first)
def reverse_by_mask(x: Array, is_reversed: Constant, *, xp: Library) -> Array:
    require(is_reversed.shape == (x.ndim,), "there must be one flag for each dimension")
    return reverse(x, np.flatnonzero(is_reversed), xp=xp)


@kernel("tf.ReverseSequence", shape=like_first)
def reverse_sequence(x: Array, lengths: Array, *, seq_dim: int, batch_dim: int, xp: Library) -> Array:
    require({seq_dim, batch_dim} <= set(range(x.ndim)), f"seq_dim and batch_dim must be in [0, {x.ndim})")
    require(seq_dim != batch_dim, "seq_dim and batch_dim must differ")
    longest = x.shape[seq_dim]
    require(lengths.shape == (x.shape[batch_dim],), "there must be one length for each sequence")
    require(xp is not np or ((lengths >= 0) & (lengths <= longest)).all(), f"a length is not in [0, {longest}]")
    steps, lengths = aligned(xp.arange(longest), seq_dim, x.ndim), aligned(lengths, batch_dim, x.ndim)
    return xp.take_along_axis(
        x, xp.where(steps < lengths, xp.minimum(lengths - 1 - steps, longest - 1), steps), seq_dim
    )


@kernel("tf.Roll", needs={"axes": VALUE}, shape=like_first)
def roll(x: Array, shifts: Array, axes: Constant, *, xp: Library) -> Array:
    require(shifts.shape == axes.shape, "there must be one shift for each axis")
    for shift, axis in zip(shifts.ravel(), integers(axes), strict=True):
        x = xp.roll(x, shift, axis) if x.size else x
    return x


def _tiled(x: Partial, multiples: Partial) -> Shape | None:
    counts = multiples.as_shape()
    require(min(multiples.entries, default=0) >= 0, "a multiple is negative")
    if counts is None:
        return unknown(x.rank)
    return tuple(map(product, zip(x.sizes(len(counts)), counts, strict=True)))


@kernel("tf.Tile", needs={"multiples": VALUE}, shape=_tiled)
def tile(x: Array, multiples: Constant, *, xp: Library) -> Array:
    require(multiples.size == x.ndim, "there must be one multiple for each dimension")
    pairs = list(zip(sizes_of(multiples), x.shape, strict=True))
    spread = x.reshape([size for _, length in pairs for size in (1, length)])
    return xp.broadcast_to(spread, [size for pair in pairs for size in pair]).reshape([a * b for a, b in pairs])


def _regrouped(x: Partial, blocks: Partial, margins: Partial, *, to_batch: bool) -> Shape | None:
    """The shape after blocks move from the padded spatial dimensions to the batch, or back and are cropped."""
    count = Partial(merge(margins.shape, (blocks.length, 2))).length
    require(min(blocks.entries, default=1) > 0, "the sizes of a block must be positive")
    require(min(margins.entries, default=0) >= 0, "paddings and crops must not be negative")
    require(x.rank is None or x.rank > (count or 0), "the operand needs a batch and each dimension of the block")
    if x.shape is None or count is None:
        return unknown(x.rank)
    block = blocks.as_shape() or (None,) * count
    extra = (None,) * count if margins.value is None else margins.value.sum(1).tolist()
    spatial = list(zip(x.shape[1:], block, extra, strict=False))
    if to_batch:
        sizes = [product((x.shape[0], *block)), *(_quotient(total((size, by)), step) for size, step, by in spatial)]
    else:
        sizes = [
            _quotient(x.shape[0], product(block)),
            *(total((product((size, step)), by and -by)) for size, step, by in spatial),
        ]
    require(all(size is None or size >= 0 for size in sizes), "the crops do not fit the result")
    return (*sizes, *x.shape[count + 1 :])


def _quotient(size: int | None, divisor: int | None) -> int | None:
    require(not (size and divisor and size % divisor), f"blocks of {divisor} do not divide a dimension of {size}")
    return None if size is None or not divisor else size // divisor


def _uncropped(x: Partial, crops: Partial, *, block_size: int) -> Shape | None:
    return _regrouped(Partial(x.sizes(4)), Partial((2,), value=np.full(2, block_size)), crops, to_batch=False)


def _block_sizes(x: Array, block_shape: Constant, margins: Constant) -> tuple[int, ...]:
    blocks = sizes_of(block_shape)
    require(0 not in blocks, "the sizes of a block must be positive")
    require(x.ndim > len(blocks), "the operand needs a batch and each dimension of the block")
    require(
        margins.shape == (len(blocks), 2), "paddings and crops must have two numbers for each dimension of the block"
    )
    return blocks


@kernel("tf.SpaceToBatchND", needs={"block_shape": VALUE, "paddings": VALUE}, shape=partial(_regrouped, to_batch=True))
def space_to_batch_nd(x: Array, block_shape: Constant, paddings: Constant, *, xp: Library) -> Array:
    blocks = _block_sizes(x, block_shape, paddings)
    count, rest = len(blocks), x.shape[1 + len(blocks) :]
    x = pad(x, np.pad(paddings, [(1, len(rest)), (0, 0)]), xp=xp)
    require(not np.any(np.array(x.shape[1 : count + 1]) % blocks), "the block shape must divide the padded shape")
    grid = [size // block for size, block in zip(x.shape[1:], blocks, strict=False)]
    split = x.reshape([len(x), *[size for pair in zip(grid, blocks, strict=True) for size in pair], *rest])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, split.ndim)]
    return split.transpose(order).reshape([len(x) * math.prod(blocks), *grid, *rest])


@kernel("tf.BatchToSpaceND", needs={"block_shape": VALUE, "crops": VALUE}, shape=partial(_regrouped, to_batch=False))
def batch_to_space_nd(x: Array, block_shape: Constant, crops: Constant, *, xp: Library) -> Array:
    blocks = _block_sizes(x, block_shape, crops)
    count, (batch, spare) = len(blocks), divmod(len(x), math.prod(blocks))
    require(not spare, "the size of a block must divide the batch")
    sizes = [size * block for size, block in zip(x.shape[1:], blocks, strict=False)]
    require((crops >= 0).all() and (crops.sum(1) <= sizes).all(), "the crops do not fit the result")
    order = [count, *[axis for i in range(count) for axis in (count + 1 + i, i)], *range(2 * count + 1, count + x.ndim)]
    joined = x.reshape([*blocks, batch, *x.shape[1:]]).transpose(order).reshape([batch, *sizes, *x.shape[count + 1 :]])
    return joined[:, *[slice(low, size - high) for size, (low, high) in zip(sizes, crops.tolist(), strict=True)]]


@kernel("tf.SpaceToBatch", needs={"paddings": VALUE})
def space_to_batch(x: Array, paddings: Constant, *, block_size: int, xp: Library) -> Array:
    return space_to_batch_nd(x, np.full(2, block_size), paddings, xp=xp)


@kernel("tf.BatchToSpace", needs={"crops": VALUE}, shape=_uncropped)
def batch_to_space(x: Array, crops: Constant, *, block_size: int, xp: Library) -> Array:
    return batch_to_space_nd(x, np.full(2, block_size), crops, xp=xp)


def _rescaled(x: Partial, data_format: str, factor: Fraction) -> Shape:
    """The shape of an image whose sides grow by `factor` at the cost of its depth."""
    factors = {"H": factor, "W": factor, "C": factor**-2}
    letters = data_format.replace("_VECT_C", "c")
    sizes = zip(letters, x.sizes(len(letters)), strict=True)
    return tuple(size and int(size * factors.get(letter, 1)) for letter, size in sizes)


def _channels_last(x: Array, data_format: str, xp: Library) -> Array:
    is_vectorized = data_format == "NCHW_VECT_C"
    require(x.ndim == 4 + is_vectorized, f"an image in {data_format} must have rank {4 + is_vectorized}")
    x = xp.moveaxis(x, data_format.index("C"), 3)
    return x.reshape(*x.shape[:3], math.prod(x.shape[3:]))


def _laid_out_like(x: Array, model: Array, data_format: str, xp: Library) -> Array:
    """Undo `_channels_last`, with as many channels to a vector as `model` has."""
    if data_format == "NCHW_VECT_C":
        x = x.reshape(*x.shape[:3], _quotient(x.shape[3], model.shape[4]), model.shape[4])
    return xp.moveaxis(x, 3, data_format.index("C"))


@kernel(
    "tf.SpaceToDepth",
    shape=lambda x, *, block_size, data_format: _rescaled(x, data_format, Fraction(1, block_size)),
    traits=[PerExample()],
)
def space_to_depth(x: Array, *, block_size: int, data_format: str, xp: Library) -> Array:
    image = _channels_last(x, data_format, xp)
    batch, height, width, depth = image.shape
    rows, columns = _quotient(height, block_size), _quotient(width, block_size)
    blocks = image.reshape(batch, rows, block_size, columns, block_size, depth).transpose(0, 1, 3, 2, 4, 5)
    return _laid_out_like(blocks.reshape(batch, rows, columns, depth * block_size**2), x, data_format, xp)


@kernel(
    "tf.DepthToSpace",
    shape=lambda x, *, block_size, data_format: _rescaled(x, data_format, Fraction(block_size)),
    traits=[PerExample()],
)
def depth_to_space(x: Array, *, block_size: int, data_format: str, xp: Library) -> Array:
    image = _channels_last(x, data_format, xp)
    (batch, rows, columns), depth = image.shape[:3], _quotient(image.shape[3], block_size**2)
    blocks = image.reshape(batch, rows, columns, block_size, block_size, depth).transpose(0, 1, 3, 2, 4, 5)
    return _laid_out_like(blocks.reshape(batch, rows * block_size, columns * block_size, depth), x, data_format, xp)
