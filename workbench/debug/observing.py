"""The values that ops have during a run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.debug.explain import OpKey, describe, find_op
from workbench.debug.tables import Finding, Table
from workbench.ir import Op, OpRecord, WorkbenchError, type_of
from workbench.stages import Compilation, Stage
from workbench.stages.lineage import relatives
from workbench.stages.stage import untouched

if TYPE_CHECKING:
    from workbench.runtime import Result, Runner

_PASSING_ON = ("tf_executor.", "tf_device.", "func.")


class Execution(NamedTuple):
    """One evaluation of an op. A result that is no tensor, such as a handle, is None."""

    op: OpRecord
    replica: int
    values: tuple[NDArray[Any] | None, ...]


def observe(runner: Runner, inputs: Sequence[Any], only: int | None = None) -> tuple[Result, list[Execution]]:
    """Run, and keep what each op that is evaluated by itself gives, in order."""
    executions: list[Execution] = []

    def keep(op: Op, replica: int | None, values: Sequence[Any]) -> None:
        if only in (None, op.id) and (only or not op.name.startswith(_PASSING_ON)):
            arrays = tuple(np.asarray(value) if hasattr(value, "shape") else None for value in values)
            executions.append(Execution(op.snapshot(), replica or 0, arrays))

    return runner.run(untouched(inputs), observer=keep), executions


def statistics(array: NDArray[Any]) -> str:
    """A few elements, or for a larger array its range."""
    if array.size <= 4 or array.dtype.kind in "OS":
        shown = [f"{item:.6g}" if isinstance(item, float) else repr(item)[:40] for item in array.flat[:4].tolist()]
        return ", ".join(shown + ["..."] * (array.size > 4))
    numbers = (np.abs(array) if array.dtype.kind == "c" else array).astype(float)
    finite = numbers[np.isfinite(numbers)]
    facts = [f"min {finite.min():.4g}, mean {finite.mean():.4g}, max {finite.max():.4g}"] if finite.size else []
    counts = {"NaN": np.isnan(numbers).sum(), "infinite": np.isinf(numbers).sum()}
    return ", ".join(facts + [f"{count} {kind}" for kind, count in counts.items() if count])


@dataclass(frozen=True, repr=False)
class OpValues(Finding):
    stage: Stage
    op: OpRecord
    executions: Sequence[Execution]
    """One for each replica and each iteration of a loop."""

    @property
    def value(self) -> NDArray[Any] | None:
        """The first result, the first time that the op ran."""
        return next(iter(self.executions[0].values), None)

    def parts(self) -> Sequence[str | Table]:
        rows = [
            (str(execution.replica), str(index), str(type_of(array)), statistics(array))
            for execution in self.executions[:16]
            for index, array in enumerate(execution.values)
            if array is not None
        ]
        more = [f"... and {len(self.executions) - 16} more times"] * (len(self.executions) > 16)
        return [
            f"{describe(self.op)}, in {self.stage.name}",
            Table(("replica", "result", "type", "value"), rows),
            *more,
        ]


def values_of(
    compilation: Compilation, key: OpKey, inputs: Sequence[Any], stage: Stage | None = None, device: str | None = None
) -> OpValues:
    """The values of an op, in the first stage that has it or in `stage`."""
    found, op = find_op(compilation, key, [stage] if stage and isinstance(key, str) else None)
    if stage is not None and stage is not found:
        present = {other.id: other for other in stage.record.walk()}
        heirs = [present[op_id] for op_id in relatives(op.id, found, stage) if op_id in present]
        if not heirs:
            raise WorkbenchError(f"nothing is left of {describe(op)} in the stage {stage.name}")
        found, op = stage, heirs[0]
    _, executions = observe(found.runner(device, op_by_op=True), inputs, only=op.id)
    if not executions:
        raise WorkbenchError(f"{describe(op)} did not run in the stage {found.name}", op.location, op.id)
    return OpValues(found, op, executions)
