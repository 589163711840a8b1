"""Counts, lists and sizes as messages and tables spell them."""

from collections.abc import Collection
from itertools import islice

MOST_LISTED = 4


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Collection[str], most: int = MOST_LISTED) -> str:
    """Return the first `most` of `names`, and how many more there are."""
    return ", ".join(islice(names, most)) + f" and {len(names) - most} more" * (len(names) > most)


def spell_bytes(count: float) -> str:
    for unit in "B", "KiB", "MiB", "GiB":
        if abs(count) < 1024:
            return f"{count:.{0 if unit == 'B' else 2}f} {unit}"
        count /= 1024
    return f"{count:.2f} TiB"
