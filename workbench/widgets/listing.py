"""A stage as numbered rows, each printed only when it is looked at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, compress, count
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.dialects.tf_executor import Graph, Island
from workbench.dialects.tf_executor.graph_syntax import wrapped_record
from workbench.ir import BlockRecord, Location, OpRecord, ValueRecord, collector_paused
from workbench.ir.locations import short_node_name
from workbench.ir.naming import Names, part_in_naming
from workbench.ir.printer import Printer

Numbers = NDArray[np.int64]

_BITS_OF_AN_ID = 40
_GAP = "\0"
_ROW_BREAK = "\0\n"


class Line(NamedTuple):
    text: str
    """Whole, however long."""
    op: int | None
    values: dict[str, int]
    """The ids of the values that it names."""


class _Rows(Printer):
    """An attribute of an unknown dialect prints as it was written, so not every line break ends a row."""

    def lines(self, op: OpRecord, parent_name: str | None = None) -> list[str]:
        self.parent_name, self.newline = parent_name, _ROW_BREAK
        self.op(op)
        return [line.replace("\n", " ") for line in "".join(self.pieces).split(_ROW_BREAK)]


class _OwnLines(_Rows):
    """Prints one op, leaving a gap where each block's ops would be."""

    def block(self, block: BlockRecord) -> None:
        self.write(_GAP)


class _Outline(_OwnLines):
    """The lines of an op without its names. They tell where its blocks go, and whether a line changed."""

    def __init__(self, *, generic: bool) -> None:
        super().__init__(_NoNames(), generic=generic)

    def argument(self, argument: ValueRecord, location: Location, attributes: str = "") -> str:
        return argument.type.text + attributes


class _NoNames(Names):
    def __init__(self) -> None:
        self.values = self.definitions = self.blocks = defaultdict(str)


class Scope(NamedTuple):
    """Where a row stands."""

    names: Names
    layout: str = ""
    """Equal for scopes in which an op prints alike, but for its names."""
    parent_name: str | None = None
    depth: int = 0
    block_id: int = 0


