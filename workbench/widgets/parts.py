"""The sections, tables and pictures that js/sections.js draws, as JSON."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.debug.tables import Table
from workbench.widgets.eliding import elided

Part = dict[str, Any]
Cell = str | Part

MOST_ROWS = 60
HEAT_MAP_SIDE = 20


def section(title: str, *parts: Part | None, is_closed: bool = False) -> list[Part]:
    """A list, so that a section with nothing in it can be none."""
    shown = [part for part in parts if part]
    return [{"title": title, "parts": shown, "is_closed": is_closed}] if shown else []


def table(rows: Sequence[Sequence[Cell]], header: Sequence[str] = (), total: int | None = None) -> Part | None:
    """`total` is how many rows there are, if `rows` is only the first of them."""
    hidden = (len(rows) if total is None else total) - MOST_ROWS
    shown = [*rows[:MOST_ROWS], *([[f"… {hidden} more"]] if hidden > 0 else [])]
    return {"kind": "table", "header": list(header) or None, "rows": shown} if rows else None


def text(content: str) -> Part | None:
    return {"kind": "text", "text": content} if content else None


def code(content: object) -> Part:
    lines = str(content).rstrip().split("\n")
    shown = [*map(elided, lines[:MOST_ROWS]), *[f"// … {len(lines) - MOST_ROWS} more lines"] * (len(lines) > MOST_ROWS)]
    return {"kind": "code", "text": "\n".join(shown)}


def link(label: str, *, op: int | None = None, stage: int | None = None) -> Part:
    return {"text": label, "op": op, "stage": stage}


def from_finding(parts: Iterable[str | Table]) -> list[Part | None]:
    return [table(p.rows, p.header) if isinstance(p, Table) else code(p) if "\n" in p else text(p) for p in parts]


def heat_map(array: NDArray[Any]) -> Part | None:
    """The last dimension across, the others down. Each tile shows the element of largest magnitude in it."""
    if array.size < 2 or array.dtype.kind in "OS":
        return None
    numbers = (np.abs(array) if array.dtype.kind == "c" else array).astype(float).reshape(-1, array.shape[-1])
    bands = np.array_split(numbers, min(len(numbers), HEAT_MAP_SIDE))
    tiles = [np.array_split(band, min(band.shape[1], HEAT_MAP_SIDE), axis=1) for band in bands]
    peaks = [[float(tile.flat[np.argmax(np.abs(tile))]) for tile in row] for row in tiles]
    largest = max((abs(peak) for row in peaks for peak in row if np.isfinite(peak)), default=0.0)
    rows = [[float(f"{peak:.4g}") if np.isfinite(peak) else str(peak) for peak in row] for row in peaks]
    return {"kind": "heat_map", "rows": rows, "largest": largest}
