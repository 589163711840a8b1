"""What XLA says of a trace's device programs."""

from collections.abc import Sequence

from workbench.debug.tables import Finding, Table
from workbench.ir import WorkbenchError
from workbench.progress import progress
from workbench.stages import Compilation, HloStage
from workbench.xla import targets


class TargetReport(Finding, list[targets.TargetCompilation]):
    """One result for each device program, with its `hlo`, `memory`, `flops`, `fusions` and `largest_buffers`."""

    @property
    def fits(self) -> bool:
        return all(compiled.fits for compiled in self)

    def parts(self) -> Sequence[str | Table]:
        return [f"device program {number} on {compiled!r}" for number, compiled in enumerate(self)]


def compile_programs(compilation: Compilation, target: str) -> TargetReport:
    if isinstance(compilation.first, HloStage):
        raise WorkbenchError("these stages are XLA's own; to compile one again, use wb.trace(stage.module)")
    if not compilation.programs:
        raise compilation.error or WorkbenchError("there is no device program to compile: every op stays on the host")
    programs = progress(compilation.programs, f"compiling for {target}", label=lambda program: program.name)
    return TargetReport(program.compile_for(target) for program in programs)
