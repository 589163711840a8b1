"""The least and the greatest value that a number can have, and arithmetic on those."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Interval:
    """Both ends are included. One that is not known is infinite."""

    low: float = -math.inf
    high: float = math.inf

    @staticmethod
    def around(numbers: Iterable[float]) -> Interval:
        """The least interval that holds `numbers`. A NaN stands for any number."""
        listed = list(numbers) or [0]
        return ANYTHING if any(map(math.isnan, listed)) else Interval(min(listed), max(listed))

    @staticmethod
    def hull(intervals: Iterable[Interval]) -> Interval:
        return Interval.around(end for interval in intervals for end in (interval.low, interval.high))

    def __contains__(self, number: float) -> bool:
        return self.low <= number <= self.high

    def __add__(self, other: Interval) -> Interval:
        return Interval(self.low + other.low, self.high + other.high)

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        return Interval.around(a and b and a * b for a in (self.low, self.high) for b in (other.low, other.high))

    def __truediv__(self, other: Interval) -> Interval:
        if 0 in other:
            return ANYTHING
        return Interval.around(a / b for a in (self.low, self.high) for b in (other.low, other.high))

    def __floordiv__(self, other: Interval) -> Interval:
        """For integers. A divisor of 0 is an error, and so does not count."""
        if other.low < 0:
            largest = max(-self.low, self.high)
            return Interval(-largest, largest)
        least, most = max(other.low, 1), max(other.high, 1)
        return Interval(
            _floor_div(self.low, least if self.low < 0 else most),
            _floor_div(self.high, most if self.high < 0 else least),
        )

    def minimum(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), min(self.high, other.high))

    def maximum(self, other: Interval) -> Interval:
        return Interval(max(self.low, other.low), max(self.high, other.high))

    def rounded_outward(self) -> Interval:
        return Interval(
            math.floor(self.low) if math.isfinite(self.low) else self.low,
            math.ceil(self.high) if math.isfinite(self.high) else self.high,
        )


ANYTHING, ZERO = Interval(), Interval(0, 0)


def _floor_div(dividend: float, divisor: float) -> float:
    return dividend if math.isinf(dividend) else dividend // divisor
