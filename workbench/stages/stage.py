"""A stage: the program as one pass left it."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.ir import Diagnostic, Journal, Module, Op, OpRecord, Sample, WorkbenchError, print_op, restore
from workbench.ir.attributes import DeferredString
from workbench.ir.provenance import Provenance
from workbench.ops.handles import Variable
from workbench.passes import Pass
from workbench.passes.base import WORKBENCH
from workbench.passes.options import spell_pass
from workbench.stages.diff import Diff, diff_of
from workbench.stages.editing import SwitchedOff

if TYPE_CHECKING:
    from workbench.runtime import DeviceProgram, Replacement, Result, Runner, Specialization

DROPS_CONTROL_EDGES = "tf-executor-split-into-island-per-op"
ADDS_CONTROL_EDGES = "tf-executor-update-control-dependencies"


@dataclass(frozen=True)
class Source:
    """What all stages of a trace share."""

    entry: str | None = None
    sample: Sample | None = None
    provenance: Provenance = field(default_factory=Provenance)
    compiler: str = WORKBENCH
    """Whose passes the names in a pipeline mean."""


@dataclass(frozen=True, eq=False)
class ProgramSite:
    """The compile op, in a stage of the host module, whose device program a stage is a form of."""

    host: Stage
    compile_op_id: int
    name: str
    specialization: Specialization | None
    """What the stages are compiled for; None if that is not known."""

    def replacement(self, stage: Stage) -> Callable[[Specialization], Module | None]:
        """A program that is called in several ways runs as `stage` only in the way that it was traced for."""
        is_general = self.specialization is None
        return lambda wanted: stage.program if is_general or wanted == self.specialization else None


@dataclass(eq=False, repr=False, kw_only=True)
class Stage:
    """The program after one pass. `str(stage)` is its text."""

    name: str
    record: OpRecord
    pass_: Pass | None = None
    journal: Journal = field(default_factory=Journal)
    is_valid: bool = True
    """False for what a failing pass left behind."""
    previous: Stage | None = None
    phase: str = ""
    seconds: float = 0.0
    source: Source = field(default_factory=Source)
    site: ProgramSite | None = None
    """None in the host module."""
    target: str | None = None
    """The kind of device or the TPU topology that this stage was made for, if it is part of a `compile_for`."""
    _runners: dict[str | None, Runner] = field(default_factory=dict, init=False)
    _parsed: dict[str | DeferredString, OpRecord] = field(default_factory=dict, init=False)
    """Embedded modules that no pass left a record of, kept so that their ops' ids stay the same."""

    @property
    def can_run(self) -> bool:
        """False for MLIR that was lowered for a TPU that need not be there."""
        return self.target in (None, "cpu", "gpu")

    def runner(self, device: str | None = None, *, op_by_op: bool = False, donate: bool = False) -> Runner:
        """A new runner. A device stage runs inside its host module, in place of the compile op's own program.

        With `op_by_op`, device programs are not compiled whole, so that an observer sees the ops in them.
        `donate` is the runner's.
        """
        from workbench.runtime import Runner, device_programs

        if not self.can_run:
            raise WorkbenchError(f"the stage {self.name} was compiled for {self.target} only to be looked at")
        if not self.is_valid:
            raise WorkbenchError(f"the pass {self.name} failed, and what it left cannot be run")
        module = self.site.host.module if self.site else self.program
        module.provenance = self.source.provenance
        programs: dict[int, Replacement] = {}
        if op_by_op:
            programs = {program.op.id: restore(self.embedded(program)) for program in device_programs(module)}
        if self.site:
            programs[self.site.compile_op_id] = self.site.replacement(self)
        return Runner(
            module,
            self.source.entry,
            device,
            programs,
            trust_edges=self._has_control_edges(),
            op_by_op=op_by_op,
            donate=donate,
        )

    def embedded(self, program: DeviceProgram) -> OpRecord:
        """The module in a compile op. The pass that wrote its text left a record whose ops know their origins."""
        kept = next((module for text, module in self._embedded_so_far() if text == program.text), None)
        if kept is None and program.text not in self._parsed:
            self._parsed[program.text] = program.module.snapshot()
        return kept or self._parsed[program.text]

    @cached_property
    def embedded_functions(self) -> set[int]:
        """The ids of the functions that have been copied into compile ops. They stay until `symbol-dce`."""
        functions = (function for _, module in self._embedded_so_far() for function in module.children)
        return {origin for function in functions for origin in function.origins}

    def _embedded_so_far(self) -> list[tuple[str | DeferredString, OpRecord]]:
        return [pair for stage in self.path for pair in stage.journal.embedded.items()]

    @property
    def path(self) -> list[Stage]:
        """The stages from the input to this one."""
        path = [self]
        while path[-1].previous is not None:
            path.append(path[-1].previous)
        return path[::-1]

    def _has_control_edges(self) -> bool:
        """Between two passes of the export a graph has none, and runs in the order written. After them, edges rule."""
        ran = (stage for stage in self.path if not stage.is_switched_off)
        names = [stage.name for stage in ran if stage.name in (DROPS_CONTROL_EDGES, ADDS_CONTROL_EDGES)]
        return names[-1:] == [ADDS_CONTROL_EDGES]

    def run(self, *inputs: Any, device: str | None = None) -> Result:
        """Run this stage on `inputs`, by default those that came with the program.

        `device` is "tpu", "gpu" or "cpu"; by default the best that has enough devices.
        """
        return self.warm_runner(device).run(self.inputs_or_sample(inputs))

    def warm_runner(self, device: str | None = None) -> Runner:
        """The runner that `run` uses, which keeps what it has compiled."""
        if device not in self._runners:
            self._runners[device] = self.runner(device)
        return self._runners[device]

    def inputs_or_sample(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if (sample := self.source.sample) is None:
            return inputs
        if not inputs and any(value is None for value in sample.inputs):
            count = len(sample.inputs) - sample.captured
            raise WorkbenchError(f"the program was loaded without example values; give it inputs (it takes {count})")
        return sample.given(inputs).inputs if inputs else sample.inputs

    @property
    def module(self) -> Module:
        """A fresh, editable copy. Its ops have the ids that they have here."""
        module = restore(self.record, is_verified=self.is_valid)
        module.sample = None if self.site else self.source.sample
        module.provenance = self.source.provenance
        return module

    @property
    def program(self) -> Module:
        """What runs, as a fresh copy."""
        return self.module

    @property
    def before(self) -> Stage | None:
        """The snapshot that the pass started from; None for the first of a module."""
        return self.previous if self.previous and self.previous.site is self.site else None

    @property
    def is_idle(self) -> bool:
        """Whether the pass changed nothing."""
        return self.before is not None and self.before.record is self.record

    @property
    def is_switched_off(self) -> bool:
        """Whether the stage only holds the place, and the name, of a pass that did not run."""
        return isinstance(self.pass_, SwitchedOff)

    @cached_property
    def diff(self) -> Diff:
        """What the pass changed."""
        return diff_of(self.before.record, self.record) if self.before and not self.is_idle else Diff()

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The pass's remarks and warnings."""
        return self.journal.diagnostics

    @property
    def compiler(self) -> str | None:
        """Whose pass made this stage, "workbench" or "tensorflow"; None if no pass was run to make it."""
        return self.pass_.compiler if self.pass_ else None

    @property
    def command(self) -> str | None:
        """The command that makes this stage from the text of the one before; None if no pass made it."""
        if self.pass_ is None or self.is_switched_off:
            return None
        return shlex.join(["workbench", "opt", f"-pass-pipeline={spell_pass(self.pass_)}"])

    def ops(self, *names: str) -> list[Op]:
        """The ops with these names, or all, in a fresh copy of the module."""
        return list(self.module.walk(*names))

    def text(self, *, locations: bool = False, generic: bool = False) -> str:
        # Custom syntax takes for granted that ops are well formed.
        return print_op(self.record, locations=locations, generic=generic or not self.is_valid)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<stage {self.name}{f' of {self.site.name}' if self.site else ''}>"

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return {"text/plain": str(self).rstrip("\n")}


def untouched(inputs: Sequence[Any]) -> list[Any]:
    """`inputs`, such that a run leaves the caller's variables as they are."""

    return [Variable(given.value, given.name) if isinstance(given, Variable) else given for given in inputs]
