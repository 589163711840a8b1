"""What the code view scrolls through: a stage's IR, or its diff in one column or two."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any

import numpy as np

from workbench.widgets.alignment import Mark, Pairs, in_one_column, side_by_side
from workbench.widgets.listing import Line, Listing

PAGE_SIZE = 12
ROWS_ON_SCREEN = 30
CONTEXT_LINES = 3
_TOKEN = re.compile(r'%[\w#]+|"(?:[^"\\]|\\.)*"|tensor<[^<>]*>|[\w.]+|\S')

Fold = tuple[int, int, str]
"""The first row, the row after the last, and "region" or "same"."""

Spans = list[tuple[int, int]]

Row = list[dict[str, Any] | None]
"""The line in each column."""


class Document:
    """One stage, whose regions fold."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing

    def __len__(self) -> int:
        return len(self.listing)

    @cached_property
    def folds(self) -> list[Fold]:
        return [(start, end, "region") for start, end in self.listing.folds if end > start + 1]

    @property
    def changes(self) -> list[int]:
        """The first row of each run of changes."""
        return []

    def row(self, row: int) -> Row:
        return [_shown(self.listing, row, Mark.SAME)]

    def locate(self, op_id: int) -> int | None:
        """The row that shows an op."""
        return self.listing.row_of(op_id)

    def search(self, query: str) -> list[int]:
        return self.listing.rows_with(query)

    def describe(self) -> dict[str, Any]:
        return {"total": len(self), "folds": self.folds, "changes": self.changes, "page_size": PAGE_SIZE}

    def page(self, number: int) -> list[Row]:
        return [self.row(row) for row in range(number * PAGE_SIZE, min(len(self), (number + 1) * PAGE_SIZE))]

    def pages_around(self, focus: int | None) -> set[int]:
        """The pages on screen when the row `focus` is, or else the first row."""
        is_shown = np.ones(len(self), bool)
        for start, end, kind in self.folds:
            if kind == "same" and (focus is None or not start <= focus < end):
                is_shown[start:end] = False
        rows = np.flatnonzero(is_shown)
        middle = int(np.searchsorted(rows, focus or 0))
        return set((rows[max(0, middle - ROWS_ON_SCREEN) : middle + ROWS_ON_SCREEN] // PAGE_SIZE).tolist())


class DiffDocument(Document):
    """A stage beside the one before, where the runs of unchanged rows fold."""

    def __init__(self, old: Listing, new: Listing, pairs: Pairs, *, is_split: bool) -> None:
        super().__init__(new)
        self.old, self.is_split = old, is_split
        self.pairs = side_by_side(pairs) if is_split else in_one_column(pairs)

    def __len__(self) -> int:
        return len(self.pairs.new)

    @cached_property
    def _gaps(self) -> list[tuple[int, int]]:
        """The last row of each run of changes, with the first of the next."""
        marked = np.flatnonzero((self.pairs.old_marks > Mark.SAME) | (self.pairs.new_marks > Mark.SAME))
        marked = np.concatenate([[-CONTEXT_LINES - 1], marked, [len(self) + CONTEXT_LINES]])
        jumps = np.flatnonzero(np.diff(marked) > 1)
        return list(zip(marked[jumps].tolist(), marked[jumps + 1].tolist(), strict=True))

    @cached_property
    def folds(self) -> list[Fold]:
        same = ((last + 1 + CONTEXT_LINES, first - CONTEXT_LINES, "same") for last, first in self._gaps)
        return [fold for fold in same if fold[1] - fold[0] > 2]

    @property
    def changes(self) -> list[int]:
        return [first for _, first in self._gaps if first < len(self)]

    def row(self, row: int) -> Row:
        old, new, old_mark, new_mark = (int(side[row]) for side in self.pairs)
        left = _shown(self.old, old, Mark(old_mark)) if self.is_split or new_mark == Mark.HIDDEN else None
        right = _shown(self.listing, new, Mark(new_mark))
        if old_mark == Mark.WAS or new_mark == Mark.CHANGED:
            for line, spans in zip((left, right), edits(self.old.line(old), self.listing.line(new)), strict=True):
                if line:
                    line["edits"] = spans
        return [left, right] if self.is_split else [right or left]

    def locate(self, op_id: int) -> int | None:
        """In the new stage, or failing that in the old."""
        old, new, old_marks, new_marks = self.pairs
        for listing, rows, marks in (self.listing, new, new_marks), (self.old, old, old_marks):
            if (row := listing.row_of(op_id)) is not None:
                return int(np.argmax((rows == row) & (marks != Mark.HIDDEN)))
        return None

    def search(self, query: str) -> list[int]:
        old, new, old_marks, new_marks = self.pairs
        in_old = np.isin(old, self.old.rows_with(query)) & (old_marks > Mark.SAME)
        in_new = np.isin(new, self.listing.rows_with(query)) & (new_marks != Mark.HIDDEN)
        return np.flatnonzero(in_old | in_new).tolist()


def _shown(listing: Listing, row: int, mark: Mark) -> dict[str, Any] | None:
    if mark is Mark.HIDDEN:
        return None
    return {**listing.line(row)._asdict(), "number": row + 1, "mark": mark.label}


def edits(old: Line, new: Line) -> tuple[Spans, Spans]:
    """The spans of each line that the other lacks. A value is itself whatever number it prints with."""
    from rapidfuzz.distance import Indel

    before, after = (list(_TOKEN.finditer(line.text)) for line in (old, new))
    blocks = Indel.opcodes(_meanings(before, old), _meanings(after, new))
    return (
        [(before[b.src_start].start(), before[b.src_end - 1].end()) for b in blocks if b.tag == "delete"],
        [(after[b.dest_start].start(), after[b.dest_end - 1].end()) for b in blocks if b.tag == "insert"],
    )


def _meanings(tokens: list[re.Match[str]], line: Line) -> list[int | str]:
    return [line.values.get(token[0], token[0]) for token in tokens]
