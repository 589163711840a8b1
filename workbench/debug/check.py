"""Which pass changed my numbers? The input stage is compared with TensorFlow, and the other stages with it.

Versions that are evaluated op by op share their kernels, so they must be identical, or differ only by rounding in the
ops that a pass changed. TensorFlow and XLA round otherwise throughout, so they are judged by the program's own noise.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from workbench.debug.baseline import compare_with_source
from workbench.debug.comparing import MARGIN, Mismatch, Tolerance
from workbench.debug.culprit import judge
from workbench.debug.inputs import inputs_for
from workbench.debug.noise import MOST_SAMPLES, Noise
from workbench.debug.report import INPUT_STAGE, Divergence, Report
from workbench.debug.trials import Outcome, Trials, Values, beyond, why_incomparable
from workbench.debug.versions import Version, device_versions, has_hlo, host_versions, with_stage
from workbench.debug.xla_passes import bisect_xla, first_differing_instruction
from workbench.dialects.hlo import is_hlo
from workbench.ir import WorkbenchError
from workbench.progress import progress
from workbench.runtime.inputs import accept_inputs, parameters_of
from workbench.runtime.trust import Guard
from workbench.stages import Compilation, Stage
from workbench.stages.hlo import HloStage
from workbench.stages.programs import ProgramTrace, are_known_ahead, trace_programs
from workbench.stages.stage import untouched
from workbench.wording import counted, listed
from workbench.xla import choose_devices

MOST_OPS_FOR_EVERY_STAGE = 12_000
"""By default every stage is run if the input's ops, times the stages, are no more than this."""

_SAMPLES_TO_CONFIRM, _SAMPLES_TO_DECIDE = 2, 8
"""Of local noise, for a pass whose results are beyond the whole program's noise, and for one whose are within it."""


def check(
    compilation: Compilation,
    given: Sequence[Any] = (),
    tolerance: Tolerance | None = None,
    device: str | None = None,
    *,
    every_stage: bool | None = None,
    stages: Collection[Stage] | None = None,
    locates: bool = True,
) -> Report:
    """Find the first pass that changes the results, and whether the input gives TensorFlow's.

    every_stage: run each stage, or else the last and bisect if it differs. By default the program's size decides.
    stages: the only ones to run.
    locates: whether to look for the first op that differs.
    """
    module = compilation.first.module
    entry = module.entry(compilation.first.source.entry)
    # A refusal is no divergence, and comes before any stage runs.
    guard = Guard(entry)
    inputs, were_drawn = inputs_for(compilation, given)
    guard.require_harmless_on(inputs)
    accept_inputs(entry, parameters_of(entry), untouched(inputs))
    versions = [
        own for own in host_versions(compilation) if stages is None or own.stage in (compilation.first, *stages)
    ]
    every_stage = True if stages is not None else every_stage
    trials, tolerance = Trials(versions[0], inputs, device), tolerance or Tolerance()
    checker = _Checker(compilation.first, trials, tolerance, every_stage, locates)
    report = checker.report
    if were_drawn:
        report.notes.append("no inputs were given, so seeded random ones were drawn")
    if stages is None and not compilation.error:
        checker.compile_ahead(compilation, versions)
    compare_with_source(compilation.first, module, trials, checker.noise, tolerance, report)
    divergence = checker.follow(versions[1:])
    if divergence is None and not compilation.error and (stages is None or any(stage.site for stage in stages)):
        divergence = checker.follow_programs(compilation, versions[-1], stages)
    report.divergences += [divergence] if divergence else []
    if report.ok and (error := trials.expected.error or compilation.error):
        raise error.with_traceback(None)
    return checker.finished()


