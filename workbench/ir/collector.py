"""Keeping Python's cycle collector from scanning IR, which is millions of small, long-lived objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 20_000
_MOST_UNSCANNED = 6_000_000
"""About 600 MB of IR."""


class _OldGeneration:
    """Python does not count what is moved there unscanned toward its next full collection, so we do."""

    def __init__(self) -> None:
        self._unscanned = 0
        self._full_collections = 0

    def take_young_objects(self, *, however_few: bool) -> None:
        young = gc.get_count()[0]
        self._follow_collections()
        is_worthwhile = young > _MANY_OBJECTS or (however_few and self._unscanned > _MANY_OBJECTS)
        # Unfreezing would also release what the program has frozen on purpose.
        if is_worthwhile and gc.get_freeze_count() < _MANY_OBJECTS:
            self._unscanned += young
            gc.freeze()
            gc.unfreeze()

    def collect_if_due(self) -> None:
        if self._unscanned > _MOST_UNSCANNED:
            self._follow_collections()
            if self._unscanned:
                gc.collect()

    def _follow_collections(self) -> None:
        if (count := gc.get_stats()[-1]["collections"]) != self._full_collections:
            self._full_collections, self._unscanned = count, 0


_old_generation = _OldGeneration()


@contextmanager
def collector_paused(*, makes_room: bool = False, is_awaited: bool = False) -> Iterator[None]:
    """Collecting while IR is built doubles the time, and scanning it all afterwards adds half as much again.

    Work that builds a whole module `makes_room`: if one is due, a full collection comes first. Work that
    `is_awaited`, such as a step in the stepper, also puts off the full collection that would soon scan a big trace.
    """
    if not gc.isenabled():
        yield
        return
    if makes_room:
        _old_generation.collect_if_due()
    gc.disable()
    try:
        yield
    finally:
        _old_generation.take_young_objects(however_few=is_awaited)
        gc.enable()
