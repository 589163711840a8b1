"""What TensorFlow's CPU `TopKV2`, and so `tf.sort`, makes of a row that holds a NaN.

Its comparison puts a NaN neither before nor after a number, so the outcome depends on which pairs get compared. These
functions compare the same pairs as its Linux builds: an introsort for a whole row, and a bounded heap for a part.
"""

import itertools
import math
from collections.abc import Callable

Precedes = Callable[[int, int], bool]

_INSERTION_SORT_SIZE = 16


def top_places(row: list[float], k: int) -> list[int]:
    """Return the positions of the `k` elements of `row` that TensorFlow takes for the largest, in its order."""
    if k == 1:
        return [max(range(len(row)), key=lambda place: (not math.isnan(row[place]), row[place]))]
    if k < len(row):
        return _heap_select(len(row), k, lambda a, b: row[a] > row[b] or (not row[a] < row[b] and a < b))
    places = _introsort(list(range(k)), lambda a, b: row[a] > row[b])
    runs = itertools.groupby(places, lambda place: (place,) if math.isnan(row[place]) else row[place])
    return [place for _, run in runs for place in sorted(run)]


def _introsort(items: list[int], precedes: Precedes) -> list[int]:
    pending = [(0, len(items), 2 * (len(items).bit_length() - 1))]
    while pending:
        start, stop, depth = pending.pop()
        if stop - start > _INSERTION_SORT_SIZE and depth:
            cut = _partition(items, start, stop, precedes)
            pending += [(start, cut, depth - 1), (cut, stop, depth - 1)]
        elif stop - start > _INSERTION_SORT_SIZE:
            items[start:stop] = _drain(_heapify(items[start:stop], precedes), precedes)
    for end in range(1, len(items)):
        item, place = items[end], end
        is_first = end < _INSERTION_SORT_SIZE and precedes(item, items[0])
        while place and (is_first or precedes(item, items[place - 1])):
            items[place] = items[place - 1]
            place -= 1
        items[place] = item
    return items


def _partition(items: list[int], start: int, stop: int, precedes: Precedes) -> int:
    """Split `items[start:stop]` around the median of three of them, and return where the second part starts."""
    a, b, c = start + 1, (start + stop) // 2, stop - 1
    low, high = (a, b) if precedes(items[a], items[b]) else (b, a)
    median = high if precedes(items[high], items[c]) else c if precedes(items[low], items[c]) else low
    items[start], items[median] = items[median], items[start]
    left, right = start + 1, stop - 1
    while True:
        while left < stop and precedes(items[left], items[start]):
            left += 1
        while precedes(items[start], items[right]):
            right -= 1
        if left >= right:
            return left
        items[left], items[right] = items[right], items[left]
        left, right = left + 1, right - 1


def _heap_select(count: int, k: int, precedes: Precedes) -> list[int]:
    """Return the first `k` of `range(count)`, from a heap whose root is the last of those kept so far."""
    heap = _heapify(list(range(k + 1)), precedes)
    _replace_root(heap, heap.pop(), precedes)
    for item in range(k + 1, count):
        if precedes(item, heap[0]):
            _replace_root(heap, heap.pop(), precedes)
            heap.append(item)
            _raise(heap, item, k - 1, 0, precedes)
    return _drain(heap, precedes)


def _heapify(heap: list[int], precedes: Precedes) -> list[int]:
    for root in reversed(range(len(heap) // 2)):
        _replace_root(heap, heap[root], precedes, root)
    return heap


def _drain(heap: list[int], precedes: Precedes) -> list[int]:
    roots = []
    while len(heap) > 1:
        roots.append(heap[0])
        _replace_root(heap, heap.pop(), precedes)
    return heap + roots[::-1]


def _replace_root(heap: list[int], item: int, precedes: Precedes, root: int = 0) -> None:
    """Move the gap at `root` down to a leaf, then let `item` rise from there."""
    gap = root
    while (child := 2 * gap + 1) < len(heap):
        child += child + 1 < len(heap) and not precedes(heap[child + 1], heap[child])
        heap[gap], gap = heap[child], child
    _raise(heap, item, gap, root, precedes)


def _raise(heap: list[int], item: int, gap: int, root: int, precedes: Precedes) -> None:
    while gap > root and precedes(heap[parent := (gap - 1) // 2], item):
        heap[gap], gap = heap[parent], parent
    heap[gap] = item
