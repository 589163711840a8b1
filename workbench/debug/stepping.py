"""Going through one pass a rewrite at a time."""

from __future__ import annotations

from collections.abc import Callable

from workbench.ir import Journal, Op, WorkbenchError, collector_paused, verify
from workbench.ir.journal import Edit
from workbench.passes.base import WORKBENCH
from workbench.stages import Stage

MOST_STEPS = 200


class _Enough(BaseException):
    """Unwinds the pass, past any handler that it has."""


def step_into(stage: Stage, until: Callable[[Op], object] | None = None, limit: int = MOST_STEPS) -> list[Stage]:
    """Run the stage's pass again, keeping a stage after each pattern or each edit that leaves valid IR.

    It stops after `limit` steps. With `until`, it stops at the first step that touches an op for which that is true,
    and the steps before it are folded into one.
    """
    if stage.pass_ is None or stage.before is None:
        raise WorkbenchError(f"no pass of ours made the stage {stage.name}, so there is nothing to step into")
    if stage.compiler != WORKBENCH:
        raise WorkbenchError(f"{stage.name} is TensorFlow's own pass, whose rewrites cannot be seen one at a time")
    stepper = _Stepper(stage, stage.before, until, limit)
    try:
        with collector_paused(), stepper.journal.recording():
            stage.pass_.apply(stepper.module)
        stepper.keep("finish")
    except _Enough:
        pass
    except Exception:
        if stage.is_valid:  # Otherwise this is the failure that is being looked into.
            raise
    return stepper.steps if until is None or stepper.has_matched else []


class _Stepper:
    def __init__(self, stage: Stage, before: Stage, until: Callable[[Op], object] | None, limit: int) -> None:
        self.stage, self.latest, self.until, self.limit = stage, before, until, limit
        self.module = before.module
        self.journal = Journal(on_edit=self.on_edit, on_rewrite=self.on_rewrite)
        self.steps: list[Stage] = []
        self.has_matched = False
        self.lead_up: Stage | None = None

    def on_edit(self, edit: Edit, op: Op) -> None:
        self.has_matched = self.has_matched or bool(self.until and self.until(op))
        is_inside_pattern = self.journal.on_edit != self.on_edit
        # A new op is nearly always about to be used, and that is the more telling moment.
        if not is_inside_pattern and edit != "inserted":
            self.keep(f"{edit} {op.name}")

    def on_rewrite(self, pattern: str, op: Op) -> None:
        self.keep(f"{pattern} on {op.name}")

    def keep(self, name: str) -> None:
        if self.module.snapshot() is self.latest.record or not self.is_valid():
            return
        if self.until and not self.has_matched:
            self.lead_up = self.stage_named("up to the match")
            return
        if self.lead_up:
            self.steps.append(self.lead_up)
            self.latest = self.lead_up
        self.latest = self.stage_named(name)
        self.steps.append(self.latest)
        if self.has_matched or len(self.steps) >= self.limit:
            raise _Enough

    def stage_named(self, name: str) -> Stage:
        record, like = self.module.snapshot(), self.stage
        journal = Journal(self.journal.replaced_by, self.journal.origins_of_erased)
        return Stage(
            name=name,
            record=record,
            previous=self.latest,
            phase=like.phase,
            source=like.source,
            site=like.site,
            journal=journal,
        )

    def is_valid(self) -> bool:
        try:
            verify(self.module)
        except WorkbenchError:
            return False
        return True
