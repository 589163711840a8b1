"""Past the host module: each device program's way to StableHLO and HLO, and through XLA."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING

from workbench import xla
from workbench.dialects.hlo import COUNTS, is_hlo
from workbench.ir import WorkbenchError, restore
from workbench.passes import Step
from workbench.passes.legalization.pipeline import device_passes, value_arguments
from workbench.runtime import DeviceProgram, Specialization, device_programs
from workbench.runtime.distributed import devices_for
from workbench.runtime.loading import is_stablehlo
from workbench.stages.hlo import OPTIMIZED, HloStage, hlo_stages
from workbench.stages.index import Index
from workbench.stages.recording import record_stages
from workbench.stages.stage import ProgramSite, Stage, untouched
from workbench.xla.hlo.reading import Link, Series, Text
from workbench.xla.hlo.running import to_stablehlo

if TYPE_CHECKING:
    from workbench.xla.targets import TargetCompilation

EXPORT, XLA_INPUT = "export-hlo", "xla-input"


@dataclass(repr=False)
class ProgramTrace:
    name: str
    start: Stage
    """The embedded module; or the trace's last stage, if that is StableHLO or HLO itself."""
    lowering: Callable[[str], Sequence[Step]]
    """For a platform, the passes that make StableHLO of `start`."""
    own_stages: list[Stage] = field(default_factory=list)
    target_stages: list[Stage] = field(default_factory=list)
    """Those of the latest `compile_for`."""
    error: WorkbenchError | None = None
    """Why the stages end before HLO, if they do."""
    platform: str = ""
    """The kind of device that `own_stages` are lowered for, if that makes a difference."""

    @property
    def stages(self) -> list[Stage]:
        return [*self.own_stages, *self.target_stages]

    @property
    def why_unfinished(self) -> str | None:
        return str(self.error.diagnostics[0]) if self.error else None

    @property
    def hlo(self) -> HloStage:
        """Our export of the program. If there is none, this raises why."""
        if self.error:
            raise self.error.with_traceback(None)
        exported = self.own_stages[-1]
        assert isinstance(exported, HloStage)
        return exported

    @property
    def lowered(self) -> Stage:
        """The StableHLO, or the HLO, that XLA is given. If there is none, this raises why."""
        stage = self.hlo.previous
        assert stage is not None
        return stage

    def lower(self, platform: str) -> None:
        self.platform, self.own_stages = platform, [self.start] if self.start.site else []
        try:
            stages, self.error = self._lowered(platform, self.name)
            self.own_stages += stages
            if self.error is None:
                self.own_stages.append(export_stage([self.start, *stages][-1], self.name))
        except WorkbenchError as error:
            self.error = error

    @property
    def xla_stages(self) -> list[HloStage]:
        """XLA's input, the program after each pass that changed it, and the result, of the latest `compile_for`."""
        latest = [stage for stage in self.target_stages if stage.target == self.target_stages[-1].target]
        return [stage for stage in latest if isinstance(stage, HloStage)]

    def compile_for(self, target: str, *, replaces: bool = True) -> TargetCompilation:
        """Compile for "cpu", "gpu" or a TPU topology. XLA's passes become `target_stages`.

        Unless it `replaces` them, the stages for other targets stay in front.
        """
        phase, platform = f"{self.name} for {target}", target if target in ("cpu", "gpu") else "tpu"
        if platform == self.platform and not self.error:
            lowered, source = list[Stage](), self.lowered
        else:
            lowered, error = self._lowered(platform, phase)
            if error:
                raise error
            source = [self.start, *lowered][-1]
        for stage in lowered:
            stage.target = target
        module = source.module
        compiled = xla.compile_for(to_stablehlo(module) if is_hlo(module) else module, target)
        names = [XLA_INPUT, *(name for name, _ in compiled.passes[1:]), OPTIMIZED]
        texts = [Text(text) for text in (*(text for _, text in compiled.passes), compiled.hlo)]
        link = _link(source, lambda name, op_name: compiled.mentioned_in(op_name))
        kept = [] if replaces else [stage for stage in self.target_stages if stage.target != target]
        self.target_stages = [
            *kept,
            *lowered,
            *hlo_stages(names, Series(texts, link, _main_id(source)), source, phase=phase, target=target),
        ]
        return compiled

    def _lowered(self, platform: str, phase: str) -> tuple[list[Stage], WorkbenchError | None]:
        return record_stages(self.start, [Step(step.pass_, phase) for step in self.lowering(platform)])

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.stages)} stages>"


