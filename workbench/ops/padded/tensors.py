"""The vocabulary of padding rules: a tensor with its true sizes, and the program that ops are added to."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from workbench.ir import I1, I32, Op, Type, Value
from workbench.ops.arrays import Constant, DType, axis_of, integers, require
from workbench.ops.padded.intervals import Interval
from workbench.ops.padded.sizes import RunTimeSize, Size, broadcast_size, clipped, least, maximum, most, product
from workbench.ops.shape_rules import spell_shape

LARGEST_PADDING = 2**31 - 1
"""Elements of a padded tensor are numbered in 32 bits."""


class CannotPadError(Exception):
    """A rule does not cover the case. The message follows the op's name."""


class UnboundedError(CannotPadError):
    """Nothing limits a size."""


class RunTimeOperandError(Exception):
    """A rule needs the elements of `value` at compile time."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Program(ABC):
    """A device program, at the place of the op that is being padded."""

    op: Op

    @abstractmethod
    def emit_all(self, name: str, operands: Sequence[Any], elements: Sequence[Type], **attributes: Any) -> list[Padded]:
        """Add an op, whose results have these element types. It sees its operands with their padding.

        An operand that is no tensor yet is made one of 32-bit integers.
        """

    @abstractmethod
    def tensor(self, given: Any, element: Type = I32) -> Padded:
        """A tensor as it is, or one made of a number, a size, or a list of them."""

    @abstractmethod
    def known(self, value: Value) -> Constant | None:
        """The elements of `value`, if they are known at compile time."""

    @abstractmethod
    def elements(self, value: Value) -> list[Size]:
        """The elements of a small integer tensor."""

    @abstractmethod
    def interval(self, value: Value) -> Interval: ...

    @abstractmethod
    def limit(self, value: Value, interval: Interval) -> None:
        """Note that `interval` holds all elements of `value` that are not padding."""

    def emit(self, name: str, first: Any, *others: Any, element: Type | None = None, **attributes: Any) -> Padded:
        """As `emit_all`, for one result, which by default has the element type of the first operand."""
        first = self.tensor(first)
        return self.emit_all(name, [first, *others], [element or first.element], **attributes)[0]

    def again(self, *operands: Any, **attributes: Any) -> list[Padded]:
        """Add an op like the one that is being padded."""
        elements = [type_.element for type_ in self.op.result_types]
        return self.emit_all(self.op.name, operands, elements, **{**self.op.attributes, **attributes})

    def iota(self, count: int, axis: int = 0, rank: int = 1) -> Padded:
        """The numbers below `count`, along `axis` of a tensor that has the size 1 otherwise."""
        return self.emit("tf.Range", 0, count, 1).along(axis, rank)

    def where(self, condition: Padded, then: Any, otherwise: Any) -> Padded:
        element = next((choice.element for choice in (then, otherwise) if isinstance(choice, Padded)), I32)
        choices = [self.tensor(choice, element) for choice in (then, otherwise)]
        return self.emit("tf.SelectV2", condition, *choices, element=element)

    def join(self, parts: Sequence[Padded], axis: int = 0) -> Padded:
        return self.emit("tf.ConcatV2", *parts, axis) if len(parts) > 1 else parts[0].whole


def bound_of(size: Size) -> int:
    """The size that a dimension is padded to."""
    if (bound := most(size)) > LARGEST_PADDING:
        raise UnboundedError("has a size that is run-time data, and nothing in the program bounds it")
    return max(int(bound), 0)


@dataclass(frozen=True, eq=False)
class Padded:
    """A tensor of a static shape, of which only the first `sizes` along each axis count. The rest may hold anything.

    A size that is not an `int` is never negative, and the static shape is its bound. Operators, and the methods that
    do not speak of sizes, work on the whole tensor and give one in which all counts.
    """

    program: Program
    value: Value
    sizes: tuple[Size, ...]

    @property
    def bounds(self) -> tuple[int, ...]:
        return self.value.type.static_shape or ()

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def element(self) -> Type:
        return self.value.type.element

    @property
    def dtype(self) -> DType:
        assert self.value.type.dtype is not None
        return self.value.type.dtype

    @property
    def padded_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.sizes) if isinstance(size, RunTimeSize)]

    @property
    def is_plain(self) -> bool:
        """Whether any op can take `value` as it is."""
        return not self.padded_axes

    @property
    def whole(self) -> Padded:
        """The same tensor, in which the padding counts too."""
        return replace(self, sizes=self.bounds)

    @property
    def known(self) -> Constant:
        """The elements, which the rule needs at compile time."""
        if not self.is_plain or (array := self.program.known(self.value)) is None:
            raise RunTimeOperandError(self.value)
        return array

    @property
    def entries(self) -> list[Size]:
        """The elements of a shape, a count or the like."""
        if self.padded_axes:
            raise CannotPadError("takes a shape whose length is known only at run time")
        return self.program.elements(self.value)

    @property
    def entry(self) -> Size:
        require(len(entries := self.entries) == 1, "a size must be a scalar")
        return entries[0]

    def axis(self, given: Padded | int) -> int:
        """One of this tensor's axes, counted from the front."""
        return axis_of(given if isinstance(given, int) else given.known, self.rank)

    def axes(self, given: Padded) -> list[int]:
        return [self.axis(axis) for axis in integers(given.known)]

    # Sizes

    def sized(self, sizes: Iterable[Size]) -> Padded:
        """This tensor with other true sizes, cut or padded to their bounds."""
        sizes = tuple(maximum(size, 0) for size in sizes)
        return replace(self.fitted(map(bound_of, sizes)), sizes=sizes)

    def resized(self, axis: int, size: Size) -> Padded:
        return self.sized((*self.sizes[:axis], size, *self.sizes[axis + 1 :]))

    def is_inside(self, axes: Iterable[int] | None = None) -> Padded | None:
        """A mask that broadcasts against this tensor, and is false in the padding of `axes`. None if there is none."""
        chosen = [axis for axis in self.padded_axes if axes is None or axis in axes]
        masks = [self.program.iota(self.bounds[axis], axis, self.rank) < self.sizes[axis] for axis in chosen]
        return reduce(Padded.__and__, masks) if masks else None

    def masked(self, fill: Any, axes: Iterable[int] | None = None) -> Padded:
        """This tensor with `fill` in the padding of `axes`, or of all."""
        inside = self.is_inside(axes)
        return self if inside is None else replace(self.program.where(inside, self, fill), sizes=self.sizes)

    def stretched(self, sizes: Sequence[Size]) -> Padded:
        """This tensor, ready to broadcast to the last of `sizes`. A size that turns out to be 1 is spread out here."""
        x = self
        for axis, size in enumerate(sizes[len(sizes) - self.rank :]):
            own = x.sizes[axis]
            if own not in (size, 1) and isinstance(own, RunTimeSize):
                first, x = x.cut(axis, 0, 1), x.resized(axis, size)
                if least(own) <= 1:
                    x = replace(self.program.where(self.program.tensor(own).equals(1), first, x), sizes=x.sizes)
        return x

    def rearranged(self, axis: int, sources: Padded, size: Size) -> Padded:
        """The tensor of `size` along `axis` whose slices are those at `sources`, or the nearest that there are."""
        if not self.bounds[axis]:
            return self.resized(axis, size)
        inside = sources.clipped(0, clipped(self.sizes[axis] - 1, 0, self.bounds[axis] - 1))
        return self.take(inside, axis).sized((*self.sizes[:axis], size, *self.sizes[axis + 1 :]))

    def reshaped(self, sizes: Sequence[Size]) -> Padded:
        """The elements that count, in their order, as a tensor of other true sizes."""
        old, new = self.sizes, tuple(maximum(size, 0) for size in sizes)
        bounds, shared = [bound_of(size) for size in new], min(len(old), len(new))
        if [size for size in old if size != 1] == [size for size in new if size != 1]:
            return self.reshape(bounds).sized(new)
        if 0 in self.bounds or 0 in bounds:
            return self.reshape([-1]).fitted([math.prod(bounds)]).reshape(bounds).sized(new)
        # Dimensions that stay are left out of it, and so is their padding.
        front = next((axis for axis in range(shared) if old[axis] != new[axis]), shared)
        back = next((count for count in range(shared - front) if old[-1 - count] != new[-1 - count]), shared - front)
        old, changed = old[front : len(old) - back], new[front : len(new) - back]
        rows = self.reshape([math.prod(bounds[:front]), -1, math.prod(bounds[len(new) - back :])])
        count = math.prod(map(bound_of, changed))
        if _is_contiguous(old) and _is_contiguous(changed):
            return rows.fitted([rows.bounds[0], count, rows.bounds[2]]).reshape(bounds).sized(new)
        places = self.program.iota(count)
        if not _is_contiguous(changed):
            places = _renumbered(places, list(map(bound_of, changed)), changed)
        if not _is_contiguous(old):
            places = _renumbered(places, old, list(map(bound_of, old)))
        return rows.take(places.clipped(0, rows.bounds[1] - 1), 1).reshape(bounds).sized(new)

    # The whole tensor

    def fitted(self, bounds: Iterable[int]) -> Padded:
        """This tensor, cut off or filled up with zeros to a shape."""
        x, shape = self.whole, tuple(bounds)
        require(len(shape) == self.rank, f"a tensor of rank {self.rank} cannot have the shape {spell_shape(shape)}")
        if math.prod(shape) > LARGEST_PADDING:
            raise CannotPadError(f"would be padded to the shape {spell_shape(shape)}, which is too large")
        if (kept := tuple(map(min, shape, x.bounds))) != x.bounds:
            x = self.program.emit("tf.Slice", x, [0] * x.rank, kept)
        margins = [[0, size - own] for size, own in zip(shape, kept, strict=True)]
        return x if kept == shape else self.program.emit("tf.Pad", x, margins)

    def cut(self, axis: int, start: int, count: int) -> Padded:
        if (start, count) == (0, self.bounds[axis]):
            return self.whole
        starts = [start if own == axis else 0 for own in range(self.rank)]
        return self.program.emit("tf.Slice", self, starts, (*self.bounds[:axis], count, *self.bounds[axis + 1 :]))

    def reshape(self, shape: Iterable[int]) -> Padded:
        shape = tuple(shape)
        return self.whole if shape == self.bounds else self.program.emit("tf.Reshape", self, shape)

    def along(self, axis: int, rank: int) -> Padded:
        """This vector, shaped to broadcast along `axis` of a tensor."""
        return self.reshape(self.bounds[0] if own == axis else 1 for own in range(rank))

    def broadcast_to(self, shape: Iterable[int]) -> Padded:
        shape = tuple(shape)
        return self.whole if shape == self.bounds else self.program.emit("tf.BroadcastTo", self, shape)

    def take(self, indices: Padded, axis: int = 0) -> Padded:
        return self.program.emit("tf.GatherV2", self, indices, axis)

    def cast(self, element: Type) -> Padded:
        """This tensor with another element type, and the same true sizes."""
        if element is self.element:
            return self
        return replace(self.program.emit("tf.Cast", self, element=element), sizes=self.sizes)

    def sum(self, axes: Sequence[int], *, keep_dims: bool = False) -> Padded:
        return self.program.emit("tf.Sum", self, list(axes), keep_dims=keep_dims)

    def clipped(self, low: Size, high: Size) -> Padded:
        return self._with("tf.Maximum", low)._with("tf.Minimum", high)

    def _with(self, name: str, other: Any, element: Type | None = None) -> Padded:
        return self.program.emit(name, self, self.program.tensor(other, self.element), element=element)

    def equals(self, other: Any) -> Padded:
        return self._with("tf.Equal", other, I1)

    def __lt__(self, other: Any) -> Padded:
        return self._with("tf.Less", other, I1)

    def __ge__(self, other: Any) -> Padded:
        return self._with("tf.GreaterEqual", other, I1)

    def __and__(self, other: Padded | None) -> Padded:
        return self.whole if other is None else self._with("tf.LogicalAnd", other)

    def __invert__(self) -> Padded:
        return self.program.emit("tf.LogicalNot", self)

    def __add__(self, other: Any) -> Padded:
        return self.whole if other == 0 else self._with("tf.AddV2", other)

    def __sub__(self, other: Any) -> Padded:
        return self.whole if other == 0 else self._with("tf.Sub", other)

    def __mul__(self, other: Any) -> Padded:
        return self.whole if other == 1 else self._with("tf.Mul", other)

    def __truediv__(self, other: Any) -> Padded:
        return self._with("tf.RealDiv", other)

    def __floordiv__(self, other: Any) -> Padded:
        return self.whole if other == 1 else self._with("tf.FloorDiv", other)

    def __mod__(self, other: Any) -> Padded:
        return self._with("tf.FloorMod", other)


