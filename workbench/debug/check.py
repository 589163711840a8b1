"""Which pass changed my numbers? Every stage is run, and compared with the first or with TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.debug.comparing import ACCELERATOR_TOLERANCE, Mismatch, Tolerance, mismatch
from workbench.debug.culprit import first_differing_op
from workbench.debug.explain import describe
from workbench.debug.inputs import inputs_for
from workbench.debug.randomness import random_results
from workbench.debug.tables import Finding, Table
from workbench.ir import OpRecord, WorkbenchError
from workbench.progress import progress
from workbench.runtime.result import by_name
from workbench.runtime.trust import Guard
from workbench.stages import BaseStage, Compilation, Stage
from workbench.stages.stage import untouched

MOST_MISMATCHES = 4
_MATRIX_OPS = ("MatMul", "Conv", "Einsum", "XlaDot", "dot_general", "convolution")

Values = dict[str, Any]
"""By names such as `output 0` and `variable 2`."""


@dataclass(frozen=True, repr=False)
class Divergence(Finding):
    """The first stage that does not behave as the baseline does."""

    stage: BaseStage
    mismatches: Sequence[Mismatch] = ()
    """The outputs and variables that differ."""
    problem: str | None = None
    """Set instead of those if one of the two fails, or they give different numbers of results."""
    op: OpRecord | None = None
    """The first op whose value differs from what it was before the pass."""
    op_mismatch: Mismatch | None = None

    @property
    def name(self) -> str:
        """The pass's."""
        return self.stage.name

    @property
    def command(self) -> str | None:
        """The command that makes the diverging stage from `input`; None if no pass of ours made it."""
        return self.stage.command if isinstance(self.stage, Stage) else None

    @property
    def input(self) -> str | None:
        return self.stage.before.text(locations=True) if isinstance(self.stage, Stage) and self.stage.before else None

    def parts(self) -> Sequence[str | Table]:
        where = f"{self.name}, in {self.stage.site.name}" if self.stage.site else self.name
        lines = [self.problem] if self.problem else list(map(str, self.mismatches[:MOST_MISMATCHES]))
        if len(self.mismatches) > MOST_MISMATCHES:
            lines.append(f"and {len(self.mismatches) - MOST_MISMATCHES} more differ")
        if self.op and self.op_mismatch:
            lines += [f"the first op that differs is {describe(self.op)}", f"  {self.op_mismatch}"]
        elif self.mismatches and isinstance(self.stage, Stage) and self.stage.diff:
            lines += ["no single op has another value than before; the pass", *repr(self.stage.diff).splitlines()]
        return ["\n  ".join([f"first divergence: {where}", *lines])]


