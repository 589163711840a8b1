"""What the code view scrolls through: a stage's IR, or its diff in one column or two."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from rapidfuzz.distance import Indel

from workbench.ir import collector_paused
from workbench.stages import Diff
from workbench.stages.diff import longest_increasing
from workbench.stages.text_diff import matching_lines
from workbench.widgets.listing import HloListing, Line, Listing, MlirListing

PAGE_SIZE = 40
CONTEXT_LINES = 3
MOST_MATCHES = 5000
_TOKEN = re.compile(r'%[\w#]+|"(?:[^"\\]|\\.)*"|tensor<[^<>]*>|[\w.]+|\S')
_OLD_MARKS = {"changed": "was", "moved": "left"}


class Pair(NamedTuple):
    """A row of the old listing and one of the new; either may be missing."""

    old: int | None
    new: int | None
    mark: str
    """"added", "removed", "changed", "moved", or "" for a row that stayed as it was."""


def align(old: Listing, new: Listing, diff: Diff) -> list[Pair]:
    with collector_paused():
        if isinstance(old, MlirListing) and isinstance(new, MlirListing):
            return list(_align_ops(old, new, diff))
        assert isinstance(old, HloListing) and isinstance(new, HloListing)
        return list(_align_text(old.keys, new.keys))


def _align_ops(old: MlirListing, new: MlirListing, diff: Diff) -> Iterator[Pair]:
    old_rows, new_rows = old.rows_by_key, new.rows_by_key
    sources = list(map(old_rows.get, new.keys))
    in_order = longest_increasing([source for source in sources if source is not None])
    changed, moved, next_old = diff.changed, diff.moved, 0
    arrivals: list[Pair] = []
    for row, source in enumerate(sources):
        if source is None or source not in in_order:
            arrivals.append(Pair(None, row, "added" if source is None else "moved"))
            continue
        if next_old < source or arrivals:
            yield from (
                Pair(r, None, "moved" if old.keys[r] in new_rows else "removed") for r in range(next_old, source)
            )
            yield from arrivals
            arrivals = []
        next_old, holder, before, op_id = source + 1, new.holders[row], old.holders[source], new.op_id(row)
        if holder is before and op_id not in moved:
            yield Pair(source, row, "")
        elif holder.id != before.id or holder.id in changed or op_id in changed:
            # An op with regions has several rows, of which the change is usually in one.
            is_unaffected = op_id != new.keys[row] and old.line(source).text.strip() == new.line(row).text.strip()
            yield Pair(source, row, "" if is_unaffected else "changed")
        else:
            yield Pair(source, row, "moved" if op_id in moved else "")


def _align_text(old: Sequence[str], new: Sequence[str]) -> Iterator[Pair]:
    left = right = 0
    for at_old, at_new in [*matching_lines(old, new), (len(old), len(new))]:
        yield from (Pair(row, None, "removed") for row in range(left, at_old))
        yield from (Pair(None, row, "added") for row in range(right, at_new))
        if at_old < len(old):
            yield Pair(at_old, at_new, "")
        left, right = at_old + 1, at_new + 1


class Document:
    """`layout` is "ir", "unified" or "split". Without `pairs`, there is nothing to compare with."""

    def __init__(self, layout: str, new: Listing, old: Listing | None, pairs: Sequence[Pair] | None) -> None:
        self.layout, self.new, self.old = layout if pairs is not None else "ir", new, old
        self.rows: Sequence[tuple[Pair, Pair]] | None = None
        """For each row, the pair whose old side it shows and the one whose new side it shows."""
        if pairs is not None and layout != "ir":
            with collector_paused():
                self.rows = list(_side_by_side(pairs) if layout == "split" else _one_column(pairs))

    def __len__(self) -> int:
        return len(self.new.keys if self.rows is None else self.rows)

    def describe(self) -> dict[str, Any]:
        if self.rows is None:
            folds = [(start, end, "region") for start, end in self.new.folds if end > start + 1]
            return {"total": len(self), "folds": folds, "changes": [], "page_size": PAGE_SIZE}
        marked = [row for row, (left, right) in enumerate(self.rows) if left.mark or right.mark]
        gaps = zip([-CONTEXT_LINES - 1, *marked], [*marked, len(self) + CONTEXT_LINES], strict=True)
        gaps_between = [(last, first) for last, first in gaps if first > last + 1]
        same = [(last + 1 + CONTEXT_LINES, first - CONTEXT_LINES, "same") for last, first in gaps_between]
        return {
            "total": len(self),
            "folds": [fold for fold in same if fold[1] - fold[0] > 2],
            "changes": [first for _, first in gaps_between if first < len(self)],
            "page_size": PAGE_SIZE,
        }

    def page(self, number: int) -> list[list[dict[str, Any] | None]]:
        return [self.row(row) for row in range(number * PAGE_SIZE, min(len(self), (number + 1) * PAGE_SIZE))]

    def row(self, row: int) -> list[dict[str, Any] | None]:
        if self.rows is None:
            return [{**self.new.line(row)._asdict(), "number": row + 1}]
        left, right = self.rows[row]
        lines = [self._side(left, is_new=False), self._side(right, is_new=True)]
        return lines if self.layout == "split" else [lines[1] or lines[0]]

    def _side(self, pair: Pair, *, is_new: bool) -> dict[str, Any] | None:
        assert self.old is not None
        sides = [(self.old, pair.old), (self.new, pair.new)]
        (listing, row), (other_listing, other_row) = sides[::-1] if is_new else sides
        if row is None:
            return None
        line = listing.line(row)
        mark = (
            pair.mark
            if is_new or (pair.new is not None and pair.mark == "moved")
            else _OLD_MARKS.get(pair.mark, pair.mark)
        )
        edits = _edits(line, other_listing.line(other_row)) if pair.mark == "changed" and other_row is not None else []
        return {**line._asdict(), "number": row + 1, "mark": mark, "edits": edits}

    def locate(self, op_id: int | None) -> int | None:
        """The row that shows an op: in the new stage, or failing that in the old."""
        if op_id is None or self.rows is None:
            return None if op_id is None else self.new.row_of(op_id)
        if (new := self.new.row_of(op_id)) is not None:
            return next(row for row, (_, right) in enumerate(self.rows) if right.new == new)
        if self.old and (old := self.old.row_of(op_id)) is not None:
            return next(row for row, (left, _) in enumerate(self.rows) if left.old == old)
        return None

    def search(self, query: str) -> list[int]:
        query = query.lower()
        new = {row for row, text in enumerate(self.new.searchable) if query in text}
        if self.rows is None or self.old is None:
            return sorted(new)[:MOST_MATCHES]
        old = {row for row, text in enumerate(self.old.searchable) if query in text}
        found = (
            row for row, (left, right) in enumerate(self.rows) if right.new in new or (left.mark and left.old in old)
        )
        return list(found)[:MOST_MATCHES]


_NOTHING = Pair(None, None, "")


def _one_column(pairs: Sequence[Pair]) -> Iterator[tuple[Pair, Pair]]:
    for pair in pairs:
        if pair.new is None or pair.mark == "changed":
            yield pair, _NOTHING
        if pair.new is not None:
            yield _NOTHING, pair


def _side_by_side(pairs: Sequence[Pair]) -> Iterator[tuple[Pair, Pair]]:
    gone: list[Pair] = []
    come: list[Pair] = []
    for pair in pairs:
        if pair.new is None or pair.old is None:
            (gone if pair.new is None else come).append(pair)
            continue
        if gone or come:
            yield from zip_longest(gone, come, fillvalue=_NOTHING)
            gone, come = [], []
        yield pair, pair
    yield from zip_longest(gone, come, fillvalue=_NOTHING)


def _edits(line: Line, other: Line) -> list[tuple[int, int]]:
    """The spans of `line` that `other` lacks. A value is itself whatever number it prints with."""
    ours, theirs = (list(_TOKEN.finditer(side.text)) for side in (line, other))
    words = [
        [side.values.get(token[0], token[0]) for token in tokens] for side, tokens in ((line, ours), (other, theirs))
    ]
    deletions = (
        block for block in Indel.opcodes(*([hash(word) for word in side] for side in words)) if block.tag == "delete"
    )
    return [(ours[block.src_start].start(), ours[block.src_end - 1].end()) for block in deletions]
