"""Ops that join tensors and take them apart."""

from itertools import accumulate

import numpy as np

from workbench.dialects.tf import operand_groups
from workbench.ir import Op, Shape, Type
from workbench.ops.arrays import Array, Constant, Library, along, axis_of, integers, require
from workbench.ops.definition import VALUE, kernel
from workbench.ops.handles import Variable
from workbench.ops.interfaces import Rearranges
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import inserted, like_all, merge, replaced, total, unknown
from workbench.ops.tf.padding import pad

Results = tuple[Type, ...]


def _concatenated(values: list[Partial], axis: Partial) -> Shape | None:
    rank = next((x.rank for x in values if x.rank is not None), None)
    if rank is None or axis.value is None:
        return unknown(rank)
    position, shapes = axis_of(axis.value, rank), [x.sizes(rank) for x in values]
    common = merge(*[replaced(shape, position, None) for shape in shapes]) or ()
    return replaced(common, position, total(shape[position] for shape in shapes))


def _verify_concat(op: Op) -> None:
    """TensorFlow's verifier never looks at the axis."""
    shapes = [value.type.shape for value in operand_groups(op)["values"] if value.type.shape is not None]
    if len(set(map(len, shapes))) > 1 or sum(len({*sizes} - {None}) > 1 for sizes in zip(*shapes, strict=True)) > 1:
        raise op.error("needs values of one rank, whose sizes differ in one dimension at most")


@kernel(
    "tf.ConcatV2", needs={"axis": VALUE}, shape=_concatenated, verify=_verify_concat, traits=[Rearranges(slice(-1))]
)
def concat(values: list[Array], axis: Constant, *, xp: Library) -> Array:
    return xp.concatenate(values, axis_of(axis, values[0].ndim))


@kernel(
    "tf.Concat", needs={"axis": VALUE}, shape=lambda axis, values: _concatenated(values, axis), verify=_verify_concat
)
def concat_axis_first(axis: Constant, values: list[Array], *, xp: Library) -> Array:
    return concat(values, axis, xp=xp)


def _packed(values: list[Partial], *, axis: int) -> Shape | None:
    shape = like_all(*values)
    return None if shape is None else inserted(shape, axis, len(values))


@kernel("tf.Pack", shape=_packed, traits=[Rearranges(slice(None))])
def pack(values: list[Array], *, axis: int, xp: Library) -> Array:
    is_view = xp is np and len(values) == 1  # Models do this to a whole embedding table.
    return np.expand_dims(values[0], axis) if is_view else xp.stack(values, axis)


def _unpacked(x: Partial, *, axis: int, results: Results) -> list[Shape | None]:
    return [None if x.shape is None else replaced(x.shape, axis_of(axis, len(x.shape)))] * len(results)


@kernel("tf.Unpack", shape=_unpacked, traits=[Rearranges()])
def unpack(x: Array, *, axis: int, xp: Library) -> list[Array]:
    axis = axis_of(axis, x.ndim)
    return [x[along(axis, index)] for index in range(x.shape[axis])]


