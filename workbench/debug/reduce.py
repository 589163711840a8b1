"""Shrinking a module while it still fails in the same way."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from workbench.debug.check import check
from workbench.debug.comparing import Tolerance
from workbench.debug.inputs import inputs_for
from workbench.debug.shrinking import CUTS, Cut, sweep
from workbench.debug.tables import Finding, Table
from workbench.ir import Function, Module, OpRecord, Sample, WorkbenchError, omit, restore, verify
from workbench.passes import Step
from workbench.passes.options import spell_pass
from workbench.progress import progress, progress_to
from workbench.stages import Compilation, HloStage, PassError

Predicate = Callable[[Module], object]
MOST_ROUNDS = 20


@dataclass(frozen=True, repr=False)
class Reduction(Finding):
    module: Module
    """It carries the inputs that it fails on, if it needs any."""
    pipeline: Sequence[Step]
    """The passes that show the failure."""
    failure: str
    ops_before: int

    @property
    def ops(self) -> int:
        return size(self.module.snapshot())

    @property
    def pipeline_text(self) -> str:
        return ",".join(spell_pass(step.pass_) for step in self.pipeline)

    def parts(self) -> Sequence[str | Table]:
        return [f"reduced from {self.ops_before} ops to {self.ops}; {self.failure}", str(self.module).rstrip()]


def size(module: OpRecord) -> int:
    return sum(1 for _ in module.walk())


def reduce_failure(
    compilation: Compilation, given: Sequence[Any] = (), tolerance: Tolerance | None = None, device: str | None = None
) -> Reduction:
    """Reduce the trace's failing pass or else its first divergence, starting from that pass's own input."""
    entry = compilation.first.source.entry
    if (error := compilation.error) and error.broken.before and error.broken.pass_:
        steps, kind = [Step(error.broken.pass_, error.broken.phase)], _kind_of(error)
        start = error.broken.before.module
        start.sample = None
        small = shrink(start, lambda module: _kind_of(Compilation.of(module, steps).error) == kind, entry)
        return Reduction(small, steps, f"{error.broken.name} still fails", size(error.broken.before.record))

    inputs, _ = inputs_for(compilation, given)
    divergence = check(compilation, inputs, tolerance, device, locates=False).first_divergence
    if divergence is None:
        raise WorkbenchError("there is nothing to reduce: no pass fails, and every stage gives the same values")
    stage = divergence.stage
    is_xlas = isinstance(stage, HloStage) and stage.export is None
    if stage.before and stage.pass_ and not stage.site:
        before, steps = stage.before, [Step(stage.pass_, stage.phase)]
    elif stage.site or is_xlas:
        before = compilation.first
        steps = [step for step in compilation.steps if step.pass_.name != "workbench-specialize-inputs"]
    else:
        raise WorkbenchError(f"the divergence is in {stage.name}, which no pass of ours made, so it cannot be repeated")

    def still_diverges(module: Module) -> bool:
        trace = Compilation.of(
            module, steps, entry=entry, inputs=module.sample.inputs if stage.site and module.sample else None
        )
        if is_xlas:  # Its stages exist only once a check has gone into them.
            found = check(trace, (), tolerance, device, every_stage=False, locates=False).first_divergence
            return found is not None and isinstance(found.stage, HloStage) and found.name == stage.name
        suspects = trace.stages
        if stage.site:
            suspects = [trace.first, *(other for other in trace.all_stages if other.name == stage.name)]
        found = check(trace, (), tolerance, device, stages=suspects, locates=False).first_divergence
        return found is not None and _same_way(found.problem, divergence.problem)

    start = before.module
    start.sample = Sample(tuple(inputs))
    small = shrink(start, still_diverges, entry)
    return Reduction(small, steps, f"{stage.name} still changes the result", size(before.record))


def reduce_while(module: Module, predicate: Predicate, entry: str | None = None) -> Reduction:
    return Reduction(shrink(module, predicate, entry), (), "the predicate still holds", size(module.snapshot()))


def _kind_of(error: PassError | None) -> str | None:
    """The message without what shrinking changes: numbers, types and names of functions."""
    return _general(error.message) if error else None


def _general(message: str) -> str:
    return re.sub(r"\S*tensor<\S*|@\S+|\S*:\d+:\d+:|\d+", "", message.partition("\n")[0])


def _same_way(problem: str | None, original: str | None) -> bool:
    return (problem and _general(problem)) == (original and _general(original))


def shrink(module: Module, predicate: Predicate, entry: str | None = None) -> Module:
    """Delta debugging: cut runs of targets, halving their length, until no single cut keeps `predicate` true."""
    shrinker = _Shrinker(module, predicate, entry)
    if not predicate(shrinker.copy()):
        raise WorkbenchError("there is nothing to reduce: the module does not show the failure")
    shrinker.attempt(lambda module, function: None)
    for _ in range(MOST_ROUNDS):
        size_before = shrinker.size
        for cut in progress(CUTS, "reducing", label=lambda cut: f"{shrinker.size} ops"):
            shrinker.exhaust(cut)
        if shrinker.size == size_before:
            break
    shrinker.drop_unused_arguments()
    return shrinker.copy()


class _Shrinker:
    def __init__(self, module: Module, predicate: Predicate, entry: str | None) -> None:
        self.record, self.sample, self.predicate = module.snapshot(), module.sample, predicate
        self.size, self.provenance = size(self.record), module.provenance
        try:
            self.entry = module.entry(entry).symbol
        except WorkbenchError:
            if entry or not module.functions:
                raise
            self.entry = self.only_function_needed(module)

    def only_function_needed(self, module: Module) -> str:
        """A pass's test file has many functions and no entry: take the first that fails by itself."""
        for function in module.functions:
            self.entry = function.symbol
            if self.attempt(lambda module, function: None, sweeps=(True,)):
                return function.symbol
        return module.functions[0].symbol

    def copy(self) -> Module:
        module = restore(self.record)
        module.sample = self.sample and Sample(self.sample.inputs)
        module.provenance = self.provenance
        return module

    def targets(self, cut: Cut) -> list[int]:
        module = self.copy()
        return cut.targets(module, module.entry(self.entry))

    def exhaust(self, cut: Cut) -> None:
        length = len(targets := self.targets(cut))
        while length:
            start = 0
            while start < len(targets):
                chosen: Collection[int] = set(targets[start : start + length])
                if self.attempt(partial(cut.apply, chosen)):
                    targets = self.targets(cut)
                else:
                    start += length
            length = min(length // 2, len(targets))

    def attempt(self, edit: Callable[[Module, Function], None], sweeps: Sequence[bool] = (True, False)) -> bool:
        """Keep the edit if it gives a smaller, valid module that still fails; preferably with dead code swept."""
        tried = None
        for is_swept in sweeps:
            module = self.copy()
            try:
                edit(module, function := module.entry(self.entry))
                if is_swept:
                    sweep(module, function)
                verify(module)
            except WorkbenchError:
                return False
            record = module.snapshot()
            if tried != size(record) < self.size and self.holds(module):
                self.record, self.size = record, size(record)
                return True
            tried = size(record)
        return False

    def holds(self, module: Module) -> bool:
        try:
            with progress_to(lambda *_: None):
                return bool(self.predicate(module))
        except WorkbenchError:
            return False

    def drop_unused_arguments(self) -> None:
        module = self.copy()
        function = module.entry(self.entry)
        unused = [argument.index for argument in function.arguments if not argument.is_used]
        function.erase_arguments(unused)
        sample = module.sample = self.sample and Sample(tuple(omit(self.sample.inputs, unused)))
        record = module.snapshot()
        if unused and self.holds(module):
            self.record, self.sample = record, sample
