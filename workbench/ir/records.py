"""Immutable records of IR. An op keeps its record until it is edited, so snapshots share all else."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from workbench.ir.attributes import Dictionary
from workbench.ir.locations import Location
from workbench.ir.types import Type

new_record = tuple.__new__
"""Takes a NamedTuple class and its fields, at half the cost of calling the class."""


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
    def blocks(self) -> Sequence[BlockRecord]:
        return self.regions[0] if len(self.regions) == 1 else [block for region in self.regions for block in region]

    @property
    def children(self) -> list[OpRecord]:
        return [op for region in self.regions for block in region for op in block.ops]

    def with_children(self, children: Iterable[OpRecord]) -> OpRecord:
        """This record, which has one block, with other ops in it."""
        return self._replace(regions=((self.body._replace(ops=tuple(children)),),))

    def map_children(self, change: Callable[[OpRecord], OpRecord]) -> OpRecord:
        """This record with what `change` makes of each op directly inside it."""
        regions = [[block._replace(ops=tuple(map(change, block.ops))) for block in region] for region in self.regions]
        return self._replace(regions=tuple(map(tuple, regions)))

    def walk(self, *names: str) -> Iterator[OpRecord]:
        """The ops nested in this one, in the order in which they print; with `names`, only those."""
        found: list[OpRecord] = []
        _collect(self.regions, names, found)
        return iter(found)

    def __repr__(self) -> str:
        return f"<{self.name} #{self.id}>"


def _collect(regions: tuple[RegionRecord, ...], names: tuple[str, ...], found: list[OpRecord]) -> None:
    for region in regions:
        for block in region:
            for op in block.ops:
                if not names or op.name in names:
                    found.append(op)
                if op.regions:
                    _collect(op.regions, names, found)