class _Checker:
    def __init__(
        self, first: Stage, trials: Trials, tolerance: Tolerance, every_stage: bool | None, locates: bool
    ) -> None:
        self.trials, self.report = trials, Report()
        self._tolerance, self._every_stage, self._locates = tolerance, every_stage, locates
        self._first, self.noise = first, Noise(trials)
        self._op_count, self._stage_count = sum(1 for _ in self._first.record.walk()), 1
        self._good, self._good_outcome = trials.first, trials.expected
        """The latest version that is known to agree."""
        self._cannot_run: dict[Stage, WorkbenchError] = {}
        self._agree(trials.first, trials.expected)

    # The passes

    def compile_ahead(self, compilation: Compilation, hosts: Sequence[Version]) -> None:
        """For a big program, have XLA compile while the source, the noise and the host stages are being run."""
        is_small = self._op_count * len(hosts) <= MOST_OPS_FOR_EVERY_STAGE
        if is_small or self.trials.expected.error or not are_known_ahead(compilation.last):
            return
        versions = [own for own in device_versions(hosts[-1], compilation.programs) if not _is_export(own.stage)]
        if versions and versions[-1].is_compiled:
            self.trials.compile_ahead(versions[-1])

    def follow(self, versions: Sequence[Version]) -> Divergence | None:
        """Return the first divergence in `versions`, which follow the last that agreed."""
        self._stage_count += len(versions)
        is_small = self._op_count * self._stage_count <= MOST_OPS_FOR_EVERY_STAGE
        runs_each = is_small if self._every_stage is None else self._every_stage
        spans = [[version] for version in versions]
        if not runs_each:  # A run does not go through our export, which would take a compilation of its own.
            exports = [own.stage for own in versions if _is_export(own.stage)]
            self.report.skipped += exports
            spans = [span] if (span := [own for own in versions if own.stage not in exports]) else []
        for span in progress(spans, "checking", label=lambda span: span[-1].stage.name):
            if divergence := self._bisect(span, self.trials.run(span[-1]), may_be_rounding=True):
                return divergence
        return None

    def follow_programs(
        self, compilation: Compilation, host: Version, stages: Collection[Stage] | None
    ) -> Divergence | None:
        programs = _programs_that_ran(compilation, self._good_outcome, self.report.notes)
        versions = [own for own in device_versions(host, programs) if stages is None or own.stage in stages]
        divergence = self.follow(versions)
        if stages is None and (in_xla := self._follow_xla(programs, divergence)):
            return in_xla
        if divergence:
            return divergence
        unfinished = [program for program in programs if program.error]
        self.report.notes += [
            f"{program.name} was not checked to its end: {program.why_unfinished}" for program in unfinished
        ]
        embedded = [program for program in unfinished if program.start.site]
        sites = [program.start.site for program in embedded if not has_hlo(program.own_stages[-1]) or _broke(program)]
        if stages is not None or not any(sites):
            return None
        # What a run makes of a program that could not be traced decides.
        as_run = {(site.compile_op_id, site.specialization): None for site in sites if site}
        last = replace(self._good, stage=host.stage, is_compiled=True, programs={**self._good.programs, **as_run})
        return self.follow([last])

    def _follow_xla(self, programs: Sequence[ProgramTrace], found: Divergence | None) -> Divergence | None:
        """Return the divergence in XLA's own passes that explains `found`, or that HLO shows once it is compiled."""
        if found is None:
            is_suspect = is_hlo(self._first.record) and not self.trials.expected.error
        else:
            is_unlocated = isinstance(found.stage, HloStage) or not self._locates
            is_suspect = found.only_once_compiled or (bool(found.mismatches) and is_unlocated and has_hlo(found.stage))
        site = found.stage.site if found else None
        program = next((own for own in programs if own.start.site is site and not own.error), None)
        if not (is_suspect and program):
            return None
        target = self.trials.device or program.platform or choose_devices().kind
        if target == "tpu":
            self.report.notes.append("XLA's passes for a TPU were not run one by one; compile_for shows them")
            return None

        outcomes: list[Outcome] = []  # The compiled program's comes first.

        def compare(stage: Stage) -> list[Mismatch]:
            outcomes.append(outcome := self.trials.run(with_stage(self._good, stage)))
            if problem := why_incomparable(self.trials.expected, outcome, INPUT_STAGE):
                raise WorkbenchError(problem)
            return self._mismatches(outcome.values)

        try:
            guilty = bisect_xla(program, target, compare, is_random=self.trials.is_random)
        except WorkbenchError as error:
            self.report.notes.append(f"XLA's passes were not checked: {error.message}")
            return None
        if guilty is None:
            return None
        self.report.notes += guilty.notes
        self._excuse_the_input(outcomes[0].values)
        if not guilty.is_in_values:
            return Divergence(guilty.stage, guilty.mismatches, only_once_compiled=True)
        return self._located_in_hlo(with_stage(self._good, guilty.stage), guilty.mismatches)

    def _excuse_the_input(self, compiled: Values) -> None:
        """An oracle that compiles with XLA has XLA's fault too. Where it does, the input is right to differ from it."""
        report = self.report
        found = [one for divergence in report.divergences for one in divergence.mismatches]
        if found and not beyond(self._tolerance, compiled, {one.what: one.expected for one in found}):
            report.notes.append(f"{report.baseline} gives the same values as the compiled program")
            report.divergences.clear()
            report.agreeing.insert(0, self._first)
            report.baseline = INPUT_STAGE

    def _located_in_hlo(self, version: Version, mismatches: Sequence[Mismatch]) -> Divergence:
        culprit = first_differing_instruction(self.trials, version, self._tolerance) if self._locates else None
        return Divergence(version.stage, mismatches, None, *(culprit or (None, None)))

    def _bisect(self, span: Sequence[Version], outcome: Outcome, may_be_rounding: bool = False) -> Divergence | None:
        """Return the first divergence in `span`, whose last version gave `outcome`."""
        if len(span) == 1:
            divergence = self._divergence(span[0], outcome)
            if divergence is None:
                self._agree(span[0], outcome)
            return divergence
        if self._agrees_at_once(span[-1], outcome, may_be_rounding):
            self.report.skipped += [version.stage for version in span[:-1]]
            self._agree(span[-1], outcome)
            return None
        early, late = span[: len(span) // 2], span[len(span) // 2 :]
        return self._bisect(early, self.trials.run(early[-1])) or self._bisect(late, outcome)

    def _agrees_at_once(self, version: Version, outcome: Outcome, may_be_rounding: bool) -> bool:
        """Return whether `version` agrees, however many passes lie before it. If not, one of them may yet be sound."""
        if outcome.is_identical_to(self._good_outcome):
            return True
        if why_incomparable(self.trials.expected, outcome, INPUT_STAGE):
            return False
        if outcome.error:
            return True
        if version.is_compiled or self._tolerance.is_given:
            return not self._mismatches(outcome.values)
        if not may_be_rounding or self._mismatches(outcome.values, most_samples=1):
            return False
        return judge(self.trials, self._good, version, 0, self._tolerance).is_rounding

    def _divergence(self, version: Version, outcome: Outcome) -> Divergence | None:
        """Judge the one pass between the last version that agreed and `version`."""
        is_xlas = isinstance(version.stage, HloStage) and version.stage.export is None
        if is_xlas and outcome.error and not self.trials.expected.error:  # XLA never has to run it, only we do.
            self._cannot_run.setdefault(version.stage, outcome.error)
            return None
        if problem := why_incomparable(self.trials.expected, outcome, INPUT_STAGE):
            return Divergence(version.stage, problem=problem)
        if outcome.error or outcome.is_identical_to(self._good_outcome):
            return None
        is_judged_whole = version.is_compiled or self._tolerance.is_given
        mismatches = self._mismatches(outcome.values, MOST_SAMPLES if is_judged_whole else 1)
        if mismatches and isinstance(version.stage, HloStage):
            return self._located_in_hlo(version, mismatches)
        if is_judged_whole and not (mismatches and self._locates):
            return Divergence(version.stage, mismatches) if mismatches else None
        samples = _SAMPLES_TO_CONFIRM if mismatches and not is_judged_whole else _SAMPLES_TO_DECIDE
        judgement = judge(self.trials, self._good, version, samples, self._tolerance)
        if judgement.is_rounding:
            return Divergence(version.stage, mismatches, only_once_compiled=True) if is_judged_whole else None
        op, op_mismatch = judgement.culprit or (None, None)
        return Divergence(version.stage, mismatches or judgement.mismatches, None, op, op_mismatch)

    def _mismatches(self, values: Values, most_samples: int = MOST_SAMPLES) -> list[Mismatch]:
        if self._tolerance.is_given:
            return beyond(self._tolerance, self.trials.expected.values, values)
        return self.noise.mismatches(values, most_samples)

    def _agree(self, version: Version, outcome: Outcome) -> None:
        self._good, self._good_outcome = version, outcome
        ran = [stage for stage in (version.host, *version.programs.values()) if stage and not outcome.error]
        self.report.agreeing += [stage for stage in ran if stage not in self.report.agreeing]

    # The report

    def finished(self) -> Report:
        report, trials = self.report, self.trials
        guilty = [divergence.stage for divergence in report.divergences]
        report.agreeing = [stage for stage in report.agreeing if stage not in guilty]
        report.skipped = [stage for stage in report.skipped if stage not in (*report.agreeing, *guilty)]
        report.compared, report.devices = list(trials.expected.values), list(trials.devices)
        report.noise, report.is_repeatable = self.noise.shares(), not (trials.is_random or trials.recording)
        if self._cannot_run:
            names, first = listed([stage.name for stage in self._cannot_run]), next(iter(self._cannot_run.values()))
            report.notes.append(f"{names} could not be run, and went unchecked: {first.message}")
        if trials.is_random:
            report.notes.append("random ops were seeded, so that every stage drew the same samples")
        if trials.recording and trials.recording.is_replayed:
            calls = counted(len(trials.recording), "call")
            report.notes.append(
                f"{calls} outside the program ran once, in the input stage, and the others replayed that"
            )
            if any("Dataset" in op.name and op.attributes.symbols for op in self._first.record.walk()):
                report.notes.append("what the passes did to the functions of datasets was therefore not checked")
        if trials.tensorflow_kernels:
            report.notes.append(f"TensorFlow's own kernels ran {listed(list(trials.tensorflow_kernels))}")
        if trials.is_on_accelerator:
            report.notes.append("matrices were multiplied at the highest precision, which a plain run may not use")
        if drowned := [name for name, share in report.noise.items() if share * MARGIN >= 1]:
            report.notes.append(f"rounding noise could hide a fault of the compiled program in {listed(drowned)}")
        return report


def _is_export(stage: Stage) -> bool:
    return isinstance(stage, HloStage) and stage.export is not None


def _broke(program: ProgramTrace) -> bool:
    return not program.own_stages[-1].is_valid


def _programs_that_ran(compilation: Compilation, outcome: Outcome, notes: list[str]) -> list[ProgramTrace]:
    """Return the device programs as `outcome` called them, without running the module and its effects again."""
    ran = {(op_id, own) for op_id, specializations in outcome.specializations.items() for own in specializations}
    if not compilation.has_traced_programs and compilation.last.is_valid:
        compilation.programs = trace_programs(compilation.last, outcome.specializations)
    programs = compilation.programs
    if not ran <= set(map(_key, programs)):
        programs = trace_programs(compilation.last, outcome.specializations)
    if outcome.error:
        return programs
    if idle := [program.name for program in programs if _key(program) not in (None, *ran)]:
        notes.append(f"these inputs do not reach {listed(idle)}, which was not checked")
    return [program for program in programs if _key(program) in (None, *ran)]


def _key(program: ProgramTrace) -> object:
    site = program.start.site
    return site and (site.compile_op_id, site.specialization)
