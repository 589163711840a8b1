"""Cutting a tensor into tiles on the host, and joining tiles. A size that does not divide is padded with zeros."""

from collections.abc import Mapping, Sequence

from workbench.dialects.tf import constant
from workbench.dialects.tf.replication import BROADCAST_MARK
from workbench.ir import I32, I64, Builder, Integer, Op, TensorType, Type, Value


def tile_type(cluster: Op, whole: Type, splits: Mapping[int, int]) -> Type:
    """The type of each tile of a `whole`; an error at `cluster` if it cannot be cut so."""
    if whole.shape is None:
        return whole
    tile = whole
    for dimension, count in splits.items():
        if dimension >= len(whole.shape):
            raise cluster.error(f"shards dimension {dimension} of a {whole}, which does not have it")
        if (size := whole.shape[dimension]) is not None:
            if size % count and not whole.is_static:
                raise cluster.error(
                    f"cuts dimension {dimension} of a {whole} into {count}; uneven parts need a fully known shape"
                )
            tile = _resized(tile, dimension, -(-size // count))
    return tile


def split(builder: Builder, whole: Value, splits: Mapping[int, int], tile: Type) -> list[Value]:
    """The tiles in row-major order."""
    marks = {BROADCAST_MARK: True} if whole.op and whole.op.get(BROADCAST_MARK) else {}
    parts = [whole]
    for dimension, count in splits.items():
        size = _size(tile, dimension)
        pieces: list[Value] = []
        for part in parts:
            padded = part if size is None else _pad(builder, part, dimension, size * count, marks)
            axis = constant(builder, dimension, I32)
            if axis.op and marks:
                axis.op.update(marks)
            types = [_resized(part.type, dimension, size)] * count
            pieces += builder.op("tf.Split", [axis, padded], types, {**marks, "num_split": Integer(count)}).results
        parts = pieces
    return parts


def join(builder: Builder, tiles: Sequence[Value], splits: Mapping[int, int], whole: Type) -> Value:
    """The inverse of `split`."""
    parts = list(tiles)
    for dimension, count in reversed(list(splits.items())):
        rows = [parts[start : start + count] for start in range(0, len(parts), count)]
        parts = [_concatenate(builder, row, dimension, _size(whole, dimension)) for row in rows]
    return parts[0]


def _pad(builder: Builder, value: Value, dimension: int, size: int, marks: Mapping[str, object]) -> Value:
    missing = size - (_size(value.type, dimension) or 0)
    if not missing:
        return value
    paddings = [[0, missing if index == dimension else 0] for index in range(value.type.rank or 0)]
    operands = [value, constant(builder, paddings, I64)]
    return builder.value("tf.Pad", operands, _resized(value.type, dimension, size), marks)


def _concatenate(builder: Builder, parts: Sequence[Value], dimension: int, size: int | None) -> Value:
    each = _size(parts[0].type, dimension)
    padded = _resized(parts[0].type, dimension, None if each is None else each * len(parts))
    joined = builder.value("tf.Concat", [constant(builder, dimension, I32), *parts], padded)
    exact = _resized(padded, dimension, size)
    if exact is padded or (shape := exact.static_shape) is None:
        return joined
    bounds = [constant(builder, [0] * len(shape), I64), constant(builder, shape, I64)]
    return builder.value("tf.Slice", [joined, *bounds], exact)


def _size(type_: Type, dimension: int) -> int | None:
    return None if type_.shape is None else type_.shape[dimension]


def _resized(type_: Type, dimension: int, size: int | None) -> Type:
    if type_.shape is None:
        return type_
    return TensorType([*type_.shape[:dimension], size, *type_.shape[dimension + 1 :]], type_.element)
