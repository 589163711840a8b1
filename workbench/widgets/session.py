"""What the stepper's buttons do, and the rail that shows the outcome."""

from __future__ import annotations

import io
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from workbench.debug.explain import History
from workbench.debug.observing import Execution, observe, statistics
from workbench.debug.overview import has_more_ops
from workbench.ir import OpRecord, WorkbenchError, type_of
from workbench.passes import Pass, Step
from workbench.passes.base import WORKBENCH
from workbench.stages import HloStage, Stage
from workbench.stages.editing import SwitchedOff
from workbench.stages.lineage import births
from workbench.widgets.parts import Part, code, section, table
from workbench.widgets.values import is_finite
from workbench.widgets.views import FIRST_INNER_STAGE, Answer, Run, Views
from workbench.wording import counted
from workbench.xla.devices import KINDS

if TYPE_CHECKING:
    from workbench.runtime import Runner
    from workbench.stages import Compilation

TARGETS = (
    "cpu",
    "gpu",
    "v5e:2x2",
    "v5e:2x4",
    "v5e:16x16",
    "v6e:2x2",
    "v6e:2x4",
    "v5p:2x2x1",
    "v5p:2x2x2",
    "v4:2x2x1",
    "v4:2x2x2",
)
SECONDS_PER_ADVANCE = 0.03
MOST_OPS_UNASKED = 2000
"""Up to this size, work that visits every stage is too quick to put off."""
_NO_STEPS = "There is nothing to step through: no single rewrite of this pass left valid IR."


