"""The first step of a trace that is given inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.dialects import tf
from workbench.dialects.tf.variables import ASSIGN
from workbench.ir import Module, TensorType, Type, type_of
from workbench.ops.handles import Variable
from workbench.passes import Step
from workbench.passes.preparation.workbench_specialize_inputs import SpecializeInputs
from workbench.runtime.inputs import accept_inputs, parameters_of


def specialization(module: Module, inputs: Sequence[Any], entry: str | None) -> list[Step]:
    """The pass that narrows the entry function to `inputs`; none if its types say all already."""
    function = module.entry(entry)
    declared = function.signature.inputs
    accepted = accept_inputs(function, parameters_of(function), inputs)
    assigns = any(module.walk(ASSIGN))
    types = tuple(_narrowed(type_, value, assigns) for type_, value in zip(declared, accepted, strict=True))
    return [] if types == declared else [Step(SpecializeInputs(tuple(map(str, types)), entry or ""), "")]


def _narrowed(declared: Type, value: Any, assigns: bool) -> Type:
    if isinstance(value, Variable):
        # A variable that is declared with unknown sizes may be given other sizes while the program runs.
        if value.value is None or (assigns and tf.held_type(declared)):
            return declared
        return TensorType(declared.shape, tf.HandleType("resource", [type_of(value.value)]))
    return TensorType(np.shape(value), declared.element) if isinstance(declared, TensorType) else declared
