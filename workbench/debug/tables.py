"""Findings that read well both in a terminal and in a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""

    def __str__(self) -> str:
        rows = [self.header, *self.rows] if self.header else self.rows
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([self.title, *lines] if self.title else lines)

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            return (
                "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"
            )

        title = f"<p><b>{escape(self.title)}</b></p>" if self.title else ""
        body = "".join(row(cells, "td") for cells in self.rows)
        return f"{title}<table>{row(self.header, 'th') if self.header else ''}{body}</table>"


class Finding:
    """Prints as its `parts`, and shows in a notebook as the same with real tables."""

    def parts(self) -> Sequence[str | Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(map(str, self.parts()))

    def _repr_html_(self) -> str:
        blocks = []
        # Lines in a row share one block, since a notebook puts wide margins around each.
        for is_text, run in groupby(self.parts(), lambda part: isinstance(part, str)):
            pieces = [part.html() if isinstance(part, Table) else escape(part) for part in run]
            blocks.append("<pre>" + "\n".join(pieces) + "</pre>" if is_text else "".join(pieces))
        return "".join(blocks)