class Session(Views):
    def __init__(self, trace: Compilation) -> None:
        super().__init__(trace)
        self.statuses: dict[Stage, str] = {}
        self.counts: dict[Stage, dict[str, int]] = {}
        self.entered: Stage | None = None
        self.revision = 0
        """Counts the actions, after each of which the answers that a browser has kept are out of date."""

    def outline(self) -> Answer:
        entries = []
        for number, stage in enumerate(self.stages):
            entries.append(self._entry(stage, number))
            if stage is self.entered:
                entries += [self._entry(step, FIRST_INNER_STAGE + index) for index, step in enumerate(self.inner)]
        trace, error = self.trace, self.trace.error
        programs = trace.programs if trace.has_traced_programs else []
        return {
            "revision": self.revision,
            "stages": entries,
            "pending": self._can_lower(),
            "endings": [
                f"{program.name} ends here: {program.why_unfinished}" for program in programs if program.why_unfinished
            ],
            "failure": error and {"tone": "bad", "headline": str(error)},
            "is_unfinished": self._is_unfinished(),
            "is_live": True,
            "devices": KINDS,
            "targets": TARGETS,
        }

    def _entry(self, stage: Stage, number: int) -> Answer:
        pass_ = stage.pass_
        shown = pass_.original if isinstance(pass_, SwitchedOff) else pass_
        has_failed = not stage.is_valid
        return {
            "index": number,
            "name": stage.name,
            "phase": stage.phase,
            "summary": self._purpose(shown) if shown else _summary(stage, number),
            "seconds": stage.seconds,
            "counts": self.counts.get(stage),
            "status": "fails" if has_failed else self.statuses.get(stage),
            "is_idle": stage.is_idle and not has_failed,
            "can_enter": pass_ is not None and pass_.compiler == WORKBENCH,
            "can_switch": pass_ is not None and stage.site is None,
            "is_off": pass_ is not shown,
            "is_entered": stage is self.entered,
            "can_run": stage.is_valid and stage.can_run,
            "is_inner": number >= FIRST_INNER_STAGE,
        }

    def _purpose(self, pass_: Pass) -> str:
        """Among TensorFlow's own passes, one of ours says so."""
        is_guest = self.trace.has_foreign_passes and pass_.compiler == WORKBENCH
        return "The workbench's pass, not TensorFlow's. " * is_guest + pass_.summary().replace("`", "")

    def _is_unfinished(self) -> bool:
        return bool(self._uncounted()) or self._lowers_unasked()

    def _uncounted(self) -> list[Stage]:
        return [stage for stage in (*self.stages, *self.inner) if not stage.is_idle and stage not in self.counts]

    def count(self, stage: Stage) -> None:
        """Find what the rail says of a stage: how many rows of its diff have each mark, or else its length."""
        alignment = self.alignment(stage)
        self.counts[stage] = alignment.counts if alignment else {"lines": len(self.listing(stage))}

    def history(self, op: OpRecord, stage: Stage) -> History | None:
        """None while that would take seconds: it needs the diff of every stage, which `advance` is finding."""
        is_slow = self._is_big and any(self._uncounted())
        return None if is_slow else super().history(op, stage)

    @cached_property
    def _is_big(self) -> bool:
        return has_more_ops(self.trace.first, MOST_OPS_UNASKED)

    def _can_lower(self) -> bool:
        is_due = not (self.trace.error or self.trace.has_traced_programs)
        return is_due and has_programs(self.trace.stages[-1])

    def _lowers_unasked(self) -> bool:
        return self._can_lower() and not self._is_big

    def advance(self) -> bool:
        """Do a little of the work that the first paint did not wait for, and say whether more is left."""
        from workbench.widgets.graph import start_graphviz

        start_graphviz()
        deadline, uncounted = time.perf_counter() + SECONDS_PER_ADVANCE, self._uncounted()
        if not uncounted and self._lowers_unasked():
            _ = self.trace.programs
        for stage in uncounted:
            births(stage)  # That takes the diff, and makes the first click on an op quick.
            self.count(stage)
            if time.perf_counter() > deadline:
                break
        return self._is_unfinished()

    def interrupted(self) -> None:
        """Drop what an interrupted question may have left half made, and any verdict that it reached regardless."""
        self.forget()
        self.statuses = {}

    def _done(self, tone: str = "", headline: str = "", sections: list[Answer] | None = None, **go_to: Any) -> Answer:
        """Return the answer to an action. `go_to` may name the `stage` and the `op` to show."""
        self.revision += 1
        outcome = {"tone": tone, "headline": headline, "sections": sections or []} if headline else None
        return {"outline": self.outline(), "outcome": outcome, **go_to}

    def lower(self, op: int | None = None, start: int = 0) -> Answer:
        """Trace the device programs. Go to the first, or to the one that has `op` of the stage `start`."""
        programs = [self.number_of(program.stages[0]) for program in self.trace.programs if program.stages]
        if op is None:
            return self._done(stage=next(iter(programs), None))
        for number in programs:
            if found := self.follow(op, start, number):
                return self._done(stage=number, op=found)
        return self._done("warning", "No device program of the last stage has that op.")

    def run(self, stage: int, device: str | None = None) -> Answer:
        from workbench.runtime.result import by_name

        shown, printed = self.stage(stage), io.StringIO()
        try:
            run, were_drawn = self._observed(shown.warm_runner(device), printed)
        except WorkbenchError as error:
            culprit = error.op_id and self.follow(error.op_id, stage, stage)
            return self._done("bad", str(error), _printed(printed), **({"op": culprit} if culprit else {}))
        self.runs, result = {shown: run}, run.result
        arrays = by_name(result.outputs, result.variables)
        rows = [(name, str(type_of(array)), statistics(array)) for name, array in arrays.items()]
        not_finite = sum(not is_finite(array) for array in arrays.values())
        concerns = [counted(len(result.warnings), "warning")] * bool(result.warnings)
        concerns += [f"NaN or infinity in {counted(not_finite, 'result')}"] * bool(not_finite)
        headline = f"Ran {shown.name} on {', '.join(result.devices)}" + ", with seeded random inputs" * were_drawn
        sections = section("Warnings", table([[str(warning)] for warning in result.warnings])) + _printed(printed)
        sections += section("Results", table(rows), is_closed=len(rows) > 6)
        return self._done("warning" if concerns else "good", "; ".join([headline, *concerns]), sections)

    def _observed(self, runner: Runner, printed: io.StringIO) -> tuple[Run, bool]:
        """Run, with what the program prints going to `printed`. Also return whether the inputs were drawn."""
        from workbench.debug.inputs import inputs_for

        inputs, were_drawn = inputs_for(self.trace)
        with redirect_stdout(printed), redirect_stderr(printed):
            result, executions = observe(runner, inputs)
        by_op: dict[int, list[Execution]] = {}
        for execution in executions:
            by_op.setdefault(execution.op.id, []).append(execution)
        return Run(result, by_op), were_drawn

    def _run_both(self, first: Stage, second: Stage, device: str | None) -> None:
        """Run two stages op by op, so that the inspector compares their values."""
        runners = {stage: stage.runner(device, op_by_op=True) for stage in (first, second)}
        self.runs = {stage: self._observed(runner, io.StringIO())[0] for stage, runner in runners.items()}

    def compare(self, stage: int, other: int, device: str | None = None) -> Answer:
        shown, second = self.stage(stage), self.stage(other)
        self._run_both(second, shown, device)
        devices = dict.fromkeys(name for run in self.runs.values() for name in run.result.devices)
        ran = f"Ran {second.name} and {shown.name} op by op, on {', '.join(devices)}."
        return self._done("", f"{ran} The inspector compares whichever op is selected.")

    def check(self, device: str | None = None) -> Answer:
        from workbench.debug.check import check

        self.statuses = {}
        report = check(self.trace, device=device)
        self.statuses = dict.fromkeys(report.agreeing, "agrees")
        if (divergence := report.first_divergence) is None:
            return self._done("good" if report.ok else "warning", repr(report))
        blamed, op, headline = divergence.stage, divergence.op, repr(report)
        self.statuses[blamed] = "differs"
        if op and (before := [stage for stage in blamed.path[:-1] if not stage.is_idle]):
            try:
                self._run_both(before[-1], blamed, device)
            except WorkbenchError as error:
                headline += f"\nThe op's values cannot be shown: {error}"
        return self._done("bad", headline, stage=self.number_of(blamed), op=op.id if op else None)

    def compile(self, target: str) -> Answer:
        from workbench.debug.targets import compile_programs

        report = compile_programs(self.trace, target)
        return self._done("good" if report.fits else "bad", repr(report), stage=len(self.stages) - 1)

    def switch(self, stage: int, is_on: bool) -> Answer:
        steps = list(self.trace.steps)
        pass_, phase = steps[stage - 1]
        original = pass_.original if isinstance(pass_, SwitchedOff) else pass_
        steps[stage - 1] = Step(original if is_on else SwitchedOff(original), phase)
        self.trace = self.trace.with_pipeline(steps)
        self.counts = {kept: self.counts[kept] for kept in self.trace.stages if kept in self.counts}
        self.statuses, self.runs, self.inner, self.entered = {}, {}, [], None
        if error := self.trace.error:
            return self._done("bad", str(error), stage=len(self.stages) - 1, op=error.op_id)
        return self._done(stage=stage)

    def enter(self, stage: int) -> Answer:
        from workbench.debug.stepping import MOST_STEPS, step_into

        entered = self.stage(stage)
        steps, error = step_into(entered), self.trace.error
        self._show_inside(entered if steps else None, steps)
        remark = f"These are the first {MOST_STEPS} rewrites; trace.step_into(stage, until=...) goes further."
        remark *= len(steps) == MOST_STEPS
        destination = FIRST_INNER_STAGE if steps else stage
        if error and entered is error.broken:
            lead = f"The pass left valid IR {counted(len(steps), 'time')} before it failed." if steps else _NO_STEPS
            return self._done("bad", f"{remark or lead}\n{error}", stage=destination)
        return self._done("", remark if steps else _NO_STEPS, stage=destination)

    def leave(self) -> Answer:
        """Take the rewrites of the pass that was stepped into off the rail, and go back to that pass."""
        entered, error = self.entered, self.trace.error
        self._show_inside(None, [])
        failure = str(error) if error and entered is error.broken else ""
        return self._done("bad", failure, stage=entered and self.number_of(entered))

    def _show_inside(self, entered: Stage | None, steps: list[Stage]) -> None:
        self.runs = {stage: run for stage, run in self.runs.items() if stage not in self.inner}
        self.counts = {stage: counts for stage, counts in self.counts.items() if stage not in self.inner}
        self.inner, self.entered = steps, entered


def _printed(output: io.StringIO) -> list[Part]:
    return section("Printed", code(output.getvalue(), is_plain=True) if output.getvalue() else None)


@lru_cache(maxsize=1)
def has_programs(stage: Stage) -> bool:
    return any(op.name.startswith(("tf._TPUCompileMlir", "stablehlo.", "hlo.")) for op in stage.record.walk())


def _summary(stage: Stage, number: int) -> str:
    if number >= FIRST_INNER_STAGE:
        return "One rewrite inside the pass."
    if isinstance(stage, HloStage):
        return "The program as XLA takes it." if stage.export else "As one of XLA's own passes left it."
    if stage.site:
        return "The module that the compile op holds."
    return "The program as it was loaded." if stage.previous is None else "As TensorFlow's own pass left it."
