"""A stage as numbered lines, each printed only when it is looked at."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

from workbench.dialects.tf_executor import Island
from workbench.dialects.tf_executor.graph_syntax import wrapped_record
from workbench.ir import BlockRecord, OpRecord, collector_paused
from workbench.ir.naming import Names
from workbench.ir.printer import Printer
from workbench.stages import BaseStage, HloStage, Stage
from workbench.stages.index import defined_by

LONGEST_LINE = 1200
MOST_VALUES = 100
_LONG_STRING = re.compile(r'"((?:[^"\\]|\\[0-9A-F]{2}|\\.){24})((?:[^"\\]++|\\.)*+)"|"(?:[^"\\]|\\.)*+"')
_LONG_LIST = re.compile(r"(dense<\[.{48}[^,]*,)[^>]{24,}")
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%?([\w.-]+) = ")


class Line(NamedTuple):
    text: str
    op: int | None
    values: dict[str, int]
    """The ids of the values that it names."""


class Listing:
    """Rows, and for each the op that it shows."""

    keys: Sequence[Hashable]
    """What makes a row the same row in another stage."""
    folds: list[tuple[int, int]]
    """The row that opens each region, and the one that closes it."""

    def line(self, row: int) -> Line:
        raise NotImplementedError

    def row_of(self, op_id: int) -> int | None:
        raise NotImplementedError

    def rows_with(self, query: str) -> set[int]:
        query = query.lower()
        return {row for row, text in enumerate(self._searchable) if query in text}

    @cached_property
    def _searchable(self) -> list[str]:
        with collector_paused():
            return [self.line(row).text.lower() for row in range(len(self.keys))]


def listing_of(stage: BaseStage, names: Callable[[Stage], Names] | None = None) -> Listing:
    if isinstance(stage, HloStage):
        return HloListing(stage)
    assert isinstance(stage, Stage)
    return MlirListing(stage.record, (names or names_of)(stage), is_generic=not stage.is_valid)


def names_of(stage: Stage) -> Names:
    with collector_paused():
        return Names(stage.record, generic=not stage.is_valid, only_shown=True)


def elided(text: str) -> str:
    """`text` without the bulk of its blobs and constants, which the inspector has."""
    if len(text) > 120:
        text = _LONG_LIST.sub(r"\1 …]", _LONG_STRING.sub(_shortened, text))
    return text if len(text) <= LONGEST_LINE else f"{text[: LONGEST_LINE - 200]} … {text[-200:]}"


def _shortened(string: re.Match[str]) -> str:
    is_long = len(string[2] or "") > (8 if "\\" in string[0] or string[0].startswith('"0x') else 72)
    return f'"{string[1]}…"' if is_long else string[0]


class _OwnLines(Printer):
    """Prints one op, leaving a gap where each block's ops would be."""

    def block(self, block: BlockRecord) -> None:
        self.write("\0")


class MlirListing(Listing):
    def __init__(self, root: OpRecord, names: Names, *, is_generic: bool = False) -> None:
        self.is_generic = is_generic
        self.holders: list[OpRecord] = []
        """For each row, the op that prints it. For `island wraps op`, that is the island."""
        self.keys: list[int | tuple[int, int]] = []
        self.folds = []
        self._arounds: list[tuple[str, ...]] = []
        self._own_lines: dict[int, str] = {}
        self._names = names
        with collector_paused():
            self._add([root], ())
        self.folds.sort()

    def _add(self, ops: Sequence[OpRecord], around: tuple[str, ...]) -> None:
        holders, keys, arounds = self.holders, self.keys, self._arounds
        for op in ops:
            shown = op if self.is_generic or op.name != Island.NAME else wrapped_record(op) or op
            if shown.regions:
                self._add_with_regions(op, shown, around)
            else:
                holders.append(op)
                keys.append(shown.id)
                arounds.append(around)

    def _add_with_regions(self, op: OpRecord, shown: OpRecord, around: tuple[str, ...]) -> None:
        blocks = iter([block for region in shown.regions for block in region])
        for part, text in enumerate(self._printed(op, around).split("\n")):
            self._own_lines[len(self.keys)] = text.rstrip("\0")
            self.holders.append(op)
            self.keys.append((shown.id, part) if part else shown.id)
            self._arounds.append(around)
            if text.endswith("\0"):
                start = len(self.keys) - 1
                self._add(next(blocks).ops, (*around, op.name))
                self.folds.append((start, len(self.keys)))

    def _printed(self, op: OpRecord, around: tuple[str, ...]) -> str:
        printer = _OwnLines(self._names, generic=self.is_generic)
        printer.parent_name = around[-1] if around else None
        printer.op(op)
        return "".join(printer.pieces)

    def op_id(self, row: int) -> int:
        key = self.keys[row]
        return key if isinstance(key, int) else key[0]

    def line(self, row: int) -> Line:
        op, around = self.holders[row], self._arounds[row]
        whole = self._own_lines.get(row) or self._printed(op, around)
        if len(whole) > LONGEST_LINE:  # An op with thousands of operands is worth printing only once.
            whole = self._own_lines[row] = elided(whole)
        text = "  " * len(around) + (whole if "…" in whole else elided(whole))
        wrapped_operands = op.body.ops[0].operands if self.op_id(row) != op.id else ()
        mentioned = (*wrapped_operands[:MOST_VALUES], *op.operands[:MOST_VALUES], *defined_by(op)[:MOST_VALUES])
        values = {self._names.values[value.id]: value.id for value in mentioned}
        values |= {name.removesuffix("#0"): value for name, value in values.items() if name.endswith("#0")}
        return Line(text, self.op_id(row), {name: value for name, value in values.items() if name in text})

    @cached_property
    def rows_by_key(self) -> dict[Hashable, int]:
        return dict(zip(self.keys, range(len(self.keys)), strict=True))

    def row_of(self, op_id: int) -> int | None:
        if (row := self.rows_by_key.get(op_id)) is not None:
            return row
        # An island that wraps an op has no row of its own.
        return next((row for row, holder in enumerate(self.holders) if holder.id == op_id), None)


class HloListing(Listing):
    def __init__(self, stage: HloStage) -> None:
        self.keys: list[str] = stage.hlo.splitlines()
        self._origins = stage.origins
        opened = [row for row, text in enumerate(self.keys) if text.endswith("{")]
        closed = [row for row, text in enumerate(self.keys) if text.startswith("}")]
        self.folds = list(zip(opened, closed, strict=False))

    def _ops(self, row: int) -> tuple[int, ...]:
        instruction = _INSTRUCTION.match(self.keys[row])
        return self._origins.get(instruction[1], ()) if instruction else ()

    def line(self, row: int) -> Line:
        return Line(elided(self.keys[row]), next(iter(self._ops(row)), None), {})

    def row_of(self, op_id: int) -> int | None:
        return next((row for row in reversed(range(len(self.keys))) if op_id in self._ops(row)), None)
