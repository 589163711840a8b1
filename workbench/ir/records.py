"""Immutable records of IR. An op keeps its record until it is edited, so snapshots share all else."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from workbench.ir.attributes import Dictionary
from workbench.ir.locations import Location
from workbench.ir.types import Type


class ValueRecord(NamedTuple):
    id: int
    type: Type


class BlockRecord(NamedTuple):
    id: int
    arguments: tuple[ValueRecord, ...]
    argument_locations: tuple[Location, ...]
    ops: tuple[OpRecord, ...]


RegionRecord = tuple[BlockRecord, ...]


class OpRecord(NamedTuple):
    """Compare records with `is`: `==` and `hash` descend through every nested op."""

    id: int
    name: str
    operands: tuple[ValueRecord, ...]
    results: tuple[ValueRecord, ...]
    attributes: Dictionary
    location: Location
    regions: tuple[RegionRecord, ...]
    successors: tuple[int, ...]
    origins: tuple[int, ...]
    """Ids of the ops that this one was made from."""

    @property
    def body(self) -> BlockRecord:
        return self.regions[0][0]

    @property
    def children(self) -> list[OpRecord]:
        return [op for region in self.regions for block in region for op in block.ops]

    def walk(self, *names: str) -> Iterator[OpRecord]:
        """The ops nested in this one, in the order in which they print; with `names`, only those."""
        pending = self.children[::-1]
        while pending:
            op = pending.pop()
            if not names or op.name in names:
                yield op
            if op.regions:
                pending += op.children[::-1]

    def __repr__(self) -> str:
        return f"<{self.name} #{self.id}>"
