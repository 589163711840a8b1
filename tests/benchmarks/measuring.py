"""Timing things in turn, and the rows that come of it."""

import gc
import time
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: float
    peer: float
    unit: str
    target: float | None
    """The most that `ours / peer` may be; None for a row that only informs."""

    @property
    def is_missed(self):
        return self.target is not None and self.ours / self.peer > self.target

    def __str__(self):
        verdict = "" if self.target is None else f"{self.target:g}x: {'MISSED' if self.is_missed else 'met'}"
        figures = f"{self.ours:.3g} {self.unit} | {self.peer:.3g} {self.unit} | {self.ours / self.peer:.2f}x"
        return f"| {self.work} | {figures} | {verdict} |"


class Figure(NamedTuple):
    """A row that has no peer."""

    work: str
    ours: float
    unit: str
    target: float | None

    @property
    def is_missed(self):
        return self.target is not None and self.ours > self.target

    def __str__(self):
        verdict = "" if self.target is None else f"{self.target:g} {self.unit}: {'MISSED' if self.is_missed else 'met'}"
        return f"| {self.work} | {self.ours:.3g} {self.unit} | {verdict} |"


HEADER = "| Work | Ours | Peer | Ratio | Target |\n|---|---|---|---|---|"


def timings(actions, rounds, *, collects=True):
    """For each action, its seconds in each round. They take turns, so that a busy spell slows all of them.

    If it `collects`, an action also pays for the garbage that it leaves: a full collection, less one that finds none.
    """
    seconds = [[] for _ in actions]
    if collects:
        gc.collect()
    for _ in range(rounds):
        for action, spent in zip(actions, seconds, strict=True):
            spent.append(_seconds(action))
            if collects:
                spent[-1] += max(0, _seconds(gc.collect) - _seconds(gc.collect))
    return seconds


def _seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
