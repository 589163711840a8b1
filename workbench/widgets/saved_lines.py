"""The lines of all stages, in the form that js/saved_lines.js reads.

Stages share most of their ops, and a big program repeats a few thousand lines with other values. So each distinct line
is saved once, as a template with holes and the ids of the values that fill them. A listing is the numbers of its lines
and the names of its values. Cuts and edits are found once for each template, and their offsets count a hole as one.
"""

from __future__ import annotations

import re
from array import array
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import count, repeat
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from workbench.ir import Location, OpRecord
from workbench.ir.locations import short_node_name
from workbench.ir.naming import Names
from workbench.widgets.edits import HOLE, template_edits
from workbench.widgets.eliding import STRING, cuts_in
from workbench.widgets.listing import Listing

Steps = tuple[list[int], list[int]]

SHORTEST_BLOB = 5000
_MARKED_ID = re.compile("\0%([0-9]+);")
_DEFINED_NAME = re.compile(r"%[^,:]+")
_type_of = attrgetter("type")


class SavedLines:
    def __init__(self) -> None:
        self._templates: dict[str, int] = {}
        self._template_numbers: list[int] = []
        """For each line, its template."""
        self._ids = array("q")
        """Line after line: the id of its op, and then that of the value in each hole."""
        self._starts = array("q", [0])
        """Where each line's ids begin."""
        self._locations: dict[int, Location] = {}
        """By the id of each op."""
        self._latest: dict[Hashable, int] = {}
        """The lines of the listing that was added last, by their records and places."""
        self._naming: tuple[Listing, Names, object] | None = None
        """The last listing that needed names of its own, and those names, also as JSON."""
        self._forms: dict[Hashable, tuple[int, list[int]]] = {}
        """For ops that differ only in their values: their template, and which of a row's values is in each hole."""

    def add(self, listing: Listing) -> tuple[list[int], dict[str, Any]]:
        """Take in the lines of `listing`. Return the number of each, and the listing as JSON."""
        if not (self._naming and listing.is_named_like(self._naming[0])):
            names = listing.all_names()
            self._naming = listing, names, _described_names(names.values)
        _, names, described_names = self._naming
        texts: dict[int, list[str]] = {}
        layouts = map(attrgetter("layout"), listing.scopes)
        keys: list[Hashable] = list(zip(map(id, listing.holders), layouts, strict=True))
        for row, (part, _) in listing.later_lines.items():
            keys[row] = keys[row], part
        lines = list(map(self._latest.get, keys, repeat(-1)))
        for row in [row for row, line in enumerate(lines) if line < 0]:
            lines[row] = self._add_line(listing, row, names, texts)
            if listing.shown[row].successors:  # The names of blocks may change around a branch that does not.
                keys[row] = None
        self._latest = dict(zip(keys, lines, strict=True))
        return lines, {"lines": steps(lines), "names": described_names}

    def _add_line(self, listing: Listing, row: int, names: Names, texts: dict[int, list[str]]) -> int:
        op, holder, values = listing.shown[row], listing.holders[row], listing.values_at(row)
        layout, is_plain = listing.scopes[row].layout, not (op.regions or op.successors)
        key = layout, holder.name, op.name, op.attributes, len(op.operands), len(op.results), *map(_type_of, values)
        if not (is_plain and (form := self._forms.get(key))):
            pieces = _MARKED_ID.split(listing.printed(row, _Holes(names, holder), texts))
            positions = {str(value.id): position for position, value in enumerate(values)}
            template = self._templates.setdefault(HOLE.join(pieces[::2]), len(self._templates))
            form = template, [positions[value] for value in pieces[1::2]]
            if is_plain and len(positions) == len(values):
                self._forms[key] = form
        self._ids.append(op.id)
        for position in form[1]:
            self._ids.append(values[position].id)
        self._starts.append(len(self._ids))
        self._locations.setdefault(op.id, op.location)
        self._template_numbers.append(form[0])
        return len(self._template_numbers) - 1

    def edits(self, old: Sequence[int], new: Sequence[int], edited: Mapping[int, int]) -> dict[str, Any]:
        """Return, for the `edited` rows of two listings with these lines, the edits and the cuts of both sides."""
        templates, kinds = list(self._templates), dict[Hashable, int]()
        spans, numbers, ids, starts = [], [], self._ids, self._starts
        for new_row, old_row in edited.items():
            was, now = old[old_row], new[new_row]
            before, after = ids[starts[was] + 1 : starts[was + 1]], ids[starts[now] + 1 : starts[now + 1]]
            # A value is known by the first hole that has it. Most edits leave the values alone.
            values = () if before == after else tuple(map({0: 0}.setdefault, before + after, count(1)))
            key = self._template_numbers[was], self._template_numbers[now], values
            if key not in kinds:
                kinds[key], both = len(kinds), (templates[key[0]], templates[key[1]])
                found = template_edits(*both, values or 2 * [*range(1, len(before) + 1)])
                spans.append([(own, cuts_in(template, own)) for template, own in zip(both, found, strict=True)])
            numbers.append(kinds[key])
        return {"rows": [steps(list(edited.values())), steps(list(edited))], "kinds": numbers, "spans": spans}

    def describe(self) -> dict[str, Any]:
        """Return the table as JSON. The ids go by template, then hole, then line, where they rise evenly."""
        ids, starts = np.asarray(self._ids), np.asarray(self._starts)
        by_template = np.argsort(self._template_numbers, kind="stable")
        groups = np.split(starts[by_template], np.cumsum(np.bincount(self._template_numbers))[:-1])
        columns = [
            ids[np.add.outer(np.arange(1 + template.count(HOLE)), group)].ravel()
            for template, group in zip(self._templates, groups, strict=True)
        ]
        blobs: dict[str, int] = {}
        return {
            "templates": [_sharing(template, blobs) for template in self._templates],
            "blobs": list(blobs),
            "cuts": list(map(cuts_in, self._templates)),
            "lines": self._template_numbers,
            "ids": steps(np.concatenate(columns)),
        }

    def describe_nodes(self) -> dict[str, Any]:
        """Return the name of each op's node. Ops that were made from one another share theirs."""
        nodes = {location: short_node_name(location) for location in set(self._locations.values())}
        ops, names = sorted(op for op, location in self._locations.items() if nodes[location]), dict[str, int]()
        numbers = [names.setdefault(nodes[self._locations[op]], len(names)) for op in ops]
        return {"ops": steps(ops), "numbers": steps(numbers), "names": list(names)}


