"""All the stages that a pipeline takes a module through."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

from workbench.ir import Module, Sample, WorkbenchError, verify
from workbench.ir.provenance import Provenance
from workbench.passes import Pipeline, Step, expand
from workbench.passes.base import WORKBENCH
from workbench.passes.pipeline import default_steps
from workbench.passes.registry import unknown_name
from workbench.stages.failure import PassError
from workbench.stages.recording import record_stages
from workbench.stages.stage import Source, Stage

if TYPE_CHECKING:
    from workbench.stages.programs import ProgramTrace

StageKey = str | int | Stage
"""A pass's name (`name:2` for its second run), a pipeline's name, an index, "first" or "last"."""


class Compilation:
    def __init__(self, stages: Sequence[Stage], steps: Sequence[Step], error: PassError | None = None) -> None:
        self.stages = list(stages)
        """The host module: the input, then as each pass left it."""
        self.steps = list(steps)
        """The pipeline, including the passes that an error kept from running."""
        self.error = error

    @classmethod
    def of(
        cls,
        module: Module,
        pipeline: Pipeline | None = None,
        *,
        inputs: Sequence[Any] | None = None,
        entry: str | None = None,
        compiler: str = WORKBENCH,
    ) -> Self:
        verify(module)
        steps = default_steps(module, compiler) if pipeline is None else expand(pipeline, compiler=compiler)
        sample = module.sample
        if inputs is not None:
            from workbench.stages.specialization import specialization

            sample = _recorded(sample, inputs)
            steps = [*specialization(module, sample.inputs, entry), *steps]
        first = Stage(name="input", record=module.snapshot(), source=Source(entry, sample, module.provenance, compiler))
        return cls([first], []).with_pipeline(steps)

    def with_pipeline(self, pipeline: Pipeline) -> Self:
        """The same input through other passes. Stages before the first difference are not computed again."""
        if len(self.stages) > len(self.steps) + 1:
            raise WorkbenchError(
                "these stages are TensorFlow's own or XLA's; to go on from one, use wb.trace(stage.module)"
            )
        steps = expand(pipeline, compiler=self.compiler)
        pairs = zip(self.stages[1:], steps, strict=False)
        kept = [stage for stage, _ in itertools.takewhile(lambda pair: pair[0].pass_ == pair[1].pass_, pairs)]
        new, error = record_stages([self.first, *kept][-1], steps[len(kept) :])
        return type(self)([self.first, *kept, *new], steps, error)

    def with_inputs(self, inputs: Sequence[Any] | None, entry: str | None = None) -> Self:
        """The same stages, with other default inputs and another entry function."""
        old = self.first.source
        sample = old.sample if inputs is None else _recorded(old.sample, inputs)
        return self._with_sources({id(old): replace(old, entry=entry or old.entry, sample=sample)})

    def including(self, provenance: Provenance) -> Self:
        """Return the same stages, as those of a program that also has parts of this provenance."""
        if (own := self.first.source.provenance).including(provenance) == own:
            return self
        sources = {id(stage.source): stage.source for stage in self.stages}
        return self._with_sources(
            {key: replace(old, provenance=old.provenance.including(provenance)) for key, old in sources.items()}
        )

    def _with_sources(self, sources: Mapping[int, Source]) -> Self:
        """`sources` has the new by the id of the old: stages belong to one program if they share the object."""
        copies: dict[Stage | None, Stage] = {}
        for stage in self.stages:
            own = sources.get(id(stage.source), stage.source)
            copies[stage] = replace(stage, previous=copies.get(stage.previous), source=own)
        return type(self)(list(copies.values()), self.steps, self.error)

    @property
    def compiler(self) -> str:
        """Whose passes the names in a pipeline mean: "workbench" or "tensorflow"."""
        return self.first.source.compiler

    @property
    def has_foreign_passes(self) -> bool:
        """Whether any pass is another compiler's, so that each stage must say whose it is."""
        return any(step.pass_.compiler != WORKBENCH for step in self.steps)

    @property
    def first(self) -> Stage:
        return self.stages[0]

    @cached_property
    def last(self) -> Stage:
        """The final host module. If a pass failed there is none, and this raises why."""
        if self.error:
            raise self.error.with_traceback(None)
        # A dump's other programs follow the stages of its first.
        return next(stage for stage in reversed(self.stages) if stage.path[0] is self.first)

    @cached_property
    def programs(self) -> list[ProgramTrace]:
        """How each device program of the last stage becomes HLO. They are traced when first asked for."""
        from workbench.stages.programs import trace_programs

        return [] if self.error or not self.last.is_valid else trace_programs(self.last)

    @property
    def has_traced_programs(self) -> bool:
        return "programs" in vars(self)

    @property
    def all_stages(self) -> list[Stage]:
        """The host module's stages, and then each device program's."""
        return [*self.stages, *(stage for program in self.programs for stage in program.stages)]

    def __len__(self) -> int:
        return len(self.stages)

    def __iter__(self) -> Iterator[Stage]:
        return iter(self.stages)

    def __getitem__(self, key: StageKey) -> Any:
        """A `Stage`, which past the end of a device program's MLIR is an `HloStage`. See `StageKey`."""
        if isinstance(key, Stage):
            return key
        if not isinstance(key, str | SupportsIndex):
            raise WorkbenchError(f"expected a stage's name or index, not {key!r}")
        if key in ("first", "last"):
            return getattr(self, str(key))
        if isinstance(key, str) and not key.removeprefix("-").isdecimal():
            return self._named(key)
        index = int(key)
        stages = self.stages if index < len(self.stages) else self.all_stages
        if not -len(self.stages) <= index < len(stages):
            raise self.error or WorkbenchError(f"there is no stage {index}; they go from 0 to {len(stages) - 1}")
        return stages[index]

    def _named(self, key: str) -> Stage:
        name, _, run = key.partition(":")
        skipped = int(run) - 1 if run.isdecimal() and int(run) else 0
        phases = [step.phase for step in self.steps]
        if name in phases and len(phases) - phases[::-1].index(name) < len(self.stages):
            return self.stages[len(phases) - phases[::-1].index(name)]
        found: list[Stage] = [stage for stage in self.stages if stage.name == name]
        if len(found) <= skipped:
            found = [stage for stage in self.all_stages if stage.name == name]
        if len(found) > skipped:
            return found[skipped]
        if self.error and any(name in (step.pass_.name, step.phase) for step in self.steps):
            raise self.error.with_traceback(None)
        if found:
            raise WorkbenchError(f"{name} runs {len(found)} times, so there is no stage '{key}'")
        raise unknown_name("stage", name, [stage.name for stage in self.all_stages])

    def index(self, key: StageKey) -> int:
        stage = self[key]
        return (self.stages if stage in self.stages else self.all_stages).index(stage)


def _recorded(sample: Sample | None, inputs: Sequence[Any]) -> Sample:
    """Return `sample` with a copy of `inputs`, whose arrays the caller may reuse."""
    from workbench.ops.handles import unshared

    return (sample or Sample(())).given(unshared(list(inputs)))
