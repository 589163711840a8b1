"""Figures, ops and source lines as the tables of costs and times spell them."""

from collections.abc import Sequence
from pathlib import PurePath

from workbench.debug.tables import Table
from workbench.ir import OpRecord
from workbench.ir.locations import short_node_name

MOST_ROWS = 10


def spell_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3f} ms"


def spell_share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else ""


def spell_line(line: str) -> str:
    """Return a `file:line` without its directories."""
    return PurePath(line).name


def spell_node(op: OpRecord) -> str:
    """Return the name of the op's graph node, or of the function that it is or calls."""
    symbol = op.attributes.get("sym_name") or next(iter(op.attributes.symbols), None)
    return short_node_name(op.location) or (f"@{symbol}" if symbol else "")


def top_rows(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], most: int) -> list[Table]:
    """Return a table of the first `most` rows, whose title counts them all; or no table, if there are no rows."""
    title += f" ({most} of {len(rows):,})" * (len(rows) > most)
    return [Table(header, rows[:most], f"\n{title}")] if rows else []
