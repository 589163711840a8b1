"""The whole program at one point of its compilation: a host module, with a stage for each of its device programs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from workbench.ir import Module, WorkbenchError, restore
from workbench.runtime import DeviceProgram, Runner, Specialization, device_programs
from workbench.runtime.graph_order import awaits_control_edges
from workbench.runtime.loading import HLO_DIALECTS
from workbench.stages import Compilation, Stage
from workbench.stages.hlo import HloStage
from workbench.stages.programs import ProgramTrace, export_stage
from workbench.stages.stage import ADDS_CONTROL_EDGES, DROPS_CONTROL_EDGES

Seeder = Callable[[Module], Module]


@dataclass(frozen=True, eq=False)
class Version:
    stage: Stage
    """What sets it apart from the version before."""
    host: Stage
    trusts_edges: bool
    is_compiled: bool = False
    """Whether XLA compiles its StableHLO whole. If not, every op is evaluated by itself."""
    programs: Mapping[tuple[int, Specialization | None], Stage | None] = field(default_factory=dict)
    """By compile op and specialization. One that is None is compiled as in a plain run; one left out, evaluated."""

    def runner(self, device: str | None, seeded: Seeder | None) -> Runner:
        """Return a new runner. `seeded` edits each module that it runs."""
        module = _module_of(self.host, seeded)
        module.provenance = self.host.source.provenance
        replacements = {
            program.op.id: partial(self._replacement, program, seeded) for program in device_programs(module)
        }
        entry = self.host.source.entry
        return Runner(module, entry, device, replacements, trust_edges=self.trusts_edges, op_by_op=not self.is_compiled)

    def _replacement(self, program: DeviceProgram, seeded: Seeder | None, wanted: Specialization) -> Module | None:
        if (key := (program.op.id, wanted)) in self.programs:
            return _module_of(stage, seeded) if (stage := self.programs[key]) else None
        module = restore(self.host.embedded(program))
        return seeded(module) if seeded else module


def has_hlo(stage: Stage) -> bool:
    return isinstance(stage, HloStage) or any(op.name.startswith(HLO_DIALECTS) for op in stage.record.walk())


def host_versions(compilation: Compilation) -> list[Version]:
    """Return the input, and each stage of the host module that changed something."""
    first = compilation.first
    stages = [stage for stage in compilation.stages if stage.source is first.source]
    names = ["" if stage.is_switched_off else stage.name for stage in stages]
    names += [step.pass_.name for step in compilation.steps[len(stages) - 1 :]]
    versions: list[Version] = []
    lacks_edges = awaits_control_edges(first.module)
    for index, stage in enumerate(stages):
        if names[index] == DROPS_CONTROL_EDGES and (lacks_edges or not stage.is_idle):
            lacks_edges = ADDS_CONTROL_EDGES in names[index:]
        elif names[index] == ADDS_CONTROL_EDGES:
            lacks_edges = False
        # A pass that should have added edges and did nothing still ends their excuse.
        if not stage.is_idle or (names[index] == ADDS_CONTROL_EDGES and not versions[-1].trusts_edges):
            is_compiled = index > 0 and isinstance(stage, HloStage)  # It runs as written, in other kernels than ours.
            versions.append(Version(stage, stage, not lacks_edges, is_compiled))
    if has_hlo(first) or not has_hlo(stages[-1]):
        return versions
    # A pipeline may legalize the module itself.
    return [replace(version, is_compiled=has_hlo(version.stage)) for version in versions]


def device_versions(last: Version, programs: Sequence[ProgramTrace]) -> Iterator[Version]:
    """Yield a version for each stage of `programs` that changed something, all those of tf ops first."""
    stages = [stage for program in programs for stage in program.own_stages if stage.is_valid and not stage.is_idle]
    version, is_lowered = last, {stage: has_hlo(stage) for stage in stages}
    if any(stage.site is None for stage in stages):
        yield (version := replace(version, is_compiled=True))
    for stage in sorted(stages, key=lambda stage: is_lowered[stage] + isinstance(stage, HloStage)):
        yield (version := with_stage(version, stage, is_lowered[stage] if stage.site else version.is_compiled))


def _module_of(stage: Stage, seeded: Seeder | None) -> Module:
    if not stage.is_valid:
        raise WorkbenchError(f"the pass {stage.name} failed, and what it left cannot be run")
    if seeded and isinstance(stage, HloStage) and stage.export and stage.previous:
        # HLO spells random ops in its own way, so export the seeded module again.
        return export_stage(replace(stage.previous, record=seeded(stage.previous.module).snapshot()), "").program
    return seeded(stage.program) if seeded else stage.program


def with_stage(version: Version, stage: Stage, is_compiled: bool = True) -> Version:
    """Return `version` with `stage` in the place of the program that it is a form of."""
    if site := stage.site:
        programs = {**version.programs, (site.compile_op_id, site.specialization): stage}
        return replace(version, stage=stage, programs=programs, is_compiled=is_compiled)
    return replace(version, stage=stage, host=stage, is_compiled=is_compiled)
