"""My loss is NaN: the origin of a NaN or an infinity that reaches a result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.debug.explain import describe
from workbench.debug.observing import Execution, OpValues, statistics
from workbench.debug.tables import Table
from workbench.debug.tainting import Origin, Tainter
from workbench.ir import Function, type_of
from workbench.ops.handles import Variable
from workbench.runtime.inputs import accept_inputs, describe_input, parameters_of
from workbench.runtime.result import by_name
from workbench.stages import Stage
from workbench.stages.stage import untouched
from workbench.wording import listed


@dataclass(frozen=True, repr=False)
class NonFinite(OpValues):
    """Where a NaN or an infinity comes from. If it was in an input, `op` is the entry function."""

    input: int | None
    """The index of the input that held it, or that held the infinity of which `op` made a NaN."""
    replica: int | None
    """None outside a replicated computation."""
    reaches: Sequence[str]
    """The results that it ends up in, by names such as `output 0` and `variable 2`."""
    summary: str
    operands: Sequence[Any]
    """The arrays that the op was given."""

    def parts(self) -> Sequence[str | Table]:
        named = [("operand", self.operands), ("result" if self.operands else "value", self.executions[0].values)]
        rows = [
            (f"{role} {index}", str(type_of(array)), statistics(array))
            for role, arrays in named
            for index, array in enumerate(arrays)
            if array is not None
        ]
        return [self.summary, f"it reaches {listed(self.reaches)} of the stage {self.stage.name}", Table((), rows)]


def first_non_finite(stage: Stage, inputs: Sequence[Any], device: str | None = None) -> NonFinite | None:
    """Return the earliest origin of a NaN or an infinity in an output, or in a variable that the run assigns.

    An infinity that a constant or an input brings along, as a mask does, is named only if there is no other origin.
    """
    tainter = Tainter()
    runner = stage.runner(device, op_by_op=True).intercepted(tainter.intercept)
    function = runner.function
    arguments = accept_inputs(function, parameters_of(function), untouched(inputs))
    tainter.add_inputs(function, arguments)
    variables = {index: (held, held.value) for index, held in enumerate(arguments) if isinstance(held, Variable)}
    outputs = runner.run(arguments).uncopied_outputs
    assigned = {index: held.value for index, (held, initial) in variables.items() if held.value is not initial}
    reached: dict[Origin, list[str]] = {}
    for name, value in by_name(outputs, assigned).items():
        for origin in tainter.origins_in(value):
            reached.setdefault(origin, []).append(name)
    if not reached:
        return None
    origin = min(reached, key=Origin.rank)
    op, held_by = origin.op.snapshot(), (origin.made_of or origin).input
    executions = [Execution(op, origin.replica or 0, tuple(map(np.asarray, origin.results)))]
    summary, operands = _summary(origin, function), list(map(np.asarray, origin.operands))
    return NonFinite(stage, op, executions, held_by, origin.replica, reached[origin], summary, operands)


def _summary(origin: Origin, function: Function) -> str:
    def place(of: Origin) -> str:
        return describe(of.op.snapshot()) if of.input is None else describe_input(function, of.input)

    what = "a NaN" if origin.is_nan else "an infinity"
    if origin.input is not None:
        text = f"{what} was already in {place(origin)}"
    elif origin.is_given:
        text = f"{what} is in the constant {place(origin)}"
    else:
        text = f"{place(origin)} makes {what}"
    if origin.made_of:
        text += f" of the infinity in {place(origin.made_of)}"
    if origin.replica is not None:
        text += f", in replica {origin.replica}"
    if origin.execution > 1:
        text += f", in run {origin.execution} of that op"
    if origin.is_uncertain:
        text += "\nnote: a value was cut or joined outside any op on the way, and was matched by its time alone"
    return text
