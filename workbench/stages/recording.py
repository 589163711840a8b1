"""Running passes, and keeping a stage for each."""

import time
from collections.abc import Sequence

from workbench.ir import Journal, collector_paused
from workbench.passes import Step, run_pass
from workbench.progress import progress
from workbench.stages.editing import stage_name
from workbench.stages.failure import PassError
from workbench.stages.stage import Stage


def record_stages(start: Stage, steps: Sequence[Step]) -> tuple[list[Stage], PassError | None]:
    """The stages that follow `start`, up to the first pass that fails."""
    stages: list[Stage] = []
    if not steps:
        return stages, None
    with collector_paused(makes_room=True):
        module, previous = start.module, start
        _ = module.regions  # Its editable ops are made now, and not in the time of the first pass.
        for pass_, phase in progress(steps, "compiling", label=lambda step: step.pass_.name):
            journal, began, failure = Journal(), time.perf_counter(), None
            try:
                run_pass(pass_, module, journal)
            except Exception as error:  # A pass from a notebook cell may raise anything, and the trace must survive.
                failure = error
            record = module.snapshot()
            previous = Stage(
                name=stage_name(pass_),
                record=previous.record if record == previous.record else record,
                previous=previous,
                phase=phase,
                pass_=pass_,
                journal=journal,
                seconds=time.perf_counter() - began,
                source=start.source,
                site=start.site,
                is_valid=failure is None,
            )
            if failure is not None:
                return stages, PassError(failure, previous)
            stages.append(previous)
    return stages, None
