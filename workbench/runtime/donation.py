"""Buffer donation: a program writes a variable's new value into the memory of the old one, if nothing else holds it."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from workbench.interrupts import deferred_interrupts
from workbench.ops.handles import Variable

LOCK = threading.RLock()
"""Held from a donation until the new values are in place, so that no other thread meets a deleted array."""


class ResidentVariable(Variable):
    """A variable that lives from run to run, and knows whether anyone else has been given its array."""

    def __init__(self) -> None:
        self.name, self._value = "", None
        self.is_exclusive = False
        self.is_modified = False

    @property
    def value(self) -> Any:
        with LOCK:
            self.is_exclusive = False
            return self.peek()

    @value.setter
    def value(self, value: Any) -> None:
        if value is not self._value or value is None:
            self.assign(Variable(value).value, is_exclusive=False)

    def peek(self) -> Any:
        """Return the value to a caller that lets go of it before the variable is next updated."""
        return self._value

    def assign(self, value: Any, *, is_exclusive: bool) -> None:
        with LOCK:
            self._value, self.is_exclusive, self.is_modified = value, is_exclusive, True


Updates = Mapping[int, tuple[ResidentVariable, int]]
"""For an argument that is a variable's value, the variable and the result that it becomes."""


class Donation:
    """One launch of a program that takes over the arguments `donated`. `updates` has an entry for each device."""

    def __init__(self, donated: Sequence[int], updates: Sequence[Updates]) -> None:
        self._donated, self._updates = donated, updates

    @contextmanager
    def arguments(self, given: Sequence[Sequence[Any]]) -> Iterator[list[list[Any]]]:
        """Give the arguments, with a copy of each that must survive. Launch, and call `complete`, inside the block."""
        # An interrupt between the launch and `complete` would lose both the old values and the new.
        with deferred_interrupts(), LOCK:
            uses = Counter(id(value) for own in given for value in own)
            arguments = [list(own) for own in given]
            for own, updates in zip(arguments, self._updates, strict=True):
                for index in self._donated:
                    if not (index in updates and updates[index][0].is_exclusive and uses[id(own[index])] == 1):
                        own[index] = np.array(own[index])
            yield arguments

    def complete(self, results: Sequence[Sequence[Any]]) -> None:
        for own, updates in zip(results, self._updates, strict=True):
            for variable, position in updates.values():
                variable.assign(own[position], is_exclusive=True)
