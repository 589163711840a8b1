"""Telling, in any stage, which op of the input an op with chance or outside effects stands for."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from workbench.dialects.tf.execution import COMPILE
from workbench.ir import Location, Op, OpRecord, WorkbenchError, node_name
from workbench.ir.locations import FileLocation, walk_location
from workbench.runtime import device_programs
from workbench.stages import Stage
from workbench.stages.hlo import HloStage


def _place_of(location: Location) -> Hashable:
    """Return what inlining leaves of `location`: the node's name, or else the innermost position. None if unknown."""
    positions = (part for part in walk_location(location) if isinstance(part, FileLocation))
    return node_name(location) or next(positions, None)


class Identities:
    """Numbers the ops whose names `is_tracked` accepts. An op's copies and replacements have its number.

    Lineage decides. A stage that was edited as text or dumped has none, so there the location does, or else the order.
    """

    def __init__(self, is_tracked: Callable[[str], bool]) -> None:
        self._is_tracked = is_tracked
        self._by_id: dict[int, int] = {}
        self._by_place: defaultdict[Hashable, set[int]] = defaultdict(set)
        self._tracked: dict[Stage | None, list[OpRecord]] = {None: []}
        self._count = 0

    def __getitem__(self, op: Op | OpRecord) -> int:
        """An op of no stage that was learnt, as in a program that a run compiles by itself, has the number -1."""
        return self._by_id.get(op.id, -1)

    def learn(self, stage: Stage) -> list[OpRecord]:
        """Number the ops of `stage` and of the device programs in it, and return them."""
        for step in stage.path:
            if step not in self._tracked:
                earlier = self._tracked[step.previous]
                is_worth_a_walk = bool(earlier) or step.previous is None
                self._tracked[step] = list(self._ops_of(step)) if is_worth_a_walk else []
                self._number(self._tracked[step], earlier)
        return self._tracked[stage]

    def _ops_of(self, stage: Stage) -> Iterator[OpRecord]:
        if isinstance(stage, HloStage):
            return
        records = [stage.record]
        if any(stage.record.walk(COMPILE)):
            try:
                records += [stage.embedded(program) for program in device_programs(stage.module)]
            except WorkbenchError:
                return  # It cannot run either, and the run says why.
        yield from (op for record in records for op in record.walk() if self._is_tracked(op.name))

    def _number(self, ops: Sequence[OpRecord], earlier: Sequence[OpRecord]) -> None:
        for op in ops if earlier else ():
            by_lineage = [self._by_id[origin] for origin in (op.id, *op.origins) if origin in self._by_id]
            by_place = self._by_place[_place_of(op.location), op.name]
            if by_lineage or len(by_place) == 1:
                self._by_id[op.id] = by_lineage[0] if by_lineage else min(by_place)
        # A function stays beside its copy in a compile op for a while, so a number may be there twice.
        missing = Counter(self[op] for op in earlier) - Counter(self[op] for op in ops)
        vanished: list[OpRecord] = []
        for op in reversed(earlier):
            missing[self[op]] -= 1
            if missing[self[op]] >= 0:
                vanished.insert(0, op)
        for op in ops:
            if op.id not in self._by_id:
                namesake = next((index for index, other in enumerate(vanished) if other.name == op.name), None)
                self._count += 1
                self._by_id[op.id] = self._count if namesake is None else self[vanished.pop(namesake)]
            if (place := _place_of(op.location)) is not None:
                self._by_place[place, op.name].add(self[op])