class _MarkedIds(dict[int, str]):
    def __missing__(self, value_id: int) -> str:
        return f"\0%{value_id};"


class _Holes(Names):
    """Names for printing `op` that say which value each stands for. That of several results stands for the first."""

    def __init__(self, names: Names, op: OpRecord) -> None:
        self.values, self.blocks = _MarkedIds(), names.blocks
        marks = {names.values[result.id].partition("#")[0]: self.values[result.id] for result in reversed(op.results)}
        self.definitions = {op.id: _DEFINED_NAME.sub(lambda name: marks[name[0]], names.definitions.get(op.id, ""))}


def steps(numbers: ArrayLike) -> Steps:
    """Return the differences between `numbers`, and how often each repeats. Numbers that count up take no room."""
    differences = np.diff(np.asarray(numbers, np.int64), prepend=0)
    starts = np.flatnonzero(np.diff(differences, prepend=differences[:1] - 1))
    return differences[starts].tolist(), np.diff(starts, append=len(differences)).tolist()


def _described_names(names: Mapping[int, str]) -> list[tuple[str, Steps, Steps]]:
    """Return each stem, the values whose names have it, and the number that ends each name, or else -1."""
    stems: dict[str, list[int]] = defaultdict(list)
    for value, name in names.items():
        stem = name.rstrip("0123456789")
        digits = name[len(stem) :]
        if digits >= "1" and len(digits) < 10:  # JavaScript would not spell other digits as they were.
            stems[stem] += value, int(digits)
        else:
            stems[name] += value, -1
    return [(stem, steps(pairs[::2]), steps(pairs[1::2])) for stem, pairs in stems.items()]


def _sharing(template: str, blobs: dict[str, int]) -> str | list[str | int]:
    """Return `template`, or if it is long its pieces, with a number in `blobs` for each long one."""
    if len(template) < SHORTEST_BLOB:
        return template
    pieces = re.split(f"({STRING})", template)
    return [piece if len(piece) < SHORTEST_BLOB else blobs.setdefault(piece, len(blobs)) for piece in pieces]