def broadcast_sizes(*shapes: Sequence[Size]) -> tuple[Size, ...]:
    rank = max(map(len, shapes))
    columns = zip(*[(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes], strict=True)
    return tuple(reduce(broadcast_size, column) for column in columns)


def common_size(sizes: Iterable[Size]) -> Size:
    """One of several sizes that are equal in any run that does not fail: the one of which most is known."""
    listed = list(sizes)
    static = {size for size in listed if isinstance(size, int)}
    require(len(static) <= 1, f"the sizes {sorted(static)} do not agree")
    return static.pop() if static else min(listed, key=most)


def aligned(*tensors: Padded) -> list[Padded]:
    """Tensors that must have one shape, with the same sizes and bounds."""
    require(len({x.rank for x in tensors}) == 1, "the operands must have one rank")
    sizes = tuple(map(common_size, zip(*[x.sizes for x in tensors], strict=True)))
    return [x.sized(sizes) for x in tensors]


def _is_contiguous(sizes: Sequence[Size]) -> bool:
    """Whether all padding comes after all elements that count, when the tensor is flattened."""
    return all(isinstance(size, int) for size in [size for size in sizes if size != 1][1:])


def _renumbered(places: Padded, old: Sequence[Size], new: Sequence[Size]) -> Padded:
    """From places in a flattened tensor of the shape `old`, those of the same coordinates in one of the shape `new`."""
    parts = []
    for axis in range(len(old)):
        coordinate = places // maximum(product(old[axis + 1 :]), 1)
        parts.append((coordinate % maximum(old[axis], 1) if axis else coordinate) * product(new[axis + 1 :]))
    return reduce(Padded.__add__, parts)
