"""Comparing two traces. Their ops have no identity in common, so this goes by text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from rapidfuzz.distance import Indel

from workbench.debug.anonymizing import anonymous_text
from workbench.debug.cost import cost_of
from workbench.debug.cost_change import CostChange
from workbench.debug.tables import Finding, Table
from workbench.ir import OpRecord, WorkbenchError
from workbench.stages import Compilation, HloStage, Stage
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
    """Two traces, stage by stage."""

    traces: tuple[Compilation, Compilation]
    pairs: Sequence[Pair]
    """The stages of the host modules, and then those of each device program."""
    programs: Sequence[Pair] = ()
    """The last MLIR of each device program. These may be the same although earlier stages differ."""
    is_exact: bool = False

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

    def cost(self, target: str = "cpu") -> CostChange:
        """Return the costs of both traces as compiled for `target`, and their differences."""
        return CostChange(cost_of(self.traces[0], target), cost_of(self.traces[1], target))

    def parts(self) -> Sequence[str | Table]:
        if all(pair.is_same for pair in self.programs):
            return self._differences()
        try:
            return [*self._differences(), *self.cost().parts()]
        except WorkbenchError as error:
            return [*self._differences(), f"the costs were not compared: {error.message}"]

    def _differences(self) -> Sequence[str | Table]:
        rows = []
        for pair in self.pairs:
            stage = pair.ours or pair.theirs
            if stage and not (pair.ours and pair.theirs):
                rows.append((_title(stage), f"only in the {'first' if pair.ours else 'second'} trace"))
            elif stage and not pair.is_same and not all(side and side.is_idle for side in (pair.ours, pair.theirs)):
                rows.append((_title(stage), "differs"))
        first, programs = self.first_difference, self._verdicts_on_programs()
        if not (first and first.ours and first.theirs):
            parting = f"; they part at {self.parting_pass}" if self.parting_pass else ""
            table = [Table((), rows)] if rows else []
            return [f"the stages that both traces have are the same{parting}", *programs, *table]
        texts = _Texts(is_exact=self.is_exact)
        changes = _changed_lines(texts.of(first.ours).splitlines(), texts.of(first.theirs).splitlines())
        shown = changes[:MOST_LINES] + [f"... {len(changes) - MOST_LINES} more lines"] * (len(changes) > MOST_LINES)
        return [
            f"the traces part at {self.parting_pass}",
            *programs,
            Table((), rows),
            f"the first difference, after {_title(first.ours)}:",
            "\n".join(shown),
        ]

    def _verdicts_on_programs(self) -> list[str]:
        lines = []
        for number, pair in enumerate(self.programs):
            if pair.ours and pair.theirs:
                verdict = f"is the same after {pair.ours.name}" if pair.is_same else "differs in its last stage"
            else:
                verdict = f"is only in the {'first' if pair.ours else 'second'} trace"
            lines.append(f"device program {number} {verdict}")
        return lines


def compare(ours: Compilation, theirs: Compilation, *, exact: bool = False) -> Comparison:
    """Pair the stages of two traces. With `exact`, only those of the host modules, and names count."""
    if exact:
        return Comparison((ours, theirs), _paired(ours.stages, theirs.stages, _Texts(is_exact=True)), is_exact=True)
    texts = _Texts(is_exact=False)
    aligned = _from_our_input(ours, theirs, texts)
    pairs, programs = _paired(ours.stages, aligned.stages, texts), []
    for our, their in zip_longest(_device_stages(ours), _device_stages(aligned), fillvalue=list[Stage]()):
        pairs += _paired(our, their, texts)
        last = our[-1] if our else None, their[-1] if their else None
        programs.append(Pair(*last, bool(our and their) and texts.are_same(our[-1], their[-1])))
    return Comparison((ours, theirs), pairs, programs)


class _Texts:
    """What is compared of each stage, made once for each snapshot."""

    def __init__(self, *, is_exact: bool) -> None:
        self._is_exact = is_exact
        self._known: dict[tuple[int, bool], tuple[OpRecord, str]] = {}

    def of(self, stage: Stage) -> str:
        is_input = stage.record is stage.path[0].record
        if (key := (id(stage.record), is_input)) not in self._known:
            as_printed = self._is_exact or not stage.is_valid or isinstance(stage, HloStage)
            text = str(stage) if as_printed else anonymous_text(stage.record, sorts_graphs=is_input)
            self._known[key] = stage.record, text  # Holding the record keeps its id from being reused.
        return self._known[key][1]

    def are_same(self, ours: Stage, theirs: Stage) -> bool:
        return ours.record is theirs.record or self.of(ours) == self.of(theirs)


def _from_our_input(ours: Compilation, theirs: Compilation, texts: _Texts) -> Compilation:
    """Return `theirs`; but if its input is ours with the nodes in another order, what its pipeline makes of ours.

    The order of a graph's nodes means nothing, yet it decides that of every later op and of the programs' arguments.
    """
    first, other = ours.first, theirs.first
    can_retrace = len(theirs.stages) <= len(theirs.steps) + 1 and first.source.entry == other.source.entry
    if first.record is other.record or not (can_retrace and texts.are_same(first, other)):
        return theirs
    if anonymous_text(first.record) == anonymous_text(other.record):
        return theirs
    return type(theirs)([replace(other, record=first.record)], []).with_pipeline(theirs.steps)


def _device_stages(compilation: Compilation) -> list[list[Stage]]:
    """Return each device program's stages up to the StableHLO that XLA is given, which decides the rest."""
    return [
        [stage for stage in program.own_stages if not isinstance(stage, HloStage)] or [program.start]
        for program in compilation.programs
    ]


def _paired(ours: Sequence[Stage], theirs: Sequence[Stage], texts: _Texts) -> list[Pair]:
    pairs = []
    for block in Indel.opcodes([stage.name for stage in ours], [stage.name for stage in theirs]):
        left, right = ours[block.src_start : block.src_end], theirs[block.dest_start : block.dest_end]
        if block.tag == "equal":
            pairs += [Pair(a, b, texts.are_same(a, b)) for a, b in zip(left, right, strict=True)]
        else:
            pairs += [Pair(a, None, False) for a in left] + [Pair(None, b, False) for b in right]
    return pairs


def _title(stage: Stage) -> str:
    return f"{stage.name}, in {stage.site.name}" if stage.site else stage.name


def _changed_lines(old: list[str], new: list[str]) -> list[str]:
    lines, left, right = [], 0, 0
    for at_old, at_new in [*matching_lines(old, new), (len(old), len(new))]:
        lines += [f"- {line.strip()[:200]}" for line in old[left:at_old]]
        lines += [f"+ {line.strip()[:200]}" for line in new[right:at_new]]
        left, right = at_old + 1, at_new + 1
    return lines or ["only the way in which values are connected differs"]
