"""What the stepper's buttons do, and the rail that shows the outcome."""

from __future__ import annotations

import time
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from workbench.debug.explain import History
from workbench.debug.observing import Execution, observe, statistics
from workbench.debug.overview import has_more_ops
from workbench.ir import OpRecord, WorkbenchError, type_of
from workbench.passes import Pass, Step
from workbench.passes.base import WORKBENCH
from workbench.stages import BaseStage, HloStage, Stage
from workbench.stages.editing import SwitchedOff
from workbench.stages.lineage import births
from workbench.widgets.parts import section, table
from workbench.widgets.views import FIRST_INNER_STAGE, Answer, Views
from workbench.xla.devices import KINDS

if TYPE_CHECKING:
    from workbench.stages import Compilation

TARGETS = ("v5e:2x2", "v5e:2x4", "v5e:16x16", "v6e:2x2", "v6e:2x4", "v5p:2x2x1", "v5p:2x2x2", "v4:2x2x1", "v4:2x2x2")
SECONDS_PER_ADVANCE = 0.03
MOST_OPS_UNASKED = 2000
"""Up to this size, work that visits every stage is too quick to put off."""


class Session(Views):
    def __init__(self, trace: Compilation) -> None:
        super().__init__(trace)
        self.statuses: dict[BaseStage, str] = {}
        self.counts: dict[BaseStage, dict[str, int]] = {}
        self.entered: BaseStage | None = None

    def outline(self) -> Answer:
        entries = []
        for number, stage in enumerate(self.stages):
            entries.append(self._entry(stage, number))
            if stage is self.entered:
                entries += [self._entry(step, FIRST_INNER_STAGE + index) for index, step in enumerate(self.inner)]
        trace, error = self.trace, self.trace.error
        programs = trace.programs if trace.has_traced_programs else []
        return {
            "stages": entries,
            "pending": self._can_lower(),
            "obstacles": [f"{program.name} ends here: {program.obstacle}" for program in programs if program.obstacle],
            "failure": error and {"tone": "bad", "headline": str(error)},
            "is_unfinished": self._is_unfinished(),
            "is_live": True,
            "devices": KINDS,
            "targets": TARGETS,
        }

    def _entry(self, stage: BaseStage, number: int) -> Answer:
        pass_ = stage.pass_ if isinstance(stage, Stage) else None
        shown = pass_.original if isinstance(pass_, SwitchedOff) else pass_
        has_failed = isinstance(stage, Stage) and not stage.is_valid
        return {
            "index": number,
            "name": shown.name if shown else stage.name,
            "phase": stage.phase,
            "summary": self._purpose(shown) if shown else _summary(stage, number),
            "seconds": stage.seconds,
            "counts": self.counts.get(stage),
            "status": "fails" if has_failed else self.statuses.get(stage),
            "is_idle": stage.is_idle and not has_failed,
            "is_pass": pass_ is not None,
            "can_enter": pass_ is not None and pass_.compiler == WORKBENCH,
            "can_switch": pass_ is not None and stage.site is None,
            "is_off": pass_ is not shown,
            "is_inner": number >= FIRST_INNER_STAGE,
        }

    def _purpose(self, pass_: Pass) -> str:
        """Among TensorFlow's own passes, one of ours says so."""
        is_guest = self.trace.has_foreign_passes and pass_.compiler == WORKBENCH
        return "The workbench's pass, not TensorFlow's. " * is_guest + pass_.summary().replace("`", "")

    def _is_unfinished(self) -> bool:
        return bool(self._uncounted()) or self._lowers_unasked()

    def _uncounted(self) -> list[BaseStage]:
        return [stage for stage in (*self.stages, *self.inner) if not stage.is_idle and stage not in self.counts]

    def count(self, stage: BaseStage) -> None:
        """Find what the rail says of a stage: the ops or HLO lines that changed, or for a first stage its length."""
        if isinstance(stage, Stage):
            births(stage)  # That takes the diff, and makes the first click on an op quick.
        if isinstance(stage, Stage) and stage.before:
            self.counts[stage] = stage.diff.counts
        else:
            pairs = self.pairs(stage)
            self.counts[stage] = pairs.counts if pairs else {"lines": len(self.listing(stage))}

    def history(self, op: OpRecord, stage: Stage) -> History | None:
        """None while that would take seconds: it needs the diff of every stage, which `advance` is finding."""
        is_slow = any(isinstance(other, Stage) for other in self._uncounted()) and self._is_big()
        return None if is_slow else super().history(op, stage)

    def _is_big(self) -> bool:
        return has_more_ops(self.trace.first, MOST_OPS_UNASKED)

    def _can_lower(self) -> bool:
        is_due = not (self.trace.error or self.trace.has_traced_programs)
        return is_due and has_programs(self.trace.stages[-1])

    def _lowers_unasked(self) -> bool:
        return self._can_lower() and not self._is_big()

    def advance(self) -> bool:
        """Do a little of the work that the first paint did not wait for, and say whether more is left."""
        deadline, uncounted = time.perf_counter() + SECONDS_PER_ADVANCE, self._uncounted()
        if not uncounted and self._lowers_unasked():
            _ = self.trace.programs
        for stage in uncounted:
            self.count(stage)
            if time.perf_counter() > deadline:
                break
        return self._is_unfinished()

    def _done(self, tone: str = "", headline: str = "", sections: list[Answer] | None = None, **go_to: Any) -> Answer:
        outcome = {"tone": tone, "headline": headline, "sections": sections or []} if headline else None
        return {"outline": self.outline(), "outcome": outcome, **go_to}

    def lower(self) -> Answer:
        count = len(self.stages)
        return self._done(stage=count if len(self.trace.all_stages) > count else None)

    def run(self, stage: int, device: str | None = None) -> Answer:
        from workbench.debug.inputs import inputs_for
        from workbench.runtime.result import by_name

        shown = self.stage(stage)
        try:
            inputs, were_drawn = inputs_for(self.trace)
            result, executions = observe(shown.warm_runner(device), inputs)
        except WorkbenchError as error:
            culprit = error.op_id and self.follow(error.op_id, stage, stage)
            return self._done("bad", str(error), op=culprit) if culprit else self._done("bad", str(error))
        by_op: dict[int, list[Execution]] = {}
        for execution in executions:
            by_op.setdefault(execution.op.id, []).append(execution)
        self.runs = {shown: (result, by_op)}
        arrays = by_name(result.outputs, result.variables)
        rows = [(name, str(type_of(array)), statistics(array)) for name, array in arrays.items()]
        headline = f"Ran {shown.name} on {', '.join(result.devices)}" + ", with seeded random inputs" * were_drawn
        return self._done("good", headline, section("Results", table(rows), is_closed=len(rows) > 6))

    def check(self, device: str | None = None) -> Answer:
        from workbench.debug.check import check

        report = check(self.trace, device=device)
        self.statuses = dict.fromkeys(report.agreeing, "agrees")
        if (divergence := report.first_divergence) is None:
            return self._done("good", repr(report))
        self.statuses[divergence.stage] = "differs"
        op = divergence.op.id if divergence.op else None
        return self._done("bad", repr(report), stage=self.number_of(divergence.stage), op=op)

    def compile(self, target: str) -> Answer:
        from workbench.debug.targets import compile_programs

        report = compile_programs(self.trace, target)
        return self._done("good" if report.fits else "bad", repr(report), stage=len(self.stages) - 1)

    def switch(self, stage: int) -> Answer:
        steps = list(self.trace.steps)
        pass_, phase = steps[stage - 1]
        steps[stage - 1] = Step(pass_.original if isinstance(pass_, SwitchedOff) else SwitchedOff(pass_), phase)
        self.trace = self.trace.with_pipeline(steps)
        self.statuses, self.counts, self.runs, self.inner, self.entered = {}, {}, {}, [], None
        if error := self.trace.error:
            return self._done("bad", str(error), stage=len(self.stages) - 1, op=error.op_id)
        return self._done(stage=stage)

    def enter(self, stage: int) -> Answer:
        from workbench.debug.stepping import MOST_STEPS, step_into

        entered = self.mlir(self.stage(stage))
        self.inner, self.entered = step_into(entered), entered
        cut_short = f"These are the first {MOST_STEPS} rewrites; trace.step_into(stage, until=...) goes further."
        return self._done(
            "", cut_short * (len(self.inner) == MOST_STEPS), stage=FIRST_INNER_STAGE if self.inner else stage
        )


@lru_cache(maxsize=1)
def has_programs(stage: Stage) -> bool:
    return any(op.name.startswith(("tf._TPUCompileMlir", "stablehlo.")) for op in stage.record.walk())


def _summary(stage: BaseStage, number: int) -> str:
    if number >= FIRST_INNER_STAGE:
        return "One rewrite inside the pass."
    if isinstance(stage, HloStage):
        return "The program as XLA takes it." if stage.proto else "One of XLA's own passes for the TPU target."
    if stage.site:
        return "The module that the compile op holds."
    return "The program as it was loaded." if stage.previous is None else "As TensorFlow's own pass left it."
