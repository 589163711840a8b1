"""What `check` found."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from workbench.debug.comparing import MARGIN, Mismatch
from workbench.debug.explain import describe
from workbench.debug.tables import Finding, Table
from workbench.ir import OpRecord
from workbench.stages import Stage
from workbench.wording import MOST_LISTED, counted

INPUT_STAGE = "the input stage"


@dataclass(frozen=True, repr=False)
class Divergence(Finding):
    """A stage that does not behave as the one before it does; or the input, if it does not behave as TensorFlow."""

    stage: Stage
    mismatches: Sequence[Mismatch] = ()
    """The results that differ."""
    problem: str | None = None
    """Set instead of those if one of the two fails, or they give different numbers of results."""
    op: OpRecord | None = None
    """The first op whose value differs from what it was before the pass."""
    op_mismatch: Mismatch | None = None
    only_once_compiled: bool = False
    """Whether the stage agrees op by op, and differs only when XLA compiles it whole."""

    @property
    def name(self) -> str:
        """The pass's."""
        return self.stage.name

    @property
    def command(self) -> str | None:
        """The command that makes the diverging stage from `input`; None if no pass of ours made it."""
        return self.stage.command

    @property
    def input(self) -> str | None:
        return self.stage.before.text(locations=True) if self.stage.before else None

    def lines(self, title: str) -> str:
        where = f"{self.name}, in {self.stage.site.name}" if self.stage.site else self.name
        lines = [self.problem] if self.problem else list(map(str, self.mismatches[:MOST_LISTED]))
        if len(self.mismatches) > MOST_LISTED:
            lines.append(f"and {len(self.mismatches) - MOST_LISTED} more differ")
        if self.only_once_compiled:
            lines.append("it agrees op by op, and differs only when XLA compiles it whole")
        elif self.op and self.op_mismatch:
            lines += [f"the first op that differs is {describe(self.op)}", f"  {self.op_mismatch}"]
        elif self.mismatches and self.stage.diff:
            lines += ["no single op has another value than before; the pass", *repr(self.stage.diff).splitlines()]
        return "\n  ".join([f"{title}: {where}", *lines])

    def parts(self) -> Sequence[str | Table]:
        return [self.lines("first divergence")]


@dataclass(repr=False)
class Report(Finding):
    baseline: str = INPUT_STAGE
    """What the input stage was compared with, if not only the other stages with it."""
    agreeing: list[Stage] = field(default_factory=list)
    """The stages that ran and gave the values."""
    skipped: list[Stage] = field(default_factory=list)
    """The stages of a large program that were not run: those before one that agrees, and the export to HLO."""
    divergences: list[Divergence] = field(default_factory=list)
    """The input's from TensorFlow, if there is one, and the first of a pass."""
    compared: list[str] = field(default_factory=list)
    """The names of the results: outputs, variables, and what is passed to ops with outside effects."""
    noise: Mapping[str, float] = field(default_factory=dict)
    """The measured noise of each result, as a share of its size or of a variable's update. Empty if none was needed."""
    is_repeatable: bool = True
    """False if a plain run depends on chance or on the outside world, which the check held fixed."""
    devices: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was held fixed, and what could not be compared."""

    @property
    def first_divergence(self) -> Divergence | None:
        return self.divergences[0] if self.divergences else None

    @property
    def ok(self) -> bool:
        return not self.divergences

    def parts(self) -> Sequence[str | Table]:
        titles = ("first divergence", "and from the input stage")
        found = [divergence.lines(title) for divergence, title in zip(self.divergences, titles, strict=False)]
        count = f"{counted(len(self.agreeing), 'stage')} agree{'s' * (len(self.agreeing) == 1)}"
        input_differs = any(divergence.stage.previous is None for divergence in self.divergences)
        baseline = INPUT_STAGE if input_differs else self.baseline
        verdict = f"{'ok: ' * self.ok}{count} with {baseline}" + f" (ran on {', '.join(self.devices)})" * bool(
            self.devices
        )
        return [*found, verdict, *self._evidence(), *(f"note: {note}" for note in self.notes)]

    def _evidence(self) -> list[str]:
        kinds = {kind: sum(name.startswith(kind) for name in self.compared) for kind in ("output", "variable")}
        kinds["other value"] = len(self.compared) - sum(kinds.values())
        lines = [f"compared: {', '.join(counted(n, kind) for kind, n in kinds.items() if n) or 'no values'}"]
        if noisy := {name: share for name, share in self.noise.items() if share}:
            typical, worst = statistics.median_low(noisy.values()), max(noisy, key=noisy.__getitem__)
            most = f", and {noisy[worst]:.0e} of {worst}" * (noisy[worst] > typical)
            lines.append(f"rounding noise: {typical:.0e} of a typical result{most}; {MARGIN:g} times that is allowed")
        if self.skipped:
            lines.append(f"not run: {counted(len(self.skipped), 'stage')}, to save time; every_stage=True runs them")
        return lines