@dataclass(repr=False)
class Report(Finding):
    baseline: str = "the input stage"
    agreeing: list[BaseStage] = field(default_factory=list)
    first_divergence: Divergence | None = None
    devices: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Allowances that were made, and stages that could not be checked."""

    @property
    def ok(self) -> bool:
        return self.first_divergence is None

    def parts(self) -> Sequence[str | Table]:
        count = f"{len(self.agreeing)} stage{' agrees' if len(self.agreeing) == 1 else 's agree'}"
        verdict = f"{'ok: ' if self.ok else ''}{count} with {self.baseline} (ran on {', '.join(self.devices)})"
        found = self.first_divergence.parts() if self.first_divergence else ()
        return [*found, verdict, *(f"note: {note}" for note in self.notes)]


def check(
    compilation: Compilation,
    given: Sequence[Any] = (),
    tolerance: Tolerance | None = None,
    device: str | None = None,
    *,
    stages: Sequence[BaseStage] | None = None,
    locates: bool = True,
) -> Report:
    """Stops at the first divergence. `locates` says whether to look for its first op."""
    # A refusal is no divergence, and comes before any stage runs.
    guard = Guard(compilation.first.module.entry(compilation.first.source.entry))
    inputs, were_drawn = inputs_for(compilation, given)
    guard.require_harmless_on(inputs)
    checker = _Checker(compilation, inputs, tolerance or Tolerance(), device)
    report = checker.report
    if were_drawn:
        report.notes.append("no inputs were given, so seeded random ones were drawn")
    if stages is None:
        stages = compilation.all_stages
        report.notes += [
            f"{p.name} was not checked to its end: {p.obstacle}" for p in compilation.programs if p.obstacle
        ]
    due = [s for s in stages if not (s.is_idle or s.target or s.source is not compilation.first.source)]
    divergence = None
    for stage in progress(due, "checking", label=lambda stage: stage.name):
        if divergence := checker.divergence(stage):
            break
        report.agreeing.append(stage)
    if divergence := divergence or checker.once_compiled:
        report.first_divergence = checker.located(divergence) if locates else divergence
        report.agreeing = [stage for stage in report.agreeing if stage is not divergence.stage]
        return report
    if isinstance(checker.expected, WorkbenchError):
        raise checker.expected
    if compilation.error:
        raise compilation.error.with_traceback(None)
    return report


class _Checker:
    def __init__(
        self, compilation: Compilation, inputs: Sequence[Any], tolerance: Tolerance, device: str | None
    ) -> None:
        self.inputs, self.tolerance, self.device = inputs, tolerance, device
        self.report = Report()
        first, module = compilation.first, compilation.first.module
        self.multiplies_matrices = any(kind in op.name for op in first.record.walk() for kind in _MATRIX_OPS)
        self.random = random_results(module, module.entry(first.source.entry))
        if self.random:
            names = ", ".join(sorted(self.random)[:6]) + ", ..." * (len(self.random) > 6)
            self.report.notes.append(f"random ops may differ once compiled, so only shapes were compared for {names}")
        self.once_compiled: Divergence | None = None
        """A divergence of a host stage that goes away when its device programs are not compiled."""
        self.expected: Values | WorkbenchError | None = None
        if first.source.sample and first.source.sample.reference:
            self.report.baseline = "TensorFlow"
            try:
                self.expected = by_name(*first.source.sample.reference(untouched(inputs)))
            except WorkbenchError as error:
                self.expected = error

    def outcome(self, stage: BaseStage) -> Values | WorkbenchError:
        try:
            result = stage.runner(self.device, op_by_op=self.once_compiled is not None).run(untouched(self.inputs))
        except WorkbenchError as error:
            return error
        self.report.devices += [name for name in result.devices if name not in self.report.devices]
        on_accelerator = any(name != "host" and "CPU" not in name for name in result.devices)
        if on_accelerator and self.multiplies_matrices and not self.tolerance.floor:
            self.tolerance = replace(self.tolerance, floor=ACCELERATOR_TOLERANCE)
            if None in (self.tolerance.rtol, self.tolerance.atol):
                self.report.notes.append(
                    f"accelerators multiply matrices at a lower precision, so from {stage.name} on"
                    f" the default tolerance was widened to {ACCELERATOR_TOLERANCE}"
                )
        return by_name(result.outputs, result.variables)

    def divergence(self, stage: BaseStage) -> Divergence | None:
        """A host stage compiles its programs when it runs. If that is at fault, a device stage gets the blame."""
        found = self.compared(stage)
        compiles = isinstance(stage, Stage) and any(stage.record.walk("tf._TPUCompileMlir"))
        if found is None or self.once_compiled or not compiles:
            return found
        self.once_compiled = found
        return self.compared(stage) and found

    def compared(self, stage: BaseStage) -> Divergence | None:
        actual, baseline = self.outcome(stage), self.report.baseline
        if self.expected is None:
            self.expected = actual
        expected = self.expected
        if isinstance(expected, WorkbenchError):
            problem = f"it gives values, but {baseline} fails: {expected}"
            return None if isinstance(actual, WorkbenchError) else Divergence(stage, problem=problem)
        if isinstance(actual, WorkbenchError):
            return Divergence(stage, problem=f"it fails to run: {actual}")
        if expected.keys() != actual.keys():
            return Divergence(stage, problem=f"only one of the two has {min(expected.keys() ^ actual.keys())}")
        found = (mismatch(k, expected[k], actual[k], self.tolerance, by_type=k in self.random) for k in expected)
        mismatches = [one for one in found if one]
        return Divergence(stage, mismatches) if mismatches else None

    def located(self, divergence: Divergence) -> Divergence:
        stage = divergence.stage
        if not (divergence.mismatches and isinstance(stage, Stage) and stage.before):
            return divergence
        culprit = first_differing_op(stage.before, stage, self.inputs, self.tolerance, self.device)
        return replace(divergence, op=culprit.op, op_mismatch=culprit.mismatch) if culprit else divergence
