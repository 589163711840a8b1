"""Stages of HLO: our export of a program, and what each of XLA's passes made of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.dialects.hlo import FUSION, PARTITIONED
from workbench.ir import Journal, Module, OpRecord
from workbench.stages.stage import Stage

if TYPE_CHECKING:
    from workbench.protos import HloProto
    from workbench.runtime import Runner
    from workbench.xla import Export
    from workbench.xla.hlo.reading import Series

OPTIMIZED = "optimized-hlo"


@dataclass(eq=False, repr=False, kw_only=True)
class HloStage(Stage):
    """A snapshot in the `hlo` dialect, which is read from XLA's text when first needed. `str(stage)` is that text."""

    series: Series
    position: int
    export: Export | None = None
    """Only our own export has one."""
    record: OpRecord = field(init=False)
    journal: Journal = field(init=False)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in ("record", "journal"):
                raise AttributeError(f"a stage has no attribute {name!r}")
            self.record, self.journal = self.series[self.position]
            return vars(self)[name]

    @cached_property
    def hlo(self) -> str:
        from workbench.xla.hlo.literals import with_literals

        text = self.series.texts[self.position]
        return with_literals(text.hlo, text.literals)

    @property
    def proto(self) -> HloProto | None:
        """The `HloProto`, if this is our own export."""
        return self.export.proto if self.export else None

    @property
    def before(self) -> Stage | None:
        return super().before if self.position else None

    @property
    def is_idle(self) -> bool:
        return self.position > 0 and self.series.texts[self.position - 1].hlo == self.hlo

    @cached_property
    def fusions(self) -> dict[int, OpRecord]:
        """For the id of each fused instruction, the innermost fusion around it."""
        return {op.id: fusion for fusion in self.record.walk(FUSION) for op in fusion.children}

    @property
    def can_run(self) -> bool:
        return True

    @property
    def program(self) -> Module:
        from workbench.xla.hlo.partitions import on_whole_arrays
        from workbench.xla.hlo.running import as_exported

        module = self.module
        if PARTITIONED in module:
            earlier = (stage for stage in reversed(self.path) if isinstance(stage, HloStage))
            whole = next((stage for stage in earlier if PARTITIONED not in stage.record.attributes), None)
            return on_whole_arrays(module, whole.module) if whole else module
        return as_exported(module, self.export.outline, self.export.big_constants) if self.export else module

    def runner(self, device: str | None = None, *args: Any, **options: Any) -> Runner:
        """As for any stage, but by default on the CPU, or on a GPU if it was compiled for one."""
        return super().runner(device or ("gpu" if self.target == "gpu" else "cpu"), *args, **options)

    def text(self, *, locations: bool = False, generic: bool = False) -> str:
        """Return XLA's own text, whose metadata has the locations; or with `generic`, the `hlo` dialect as MLIR."""
        return super().text(locations=locations, generic=True) if generic else self.hlo


def hlo_stages(names: Sequence[str], series: Series, previous: Stage | None, **fields: Any) -> list[HloStage]:
    """Return a stage for each text of `series`, the first of which follows `previous`. `fields` are theirs all."""
    inherited: dict[str, Any] = {"source": previous.source, "site": previous.site} if previous else {}
    stages: list[HloStage] = []
    for position, name in enumerate(names):
        previous = HloStage(name=name, series=series, position=position, previous=previous, **inherited, **fields)
        stages.append(previous)
    return stages
