"""What the code view scrolls through: a stage's IR, or its diff in one column or two."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from workbench.widgets.alignment import Alignment, Mark, in_one_column, side_by_side
from workbench.widgets.edits import edits
from workbench.widgets.eliding import Span, cuts_in, with_cuts
from workbench.widgets.listing import Line, Listing

PAGE_SIZE = 12
ROWS_ON_SCREEN = 30
CONTEXT_LINES = 3
CHARACTERS_OPENED = 2000
CHARACTERS_AROUND_A_MATCH = 60
_VALUE_NAME = re.compile(r"%[\w#.$-]+")

Fold = tuple[int, int, str]
"""The first row, the row after the last, and "region" or "same"."""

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
        return [_shown(self.listing.line(row), row, Mark.SAME)]

    def source(self, row: int, column: int) -> tuple[Listing, int]:
        """Return the listing that has the line in one column of a row, and its row there."""
        return self.listing, row

    def excerpt(self, row: int, column: int, start: int = 0, query: str = "") -> tuple[int, str] | None:
        """Return a piece of a whole line with its offset: the one from `start`, or that around the first `query`."""
        listing, at = self.source(row, column)
        text, length = listing.text(at), CHARACTERS_OPENED
        if query:
            if (found := text.lower().find(query.lower())) < 0:
                return None
            start = max(0, found - CHARACTERS_AROUND_A_MATCH)
            length = found - start + len(query) + CHARACTERS_AROUND_A_MATCH
        return start, text[start : start + length]

    def locate(self, op_id: int) -> int | None:
        """The row that shows an op."""
        return self.listing.row_of(op_id)

    def search(self, query: str) -> list[tuple[int, int | None]]:
        """Return each row that has `query`, with the op that it shows."""
        return [(row, self.listing.op_at(row)) for row in self.listing.rows_with(query)]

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

    def __init__(self, old: Listing, new: Listing, alignment: Alignment, *, is_split: bool) -> None:
        super().__init__(new)
        self.old, self.is_split = old, is_split
        self.pairs = (side_by_side if is_split else in_one_column)(alignment.pairs)
        self.edited = alignment.edited
        self._edits: dict[int, tuple[list[Span], list[Span]]] = {}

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
        left = right = None
        if old_mark != Mark.HIDDEN and (self.is_split or new_mark == Mark.HIDDEN):
            left = _shown(self.old.line(old), old, Mark(old_mark), self.edits(self._edited_into.get(old))[0])
        if new_mark != Mark.HIDDEN:
            right = _shown(self.listing.line(new), new, Mark(new_mark), self.edits(new)[1])
        return [left, right] if self.is_split else [right or left]

    @cached_property
    def _edited_into(self) -> dict[int, int]:
        return dict(zip(self.edited.values(), self.edited, strict=True))

    def edits(self, new_row: int | None) -> tuple[list[Span], list[Span]]:
        """Return what was edited in a row of the new listing: the spans in its old line, and those in its new."""
        if new_row is None or new_row not in self.edited:
            return [], []
        if new_row not in self._edits:
            self._edits[new_row] = edits(self.old.line(self.edited[new_row]), self.listing.line(new_row))
        return self._edits[new_row]

    def source(self, row: int, column: int) -> tuple[Listing, int]:
        is_old = column == 0 if self.is_split else self.pairs.new_marks[row] == Mark.HIDDEN
        return (self.old, int(self.pairs.old[row])) if is_old else (self.listing, int(self.pairs.new[row]))

    def locate(self, op_id: int) -> int | None:
        """In the new stage, or failing that in the old."""
        old, new, old_marks, new_marks = self.pairs
        for listing, rows, marks in (self.listing, new, new_marks), (self.old, old, old_marks):
            if (row := listing.row_of(op_id)) is not None:
                return int(np.argmax((rows == row) & (marks != Mark.HIDDEN)))
        return None

    def search(self, query: str) -> list[tuple[int, int | None]]:
        old, new, old_marks, new_marks = self.pairs
        in_old = np.isin(old, self.old.rows_with(query)) & (old_marks > Mark.SAME)
        in_new = np.isin(new, self.listing.rows_with(query)) & (new_marks != Mark.HIDDEN)
        rows = np.flatnonzero(in_old | in_new).tolist()
        return [(row, self.listing.op_at(new[row]) if in_new[row] else self.old.op_at(old[row])) for row in rows]


def _shown(line: Line, row: int, mark: Mark, edited: Sequence[Span] = ()) -> dict[str, Any]:
    """Return a line as the browser takes it. Its `text` has a `…` for each cut; `cuts` and `edits` span the whole."""
    cuts = cuts_in(line.text, edited)
    text = with_cuts(line.text, cuts)
    values = {name: line.values[name] for name in _VALUE_NAME.findall(text) if name in line.values}
    spans = {"cuts": cuts, "edits": edited}
    return {"text": text, "op": line.op, "values": values, "number": row + 1, "mark": mark.label, **spans}