def trace_programs(host: Stage, ran_as: Mapping[int, tuple[Specialization, ...]] | None = None) -> list[ProgramTrace]:
    """`ran_as` has the specializations of a run. Without it, the host module is run if a program needs them."""
    if isinstance(host, HloStage):  # The end of XLA's own dump.
        return []
    module = host.module
    if is_stablehlo(module):
        if all(op.dialect == "func" for op in module.walk()):
            return []
        whole = ProgramTrace("program", host, lambda platform: [])
        whole.lower("")
        return [whole]

    @cache
    def compiled_by_a_run() -> Mapping[int, tuple[Specialization, ...]]:
        if ran_as is not None:
            return ran_as
        sample = host.source.sample
        try:
            return host.runner().run(untouched(sample.inputs)).specializations if sample else {}
        except WorkbenchError:
            return {}  # A run shows that error in its place.

    traces = []
    for number, program in enumerate(device_programs(module)):
        try:
            specializations = _known_ahead(host, program) or compiled_by_a_run().get(program.op.id, ())
        except WorkbenchError:
            specializations = ()
        for index, specialization in enumerate(specializations or [None]):
            name = f"device program {number}" + (f".{index}" if len(specializations) > 1 else "")
            traces.append(_trace(host, program, specialization, name))
    return traces


def are_known_ahead(host: Stage) -> bool:
    """Return whether `host` has compile ops, and their programs can all be traced without a run."""
    if isinstance(host, HloStage) or not host.is_valid:
        return False
    try:
        programs = device_programs(host.module)
        return bool(programs) and all(_known_ahead(host, program) for program in programs)
    except WorkbenchError:
        return False


def _known_ahead(host: Stage, program: DeviceProgram) -> Sequence[Specialization]:
    types = program.argument_types
    is_known = all(type_.is_static and type_.dtype is not None for type_ in types) and not program.metadata.padding_maps
    needs_values = not is_known or value_arguments(restore(host.embedded(program)), program.metadata)
    return [] if needs_values else [Specialization(types)]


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


def export_stage(stage: Stage, phase: str) -> HloStage:
    from workbench.xla.hlo.literals import Literal

    began = time.perf_counter()
    export = xla.export_hlo(stage.module)
    link = _link(stage, lambda name, op_name: [export.op_ids[name]] if name in export.op_ids else [])
    # An `HloProto` does not say for how many devices it is, but the text can.
    header, _, body = xla.hlo_text(export.outline).partition("\n")
    counts = {key: stage.record.attributes.get(name, 1) for key, name in COUNTS.items()}
    text = header + "".join(f", {key}={count}" for key, count in counts.items() if count > 1) + "\n" + body
    literals = {name: Literal(value) for name, value in export.big_constants.items()}
    [exported] = hlo_stages(
        [EXPORT], Series([Text(text, literals=literals)], link, _main_id(stage)), stage, phase=phase
    )
    return replace(exported, export=export, seconds=time.perf_counter() - began)


def _main_id(stage: Stage) -> int:
    return next(op.id for op in stage.record.children if op.attributes.get("sym_name") == "main")


def _link(stage: Stage, op_ids: Callable[[str, str], Sequence[int]]) -> Link:
    """Return the link to the ops of `stage`, given their ids for an instruction's name and its `op_name`."""
    ops = cache(lambda: Index(stage.record).ops)
    return lambda name, op_name: [ops()[op_id] for op_id in op_ids(name, op_name) if op_id in ops()]
