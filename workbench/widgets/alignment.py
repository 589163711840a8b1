"""Lining up the rows of two stages. It is done with arrays, because a step may line up a hundred thousand."""

from __future__ import annotations

from enum import IntEnum
from operator import is_not
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.ir import OpRecord
from workbench.stages.diff import longest_increasing
from workbench.widgets.listing import Listing, Numbers

NO_ROW = -1


class Mark(IntEnum):
    """Removed, left and was are for rows of the old stage; added, moved and changed for those of the new."""

    HIDDEN, SAME, REMOVED, LEFT, WAS, ADDED, MOVED, CHANGED = range(8)

    @property
    def label(self) -> str:
        return "" if self is Mark.SAME else self.name.lower()


class Pairs(NamedTuple):
    """At each place: a row of the old listing, one of the new, and how each is marked."""

    old: Numbers
    new: Numbers
    old_marks: Numbers
    new_marks: Numbers


class Alignment(NamedTuple):
    pairs: Pairs
    edited: dict[int, int]
    """For each new row that was edited, whether it stayed or moved, the old row that it was."""

    @property
    def counts(self) -> dict[str, int]:
        """How many rows carry each mark."""
        marks = np.bincount(np.concatenate([self.pairs.old_marks, self.pairs.new_marks]), minlength=len(Mark))
        return {mark.label: int(marks[mark]) for mark in (Mark.ADDED, Mark.REMOVED, Mark.CHANGED, Mark.MOVED)}


def align(old: Listing, new: Listing) -> Alignment:
    """Pair the rows that show the same op. The marks agree with the stage's `Diff`, which takes longer to find."""
    sources = _places(new.keys, old.keys)
    is_added = sources == NO_ROW
    stays = _in_order(np.flatnonzero(~is_added), sources)

    is_edited = ~is_added & (new.holder_ids != old.holder_ids[sources])
    is_new_record = np.fromiter(map(is_not, map(old.holders.__getitem__, sources.tolist()), new.holders), bool)
    rows = np.flatnonzero(is_new_record & ~is_added & ~is_edited)
    is_edited[rows] = [
        _differs(old.shown[source], new.shown[row]) or _differs(old.holders[source], new.holders[row])
        for row, source in zip(rows.tolist(), sources[rows].tolist(), strict=True)
    ]
    for row in (*new.first_lines, *new.later_lines):  # An op with regions has several rows, and seldom edits all.
        if is_new_record[row] and not is_added[row]:
            is_edited[row] = _content(new, row) != _content(old, int(sources[row]))
    is_changed = stays & is_edited
    is_moved = ~stays | _have_moved(old, new, sources)
    new_marks = np.select([is_added, is_changed, is_moved], [Mark.ADDED, Mark.CHANGED, Mark.MOVED], Mark.SAME)

    old_marks = np.full(len(old), Mark.REMOVED)
    old_marks[sources[~is_added]] = Mark.LEFT
    old_marks[sources[stays]] = np.where(is_changed[stays], Mark.WAS, Mark.SAME)

    origins = np.full(len(new), NO_ROW)
    made_from = [(new.holders[row].origins or (0,))[0] for row in np.flatnonzero(is_added).tolist()]
    origins[is_added] = _places(np.array(made_from, np.int64), old.keys)
    pairs = _interleaved(np.where(stays, sources, NO_ROW), origins, old_marks, new_marks)
    return Alignment(pairs, _former_rows(is_edited, sources))


def _differs(old: OpRecord, new: OpRecord) -> bool:
    return old.attributes is not new.attributes or old.operands != new.operands or old.results != new.results


def _content(listing: Listing, row: int) -> object:
    """Return all that a row of an op with regions shows, but for the numbers of its values."""
    return listing.first_lines.get(row), listing.later_lines.get(row), [value.id for value in listing.values_at(row)]


def _have_moved(old: Listing, new: Listing, sources: Numbers) -> NDArray[np.bool]:
    """Return whether the op of each new row is in another block than before, or out of its order there."""
    rows = np.flatnonzero((sources != NO_ROW) & (new.block_ids == old.block_ids[sources]) & (new.keys == new.op_ids))
    by_block = rows[np.argsort(new.block_ids[rows], kind="stable")]
    has_stayed = _in_order(by_block, new.block_ids * len(old) + sources)
    later = list(new.later_lines)
    has_stayed[later] = np.isin(new.op_ids[later], new.op_ids[has_stayed])
    return ~has_stayed


