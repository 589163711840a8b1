"""Which buffers are live at each step of a compiled program, from XLA's dump of its buffer assignment."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

_STEP = re.compile(r"^ +[0-9]+:([\w.-]+)$", re.MULTILINE)
_RANGE = re.compile(r"^ +([\w.-]+)(\{[0-9,]*\}):([0-9]+)-([0-9]+)$", re.MULTILINE)
_VALUE = re.compile(
    r"value: <[0-9]+ ([\w.-]+)(\{[0-9,]*\})?.*?> \(size=([0-9]+),offset=([0-9]+)\): (\w+\[.*?\])", re.ASCII
)
_ROLES = {", parameter ": "argument", ", constant": "constant", "live-out": "output"}


class Lifetime(NamedTuple):
    instruction: str
    shape: str
    size: int
    role: str
    """"argument", "constant", "output" or "temporary"."""
    first: int
    last: int
    """The first and the last step at which it holds its memory."""


@dataclass(frozen=True)
class Schedule:
    steps: tuple[str, ...]
    """The instructions in the order in which they run, with a loop's body once. Empty if XLA did not say."""
    lifetimes: tuple[Lifetime, ...]
    reserved: dict[str, int]
    """The bytes that XLA allocates for the whole run, by role."""

    @staticmethod
    def read(allocations: Iterable[tuple[str, str, str]], live_ranges: str) -> Schedule:
        """`allocations` are the size, the notes and the listing of values of each one in main memory."""
        steps = tuple(_STEP.findall(live_ranges))
        end = len(steps) - 1
        ranges = {
            (name, index): (int(first), min(int(last), end)) for name, index, first, last in _RANGE.findall(live_ranges)
        }
        reserved, lifetimes = Counter[str](), list[Lifetime]()
        for total, notes, listing in allocations:
            role = next((role for sign, role in _ROLES.items() if sign in notes), "temporary")
            reserved[role] += int(total)
            by_offset: dict[str, list[Lifetime]] = {}
            for name, index, size, offset, shape in _VALUE.findall(listing):
                if span := ranges.get((name, index or "{}")):
                    own = "temporary" if role == "output" and span[1] < end else role  # It borrows an output's memory.
                    by_offset.setdefault(offset, []).append(Lifetime(name, shape, int(size), own, *span))
            for sharing in by_offset.values():
                sharing.sort(key=lambda value: value.first)
                is_permanent = role in ("argument", "constant")
                lifetimes += [sharing[0]._replace(first=0, last=end)] if is_permanent else _in_turn(sharing)
        return Schedule(steps, tuple(lifetimes), dict(reserved))

    @property
    def live_bytes(self) -> list[int]:
        """For each step, the size of the buffers that are live."""
        changes = [0] * (len(self.steps) + 1)
        for lifetime in self.lifetimes:
            changes[lifetime.first] += lifetime.size
            changes[lifetime.last + 1] -= lifetime.size
        return list(accumulate(changes[:-1]))


def _in_turn(sharing: list[Lifetime]) -> Iterator[Lifetime]:
    """Yield values at one address without overlap, so that one that is updated in place counts once."""
    current = sharing[0]
    for value in sharing[1:]:
        if current.first < value.first:
            yield current._replace(last=min(current.last, value.first - 1))
        current = value._replace(last=max(value.last, current.last))
    yield current
