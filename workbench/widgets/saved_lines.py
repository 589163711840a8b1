"""The lines of a stage in the form that js/saved_lines.js reads.

A big program repeats a few thousand lines with other value numbers. So a line is saved as a template with holes and the
numbers that fill them, and its cuts and edits are found once for each template. Their offsets count a hole as one.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from workbench.widgets.edits import edits
from workbench.widgets.eliding import STRING, Span, cuts_in
from workbench.widgets.listing import Listing

HOLE = "\x01"
SHORTEST_BLOB = 5000
_NUMBERED_NAME = re.compile(r"(%[A-Za-z_.-]*+)([1-9][0-9]{0,8}|0)")


class SavedLines:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        pieces = _NUMBERED_NAME.split(listing.whole_text())
        self._numbers = np.fromiter(map(int, pieces[2::3]), np.int64)
        pieces[2::3] = HOLE * len(self._numbers)
        templates: dict[str, int] = {}
        self.rows = [templates.setdefault(line, len(templates)) for line in "".join(pieces).split("\n")]
        """For each row, the number of its template."""
        self.templates = list(templates)

    def describe(self, blobs: dict[str, int]) -> dict[str, Any]:
        """Return the listing as JSON, adding its long strings to `blobs`.

        The numbers go by template, then hole, then row, where they rise evenly.
        """
        holes = np.array([template.count(HOLE) for template in self.templates])
        in_rows = holes[self.rows]
        within_row = np.arange(len(self._numbers)) - np.repeat(np.cumsum(in_rows) - in_rows, in_rows)
        slots = np.repeat((np.cumsum(holes) - holes)[self.rows], in_rows) + within_row
        return {
            "templates": [_sharing(template, blobs) for template in self.templates],
            "cuts": [cuts_in(template) for template in self.templates],
            "rows": self.rows,
            "numbers": steps(self._numbers[np.argsort(slots, kind="stable")]),
            "ops": steps([self.listing.op_at(row) or 0 for row in range(len(self.rows))]),
        }


def saved_edits(old: SavedLines, new: SavedLines, edited: Mapping[int, int]) -> dict[str, Any]:
    """Return, for the `edited` rows of the two listings, the edits and the cuts of both their lines."""
    kinds: dict[Hashable, int] = {}
    spans, numbers = [], []
    for new_row, old_row in edited.items():
        identities: dict[Hashable, int] = {}
        named = (*old.listing.identities_at(old_row), *new.listing.identities_at(new_row))
        key = old.rows[old_row], new.rows[new_row], *[identities.setdefault(one, len(identities)) for one in named]
        if key not in kinds:
            kinds[key] = len(kinds)
            lines = old.listing.line(old_row), new.listing.line(new_row)
            found = [_in_template(line.text, own) for line, own in zip(lines, edits(*lines), strict=True)]
            templates = old.templates[old.rows[old_row]], new.templates[new.rows[new_row]]
            spans.append([(own, cuts_in(template, own)) for template, own in zip(templates, found, strict=True)])
        numbers.append(kinds[key])
    return {"rows": [steps(list(edited.values())), steps(list(edited))], "kinds": numbers, "spans": spans}


def steps(numbers: ArrayLike) -> list[int]:
    """Return the differences between `numbers`. Of numbers that count up, they compress to almost nothing."""
    differences: list[int] = np.diff(np.asarray(numbers, np.int64), prepend=0).tolist()
    return differences


def _sharing(template: str, blobs: dict[str, int]) -> str | list[str | int]:
    """Return `template`, or if it is long its pieces, with a number in `blobs` for each long one."""
    if len(template) < SHORTEST_BLOB:
        return template
    pieces = re.split(f"({STRING})", template)
    return [piece if len(piece) < SHORTEST_BLOB else blobs.setdefault(piece, len(blobs)) for piece in pieces]


def _in_template(text: str, spans: Sequence[Span]) -> list[Span]:
    numbers = [found.span(2) for found in _NUMBERED_NAME.finditer(text)]
    shifts = [0, *accumulate(end - start - 1 for start, end in numbers)]

    def moved(offset: int) -> int:
        before = bisect_left(numbers, (offset, 0))
        return max(offset, numbers[before - 1][1] if before else 0) - shifts[before]

    return [(moved(start), moved(end)) for start, end in spans]
