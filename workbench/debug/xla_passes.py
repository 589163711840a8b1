"""Which of XLA's own passes changed my numbers, and at which instruction?"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from workbench.debug.comparing import Mismatch
from workbench.debug.observing import Execution, observe
from workbench.dialects.hlo import is_hlo
from workbench.ir import UNIT, OpRecord, WorkbenchError
from workbench.stages import HloStage, Stage
from workbench.stages.index import Index
from workbench.stages.programs import ProgramTrace
from workbench.xla.hlo.running import DISABLED_PASSES, ISOLATED, REWRITING_PASSES, to_stablehlo

Difference = TypeVar("Difference")


@dataclass
class XlaCulprit(Generic[Difference]):
    stage: HloStage
    difference: Difference
    notes: list[str] = field(default_factory=list)


def compiled_stage(program: ProgramTrace, disabled_passes: Sequence[str] = ()) -> Stage:
    """Return a stage that runs `program` as XLA really compiles it, but for `disabled_passes`."""
    lowered = program.lowered
    module = to_stablehlo(lowered.module) if is_hlo(lowered.record) else lowered.module
    if disabled_passes:
        module.update({DISABLED_PASSES: ",".join(disabled_passes), ISOLATED: UNIT})
    return replace(lowered, record=module.snapshot())


def bisect_xla(
    program: ProgramTrace, target: str, judge: Callable[[Stage], Difference | None]
) -> XlaCulprit[Difference] | None:
    """Return the pass of XLA's that makes `program` go wrong when compiled for `target`, "cpu" or "gpu".

    `judge` runs a stage and returns how it differs from what is expected, or None if it agrees; for a stage that
    cannot run it raises. The result is None if XLA is not at fault: the compiled program agrees, or XLA's input does
    not. Otherwise XLA's stages have joined the program's.
    """
    if (difference := judge(compiled_stage(program))) is None:
        return None
    if not any(stage.target == target for stage in program.xla_stages):
        program.compile_for(target, replaces=False)
    stages = [stage for stage in program.xla_stages if not stage.is_idle]
    if judge(stages[0]) is not None:
        return None
    culprit = _first_differing_stage(stages, judge)
    if culprit is None:
        return _blame_code_generation(program, stages, judge, difference)
    name = culprit.stage.name
    if name in REWRITING_PASSES:
        verdict = "agrees" if _agrees(compiled_stage(program, [name]), judge) else "still differs"
        culprit.notes.append(f"compiled with --xla_disable_hlo_passes={name}, the program {verdict}")
    return culprit


def _first_differing_stage(
    stages: Sequence[HloStage], judge: Callable[[Stage], Difference | None]
) -> XlaCulprit[Difference] | None:
    """The first of `stages` agrees. Those that cannot run are left out."""
    agreeing, culprit, skipped = stages[0], None, list[HloStage]()
    unknown = list(stages[1:])
    while unknown:
        # The last goes first: if it agrees, no rewrite is at fault.
        middle = len(unknown) // 2 if culprit or skipped else len(unknown) - 1
        try:
            difference = judge(stage := unknown[middle])
        except WorkbenchError:
            skipped.append(unknown.pop(middle))
            continue
        if difference is None:
            agreeing, unknown = stage, unknown[middle + 1 :]
        else:
            culprit, unknown = XlaCulprit(stage, difference), unknown[:middle]
    if culprit and (between := [s.name for s in skipped if agreeing.position < s.position < culprit.stage.position]):
        culprit.notes.append(f"the fault may also lie in a stage before it that cannot run: {', '.join(between)}")
    return culprit


def _blame_code_generation(
    program: ProgramTrace, stages: Sequence[HloStage], judge: Callable[[Stage], Difference | None], found: Difference
) -> XlaCulprit[Difference]:
    """Every stage that runs agrees, an instruction at a time. So find a pass without which the whole agrees too."""
    last_runs = {stage.name: stage for stage in stages if stage.name in (*REWRITING_PASSES, "fusion")}
    for stage in sorted(last_runs.values(), key=lambda stage: -stage.position):
        if _agrees(compiled_stage(program, [stage.name]), judge):
            note = (
                "its instructions give the right values one at a time, but not in the code that XLA generates for them;"
                f" compiled with --xla_disable_hlo_passes={stage.name}, the program agrees"
            )
            return XlaCulprit(stage, found, [note])
    note = "no stage that could be run differs, and leaving out one pass does not help: suspect XLA's generated code"
    return XlaCulprit(program.xla_stages[-1], found, [note])


def _agrees(stage: Stage, judge: Callable[[Stage], object]) -> bool:
    try:
        return judge(stage) is None
    except WorkbenchError:
        return False


def first_differing_instruction(
    stage: HloStage, inputs: Sequence[Any], compare: Callable[[Any, Any], Mismatch | None], device: str | None = None
) -> tuple[OpRecord, Mismatch] | None:
    """Return the first instruction before the pass whose value differs after it, in itself or in its replacement.

    `compare` takes an expected and an actual array. None if no value that both stages compute differs.
    """
    if (before := stage.before) is None:
        return None
    instructions = Index(before.record).ops
    later: dict[tuple[int, int], list[Execution]] = {}
    for execution in observe(stage.runner(device, op_by_op=True), inputs)[1]:
        later.setdefault((execution.op.id, execution.replica), []).append(execution)
    runs: dict[tuple[int, int], int] = {}
    for op, replica, values in observe(before.runner(device, op_by_op=True), inputs)[1]:
        run = runs[op.id, replica] = runs.get((op.id, replica), -1) + 1
        heir = next(iter(stage.journal.replaced_by.get(op.id, ())), op.id)
        # What took an instruction's place may have been hoisted out of its loop, and then runs just once.
        candidates = later.get((heir, replica), [])
        counterpart = next(iter(candidates[run : run + 1] or candidates[:1] * (len(candidates) == 1)), None)
        if op.id not in instructions or counterpart is None or len(counterpart.values) != len(values):
            continue
        for expected, actual in zip(values, counterpart.values, strict=True):
            is_comparable = expected is not None and actual is not None and expected.shape == actual.shape
            if is_comparable and (found := compare(expected, actual)):
                return instructions[op.id], found
    return None
