"""Past the host module: each device program's way to StableHLO and HLO, and through the TPU compiler."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from workbench import xla
from workbench.ir import WorkbenchError
from workbench.passes import Step
from workbench.passes.legalization.pipeline import device_passes, value_arguments
from workbench.runtime import DeviceProgram, Specialization, device_programs
from workbench.runtime.distributed import devices_for
from workbench.runtime.loading import is_stablehlo
from workbench.stages.recording import record_stages
from workbench.stages.stage import BaseStage, HloStage, ProgramSite, Stage, untouched

if TYPE_CHECKING:
    from workbench.xla.targets import Compilation

EXPORT = "export-hlo"


@dataclass(repr=False)
class ProgramTrace:
    name: str
    start: Stage
    """The embedded module; or the trace's last stage, if that is StableHLO itself."""
    lowering: Callable[[str], Sequence[Step]]
    """For a platform, the passes that make StableHLO of `start`."""
    own_stages: list[BaseStage] = field(default_factory=list)
    target_stages: list[BaseStage] = field(default_factory=list)
    """Those of the latest `compile_for`."""
    error: WorkbenchError | None = None
    """Why the stages end before HLO, if they do."""

    @property
    def stages(self) -> list[BaseStage]:
        return [*self.own_stages, *self.target_stages]

    @property
    def obstacle(self) -> str | None:
        return str(self.error.diagnostics[0]) if self.error else None

    @property
    def hlo(self) -> HloStage:
        """Our export of the program. If there is none, this raises why."""
        if self.error:
            raise self.error.with_traceback(None)
        exported = self.own_stages[-1]
        assert isinstance(exported, HloStage)
        return exported

    def lower(self, platform: str) -> None:
        self.own_stages = [self.start] if self.start.site else []
        try:
            stages, self.error = self._lowered(platform, self.name)
            self.own_stages += stages
            if self.error is None:
                self.own_stages.append(_exported([self.start, *stages][-1], self.name))
        except WorkbenchError as error:
            self.error = error

    def compile_for(self, target: str) -> Compilation:
        """Compile with libtpu, and keep its passes as `target_stages`."""
        phase = f"{self.name} for {target}"
        lowered, error = self._lowered("tpu", phase)
        if error:
            raise error
        for stage in lowered:
            stage.target = target
        compiled = xla.compile_for([self.start, *lowered][-1].module, target)
        stages: list[BaseStage] = [self.start, *lowered]
        for name, text in (*compiled.passes, ("optimized-hlo", compiled.hlo)):
            origins = compiled.op_ids if name == "optimized-hlo" else {}
            stages.append(
                HloStage(name=name, hlo=text, origins=origins, target=target, **_following(stages[-1], phase))
            )
        self.target_stages = stages[1:]
        return compiled

    def _lowered(self, platform: str, phase: str) -> tuple[list[Stage], WorkbenchError | None]:
        return record_stages(self.start, [Step(step.pass_, phase) for step in self.lowering(platform)])

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.stages)} stages>"


def trace_programs(host: Stage) -> list[ProgramTrace]:
    module = host.module
    if is_stablehlo(module):
        if all(op.dialect == "func" for op in module.walk()):
            return []
        whole = ProgramTrace("program", host, lambda platform: [])
        whole.lower("")
        return [whole]

    @cache
    def compiled_by_a_run() -> Mapping[int, tuple[Specialization, ...]]:
        sample = host.source.sample
        try:
            return host.runner().run(untouched(sample.inputs)).specializations if sample else {}
        except WorkbenchError:
            return {}  # A run shows that error in its place.

    traces = []
    for number, program in enumerate(device_programs(module)):
        try:
            specializations = _known_ahead(program) or compiled_by_a_run().get(program.op.id, ())
        except WorkbenchError:
            specializations = ()
        for index, specialization in enumerate(specializations or [None]):
            name = f"device program {number}" + (f".{index}" if len(specializations) > 1 else "")
            traces.append(_trace(host, program, specialization, name))
    return traces


def _known_ahead(program: DeviceProgram) -> Sequence[Specialization]:
    types = program.argument_types
    is_known = all(type_.is_static and type_.dtype is not None for type_ in types) and not program.metadata.padding_maps
    return [Specialization(types)] if is_known and not value_arguments(program.module) else []


def _trace(host: Stage, program: DeviceProgram, specialization: Specialization | None, name: str) -> ProgramTrace:
    def lowering(platform: str) -> list[Step]:
        if specialization is None:
            raise _unknown_arguments(program)
        passes = device_passes(program.metadata, specialization.argument_types, specialization.constants, platform)
        return [Step(pass_, name) for pass_ in passes]

    site = ProgramSite(host, program.op.id, name, specialization)
    start = Stage(
        name="embedded-module", record=host.embedded(program), previous=host, phase=name, source=host.source, site=site
    )
    trace = ProgramTrace(name, start, lowering)
    trace.lower(devices_for(program.replicas * program.cores, None).kind)
    return trace


def _unknown_arguments(program: DeviceProgram) -> WorkbenchError:
    needs = [f"the shape of argument {i}" for i, type_ in enumerate(program.argument_types) if not type_.is_static]
    needs += [f"the value of argument {index}" for index in value_arguments(program.module)]
    wanted = ", ".join(needs[:3]) or "its arguments"
    return program.op.error(f"cannot be compiled without {wanted}; give the trace inputs with which it runs")


def _exported(stage: Stage, phase: str) -> HloStage:
    began = time.perf_counter()
    export = xla.export_hlo(stage.module)
    origins = {name: (op_id,) for name, op_id in export.op_ids.items()}
    exported = HloStage(
        name=EXPORT, hlo=xla.hlo_text(export.proto), proto=export.proto, origins=origins, **_following(stage, phase)
    )
    return replace(exported, seconds=time.perf_counter() - began)


def _following(previous: BaseStage, phase: str) -> dict[str, Any]:
    return {"previous": previous, "phase": phase, "source": previous.source, "site": previous.site}
