"""The lines of all stages, in the form that js/saved_lines.js reads.

Stages share most of their ops, and a big program repeats a few thousand lines with other values. So each distinct line
is saved once, as a template with holes and the ids of the values that fill them. A listing is the numbers of its lines
and the names of its values. Cuts and edits are found once for each template, and their offsets count a hole as one.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from workbench.ir import OpRecord
from workbench.ir.naming import Names
from workbench.widgets.edits import HOLE, template_edits
from workbench.widgets.eliding import STRING, cuts_in
from workbench.widgets.listing import Listing

SHORTEST_BLOB = 5000
_MARKED_ID = re.compile("\0%([0-9]+);")
_DEFINED_NAME = re.compile(r"%[^,:]+")
_LAST_NUMBER = re.compile(r"([1-9][0-9]{0,8}|0|)\n")


class SavedLines:
    def __init__(self) -> None:
        self._templates: dict[str, int] = {}
        self._template_numbers: list[int] = []
        """For each line, its template."""
        self._ids: list[tuple[int, ...]] = []
        """For each line, the id of its op, and then that of the value in each hole."""
        self._nodes: dict[int, str] = {}
        self._latest: dict[Hashable, int] = {}
        """The lines of the listing that was added last, by their records and places."""
        self._forms: dict[Hashable, tuple[int, list[int]]] = {}
        """For ops that differ only in their values: their template, and which of a row's values is in each hole."""

    def add(self, listing: Listing) -> tuple[list[int], dict[str, Any]]:
        """Take in the lines of `listing`. Return the number of each, and the listing as JSON."""
        names = listing.all_names()
        earlier, self._latest, lines = self._latest, {}, []
        texts: dict[int, list[str]] = {}
        for row, (op, scope) in enumerate(zip(listing.holders, listing.scopes, strict=True)):
            part = listing.later_lines[row][0] if row in listing.later_lines else 0
            key = id(op), part, scope.depth, scope.parent_name, listing.is_generic
            # The names of blocks are no holes, and may change around a branch that does not.
            if (line := earlier.get(key)) is None or op.successors:
                line = len(self._ids)
                self._add_line(listing, row, names, texts)
            self._latest[key] = line
            lines.append(line)
        return lines, {"lines": steps(lines), **_described_names(names.values)}

    def _add_line(self, listing: Listing, row: int, names: Names, texts: dict[int, list[str]]) -> None:
        op, scope, values = listing.shown[row], listing.scopes[row], listing.values_at(row)
        ids, types = zip(*values, strict=True) if values else ((), ())
        is_plain = not (op.regions or op.successors)
        holder = listing.holders[row]
        kind = op.name, op.attributes, types, len(op.operands), len(op.results), holder.name
        key = kind, scope.depth, scope.parent_name, listing.is_generic
        if not (is_plain and (form := self._forms.get(key))):
            pieces = _MARKED_ID.split(listing.printed(row, _Holes(names, holder), texts))
            positions = {str(value): position for position, value in enumerate(ids)}
            template = self._templates.setdefault(HOLE.join(pieces[::2]), len(self._templates))
            form = template, [positions[value] for value in pieces[1::2]]
            if is_plain and len(positions) == len(ids):
                self._forms[key] = form
        self._template_numbers.append(form[0])
        self._ids.append((op.id, *map(ids.__getitem__, form[1])))
        if op.id not in self._nodes:
            self._nodes[op.id] = listing.node_at(row)

    def edits(self, old: Sequence[int], new: Sequence[int], edited: Mapping[int, int]) -> dict[str, Any]:
        """Return, for the `edited` rows of two listings with these lines, the edits and the cuts of both sides."""
        templates, kinds = list(self._templates), dict[Hashable, int]()
        spans, numbers = [], []
        for new_row, old_row in edited.items():
            was, now = old[old_row], new[new_row]
            values = self._ids[was][1:] + self._ids[now][1:]
            first_holes = tuple(map({0: 0}.setdefault, values, count(1)))
            key = self._template_numbers[was], self._template_numbers[now], first_holes
            if key not in kinds:
                kinds[key], both = len(kinds), (templates[key[0]], templates[key[1]])
                found = template_edits(*both, values)
                spans.append([(own, cuts_in(template, own)) for template, own in zip(both, found, strict=True)])
            numbers.append(kinds[key])
        return {"rows": [steps(list(edited.values())), steps(list(edited))], "kinds": numbers, "spans": spans}

    def describe(self) -> dict[str, Any]:
        """Return the table as JSON. The ids go by template, then hole, then line, where they rise evenly."""
        groups: list[list[tuple[int, ...]]] = [[] for _ in self._templates]
        for template, ids in zip(self._template_numbers, self._ids, strict=True):
            groups[template].append(ids)
        blobs: dict[str, int] = {}
        return {
            "templates": [_sharing(template, blobs) for template in self._templates],
            "blobs": list(blobs),
            "cuts": list(map(cuts_in, self._templates)),
            "lines": self._template_numbers,
            "ids": steps(np.concatenate([np.array(group).T.ravel() for group in groups])),
        }

    def describe_nodes(self) -> dict[str, Any]:
        """Return the name of each op's node. Ops that were made from one another share theirs."""
        ops, names = sorted(op for op, name in self._nodes.items() if name), dict[str, int]()
        numbers = [names.setdefault(self._nodes[op], len(names)) for op in ops]
        return {"ops": steps(ops), "numbers": steps(numbers), "names": list(names)}


class _MarkedIds(dict[int, str]):
    def __missing__(self, value_id: int) -> str:
        return f"\0%{value_id};"


class _Holes(Names):
    """Names for printing `op` that say which value each stands for. That of several results stands for the first."""

    def __init__(self, names: Names, op: OpRecord) -> None:
        self.values, self.blocks = _MarkedIds(), names.blocks
        marks = {names.values[result.id].removesuffix("#0"): self.values[result.id] for result in op.results}
        self.definitions = {op.id: _DEFINED_NAME.sub(lambda name: marks[name[0]], names.definitions.get(op.id, ""))}


def steps(numbers: ArrayLike) -> list[int]:
    """Return the differences between `numbers`. Of numbers that count up, they compress to almost nothing."""
    differences: list[int] = np.diff(np.asarray(numbers, np.int64), prepend=0).tolist()
    return differences


def _described_names(names: Mapping[int, str]) -> dict[str, Any]:
    """Return the names of values as stems and numbers, sorted by stem. A name that ends in no number has -1."""
    pieces = _LAST_NUMBER.split("\n".join([*names.values(), ""]))
    stems: dict[str, int] = {}
    kinds = np.array([stems.setdefault(stem, len(stems)) for stem in pieces[:-1:2]], np.int64)
    order, numbers = np.argsort(kinds, kind="stable"), np.array([int(number or -1) for number in pieces[1::2]])
    return {
        "stems": list(zip(stems, np.bincount(kinds).tolist(), strict=True)),
        "values": steps(np.array(list(names))[order]),
        "numbers": steps(numbers[order]),
    }


def _sharing(template: str, blobs: dict[str, int]) -> str | list[str | int]:
    """Return `template`, or if it is long its pieces, with a number in `blobs` for each long one."""
    if len(template) < SHORTEST_BLOB:
        return template
    pieces = re.split(f"({STRING})", template)
    return [piece if len(piece) < SHORTEST_BLOB else blobs.setdefault(piece, len(blobs)) for piece in pieces]
