"""What the code view scrolls through: a stage's IR, or its diff in one column or two."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from rapidfuzz.distance import Indel

from workbench.ir import collector_paused
from workbench.widgets.alignment import Pair, in_one_column, side_by_side
from workbench.widgets.listing import Line, Listing

PAGE_SIZE = 12
ROWS_ON_SCREEN = 30
CONTEXT_LINES = 3
MOST_MATCHES = 5000
_TOKEN = re.compile(r'%[\w#]+|"(?:[^"\\]|\\.)*"|tensor<[^<>]*>|[\w.]+|\S')

Fold = tuple[int, int, str]
"""The first row, the row after the last, and "region" or "same"."""


class Document:
    """`layout` is "ir", "unified" or "split". Without `pairs`, there is nothing to compare with."""

    def __init__(self, layout: str, new: Listing, old: Listing | None = None, pairs: Sequence[Pair] = ()) -> None:
        self.new, self.old, self.is_split = new, old or new, layout == "split"
        with collector_paused():
            self.rows = side_by_side(pairs) if self.is_split else in_one_column(pairs)

    def __len__(self) -> int:
        return len(self.rows or self.new.keys)

    @cached_property
    def _gaps(self) -> list[tuple[int, int]]:
        """The last row of each run of changes, with the first of the next."""
        marked = [row for row, pair in enumerate(self.rows) if pair[2] or pair[3]]
        neighbours = zip([-CONTEXT_LINES - 1, *marked], [*marked, len(self) + CONTEXT_LINES], strict=True)
        return [(last, first) for last, first in neighbours if first > last + 1] if self.rows else []

    @cached_property
    def folds(self) -> list[Fold]:
        if not self.rows:
            return [(start, end, "region") for start, end in self.new.folds if end > start + 1]
        same = ((last + 1 + CONTEXT_LINES, first - CONTEXT_LINES, "same") for last, first in self._gaps)
        return [fold for fold in same if fold[1] - fold[0] > 2]

    def describe(self) -> dict[str, Any]:
        changes = [first for _, first in self._gaps if first < len(self)]
        return {"total": len(self), "folds": self.folds, "changes": changes, "page_size": PAGE_SIZE}

    def pages_around(self, focus: int) -> set[int]:
        """The pages on screen when the row `focus` is."""
        skips = {start: end for start, end, kind in self.folds if kind == "same" and not start <= focus < end}
        rows = [max(0, focus - ROWS_ON_SCREEN // 3)]
        while len(rows) < ROWS_ON_SCREEN:
            rows.append(skips.get(rows[-1], rows[-1] + 1))
        return {row // PAGE_SIZE for row in rows if row < len(self) and row not in skips}

    def page(self, number: int) -> list[list[dict[str, Any] | None]]:
        return [self.row(row) for row in range(number * PAGE_SIZE, min(len(self), (number + 1) * PAGE_SIZE))]

    def row(self, row: int) -> list[dict[str, Any] | None]:
        if not self.rows:
            return [_shown(self.new, row, "")]
        old, new, old_mark, new_mark = self.rows[row]
        shows_old = old_mark is not None and (self.is_split or new_mark is None)
        left = _shown(self.old, old, old_mark) if shows_old else None
        right = _shown(self.new, new, new_mark)
        if (old_mark == "was" or new_mark == "changed") and old is not None and new is not None:
            before, after = self.old.line(old), self.new.line(new)
            for side, line, other in (left, before, after), (right, after, before):
                if side:
                    side["edits"] = _edits(line, other)
        return [left, right] if self.is_split else [right or left]

    def locate(self, op_id: int | None) -> int | None:
        """The row that shows an op: in the new stage, or failing that in the old."""
        if op_id is None:
            return None
        new = self.new.row_of(op_id)
        if not self.rows:
            return new
        side, wanted = (0, self.old.row_of(op_id)) if new is None else (1, new)
        shows = (row for row, pair in enumerate(self.rows) if pair[side] == wanted and pair[side + 2] is not None)
        return next(shows, None)

    def search(self, query: str) -> list[int]:
        old, new = (listing.rows_with(query) for listing in (self.old, self.new))
        found = [
            row
            for row, (a, b, was, now) in enumerate(self.rows)
            if (was and a in old) or (now is not None and b in new)
        ]
        return (found if self.rows else sorted(new))[:MOST_MATCHES]


def _shown(listing: Listing, row: int | None, mark: str | None) -> dict[str, Any] | None:
    return None if row is None or mark is None else {**listing.line(row)._asdict(), "number": row + 1, "mark": mark}


def _edits(line: Line, other: Line) -> list[tuple[int, int]]:
    """The spans of `line` that `other` lacks. A value is itself whatever number it prints with."""
    tokens = list(_TOKEN.finditer(line.text))
    ours = [line.values.get(token[0], token[0]) for token in tokens]
    theirs = [other.values.get(token, token) for token in _TOKEN.findall(other.text)]
    deletions = (block for block in Indel.opcodes(ours, theirs) if block.tag == "delete")
    return [(tokens[block.src_start].start(), tokens[block.src_end - 1].end()) for block in deletions]
