"""A stage as numbered lines."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from workbench.ir import collector_paused


class Line(NamedTuple):
    text: str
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

    def op_at(self, row: int) -> int | None:
        raise NotImplementedError

    def line(self, row: int) -> Line:
        return Line(self.text(row), self.op_at(row), {})

    def rows_by_kind(self) -> dict[str, list[int]]:
        """For an op's name or an opcode, the first row of each such op."""
        raise NotImplementedError

    def row_of(self, op_id: int) -> int | None:
        raise NotImplementedError

    def rows_with(self, query: str) -> list[int]:
        query = query.lower()
        return [row for row, text in enumerate(self._searchable) if query in text]

    @cached_property
    def _searchable(self) -> list[str]:
        with collector_paused():
            return [self.text(row).lower() for row in range(len(self))]
