"""Shape rules that many families share. They work on shapes that are only partly known."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from workbench.ir import Shape, Type, shapes_agree
from workbench.ops.arrays import Constant, DType, RequirementError, integers, require


@dataclass(frozen=True)
class Partial:
    """What is known of an operand before it is computed."""

    shape: Shape | None
    dtype: DType | None = None
    value: Constant | None = None
    is_exact: bool = False
    """Whether a negative entry of `value` is that number. Otherwise it may stand for a size that is not known."""

    @property
    def entries(self) -> tuple[int, ...]:
        """The numbers in `value`, if it is exact."""
        return integers(self.value) if self.is_exact and self.value is not None else ()

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def length(self) -> int | None:
        """The size of a vector."""
        return self.shape[0] if self.shape else None

    @property
    def integer(self) -> int | None:
        """The value of a scalar that gives a size."""
        return None if self.value is None or self.value.item() < 0 else int(self.value.item())

    def sizes(self, rank: int) -> Shape:
        """The shape of an operand that must have this rank."""
        require(self.rank in (None, rank), f"an operand has rank {self.rank} where {rank} is expected")
        return self.shape or (None,) * rank

    def as_shape(self) -> Shape | None:
        """The shape that this vector spells. A negative entry stands for one that is not known."""
        if self.value is not None:
            return tuple(size if size >= 0 else None for size in integers(self.value))
        return unknown(self.length)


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


def like_all(*operands: Partial) -> Shape | None:
    return merge(*[operand.shape for operand in operands])


def like_each(operands: list[Partial]) -> list[Shape | None]:
    return [operand.shape for operand in operands]


def spelled_by_first(shape: Partial, *others: Any) -> Shape | None:
    return shape.as_shape()


def scalars(*operands: Any, results: tuple[Type, ...]) -> list[Shape]:
    return [()] * len(results)
