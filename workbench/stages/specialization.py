"""The first step of a trace that is given inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.dialects import tf
from workbench.dialects.tf.variables import ASSIGN
from workbench.ir import Journal, Module, TensorType, TupleType, Type, type_of
from workbench.ops.handles import Variable
from workbench.passes import Step
from workbench.passes.preparation.workbench_specialize_inputs import SpecializeInputs
from workbench.passes.simplification.workbench_prove_shapes import ProveShapes
from workbench.runtime.inputs import accept_inputs, parameters_of


def specialization(module: Module, inputs: Sequence[Any], entry: str | None) -> list[Step]:
    """The pass that narrows the entry function to `inputs`; none if its types say all already."""
    function = module.entry(entry)
    declared = function.signature.inputs
    accepted = accept_inputs(function, parameters_of(function), inputs)
    if any(isinstance(type_, TupleType) for type_ in declared):
        return []
    types = tuple(map(_narrowed, declared, accepted))
    of_tensors = tuple(old if tf.is_resource(old) else new for old, new in zip(declared, types, strict=True))
    if types != of_tensors and not _variables_keep_their_shapes(module, _narrowing(types, entry)):
        types = of_tensors
    return [] if types == declared else [Step(_narrowing(types, entry), "")]


def _narrowing(types: Sequence[Type], entry: str | None) -> SpecializeInputs:
    return SpecializeInputs(tuple(map(str, types)), entry or "")


def _narrowed(declared: Type, value: Any) -> Type:
    if isinstance(value, Variable):
        if value.value is None or not tf.is_resource(declared):
            return declared
        return TensorType(declared.shape, tf.HandleType("resource", [type_of(value.value)]))
    return TensorType(np.shape(value), declared.element) if isinstance(declared, TensorType) else declared


def _variables_keep_their_shapes(module: Module, narrowing: SpecializeInputs) -> bool:
    """Whether, if variables start with the shapes of `narrowing`, every assignment is proven to keep them."""
    if not any(module.walk(ASSIGN)):
        return True
    with Journal().recording():  # The trial is no part of the trace.
        trial = module.clone()
        narrowing.apply(trial)
        ProveShapes().apply(trial)
    assigned = [op.operand_types for op in trial.walk(ASSIGN)]
    return all(value.is_static and tf.held_type(handle) is value for handle, value in assigned)
