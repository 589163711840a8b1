"""The sections, tables and links that js/sections.js draws, as JSON.

A part holds all its content. The browser draws the start of a long one, and a button that counts and opens the rest.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from workbench.debug.tables import Table
from workbench.widgets.eliding import LONGEST_UNCUT, elided

Part = dict[str, Any]
Cell = str | Part

ROWS_AT_FIRST = 20
LINES_AT_FIRST = 60
MOST_CHARACTERS = 100_000


def section(title: str, *parts: Part | None, is_closed: bool = False) -> list[Part]:
    """Return a list of one section, or of none if it has nothing in it."""
    shown = [part for part in parts if part]
    return [{"title": title, "parts": shown, "is_closed": is_closed}] if shown else []


def table(rows: Sequence[Sequence[Cell]], header: Sequence[str] = (), at_first: int = ROWS_AT_FIRST) -> Part | None:
    """`at_first` is how many of the rows are drawn until the user asks for more."""
    return {"kind": "table", "header": list(header) or None, "rows": rows, "at_first": at_first} if rows else None


def column(cells: Iterable[Cell | None], at_first: int = ROWS_AT_FIRST) -> Cell:
    """Return one cell that has `cells` below each other."""
    rows = [[cell] for cell in cells if cell]
    return rows[0][0] if len(rows) == 1 and at_first else table(rows, at_first=at_first) or ""


def text(content: str) -> Part | None:
    return {"kind": "text", "text": content} if content else None


def code(content: object, *, is_plain: bool = False) -> Part:
    """Return IR to highlight, or with `is_plain` other text.

    If it is cut short, `whole` has its first `MOST_CHARACTERS`, and `length` counts them all.
    """
    whole = str(content).rstrip()
    part = {"kind": "plain" if is_plain else "code", "text": whole}
    if len(whole) <= LONGEST_UNCUT:
        return part
    short = "\n".join(map(elided, whole.split("\n", LINES_AT_FIRST)[:LINES_AT_FIRST]))
    return part if short == whole else {**part, "text": short, "whole": whole[:MOST_CHARACTERS], "length": len(whole)}


def link(label: str, *, op: int | None = None, stage: int | None = None) -> Part:
    """Return a link that selects `op` in `stage`, by default the stage on show."""
    return {"text": label, "op": op, "stage": stage}


def action(label: str, question: str, **details: Any) -> Part:
    """Return a link that has the kernel do one of the session's actions."""
    return {"kind": "action", "text": label, "question": question, "details": details}


def from_finding(parts: Iterable[str | Table]) -> list[Part | None]:
    return [table(p.rows, p.header) if isinstance(p, Table) else code(p) if "\n" in p else text(p) for p in parts]