def _split_shapes(axis: Partial, x: Partial, *, results: Results) -> list[Shape | None]:
    if x.shape is None or axis.value is None:
        return [unknown(x.rank)] * len(results)
    size = x.shape[position := axis_of(axis.value, len(x.shape))]
    require(size is None or size % len(results) == 0, f"{size} cannot be split into {len(results)} equal parts")
    return [replaced(x.shape, position, size and size // len(results))] * len(results)


@kernel("tf.Split", needs={"axis": VALUE}, shape=_split_shapes, traits=[Rearranges(slice(1, 2))])
def split(axis: Constant, x: Array, *, results: Results, xp: Library) -> list[Array]:
    return list(xp.split(x, len(results), axis_of(axis, x.ndim)))


def _part_sizes(requested: Constant, whole: int | None) -> list[int | None]:
    sizes = integers(requested)
    rest = None if whole is None or sizes.count(-1) != 1 else whole - sum(sizes) - 1
    return [rest if size == -1 else size for size in sizes]


def _uneven_shapes(x: Partial, sizes: Partial, axis: Partial, *, results: Results) -> list[Shape | None]:
    require(sizes.length in (None, len(results)), f"there must be {len(results)} sizes, one for each result")
    if x.shape is None or axis.value is None:
        return [unknown(x.rank)] * len(results)
    position = axis_of(axis.value, len(x.shape))
    parts = (None,) * len(results) if sizes.value is None else _part_sizes(sizes.value, x.shape[position])
    require(all(size is None or size >= 0 for size in parts), "a size is negative")
    require(sizes.entries.count(-1) <= 1, "more than one size is -1")
    whole = x.shape[position]
    require(None in (whole, *parts) or total(parts) == whole, f"the sizes {list(parts)} do not add up to {whole}")
    return [replaced(x.shape, position, size) for size in parts]


@kernel("tf.SplitV", needs={"sizes": VALUE, "axis": VALUE}, shape=_uneven_shapes, traits=[Rearranges()])
def split_unevenly(x: Array, sizes: Constant, axis: Constant, *, xp: Library) -> list[Array]:
    whole = x.shape[position := axis_of(axis, x.ndim)]
    parts = [-1 if size is None else size for size in _part_sizes(sizes, whole)]
    require(min(parts) >= 0 and sum(parts) == whole, f"the sizes {sizes.tolist()} do not add up to {whole}")
    return list(xp.split(x, list(accumulate(parts[:-1])), position))


def _require_grid(rank: int, counts: tuple[int, ...], paddings: tuple[int, ...]) -> None:
    require(len(counts) == rank and min(counts, default=1) > 0, "there must be a positive count for each dimension")
    require(len(paddings) in (0, rank), "there must be one padding for each dimension, or none at all")
    require(min(paddings, default=0) >= 0, "a padding is negative")


@kernel("tf.XlaSplitND")
def split_nd(x: Array, *, num_splits: tuple[int, ...], paddings: tuple[int, ...], xp: Library) -> list[Array]:
    _require_grid(x.ndim, num_splits, paddings)
    tiles = [pad(x, np.array([(0, high) for high in paddings]), xp=xp) if any(paddings) else x]
    for axis, count in enumerate(num_splits):
        tiles = [part for tile in tiles for part in xp.split(tile, count, axis)]
    return tiles


@kernel("tf.XlaConcatND")
def concat_nd(tiles: list[Array], *, num_concats: tuple[int, ...], paddings: tuple[int, ...], xp: Library) -> Array:
    require(np.prod(num_concats) == len(tiles), f"{len(tiles)} tiles do not fill a grid of {list(num_concats)}")
    require(len({tile.shape for tile in tiles}) == 1, "all tiles must have the same shape")
    _require_grid(tiles[0].ndim, num_concats, paddings)
    for axis, count in reversed(list(enumerate(num_concats))):
        tiles = [xp.concatenate(tiles[start : start + count], axis) for start in range(0, len(tiles), count)]
    sizes = [size - high for size, high in zip(tiles[0].shape, paddings, strict=False)]
    require(min(sizes, default=0) >= 0, "a padding is larger than its dimension")
    return tiles[0][*map(slice, sizes)]


@kernel("tf.ReadVariableXlaSplitND")
def read_split_nd(
    variable: Variable, *, num_splits: tuple[int, ...], paddings: tuple[int, ...], xp: Library
) -> list[Array]:
    return split_nd(variable.read(), num_splits=num_splits, paddings=paddings, xp=xp)


@kernel("tf.AssignVariableXlaConcatND")
def assign_concat_nd(
    variable: Variable, tiles: list[Array], *, num_concats: tuple[int, ...], paddings: tuple[int, ...], xp: Library
) -> None:
    variable.value = concat_nd(tiles, num_concats=num_concats, paddings=paddings, xp=xp)
