"""Integers that may be known only at run time, as expressions, so that equal ones are seen to be equal."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import TypeAlias

from workbench.ir import Value
from workbench.ops.padded.intervals import Interval


@dataclass(frozen=True)
class Element:
    """One element of an integer tensor, by its place in the flattened tensor."""

    tensor: Value
    index: int
    interval: Interval = field(compare=False)
    choices: tuple[Size, ...] = field(default=(), compare=False)
    """For the result of a branch, what each of its blocks yields."""


@dataclass(frozen=True)
class Computed:
    """The result of the op `name` on two integers. With four, the op compares two and so chooses among the others."""

    name: str
    operands: tuple[Size, ...]
    interval: Interval = field(compare=False)


Term: TypeAlias = Element | Computed


class RunTimeSize:
    """An integer that is not known at compile time: a constant plus multiples of terms. Arithmetic simplifies."""

    def __init__(self, multiples: Mapping[Term, int], constant: int) -> None:
        self.multiples, self.constant = multiples, constant
        self._key = frozenset(multiples.items()), constant

    @cached_property
    def interval(self) -> Interval:
        parts = (term.interval * interval_of(factor) for term, factor in self.multiples.items())
        return sum(parts, interval_of(self.constant))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunTimeSize) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __add__(self, other: Size) -> Size:
        if isinstance(other, int):
            return RunTimeSize(self.multiples, self.constant + other)
        terms = {**self.multiples, **other.multiples}
        multiples = {term: self.multiples.get(term, 0) + other.multiples.get(term, 0) for term in terms}
        return _sum(multiples, self.constant + other.constant)

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return _sum({term: factor * other for term, factor in self.multiples.items()}, self.constant * other)
        if self.interval.low >= 0 and other == minimum(self, 1):
            return self
        return size_from(Computed("tf.Mul", (self, other), self.interval * other.interval))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _quotient(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _quotient(other, self)


Size: TypeAlias = int | RunTimeSize


def size_from(term: Term) -> Size:
    interval = term.interval
    return int(interval.low) if interval.low == interval.high else RunTimeSize({term: 1}, 0)


def _sum(multiples: Mapping[Term, int], constant: int) -> Size:
    kept = {term: factor for term, factor in multiples.items() if factor}
    return RunTimeSize(kept, constant) if kept else constant


def _quotient(dividend: Size, divisor: Size) -> Size:
    if isinstance(dividend, RunTimeSize):
        if isinstance(divisor, int) and divisor and not any(factor % divisor for factor in dividend.multiples.values()):
            multiples = {term: factor // divisor for term, factor in dividend.multiples.items()}
            return _sum(multiples, dividend.constant // divisor)
        if dividend.interval.low >= 0 and divisor == maximum(dividend, 1):  # As in the gradients of reductions.
            return minimum(dividend, 1)
    return size_from(Computed("tf.FloorDiv", (dividend, divisor), interval_of(dividend) // interval_of(divisor)))


def interval_of(size: Size) -> Interval:
    return Interval(size, size) if isinstance(size, int) else size.interval


def least(size: Size) -> float:
    return interval_of(size).low


def most(size: Size) -> float:
    return interval_of(size).high


def minimum(first: Size, second: Size) -> Size:
    if most(first - second) <= 0:
        return first
    if least(first - second) >= 0:
        return second
    return size_from(Computed("tf.Minimum", (first, second), interval_of(first).minimum(interval_of(second))))


def maximum(first: Size, second: Size) -> Size:
    if least(first - second) >= 0:
        return first
    if most(first - second) <= 0:
        return second
    return size_from(Computed("tf.Maximum", (first, second), interval_of(first).maximum(interval_of(second))))


def clipped(size: Size, low: Size, high: Size) -> Size:
    return minimum(maximum(size, low), high)


def product(sizes: Iterable[Size]) -> Size:
    listed = list(sizes)
    variables: list[Size] = [size for size in listed if not isinstance(size, int)]
    result: Size = reduce(operator.mul, variables, 1)
    return result * math.prod(size for size in listed if isinstance(size, int))


def if_less(first: Size, second: Size, then: Size, otherwise: Size) -> Size:
    if most(first - second) < 0:
        return then
    return otherwise if least(first - second) >= 0 else _chosen("tf.Less", first, second, then, otherwise)


def if_equal(first: Size, second: Size, then: Size, otherwise: Size) -> Size:
    if first == second:
        return then
    return _chosen("tf.Equal", first, second, then, otherwise) if 0 in interval_of(first - second) else otherwise


def _chosen(comparison: str, first: Size, second: Size, then: Size, otherwise: Size) -> Size:
    either = Interval.hull(map(interval_of, (then, otherwise)))
    return then if then == otherwise else size_from(Computed(comparison, (first, second, then, otherwise), either))


def broadcast_size(first: Size, second: Size) -> Size:
    """The size that two dimensions broadcast to. Either may turn out to be 1."""
    if second in (first, 1) or (isinstance(first, int) and first != 1):
        return first
    return second if isinstance(second, int) else if_equal(first, 1, second, first)


def interval_over_branches(size: Size) -> Interval:
    """As `interval_of`, but what a branch yields may cancel with the other terms."""
    for term, factor in size.multiples.items() if isinstance(size, RunTimeSize) else ():
        if isinstance(term, Element) and term.choices:
            rest = size - RunTimeSize({term: factor}, 0)
            return Interval.hull(interval_over_branches(rest + choice * factor) for choice in term.choices)
    return interval_of(size)


def tensors_in(size: Size) -> Iterator[Value]:
    """The tensors that `size` is computed from."""
    for term in size.multiples if isinstance(size, RunTimeSize) else ():
        if isinstance(term, Element):
            yield term.tensor
        else:
            yield from itertools.chain.from_iterable(map(tensors_in, term.operands))
