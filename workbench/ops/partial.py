"""What is known of a value before the program runs, and how two such things combine."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakValueDictionary

import numpy as np

from workbench.dialects.tf import HandleType, most_general, most_refined, without_ref
from workbench.ir import I1, I32, I64, Op, Shape, TensorType, Type, is_float, is_integer
from workbench.ops.arrays import Constant, DType, integers, require

UNKNOWN_SIZE = -(2**31) + 7
"""Stands for an element that is not known, in an integer tensor whose others are."""

UNTYPED = Type("none")


@dataclass(frozen=True, eq=False)
class Partial:
    """What is known of a value before it is computed. Shape rules take these, and may return them.

    `Partial.of` interns what it makes, so that equal knowledge is the same object.
    """

    shape: Shape | None
    value: Constant | None = None
    """The elements, if all are known."""
    type: Type = UNTYPED
    incomplete: Constant | None = None
    """The elements, with `UNKNOWN_SIZE` in the gaps, if only some are known."""
    count: int | None = None
    """How many items a tensor list has."""
    sources: frozenset[Op] = frozenset()
    """The ops that may have made a tensor list or an optional."""

    @staticmethod
    def of(
        type_: Type, elements: Constant | None = None, count: int | None = None, sources: frozenset[Op] = frozenset()
    ) -> Partial:
        """A value of this type. `elements` override its shape, and are kept only if they could decide another."""
        if elements is not None:
            type_ = TensorType(np.shape(elements), type_.element)
            elements = np.asarray(elements, type_.dtype) if is_worth_evaluating(type_) else None
        key = (type_, None if elements is None else elements.tobytes(), count, sources)
        if (found := _interned.get(key)) is None:
            has_gaps = elements is not None and may_have_gaps(type_) and (elements == UNKNOWN_SIZE).any()
            value, incomplete = (None, elements) if has_gaps else (elements, None)
            found = _interned[key] = Partial(type_.shape, value, type_, incomplete, count, sources)
        return found

    @property
    def dtype(self) -> DType | None:
        return without_ref(self.type).dtype

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def length(self) -> int | None:
        """The size of the first dimension."""
        return self.shape[0] if self.shape else None

    @property
    def elements(self) -> Constant | None:
        """`value`, or else `incomplete`."""
        return self.incomplete if self.value is None else self.value

    @property
    def entries(self) -> tuple[int, ...]:
        """The numbers in `value`; none if it is not known."""
        return () if self.value is None else integers(self.value)

    @property
    def integer(self) -> int | None:
        """The value of a scalar that gives a size."""
        return None if self.value is None or self.value.item() < 0 else int(self.value.item())

    def sizes(self, rank: int) -> Shape:
        """The shape of an operand that must have this rank."""
        require(self.rank in (None, rank), f"an operand has rank {self.rank} where {rank} is expected")
        return self.shape or (None,) * rank

    def as_shape(self) -> Shape | None:
        """The shape that this vector spells. A negative entry stands for a size that is not known."""
        if (elements := self.elements) is not None:
            return tuple(size if size >= 0 else None for size in integers(elements))
        return None if self.length is None else (None,) * self.length


_interned: WeakValueDictionary[object, Partial] = WeakValueDictionary()


@lru_cache(maxsize=4096)
def only_type(type_: Type) -> Partial:
    return Partial.of(type_)


def may_have_gaps(type_: Type) -> bool:
    return type_.element in (I32, I64)


def is_worth_evaluating(type_: Type) -> bool:
    """Whether a tensor of this type could decide a shape. Floats do so as a range's bounds or as scales."""
    limit = 1024 if is_integer(type_) or type_.element is I1 else 4 if is_float(type_) else -1
    return type_.size is not None and type_.size <= limit


def shape_elements(shape: Shape) -> Constant:
    """What `tf.Shape` gives for a tensor of this shape, with `UNKNOWN_SIZE` for each size that is not known."""
    return np.array([UNKNOWN_SIZE if size is None else size for size in shape], np.int64)


def either(first: Partial, second: Partial) -> Partial:
    """What is known of a value that is one of the two."""
    if first is second:
        return first
    element = first.type.element
    anything = TensorType(None, HandleType(element.kind) if isinstance(element, HandleType) else element)
    type_ = most_general(without_ref(first.type), without_ref(second.type)) or anything
    return Partial.of(type_, None, first.count if first.count == second.count else None, first.sources | second.sources)


def as_declared(inferred: Partial, declared: Type) -> Partial:
    """`inferred`, for a value that has the type `declared`. Where the two contradict, the declaration holds."""
    if inferred.type is declared:
        return inferred
    refined = most_refined(declared, inferred.type) if isinstance(declared, TensorType) else None
    if refined is None:
        return only_type(declared)
    if without_ref(declared) is not declared:  # What a reference holds can change, but not its type.
        return only_type(TensorType(refined.shape, declared.element))
    return inferred if refined is inferred.type else Partial.of(refined, None, inferred.count, inferred.sources)
