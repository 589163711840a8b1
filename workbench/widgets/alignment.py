"""Lining up the rows of two stages."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from workbench.ir import collector_paused
from workbench.stages import Diff
from workbench.stages.diff import longest_increasing
from workbench.stages.text_diff import matching_lines
from workbench.widgets.listing import HloListing, Listing, MlirListing

Pair = tuple[int | None, int | None, str | None, str | None]
"""A row of the old listing, one of the new, and how each is marked: "" if unchanged, None if not to be shown.

The marks are "removed", "left" and "was" for the old, and "added", "moved" and "changed" for the new. It is a plain
tuple because a step makes a hundred thousand of them.
"""

_NOTHING: Pair = (None, None, None, None)


def align(old: Listing, new: Listing, diff: Diff) -> list[Pair]:
    with collector_paused():
        if isinstance(old, MlirListing) and isinstance(new, MlirListing):
            return _align_ops(old, new, diff)
        assert isinstance(old, HloListing) and isinstance(new, HloListing)
        return _align_text(old.keys, new.keys)


def _align_ops(old: MlirListing, new: MlirListing, diff: Diff) -> list[Pair]:
    sources = list(map(old.rows_by_key.get, new.keys))
    in_order = longest_increasing([source for source in sources if source is not None])
    changed, moved, old_holders, next_old = diff.changed, diff.moved, old.holders, 0
    pairs: list[Pair] = []
    arrivals: list[Pair] = []

    for row, (source, key, holder) in enumerate(zip(sources, new.keys, new.holders, strict=True)):
        if source is None or source not in in_order:
            arrivals.append((None, row, None, "added" if source is None else "moved"))
            continue
        if next_old < source or arrivals:
            pairs += _exchange(old, new, range(next_old, source), arrivals)
            arrivals = []
        next_old, before, op_id = source + 1, old_holders[source], key if isinstance(key, int) else key[0]
        is_changed = holder is not before and (holder.id != before.id or holder.id in changed or op_id in changed)
        # An op with regions has several rows, and the change is seldom in all.
        if is_changed and (op_id is key or old.line(source).text.strip() != new.line(row).text.strip()):
            pairs.append((source, row, "was", "changed"))
        else:
            pairs.append((source, row, "", "moved" if op_id in moved else ""))
    return pairs


def _exchange(old: MlirListing, new: MlirListing, gone: range, arrivals: Sequence[Pair]) -> list[Pair]:
    """The rows between two that stayed. An op that went comes just before those that were made from it."""
    departures: list[Pair] = [(r, None, "left" if old.keys[r] in new.rows_by_key else "removed", None) for r in gone]
    pairs: list[Pair] = []
    told = 0
    for arrival in arrivals if gone else ():
        origins = new.holders[arrival[1] or 0].origins
        origin = old.rows_by_key.get(origins[0], -1) if origins else -1
        if origin in gone[told:]:
            at = len(pairs) if told else 0
            pairs[at:at] = departures[told : origin - gone.start + 1]
            told = origin - gone.start + 1
        pairs.append(arrival)
    return [*pairs, *departures[told:]] if told else [*departures, *arrivals]


def _align_text(old: Sequence[str], new: Sequence[str]) -> list[Pair]:
    pairs: list[Pair] = []
    left = right = 0
    for at_old, at_new in [*matching_lines(old, new), (len(old), len(new))]:
        pairs += [(row, None, "removed", None) for row in range(left, at_old)]
        pairs += [(None, row, None, "added") for row in range(right, at_new)]
        pairs.append((at_old, at_new, "", ""))
        left, right = at_old + 1, at_new + 1
    return pairs[:-1]


def in_one_column(pairs: Sequence[Pair]) -> list[Pair]:
    rows: list[Pair] = []
    for pair in pairs:
        if pair[2] == "was":
            rows += (pair[0], pair[1], "was", None), (pair[0], pair[1], None, "changed")
        else:
            rows.append(pair)
    return rows


def side_by_side(pairs: Sequence[Pair]) -> list[Pair]:
    """What went stands beside what came in its place."""
    rows: list[Pair] = []
    gone: list[Pair] = []
    come: list[Pair] = []
    for pair in (*pairs, (0, 0, "", "")):
        if pair[0] is not None and (come or (gone and pair[1] is not None)):
            rows += [(a[0], b[1], a[2], b[3]) for a, b in zip_longest(gone, come, fillvalue=_NOTHING)]
            gone, come = [], []
        (come if pair[0] is None else gone if pair[1] is None else rows).append(pair)
    return rows[:-1]
