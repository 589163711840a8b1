"""Why does it recompile?"""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.debug.tables import Finding, Table
from workbench.runtime import device_programs
from workbench.runtime.recompiling import Trigger, triggers
from workbench.stages import Compilation


@dataclass(frozen=True, repr=False)
class Recompiles(Finding):
    """What makes a trace's device programs compile again."""

    programs: Sequence[Sequence[Trigger]]
    """The triggers of each compile op."""

    @property
    def triggers(self) -> list[Trigger]:
        """Those of all programs; empty if each is compiled only once."""
        return [trigger for own in self.programs for trigger in own]

    def parts(self) -> Sequence[str | Table]:
        lines = [
            "\n  ".join([f"device program {number} is compiled again whenever", *map(repr, own)])
            if own
            else f"device program {number} is compiled once: its shapes are fixed, and it needs no argument's value"
            for number, own in enumerate(self.programs)
        ]
        return lines or ["the last stage has no compile op"]


def recompiles(compilation: Compilation) -> Recompiles:
    module = compilation.last.module
    entry = module.entry(compilation.last.source.entry)
    return Recompiles([triggers(program, entry) for program in device_programs(module)])
