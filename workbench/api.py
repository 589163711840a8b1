"""The few objects that users hold. They delegate downward, and import what they need when first used."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from workbench.files import require_not_an_input
from workbench.importers.text import parse
from workbench.ir import Module, Op, OpRecord, WorkbenchError, collector_paused, verify
from workbench.passes import Pipeline, Step, expand
from workbench.passes.base import WORKBENCH
from workbench.stages import Compilation, Stage, StageKey
from workbench.stages.editing import Edit

if TYPE_CHECKING:
    from workbench.debug.blobs import Blobs
    from workbench.debug.cost import Cost
    from workbench.debug.explain import History, OpKey, Placement
    from workbench.debug.non_finite import NonFinite
    from workbench.debug.observing import OpValues
    from workbench.debug.profile import Profile
    from workbench.debug.recompiles import Recompiles
    from workbench.debug.reduce import Predicate, Reduction
    from workbench.debug.report import Report
    from workbench.debug.targets import TargetReport
    from workbench.debug.traces import Comparison
    from workbench.importers.virtual_tpu import VirtualTpu
    from workbench.protos import HloProto
    from workbench.runtime import Result
    from workbench.widgets.stepper import Stepper


class Trace(Compilation):
    """Every stage of a compilation. In a notebook it shows as the stepper.

    Methods that take `*inputs` use the trace's own when given none. Those that change the pipeline return a new trace.
    """

    # Running

    def run(self, *inputs: Any, stage: StageKey = "last", device: str | None = None) -> Result:
        """Run a stage on "tpu", "gpu" or "cpu"; by default the last, on the best that has enough devices."""
        chosen: Stage = self[stage]
        return chosen.run(*inputs, device=device)

    def compile_for(self, target: str) -> TargetReport:
        """Compile each device program for "cpu", "gpu" or a TPU such as "v5e:2x2". XLA's passes join the stages."""
        from workbench.debug.targets import compile_programs

        return compile_programs(self, target)

    # Asking

    def check(
        self,
        *inputs: Any,
        rtol: float | None = None,
        atol: float | None = None,
        device: str | None = None,
        every_stage: bool | None = None,
    ) -> Report:
        """Name the first pass that changes a result by more than the program's own rounding noise.

        rtol, atol: fixed bounds, in place of the measured noise.
        every_stage: run each stage, rather than bisect. By default only a small program's stages are all run.
        """
        from workbench.debug.check import check
        from workbench.debug.comparing import Tolerance

        return check(self, inputs, Tolerance(rtol, atol), device, every_stage=every_stage)

    def values(self, op: OpKey, *inputs: Any, stage: StageKey | None = None, device: str | None = None) -> OpValues:
        """What an op computes, in `stage` or else in the first stage that has it."""
        from workbench.debug.inputs import inputs_for
        from workbench.debug.observing import values_of

        return values_of(self, op, inputs_for(self, inputs)[0], None if stage is None else self[stage], device)

    def first_non_finite(self, *inputs: Any, stage: StageKey = "first", device: str | None = None) -> NonFinite | None:
        """Find the op or input that a NaN or an infinity in an output or an assigned variable comes from.

        One that is masked or absorbed on the way does not count. Returns None if all those results are finite.
        """
        from workbench.debug.inputs import inputs_for
        from workbench.debug.non_finite import first_non_finite

        return first_non_finite(self[stage], inputs_for(self, inputs)[0], device)

    def why_recompile(self) -> Recompiles:
        """List the inputs whose shape or value a device program is compiled for, and the ops that need the values."""
        from workbench.debug.recompiles import recompiles

        return recompiles(self)

    def cost(self, target: str = "cpu") -> Cost:
        """Count FLOPs, bytes and peak memory, in all and by op and source line, without running the device programs.

        target: what XLA compiles for, as in `compile_for`. The figures are for one such device.
        """
        from workbench.debug.cost import cost_of

        return cost_of(self, target)

    def profile(self, *inputs: Any, runs: int = 5) -> Profile:
        """Measure the time of each op in the compiled device programs, on the CPU, as the median of `runs` runs."""
        from workbench.debug.profile import profile_of

        return profile_of(self, inputs, runs)

    def history(self, op: OpKey) -> History:
        """What each pass did to an op, from its Python line to its HLO instructions."""
        from workbench.debug.explain import history_of

        return history_of(self, op)

    def why(self, op: OpKey) -> Placement:
        """Whether an op ends up on the host or the device, with the reasons that the passes recorded."""
        from workbench.debug.explain import placement_of

        return placement_of(self, op)

    def step_into(self, stage: StageKey, until: Callable[[Op], object] | None = None, limit: int = 200) -> list[Stage]:
        """A stage for each rewrite of one pass; with `until`, up to the first that touches a matching op."""
        from workbench.debug.stepping import step_into

        return step_into(self[stage], until, limit)

    def compare(self, other: Trace, *, exact: bool = False) -> Comparison:
        """Find where two traces differ, in their host modules and device programs, apart from generated names.

        If their device programs differ, the answer also shows what that does to the cost.

        exact: compare only the host modules, as they print, with their names and locations in embedded text.
        """
        from workbench.debug.traces import compare

        if not isinstance(other, Trace):
            raise WorkbenchError(
                f"expected a trace to compare with, not a {type(other).__name__}; get one with wb.trace"
            )
        return compare(self, other, exact=exact)

    # Changing

    def insert(self, passes: Pipeline, *, after: StageKey | None = None, before: StageKey | None = None) -> Self:
        """Add passes, by default at the end."""
        return self._spliced(self.steps, self._gap(after, before), expand(passes, compiler=self.compiler))

    def remove(self, *stages: StageKey) -> Self:
        """Leave out the passes that made these stages."""
        positions = {self._position(stage) for stage in stages}
        return self.with_pipeline([step for position, step in enumerate(self.steps) if position not in positions])

    def move(self, stage: StageKey, *, after: StageKey | None = None, before: StageKey | None = None) -> Self:
        """Run a stage's pass at another place in the pipeline."""
        old, new = self._position(stage), self._gap(after, before)
        return self._spliced([*self.steps[:old], *self.steps[old + 1 :]], new - (old < new), [self.steps[old]])

    def edit(self, stage: StageKey, change: Module | str | Callable[[Module], object]) -> Self:
        """Continue from other IR after `stage`: a module, its text, or a function that edits `stage.module`."""
        module = parse(change) if isinstance(change, str) else change
        if not isinstance(module, Module):
            edit, module = module, self[stage].module
            edit(module)
        verify(module)
        # A module from a file is no more trusted for being put in the user's own trace.
        after = self.index(stage) if isinstance(stage, Stage) else stage
        return self.including(module.provenance).insert(Edit(module.snapshot()), after=after)

    def _position(self, key: StageKey) -> int:
        """Of a stage's pass in the pipeline. That may be one that failed, or that a failure kept from running."""
        unreached = [step.pass_.name for step in self.steps[len(self.stages) - 1 :]]
        if key in unreached and not any(stage.name == key for stage in self.stages):
            return len(self.stages) - 1 + unreached.index(str(key))
        if self[key] not in self.stages[1:]:
            raise WorkbenchError(f"the stage {self[key].name} is not one of the pipeline's passes")
        return self.index(key) - 1

    def _gap(self, after: StageKey | None, before: StageKey | None) -> int:
        if before is not None:
            if after is not None:
                raise WorkbenchError("give `after` or `before`, not both")
            return self._position(before)
        if after is None:
            return len(self.steps)
        return 0 if after in (0, "first", self.first.name, self.first) else self._position(after) + 1

    def _spliced(self, steps: Sequence[Step], gap: int, new: Sequence[Step]) -> Self:
        phase = steps[max(0, gap - 1)].phase if steps else ""
        return self.with_pipeline([*steps[:gap], *(Step(s.pass_, s.phase or phase) for s in new), *steps[gap:]])

    # Keeping

    def reduce(
        self, *inputs: Any, rtol: float | None = None, atol: float | None = None, device: str | None = None
    ) -> Reduction:
        """The smallest module on which the failing pass still fails, or the diverging pass still diverges."""
        from workbench.debug.comparing import Tolerance
        from workbench.debug.reduce import reduce_failure

        return reduce_failure(self, inputs, Tolerance(rtol, atol), device)

    def pin(self, path: str | os.PathLike[str], *inputs: Any) -> None:
        """Write a self-contained notebook that fails under nbval if this behaviour changes."""
        from workbench.debug.pin import pin

        require_not_an_input(path, self.first.source.provenance.files)
        pin(self, path, inputs)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write the stepper as one page that needs no kernel."""
        from workbench.widgets.page import save_page

        save_page(self, path)

    # Showing

    def widget(self, stage: StageKey | None = None, view: str = "diff") -> Stepper:
        """A stepper whose `stage`, `selection` and `view` are traits."""
        with collector_paused():  # A collection in the middle of the import may scan the whole trace.
            from workbench.widgets.stepper import Stepper

        return Stepper(self, stage=stage, view=view)

    def __repr__(self) -> str:
        from workbench.debug.overview import Overview

        return repr(Overview(self))

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.widget()._repr_mimebundle_(**options)


def load(source: Any, /, *examples: Any, **keyword_examples: Any) -> Any:
    """A `Module` from a file, a SavedModel, or a TensorFlow function with example arguments.

    A directory or a log of TensorFlow's or XLA's dumps gives a `Trace` of their own stages. With a path, these
    keywords are options, not examples:

    trusted: let the program write files, read them outside its own directory, use the network and call Python.
    entry: a SavedModel's signature.
    tags: the MetaGraph of a SavedModel that has several.
    outputs: the nodes that a GraphDef returns.
    """
    from workbench.importers.loading import load_program

    loaded = load_program(source, *examples, **keyword_examples)
    return loaded if isinstance(loaded, Module) else Trace(loaded, [])


def trace(
    module: Module | Trace,
    pipeline: Pipeline | None = None,
    *,
    inputs: Sequence[Any] | str | os.PathLike[str] | None = None,
    entry: str | None = None,
    compiler: str | None = None,
) -> Trace:
    """Compile a copy of `module`, keeping every stage.

    `pipeline` is pipeline text, or a list of names and passes; by default, all that remains for this module.
    `inputs` narrow the argument types, and are what `run` and `check` use when given none. They are a list, or
    the path of an `.npz` file with the arrays `arg0`, `arg1`, ...
    `compiler` says whose passes run on the host module: "workbench", the default, or "tensorflow" for the real ones
    of the installed package.
    """
    inputs = None if inputs is None else _listed(inputs)
    if isinstance(module, Trace):
        if pipeline is None and compiler is None:
            return module.with_inputs(inputs, entry)
        compiler = compiler or module.compiler
        module = module.first.module
    compiler = WORKBENCH if compiler is None else compiler
    return Trace.of(_module(module), pipeline, inputs=inputs, entry=entry, compiler=compiler)


def virtual_tpu(
    cores: int = 8, cores_per_replica: int = 1, *, compiler: str | None = None, device: str | None = None
) -> VirtualTpu[Trace]:
    """A context in which a script that was written for a TPU runs, with no TPU and no network.

    Each TPU function is compiled as by `trace`, with this `compiler`, and run as by `Trace.run`, on this `device`.

        with wb.virtual_tpu(cores=2) as tpu:
            with tpu.strategy.scope():
                model = build_and_compile()
            model.fit(dataset)
        tpu.traces[0].check()
    """
    from workbench.importers.virtual_tpu import VirtualTpu

    expand([], compiler=WORKBENCH if compiler is None else compiler)  # Refuses an unknown one before the script runs.
    return VirtualTpu(cores, cores_per_replica, device, lambda module: trace(module, compiler=compiler))


def reduce(module: Module, predicate: Predicate, *, entry: str | None = None) -> Reduction:
    """The smallest valid module for which `predicate` is still true. For a trace's failure, see `Trace.reduce`."""
    from workbench.debug.reduce import reduce_while

    return reduce_while(_module(module), predicate, entry)


def decode(op: Op | OpRecord) -> Blobs:
    """The op's metadata, shardings, topology, device assignment, padding maps and embedded module, by attribute."""
    from workbench.debug import blobs

    if not isinstance(op, Op | OpRecord):
        raise WorkbenchError(f"expected an op, not a {type(op).__name__}; get one with stage.ops(name)")
    return blobs.decode(op)


def to_hlo(module: Module) -> HloProto:
    """The `HloProto` of a StableHLO module."""
    from workbench import xla

    return xla.to_hlo(_module(module))


def _listed(inputs: Sequence[Any] | str | os.PathLike[str]) -> Sequence[Any]:
    if isinstance(inputs, str | os.PathLike):
        from workbench.runtime.npz import read_inputs

        return read_inputs(inputs)
    if isinstance(inputs, Mapping) or not isinstance(inputs, Iterable):
        raise WorkbenchError(f"inputs are a list or the path of an .npz file, not a {type(inputs).__name__}")
    return inputs


def _module(given: object) -> Module:
    """A stage stands for its module."""
    if not isinstance(given, Module | Stage):
        raise WorkbenchError(f"expected a module, not a {type(given).__name__}; get one with wb.load or wb.parse")
    return given.module if isinstance(given, Stage) else given
