"""A trace as a table of its stages."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.debug.tables import Finding, Table
from workbench.stages import Compilation, Stage

MOST_OPS_COUNTED = 10_000
SIGNS = {"added": "+", "removed": "-", "changed": "~", "moved": ">"}


@dataclass(frozen=True, repr=False)
class Overview(Finding):
    compilation: Compilation
    is_complete: bool = False
    """Also list idle passes, device programs and times. Without those, the table is the same in every run."""

    def parts(self) -> Sequence[str | Table]:
        trace = self.compilation
        stages = trace.all_stages if self.is_complete else trace.stages
        # Counting a big module's changes takes seconds, which showing a trace must not.
        counts = self.is_complete or not has_more_ops(trace.first, MOST_OPS_COUNTED)
        rows, phase = [], ""
        for index, stage in enumerate(stages):
            if self.is_complete or not stage.is_idle:
                whose = [stage.compiler or ""] * trace.has_foreign_passes
                time = [f"{stage.seconds * 1000:.1f}" if stage.seconds else ""] * self.is_complete
                changes, new_phase = _changes(stage) if counts else "", stage.phase if stage.phase != phase else ""
                rows.append([str(index), stage.name, *whose, changes, *time, new_phase])
                phase = stage.phase
        header = [
            "#",
            "stage",
            *["whose pass"] * trace.has_foreign_passes,
            "ops (+ added, - removed, ~ changed, > moved)" * counts,
            *["ms"] * self.is_complete,
            "phase",
        ]
        parts: list[str | Table] = [Table(header, rows)]
        if idle := len(stages) - len(rows):
            parts.append(f"{idle} more {'pass' if idle == 1 else 'passes'} changed nothing")
        if self.is_complete:
            parts += [
                f"{program.name} ends early: {program.why_unfinished}"
                for program in trace.programs
                if program.why_unfinished
            ]
        elif trace.error:
            parts.append(str(trace.error))
        return parts


def has_more_ops(stage: Stage, count: int) -> bool:
    """Unlike a walk, this stops at `count`."""
    ops = stage.record.children
    for op in ops:
        if len(ops) > count:
            return True
        ops += op.children
    return False


def _changes(stage: Stage) -> str:
    if stage.before is None:
        return str(sum(1 for _ in stage.record.walk()))
    return " ".join(f"{SIGNS[kind]}{count}" for kind, count in stage.diff.counts.items() if count)
