"""A stage as numbered lines."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

from workbench.ir import collector_paused


class Line(NamedTuple):
    text: str
    """Whole, however long."""
    op: int | None
    values: dict[str, int]
    """The ids of the values that it names."""


class Listing:
    """Rows, and for each the op that it shows."""

    folds: list[tuple[int, int]]
    """The row that opens each region, and the one that closes it."""

    def __len__(self) -> int:
        raise NotImplementedError

    def text(self, row: int) -> str:
        raise NotImplementedError

    def whole_text(self) -> str:
        """Return the text of all rows, with a line break between them."""
        return "\n".join(map(self.text, range(len(self))))

    def op_at(self, row: int) -> int | None:
        raise NotImplementedError

    def line(self, row: int) -> Line:
        return Line(self.text(row), self.op_at(row), {})

    def identities_at(self, row: int) -> Sequence[Hashable]:
        """Return what tells the values of a row from those of other rows, in any stage. In mere text, the text does."""
        return [self.text(row), (self, row)]

    def rows_by_kind(self) -> dict[str, list[int]]:
        """For an op's name or an opcode, the first row of each such op."""
        raise NotImplementedError

    def row_of(self, op_id: int) -> int | None:
        raise NotImplementedError

    def node_at(self, row: int) -> str:
        """Return the name of the graph node that the row's op came from, if the row is that op's first."""
        return ""

    def rows_with(self, query: str) -> list[int]:
        """Return the rows that have `query` in their whole text or in their node's name, in either case."""
        query = query.lower()
        return [row for row, text in enumerate(self._searchable) if query in text]

    @cached_property
    def _searchable(self) -> list[str]:
        with collector_paused():
            return [f"{text}\n{self.node_at(row)}".lower() for row, text in enumerate(self.whole_text().split("\n"))]
