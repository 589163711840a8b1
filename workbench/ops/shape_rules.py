"""Shape rules that many families share. They work on shapes that are only partly known."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

from workbench.ir import Shape, Type, shapes_agree
from workbench.ops.arrays import Constant, RequirementError, axis_of
from workbench.ops.partial import Partial, shape_elements


def unknown(rank: int | None) -> Shape | None:
    return None if rank is None else (None,) * rank


def product(sizes: Iterable[int | None]) -> int | None:
    total: int | None = 1
    for size in sizes:
        total = 0 if 0 in (size, total) else None if size is None or total is None else total * size
    return total


def total(sizes: Iterable[int | None]) -> int | None:
    listed = list(sizes)
    return None if None in listed else sum(size or 0 for size in listed)


def replaced(shape: Shape, axis: int, *sizes: int | None) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def inserted(shape: Shape, axis: Constant | int, size: int | None) -> Shape:
    """Return `shape` with a new dimension, which `axis` names among those of the result."""
    position = axis_of(axis, len(shape) + 1)
    return (*shape[:position], size, *shape[position:])


def merge(*shapes: Shape | None) -> Shape | None:
    """All that is known of a tensor that has each of `shapes`."""
    merged: Shape | None = None
    for shape in shapes:
        if not shapes_agree(merged, shape):
            raise RequirementError(f"the shapes {spell_shape(merged)} and {spell_shape(shape)} do not agree")
        if merged is None or shape is None:
            merged = shape if merged is None else merged
        else:
            merged = tuple(b if a is None else a for a, b in zip(merged, shape, strict=True))
    return merged


def spell_shape(shape: Shape | None) -> str:
    return "[*]" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def broadcast(*shapes: Shape | None) -> Shape | None:
    ranked = [shape[::-1] for shape in shapes if shape is not None]
    if len(ranked) < len(shapes):
        return None
    sizes: list[int | None] = []
    for column in zip_longest(*ranked, fillvalue=1):
        fixed = set(column) - {1, None}
        if len(fixed) > 1:
            raise RequirementError(f"the shapes {' and '.join(map(spell_shape, shapes))} cannot be broadcast together")
        sizes.append(fixed.pop() if fixed else None if None in column else 1)
    return tuple(reversed(sizes))


def broadcasts(*operands: Partial) -> Shape | None:
    return broadcast(*[operand.shape for operand in operands])


def like_first(first: Partial, *others: Any) -> Shape | None:
    return first.shape


def like_image(first: Partial, *others: Any) -> Shape:
    """The shape of the first operand, which has four dimensions."""
    return (None,) * 4 if first.shape is None else first.shape


def unchanged(first: Partial, *others: Any) -> Partial:
    """All that is known of the first operand, its value too."""
    return first


def measured(x: Partial, *, results: tuple[Type, ...]) -> Partial | Shape:
    """The vector of the sizes of `x`, with those that are known."""
    return (None,) if x.shape is None else Partial.of(results[0], shape_elements(x.shape))


def stated(*operands: Any, shape: Shape | None = None, shapes: Any = (), output_shapes: Any = ()) -> list[Shape | None]:
    """The shapes that the op's attributes state."""
    return list(shapes or output_shapes) or [shape]


def like_all(*operands: Partial) -> Shape | None:
    return merge(*[operand.shape for operand in operands])


def like_each(operands: list[Partial]) -> list[Shape | None]:
    return [operand.shape for operand in operands]


def spelled_by_first(shape: Partial, *others: Any) -> Shape | None:
    return shape.as_shape()


def scalars(*operands: Any, results: tuple[Type, ...]) -> list[Shape]:
    return [()] * len(results)
