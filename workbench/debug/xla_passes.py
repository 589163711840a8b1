"""Which of XLA's own passes changed my numbers, and at which instruction?"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from workbench.debug.comparing import Mismatch, Tolerance
from workbench.debug.culprit import Culprit, judge
from workbench.debug.trials import Trials
from workbench.debug.versions import Version, with_stage
from workbench.dialects.hlo import instruction_name, is_hlo
from workbench.ir import UNIT, WorkbenchError
from workbench.stages import HloStage, Stage
from workbench.stages.index import Index
from workbench.stages.programs import ProgramTrace
from workbench.xla.hlo.running import DISABLED_PASSES, ISOLATED, REWRITING_PASSES, to_stablehlo

Compare = Callable[[Stage], Sequence[Mismatch]]
"""Runs a stage, and returns how its results differ from those expected. It raises if the stage cannot run."""

_NOISE_SAMPLES = 4


@dataclass
class GuiltyPass:
    stage: HloStage
    mismatches: Sequence[Mismatch]
    notes: list[str] = field(default_factory=list)
    is_in_values: bool = True
    """Whether the stage itself gives other values. If not, the pass is known only by leaving it out."""


def bisect_xla(program: ProgramTrace, target: str, compare: Compare, *, is_random: bool = False) -> GuiltyPass | None:
    """Return the pass of XLA's that makes `program` go wrong when it is compiled for `target`, "cpu" or "gpu".

    None if XLA is not shown to be at fault: the compiled program agrees, or what XLA is given does not. Unless the
    first holds, XLA's stages join the program's. If the program `is_random` they draw other samples, and are not run.
    """
    if not (mismatches := compare(_compiled(program))):
        return None
    if not any(stage.target == target for stage in program.xla_stages):
        program.compile_for(target, replaces=False)
    stages = [stage for stage in program.xla_stages if not stage.is_idle]
    if is_random:
        why = "XLA's stages were not run, since they draw other random samples"
        return _pass_to_leave_out(program, stages, compare, mismatches, why)
    if not _agrees(stages[0], compare):
        return None
    if guilty := _first_differing_stage(stages, compare):
        if (name := guilty.stage.name) in REWRITING_PASSES:
            verdict = "agrees" if _agrees(_compiled(program, name), compare) else "still differs"
            guilty.notes.append(f"compiled with --xla_disable_hlo_passes={name}, the program {verdict}")
        return guilty
    why = "XLA's stages agree when each instruction runs by itself, so the difference lies in the generated code"
    guilty = _pass_to_leave_out(program, stages, compare, mismatches, why)
    return guilty or GuiltyPass(program.xla_stages[-1], mismatches, [why], is_in_values=False)


def _compiled(program: ProgramTrace, disabled_pass: str = "") -> Stage:
    """Return a stage that runs `program` as XLA really compiles it, but for one pass."""
    lowered = program.lowered
    module = to_stablehlo(lowered.module) if is_hlo(lowered.record) else lowered.module
    if disabled_pass:
        module.update({DISABLED_PASSES: disabled_pass, ISOLATED: UNIT})
    return replace(lowered, record=module.snapshot())


def _first_differing_stage(stages: Sequence[HloStage], compare: Compare) -> GuiltyPass | None:
    """The first of `stages` agrees. Those that cannot run are left out."""
    agreeing, guilty, skipped = stages[0], None, list[HloStage]()
    unknown = list(stages[1:])
    while unknown:
        # The last goes first: if it agrees, no rewrite is at fault.
        middle = len(unknown) // 2 if guilty or skipped else len(unknown) - 1
        try:
            mismatches = compare(stage := unknown[middle])
        except WorkbenchError:
            skipped.append(unknown.pop(middle))
            continue
        if mismatches:
            guilty, unknown = GuiltyPass(stage, mismatches), unknown[:middle]
        else:
            agreeing, unknown = stage, unknown[middle + 1 :]
    if guilty and (between := [s.name for s in skipped if agreeing.position < s.position < guilty.stage.position]):
        guilty.notes.append(f"the fault may also lie in a stage before it that cannot run: {', '.join(between)}")
    return guilty


def _pass_to_leave_out(
    program: ProgramTrace, stages: Sequence[HloStage], compare: Compare, mismatches: Sequence[Mismatch], why: str
) -> GuiltyPass | None:
    """Return the first run of the latest pass without which the compiled program agrees."""
    first_runs = {stage.name: stage for stage in reversed(stages) if stage.name in (*REWRITING_PASSES, "fusion")}
    for stage in sorted(first_runs.values(), key=lambda stage: -stage.position):
        if _agrees(_compiled(program, stage.name), compare):
            notes = [why, f"compiled with --xla_disable_hlo_passes={stage.name}, the program agrees"]
            return GuiltyPass(stage, mismatches, notes, is_in_values=False)
    return None


def _agrees(stage: Stage, compare: Compare) -> bool:
    try:
        return not compare(stage)
    except WorkbenchError:
        return False


def first_differing_instruction(trials: Trials, version: Version, tolerance: Tolerance) -> Culprit | None:
    """Return the first instruction before the pass of `version` whose value, or its replacement's, differs after it.

    A pass may only remove instructions, as from log(exp(x)). So the stage before is judged against this one.
    """
    stage = version.stage
    if not isinstance(stage, HloStage) or stage.before is None:
        return None
    old = Index(stage.before.record)
    before = with_stage(version, stage.before)
    culprit = judge(trials, version, before, _NOISE_SAMPLES, tolerance, _heirs(old, stage)).culprit
    if culprit is None:
        return None
    found = culprit.mismatch
    return Culprit(old.ops[culprit.op.id], replace(found, expected=found.actual, actual=found.expected))


def _heirs(old: Index, stage: HloStage) -> dict[int, Sequence[int]]:
    """Return, for instructions before the pass, the one after it that must have the same value."""
    new = Index(stage.record)
    heirs = dict(stage.journal.replaced_by)
    # One that only resembles an earlier one may compute something else, unless it has that one's use too.
    for op in (op for op in old.ops.values() if op.id in new.ops):
        if instruction_name(op) == instruction_name(new.ops[op.id]):
            kept = (was for was, now in zip(op.operands, new.ops[op.id].operands, strict=False) if was.id == now.id)
            heirs |= {own.id: (own.id,) for own in (op, *(old.definitions[value.id] for value in kept))}

    def logical_types(index: Index, op_id: int) -> list[object]:
        return [(result.type.shape, result.type.dtype) for result in index.ops[op_id].results]

    return {
        op_id: heir
        for op_id, heir in heirs.items()
        if heir[0] in new.ops and logical_types(old, op_id) == logical_types(new, heir[0])
    }
