"""The rows of a snapshot of MLIR, each printed only when it is looked at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import compress, count
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.dialects.tf_executor import Graph, Island
from workbench.dialects.tf_executor.graph_syntax import wrapped_record
from workbench.ir import BlockRecord, Location, OpRecord, ValueRecord, collector_paused, node_name
from workbench.ir.naming import Names
from workbench.ir.printer import Printer, print_op
from workbench.widgets.listing import Line, Listing

Numbers = NDArray[np.int64]

_BITS_OF_AN_ID = 40
_GAP = "\0"


class _OwnLines(Printer):
    """Prints one op, leaving a gap where each block's ops would be."""

    def lines(self, op: OpRecord, parent_name: str | None) -> list[str]:
        self.parent_name = parent_name
        self.op(op)
        return "".join(self.pieces).split("\n")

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


class _Scope(NamedTuple):
    """Where a row stands."""

    names: Names
    parent_name: str | None = None
    depth: int = 0


class MlirListing(Listing):
    """Building it makes no names and no object for a row, as a step has to build one of fifty thousand rows."""

    def __init__(self, root: OpRecord, *, is_generic: bool = False) -> None:
        self.is_generic = is_generic
        self.holders: list[OpRecord] = []
        """For each row, the op that prints it. For `island wraps op`, that is the island."""
        self.later_lines: dict[int, tuple[int, str]] = {}
        """For the rows of an op after its first: which of its lines that is, and its text without names."""
        self.first_lines: dict[int, str] = {}
        """For the first row of an op with regions, its text without names."""
        self.folds = []
        self._shown: list[OpRecord] = []
        self._scopes: list[_Scope] = []
        self._blocks: dict[int, BlockRecord] = {}
        """For a row that opens a block, that block."""
        self._texts: dict[int, list[str]] = {}
        self._has_graphs = False
        # Unless the module has values of its own, no function's names depend on another's.
        self._names_each_function = not is_generic and not any(op.results for op in root.children)
        with collector_paused():
            self._add([root], _Scope(self._names_in(root)))
        self.folds.sort()
        self.op_ids = _ids_of(self._shown)

    def __len__(self) -> int:
        return len(self.holders)

    def _names_in(self, op: OpRecord) -> Names:
        return Names(op, generic=self.is_generic, only_shown=True, lazily=True)

    def _add(self, ops: Sequence[OpRecord], scope: _Scope) -> None:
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

    def _add_rows(self, ops: Sequence[OpRecord], shown: Sequence[OpRecord], scope: _Scope) -> None:
        self.holders += ops
        self._shown += shown
        self._scopes += [scope] * len(ops)

    def _add_with_regions(self, op: OpRecord, shown: OpRecord, scope: _Scope) -> None:
        if scope.depth == 1 and self._names_each_function:
            scope = scope._replace(names=self._names_in(op))
        blocks = iter([block for region in shown.regions for block in region])
        for part, text in enumerate(_Outline(generic=self.is_generic).lines(op, scope.parent_name)):
            row = len(self)
            self._add_rows([op], [shown], scope)
            if part:
                self.later_lines[row] = part, text
            else:
                self.first_lines[row] = text
            if text.endswith(_GAP):
                block = self._blocks[row] = next(blocks)
                self._add(block.ops, _Scope(scope.names, op.name, scope.depth + 1))
                self.folds.append((row, len(self)))

    def text(self, row: int) -> str:
        op, (names, parent_name, depth) = self.holders[row], self._scopes[row]
        part, outline = self.later_lines.get(row, (0, ""))
        if outline == "}":  # Not worth printing a function's signature for.
            return "  " * depth + outline
        if op.id not in self._texts:  # An op with thousands of operands is worth printing only once.
            lines = _OwnLines(names, generic=self.is_generic).lines(op, parent_name)
            self._texts[op.id] = [text.removesuffix(_GAP) for text in lines]
        return "  " * depth + self._texts[op.id][part]

    def whole_text(self) -> str:
        return print_op(self.holders[0], generic=self.is_generic).removesuffix("\n")

    def op_at(self, row: int) -> int:
        return self._shown[row].id

    def node_at(self, row: int) -> str:
        return "" if row in self.later_lines else (node_name(self._shown[row].location) or "").partition("@")[0]

    def line(self, row: int) -> Line:
        text, names = self.text(row), self._scopes[row].names.values
        values = {names[value.id]: value.id for value in self._values_at(row)} if "%" in text else {}
        values |= {name.removesuffix("#0"): value for name, value in values.items() if name.endswith("#0")}
        return Line(text, self.op_at(row), values)

    def identities_at(self, row: int) -> list[int]:
        return [value.id for value in self._values_at(row)]

    def _values_at(self, row: int) -> Sequence[ValueRecord]:
        """Return the values that a row may name."""
        op, shown = self.holders[row], self._shown[row]
        if row not in self.first_lines and row not in self.later_lines:
            return (*shown.operands, *op.operands, *op.results)
        # Blocks of one op may give their arguments the same names, so a row has those of the block that it opens.
        opened = self._blocks.get(row)
        own = (*shown.operands, *op.operands, *op.results) if row in self.first_lines else ()
        return (*own, *(opened.arguments if opened else ()))

    def rows_by_kind(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, op in enumerate(self._shown):
            if row and row not in self.later_lines:
                rows[op.name].append(row)
        return rows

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