def _in_order(rows: Numbers, ranks: Numbers) -> NDArray[np.bool]:
    """Return a mask of the most of `rows` whose `ranks`, which are distinct, increase."""
    mask, own = np.zeros(len(ranks), bool), ranks[rows]
    mask[rows] = np.all(own[:-1] < own[1:]) or np.isin(own, list(longest_increasing(own.tolist())))
    return mask


def _former_rows(is_edited: NDArray[np.bool], sources: Numbers) -> dict[int, int]:
    return dict(zip(np.flatnonzero(is_edited).tolist(), sources[is_edited].tolist(), strict=True))


def _interleaved(sources: Numbers, origins: Numbers, old_marks: Numbers, new_marks: Numbers) -> Pairs:
    """Between two rows that stay, an op that went comes just before those that were made from it.

    For each new row, `sources` has the old row that it stays as, and `origins` the one that it was made from.
    """
    stays, end = sources != NO_ROW, len(old_marks)
    stays_before, stays_after = np.maximum.accumulate(sources), _least_to_come(np.where(stays, sources, end))
    has_origin = (stays_before < origins) & (origins < stays_after)
    reached = np.maximum.accumulate(np.where(has_origin, origins, sources))
    # New rows with no origin here go with the first that has one, or else after all that went.
    next_reached = _least_to_come(np.where(has_origin, reached, stays_after - 1))
    follows = np.where(stays | (reached > stays_before), reached, next_reached)

    gone = np.flatnonzero((old_marks == Mark.REMOVED) | (old_marks == Mark.LEFT))
    order = np.argsort(np.concatenate([gone, follows]), kind="stable")
    old = np.concatenate([gone, sources])[order]
    new = np.concatenate([np.full(len(gone), NO_ROW), np.arange(len(sources))])[order]
    return Pairs(old, new, _marks_at(old, old_marks), _marks_at(new, new_marks))


def in_one_column(pairs: Pairs) -> Pairs:
    """A changed row becomes two: as it was, and as it is."""
    column = Pairs(*(np.repeat(side, 1 + (pairs.old_marks == Mark.WAS)) for side in pairs))
    doubled = np.flatnonzero(column.old_marks == Mark.WAS)
    column.new_marks[doubled[::2]] = column.old_marks[doubled[1::2]] = Mark.HIDDEN
    return column


def side_by_side(pairs: Pairs) -> Pairs:
    """What went stands beside what came in its place."""
    has_old, has_new = pairs.old != NO_ROW, pairs.new != NO_ROW
    # A group is one row that stays, or a run that went and the run that came after it.
    opens_group = (has_old & (has_new | np.roll(has_new, 1))) | np.roll(has_old & has_new, 1)
    opens_group[0] = True
    opens_run = opens_group | (has_old != np.roll(has_old, 1))
    starts, run, positions = np.flatnonzero(opens_run), np.cumsum(opens_run) - 1, np.arange(len(has_old))
    lengths, group = np.diff(starts, append=len(has_old))[run], np.cumsum(opens_group) - 1
    heights = np.maximum.reduceat(lengths, np.flatnonzero(opens_group))
    # What came was made from the last that went, so it ends where its group does.
    places = np.cumsum(heights)[group] - np.where(has_old, heights[group], lengths) + positions - starts[run]

    columns = Pairs(*(np.full(heights.sum(), blank) for blank in (NO_ROW, NO_ROW, Mark.HIDDEN, Mark.HIDDEN)))
    for column, side, is_there in zip(columns, pairs, (has_old, has_new, has_old, has_new), strict=True):
        column[places[is_there]] = side[is_there]
    return columns


def _places(wanted: Numbers, keys: Numbers) -> Numbers:
    """Where each of `wanted` is in `keys`."""
    order = np.argsort(keys, kind="stable")
    nearest = order[np.searchsorted(keys[order], wanted) % len(keys)]
    return np.where(keys[nearest] == wanted, nearest, NO_ROW)


def _least_to_come(numbers: Numbers) -> Numbers:
    return np.minimum.accumulate(numbers[::-1])[::-1]


def _marks_at(rows: Numbers, marks: Numbers) -> Numbers:
    return np.where(rows == NO_ROW, Mark.HIDDEN, marks[rows])
