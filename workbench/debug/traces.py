"""Comparing two traces. Their ops have no identity in common, so this goes by text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rapidfuzz.distance import Indel

from workbench.debug.tables import Finding, Table
from workbench.stages import Compilation, Stage
from workbench.stages.text_diff import matching_lines

MOST_LINES = 40


@dataclass(frozen=True)
class Pair:
    """Stages of the same pass, or one stage that the other trace lacks."""

    ours: Stage | None
    theirs: Stage | None
    is_same: bool


@dataclass(frozen=True, repr=False)
class Comparison(Finding):
    pairs: Sequence[Pair]

    @property
    def first_difference(self) -> Pair | None:
        """The first pass that both traces run, and after which their IR differs."""
        return next((pair for pair in self.pairs if pair.ours and pair.theirs and not pair.is_same), None)

    @property
    def parting_pass(self) -> str | None:
        """The name of the pass at which the traces part; None if they never do.

        That is the pass of `first_difference`, unless one that only one trace ran had changed the IR just before.
        """
        one_sided = None
        for pair in self.pairs:
            if pair.ours and pair.theirs:
                if not pair.is_same:
                    return one_sided or pair.ours.name
                one_sided = None
            elif (stage := pair.ours or pair.theirs) and not stage.is_idle:
                one_sided = one_sided or stage.name
        return one_sided

    def parts(self) -> Sequence[str | Table]:
        rows = []
        for pair in self.pairs:
            stage = pair.ours or pair.theirs
            if stage and not (pair.ours and pair.theirs):
                rows.append((stage.name, f"only in the {'first' if pair.ours else 'second'} trace"))
            elif stage and not pair.is_same and not all(side and side.is_idle for side in (pair.ours, pair.theirs)):
                rows.append((stage.name, "differs"))
        first = self.first_difference
        if not (first and first.ours and first.theirs):
            parting = f"; they part at {self.parting_pass}" if self.parting_pass else ""
            return [f"the stages that both traces have are the same{parting}", *([Table((), rows)] if rows else [])]
        changes = _changed_lines(str(first.ours).splitlines(), str(first.theirs).splitlines())
        shown = changes[:MOST_LINES] + [f"... {len(changes) - MOST_LINES} more lines"] * (len(changes) > MOST_LINES)
        return [
            f"the traces part at {self.parting_pass}",
            Table((), rows),
            f"the first difference, after {first.ours.name}:",
            "\n".join(shown),
        ]


def compare(ours: Compilation, theirs: Compilation) -> Comparison:
    texts: dict[int, str] = {}

    def text(stage: Stage) -> str:
        if id(stage.record) not in texts:
            texts[id(stage.record)] = str(stage)
        return texts[id(stage.record)]

    pairs = []
    for block in Indel.opcodes([stage.name for stage in ours], [stage.name for stage in theirs]):
        left, right = ours.stages[block.src_start : block.src_end], theirs.stages[block.dest_start : block.dest_end]
        if block.tag == "equal":
            pairs += [Pair(a, b, a.record is b.record or text(a) == text(b)) for a, b in zip(left, right, strict=True)]
        else:
            pairs += [Pair(a, None, False) for a in left] + [Pair(None, b, False) for b in right]
    return Comparison(pairs)


def _changed_lines(old: list[str], new: list[str]) -> list[str]:
    lines, left, right = [], 0, 0
    for at_old, at_new in [*matching_lines(old, new), (len(old), len(new))]:
        lines += [f"- {line.strip()[:200]}" for line in old[left:at_old]]
        lines += [f"+ {line.strip()[:200]}" for line in new[right:at_new]]
        left, right = at_old + 1, at_new + 1
    return lines or ["only the way in which values are connected differs"]
