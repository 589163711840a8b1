"""Putting things in an order that respects what each waits for."""

from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter
from heapq import heappop, heappush


def stable_order(awaited: Mapping[int, Iterable[int]]) -> list[int]:
    """Return the keys, each after the numbers that it maps to, and otherwise smallest first. Raises `CycleError`."""
    sorter, ready, order = TopologicalSorter(awaited), list[int](), list[int]()
    sorter.prepare()
    while sorter.is_active():
        for number in sorter.get_ready():
            heappush(ready, number)
        order.append(heappop(ready))
        sorter.done(order[-1])
    return order