class Listing:
    """Building it makes no names and no object for a row, as a step has to build one of fifty thousand rows."""

    def __init__(self, root: OpRecord, *, is_generic: bool = False) -> None:
        self.is_generic = is_generic
        self.holders: list[OpRecord] = []
        """For each row, the op that prints it. For `island wraps op`, that is the island."""
        self.shown: list[OpRecord] = []
        """For each row, the op that it shows. For `island wraps op`, that is the wrapped op."""
        self.scopes: list[Scope] = []
        self.later_lines: dict[int, tuple[int, str]] = {}
        """For the rows of an op after its first: which of its lines that is, and its text without names."""
        self.first_lines: dict[int, str] = {}
        """For the first row of an op with regions, its text without names."""
        self.folds: list[tuple[int, int]] = []
        """The row that opens each region, and the one that closes it."""
        self._blocks: dict[int, BlockRecord] = {}
        """For a row that opens a block, that block."""
        self._texts: dict[int, list[str]] = {}
        self._has_graphs = False
        # Unless the module has values of its own, no function's names depend on another's.
        self._names_each_function = not is_generic and not any(op.results for op in root.children)
        with collector_paused():
            self._add([root], Scope(self._names_in(root)))
        self.folds.sort()
        self.op_ids = _ids_of(self.shown)

    def __len__(self) -> int:
        return len(self.holders)

    def _names_in(self, op: OpRecord) -> Names:
        return Names(op, generic=self.is_generic, only_shown=True, lazily=True)

    def _add(self, ops: Sequence[OpRecord], scope: Scope) -> None:
        shown = ops
        if scope.parent_name == Graph.NAME and not self.is_generic:
            self._has_graphs = True
            shown = [wrapped_record(op) or op if op.name == Island.NAME else op for op in ops]
        start = 0
        for at in compress(count(), map(attrgetter("regions"), shown)):
            self._add_rows(ops[start:at], shown[start:at], scope)
            self._add_with_regions(ops[at], shown[at], scope)
            start = at + 1
        self._add_rows(ops[start:], shown[start:], scope)

    def _add_rows(self, ops: Sequence[OpRecord], shown: Sequence[OpRecord], scope: Scope) -> None:
        self.holders += ops
        self.shown += shown
        self.scopes += [scope] * len(ops)

    def _add_with_regions(self, op: OpRecord, shown: OpRecord, scope: Scope) -> None:
        if scope.depth == 1 and self._names_each_function:
            scope = scope._replace(names=self._names_in(op))
        layout = f"{op.name} {scope.depth} {self.is_generic}"
        blocks = iter(shown.blocks)
        for part, text in enumerate(_Outline(generic=self.is_generic).lines(op, scope.parent_name)):
            row = len(self)
            self._add_rows([op], [shown], scope)
            if part:
                self.later_lines[row] = part, text
            else:
                self.first_lines[row] = text
            if text.endswith(_GAP):
                block = self._blocks[row] = next(blocks)
                self._add(block.ops, Scope(scope.names, layout, op.name, scope.depth + 1, block.id))
                self.folds.append((row, len(self)))

    def text(self, row: int) -> str:
        return self.printed(row, self.scopes[row].names, self._texts)

    def printed(self, row: int, names: Names, texts: dict[int, list[str]]) -> str:
        """Return the text of a row with these `names`. `texts` keeps the lines of the ops that were printed so."""
        op, scope = self.holders[row], self.scopes[row]
        part, outline = self.later_lines.get(row, (0, ""))
        if outline == "}":  # Not worth printing a function's signature for.
            return "  " * scope.depth + outline
        if op.id not in texts:  # An op with thousands of operands is worth printing only once.
            lines = _OwnLines(names, generic=self.is_generic).lines(op, scope.parent_name)
            texts[op.id] = [text.removesuffix(_GAP) for text in lines]
        return "  " * scope.depth + texts[op.id][part]

    def all_names(self) -> Names:
        return Names(self.holders[0], generic=self.is_generic, only_shown=True)

    def is_named_like(self, other: Listing) -> bool:
        """Return True only if each value has the same name in `other`, as it has after a pass that edits in place."""
        places = (
            np.array_equal(getattr(self, ids), getattr(other, ids)) for ids in ("keys", "holder_ids", "block_ids")
        )
        if self.is_generic != other.is_generic or not all(places):
            return False
        wrapping = (rows for rows in zip(self.shown, other.shown, strict=True) if rows[0].regions)
        pairs = chain(zip(self.holders, other.holders, strict=True), wrapping)
        return all(own is theirs or part_in_naming(own) == part_in_naming(theirs) for own, theirs in pairs)

    def all_texts(self) -> list[str]:
        return _Rows(self.all_names(), generic=self.is_generic).lines(self.holders[0])

    def op_at(self, row: int) -> int:
        return self.shown[row].id

    def node_at(self, row: int) -> str:
        """Return the name of the graph node that the row's op came from, if the row is that op's first."""
        return "" if row in self.later_lines else short_node_name(self.shown[row].location)

    def line(self, row: int) -> Line:
        text, names = self.text(row), self.scopes[row].names.values
        values = {names[value.id]: value.id for value in self.values_at(row)} if "%" in text else {}
        values |= {name.removesuffix("#0"): value for name, value in values.items() if name.endswith("#0")}
        return Line(text, self.op_at(row), values)

    def values_at(self, row: int) -> Sequence[ValueRecord]:
        """Return the values that a row may name."""
        op, shown = self.holders[row], self.shown[row]
        own = op.results + op.operands if op is shown else op.results + op.operands + shown.operands
        if not shown.regions:
            return own
        # Blocks of one op may give their arguments the same names, so a row has those of the block that it opens.
        opened = self._blocks.get(row)
        return (*(own if row in self.first_lines else ()), *(opened.arguments if opened else ()))

    def rows_by_kind(self) -> dict[str, list[int]]:
        """Return, for an op's name, the first row of each such op."""
        rows = defaultdict(list)
        for row, op in enumerate(self.shown):
            if row and row not in self.later_lines:
                rows[op.name].append(row)
        return rows

    def rows_with(self, query: str) -> list[int]:
        """Return the rows that have `query` in their whole text or in their node's name, in either case."""
        query = query.lower()
        return [row for row, text in enumerate(self._searchable) if query in text]

    @cached_property
    def _searchable(self) -> list[str]:
        with collector_paused():
            return [f"{text}\n{self.node_at(row)}".lower() for row, text in enumerate(self.all_texts())]

    @cached_property
    def block_ids(self) -> Numbers:
        """For each row, the block that has the op that it shows."""
        ids = np.fromiter(map(attrgetter("block_id"), self.scopes), np.int64, len(self))
        wrapped = np.flatnonzero(self.holder_ids != self.op_ids)
        ids[wrapped] = [self.holders[row].regions[0][0].id for row in wrapped.tolist()]
        return ids

    @cached_property
    def holder_ids(self) -> Numbers:
        return _ids_of(self.holders) if self._has_graphs else self.op_ids

    @cached_property
    def keys(self) -> Numbers:
        """What makes a row the same row in another stage. For an op's first row, it is the op's id."""
        keys = self.op_ids.copy()
        for row, (part, _) in self.later_lines.items():
            keys[row] += part << _BITS_OF_AN_ID
        return keys

    def row_of(self, op_id: int) -> int | None:
        # An island that wraps an op shares that op's row.
        rows = np.flatnonzero((self.op_ids == op_id) | (self.holder_ids == op_id))
        return int(rows[0]) if len(rows) else None


def _ids_of(ops: Sequence[OpRecord]) -> Numbers:
    return np.fromiter(map(attrgetter("id"), ops), np.int64, len(ops))
