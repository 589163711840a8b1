"""What is known of a value before the program runs, and how two such things combine."""

from __future__ import annotations

from functools import lru_cache
from weakref import WeakValueDictionary

import numpy as np

from workbench.dialects.tf import HandleType, most_general, most_refined, without_ref
from workbench.ir import I1, I32, I64, Op, TensorType, Type, is_float, is_integer
from workbench.ops.arrays import Constant

UNKNOWN_SIZE = -(2**31) + 7
"""Stands for an element that is not known, in an integer tensor whose others are."""

_NO_SOURCES: frozenset[Op] = frozenset()


class Known:
    """Made by `known`, which interns it: equal knowledge is the same object."""

    __slots__ = ("__weakref__", "elements", "is_complete", "length", "sources", "type")

    def __init__(self, type_: Type, elements: Constant | None, length: int | None, sources: frozenset[Op]) -> None:
        self.type = type_
        self.elements = elements
        self.is_complete = elements is not None and not (may_have_gaps(type_) and (elements == UNKNOWN_SIZE).any())
        self.length = length
        """How many items a tensor list has."""
        self.sources = sources
        """The ops that may have made a tensor list or an optional."""

    @property
    def constant(self) -> Constant | None:
        return self.elements if self.is_complete else None

    @property
    def integer(self) -> int | None:
        constant = self.constant
        return int(constant.item()) if constant is not None and constant.size == 1 else None


_interned: WeakValueDictionary[object, Known] = WeakValueDictionary()


def known(
    type_: Type, elements: Constant | None = None, length: int | None = None, sources: frozenset[Op] = _NO_SOURCES
) -> Known:
    if elements is not None:
        type_ = TensorType(np.shape(elements), type_.element)
        elements = np.asarray(elements, type_.dtype) if is_worth_evaluating(type_) else None
    key = (type_, None if elements is None else elements.tobytes(), length, sources)
    if (found := _interned.get(key)) is None:
        found = _interned[key] = Known(type_, elements, length, sources)
    return found


@lru_cache(maxsize=4096)
def only_type(type_: Type) -> Known:
    return known(type_)


def may_have_gaps(type_: Type) -> bool:
    return type_.element in (I32, I64)


def is_worth_evaluating(type_: Type) -> bool:
    """Whether a tensor of this type could decide a shape. Floats do so as a range's bounds or as scales."""
    limit = 1024 if is_integer(type_) or type_.element is I1 else 4 if is_float(type_) else -1
    return type_.size is not None and type_.size <= limit


def either(first: Known, second: Known) -> Known:
    """What is known of a value that is one of the two."""
    if first is second:
        return first
    element = first.type.element
    anything = TensorType(None, HandleType(element.kind) if isinstance(element, HandleType) else element)
    type_ = most_general(without_ref(first.type), without_ref(second.type)) or anything
    return known(type_, None, first.length if first.length == second.length else None, first.sources | second.sources)


def as_declared(inferred: Known, declared: Type) -> Known:
    """`inferred`, for a value that has the type `declared`. Where the two contradict, the declaration holds."""
    if inferred.type is declared:
        return inferred
    refined = most_refined(declared, inferred.type) if isinstance(declared, TensorType) else None
    if refined is None:
        return only_type(declared)
    if without_ref(declared) is not declared:  # What a reference holds can change, but not its type.
        return only_type(TensorType(refined.shape, declared.element))
    return inferred if refined is inferred.type else known(refined, None, inferred.length, inferred.sources)
