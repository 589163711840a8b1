"""Following an op from stage to stage, through the passes that replace it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

from workbench.dialects.hlo import instruction_name
from workbench.ir import OpRecord
from workbench.stages.hlo import HloStage
from workbench.stages.stage import Stage

Happening = Literal["input", "made", "copied", "changed", "moved", "erased", "noted", "exported"]


@dataclass(frozen=True)
class Event:
    """Something that a pass did to an op."""

    stage: Stage
    what: Happening
    op_id: int
    op_name: str
    """For an HLO instruction, its own name, such as `add.3`."""
    reasons: tuple[str, ...] = ()
    destination: str = ""
    """The op or function that it moved into."""


class _Births:
    """The ops that first appear in a stage, with the earlier ops that they descend from."""

    def __init__(self, stage: Stage) -> None:
        self.ops = stage.diff.added if stage.before else {op.id: op for op in stage.record.walk()}
        self.parents: dict[int, tuple[int, ...]] = {}
        self.children: dict[int, list[int]] = {}
        if stage.previous is None:
            return
        journal = stage.journal
        replaced: dict[int, list[int]] = {}
        for old, new_ops in journal.replaced_by.items():
            for new in new_ops:
                replaced.setdefault(new, []).append(old)
        for op in self.ops.values():
            pending, found = list(op.origins or replaced.get(op.id, ())), []
            for origin in pending:
                # An op that the same pass made stands for its own origins.
                sooner = self.ops[origin].origins if origin in self.ops else journal.origins_of_erased.get(origin)
                if sooner and origin not in stage.diff.removed:
                    pending += sooner
                else:
                    found.append(origin)
            self.parents[op.id] = tuple(dict.fromkeys(found))
            for parent in self.parents[op.id]:
                self.children.setdefault(parent, []).append(op.id)


_births: WeakKeyDictionary[Stage, _Births] = WeakKeyDictionary()


def births(stage: Stage) -> _Births:
    if stage not in _births:
        _births[stage] = _Births(stage)
    return _births[stage]


def ancestors(op_id: int, stage: Stage) -> dict[int, Stage | None]:
    """The op, then the ops that it was made from, nearest first; each of those with the stage that used it."""
    found: dict[int, Stage | None] = {op_id: None}
    for earlier in reversed(stage.path):
        if earlier.previous and not earlier.is_idle:
            parents = births(earlier).parents
            found |= {parent: earlier for known in found for parent in parents.get(known, ()) if parent not in found}
    return found


def descendants(op_id: int, stages: Iterable[Stage]) -> list[int]:
    """The op, then the ops that `stages` made from it or put in its place, nearest first."""
    found = {op_id: None}
    for stage in stages:
        if not stage.is_idle:
            heirs = [heir for known in found for heir in _heirs(known, stage)]
            found.update(dict.fromkeys(heirs))
    return list(found)


def _heirs(op_id: int, stage: Stage) -> Sequence[int]:
    born = births(stage)
    made = born.children.get(op_id, [])
    if op_id in stage.diff.removed:
        # Casts and launches that came along do not take the op's place, so the ops that got its uses come first.
        successors = stage.journal.replaced_by.get(op_id, ())
        return [*(heir for heir in successors if heir in made), *made] or successors[:1]
    # What is only built around a surviving op, such as a cluster, is not made of it; a copy is.
    return [heir for heir in made if stage.before is None or op_id in stage.journal.copied]


def relatives(op_id: int, start: Stage, goal: Stage) -> list[int]:
    """The ids under which the op of `start` may appear in `goal`, best first."""
    here, there = start.path, goal.path
    shared = sum(a is b for a, b in zip(here, there, strict=False))
    earlier = list(ancestors(op_id, start)) if len(here) > shared else [op_id]
    return list(dict.fromkeys(later for known in earlier for later in descendants(known, there[shared:])))


def following(stage: Stage, stages: Iterable[Stage]) -> list[Stage]:
    """Those of `stages`, which are in order, that were made from `stage`."""
    found = {stage: None}
    for other in stages:
        if other.previous in found:
            found[other] = None
    return list(found)[1:]


def history(op_id: int, stage: Stage, stages: Sequence[Stage]) -> list[Event]:
    """What happened, over `stages`, to the op of `stage`, to those it came from and to those made from it."""
    later = following(stage, stages)
    family = dict(reversed(ancestors(op_id, stage).items())) | dict.fromkeys(descendants(op_id, later))
    names: dict[int, str] = {}
    events: list[Event] = []
    for other in stages:
        if other.journal.reasons or not other.is_idle:
            events += _events(other, family, names)
            family = {member: last for member, last in family.items() if last is not other}
    return events


def _events(stage: Stage, family: Collection[int], names: dict[int, str]) -> Iterator[Event]:
    for op_id in sorted(family) if isinstance(stage, HloStage) else family:
        what, op = _happening(op_id, stage)
        if op is not None:
            names[op_id] = instruction_name(op) or op.name
        reasons = stage.journal.reasons.get(op_id, ())
        if op_id in names and (op is not None or reasons):
            yield Event(stage, what, op_id, names[op_id], reasons, _destination(op_id, what, stage))


def _destination(op_id: int, what: Happening, stage: Stage) -> str:
    parent = stage.diff.new_parents.get(op_id)
    if what == "made" and isinstance(stage, HloStage):  # XLA makes a copy for each fusion that needs the value.
        parent = stage.fusions.get(op_id)
    if parent is None:
        return ""
    symbol = parent.attributes.get("sym_name")
    return f"@{symbol}" if symbol else instruction_name(parent) or parent.name


def _happening(op_id: int, stage: Stage) -> tuple[Happening, OpRecord | None]:
    diff = stage.diff
    if not stage.is_idle and (born := births(stage).ops.get(op_id)):
        if stage.before or not stage.previous:
            return "made" if stage.before else "input", born
        return "exported" if isinstance(stage, HloStage) else "copied", born
    if op_id in diff.removed:
        return "erased", diff.removed[op_id]
    if op_id in diff.moved:
        return "moved", diff.moved[op_id]
    if op_id in diff.changed:
        return "changed", diff.changed[op_id][1]
    return "noted", None
