"""Making, reading and writing variables."""

import numpy as np

from workbench.dialects.tf.variables import ANONYMOUS_NAME
from workbench.ir import Op, node_name
from workbench.ops.arrays import Array, Constant, Library, require
from workbench.ops.context import Context
from workbench.ops.definition import define, kernel
from workbench.ops.handles import Reference, Variable
from workbench.ops.interfaces import Reads, TakesReference, Writes
from workbench.ops.numerics import flushing_denormals
from workbench.ops.shape_rules import like_first, measured, scalars, unchanged
from workbench.ops.tf.shapes import verify_shape_lengths

_REFERENCE = "works on a V1 reference variable, which XLA does not have"


def _named(kind: type[Variable], container: str, shared_name: str, op: Op, context: Context) -> Variable:
    if shared_name == ANONYMOUS_NAME:
        return kind()
    name = shared_name or node_name(op.location) or f"#{op.id}"
    return context.variables.setdefault((container, name), kind(name=name))


@kernel("tf.VarHandleOp", shape=scalars, host_only="makes or finds a variable, and the host keeps those")
def var_handle(*, container: str, shared_name: str, op: Op, context: Context) -> Variable:
    return _named(Variable, container, shared_name, op, context)


@kernel("tf.MlirLocalVarOp", shape=scalars, forwards=True)
def local_variable() -> Variable:
    return Variable()


@kernel("tf.ReadVariableOp", shape=unchanged, forwards=True, traits=[Reads()])
def read_variable(variable: Variable) -> Array:
    return variable.read()


@kernel("tf.AssignVariableOp", forwards=True, traits=[Writes()])
def assign_variable(variable: Variable, value: Array, *, validate_shape: bool) -> None:
    old: Array = variable.value
    if hasattr(old, "dtype") and hasattr(value, "dtype"):
        require(old.dtype == value.dtype, f"the variable holds {old.dtype}")
        require(not validate_shape or old.shape == value.shape, f"the variable has the shape {list(old.shape)}")
    variable.value = value


def _change(variable: Variable, amount: Array) -> Array:
    require(variable.read().shape == amount.shape, f"the variable has the shape {list(variable.read().shape)}")
    return amount


@kernel("tf.AssignAddVariableOp")
def assign_add(variable: Variable, value: Array, *, xp: Library) -> None:
    variable.update(xp.add(variable.read(), _change(variable, value)))


@kernel("tf.AssignSubVariableOp")
def assign_sub(variable: Variable, value: Array, *, xp: Library) -> None:
    variable.update(xp.subtract(variable.read(), _change(variable, value)))


@kernel(
    "tf.VariableShape",
    shape=measured,
    forwards=True,
    traits=[Reads()],
    verify=verify_shape_lengths,
)
def variable_shape(variable: Variable) -> Constant:
    return np.array(variable.read().shape, np.int64)


@kernel("tf.VarIsInitializedOp", shape=scalars, forwards=True, traits=[Reads()])
@kernel("tf.IsVariableInitialized", shape=scalars, forwards=True, traits=[TakesReference()])
def is_initialized(ref: Variable) -> bool:
    return ref.value is not None


@kernel("tf.DestroyResourceOp", host_only="destroys a variable, and the host keeps those")
def destroy(variable: Variable, *, ignore_lookup_error: bool) -> None:
    require(ignore_lookup_error or variable.value is not None, "the variable does not exist")
    variable.value = None


@kernel("tf.DisableCopyOnRead", forwards=True)
def disable_copy_on_read(variable: Variable) -> None:
    """Arrays are never written into, so no read copies."""


@kernel("tf.ResourceCountUpTo", shape=scalars, host_only="stops the run at its limit, an effect that only the host has")
def count_up_to(variable: Variable, *, limit: int) -> Array:
    count = variable.read()
    require(count < limit, f"the counter has reached its limit of {limit}")
    variable.update(count + 1)
    return count


@kernel("tf.VariableV2", "tf.Variable", host_only=_REFERENCE)
def reference_variable(*, container: str, shared_name: str, op: Op, context: Context) -> Variable:
    return _named(Reference, container, shared_name, op, context)


@kernel("tf.Assign", shape=lambda ref, value: value.shape, host_only=_REFERENCE, traits=[TakesReference()])
def assign_reference(ref: Variable, value: Array, *, validate_shape: bool) -> Variable:
    assign_variable(ref, value, validate_shape=validate_shape)
    return ref


@kernel("tf.AssignAdd", shape=like_first, host_only=_REFERENCE, traits=[TakesReference()])
def add_to_reference(ref: Variable, value: Array) -> Variable:
    with flushing_denormals():
        assign_add(ref, value, xp=np)
    return ref


@kernel("tf.AssignSub", shape=like_first, host_only=_REFERENCE, traits=[TakesReference()])
def subtract_from_reference(ref: Variable, value: Array) -> Variable:
    with flushing_denormals():
        assign_sub(ref, value, xp=np)
    return ref


_OPTIMIZERS_WITH_SPARSE_FORMS = (
    *("Adadelta", "Adagrad", "AdagradDA", "AdagradV2", "CenteredRMSProp", "Ftrl", "FtrlV2", "Momentum"),
    *("ProximalAdagrad", "ProximalGradientDescent", "RMSProp"),
)
define(
    *(f"tf.{form}Apply{name}" for form in ("", "Sparse") for name in _OPTIMIZERS_WITH_SPARSE_FORMS),
    *(f"tf.Apply{name}" for name in ("AdaMax", "Adam", "AddSign", "GradientDescent", "PowerSign")),
    *(f"tf.Scatter{form}{name}" for form in ("", "Nd") for name in ("Add", "Max", "Min", "Sub", "Update")),
    *("tf.ScatterDiv", "tf.ScatterMul", "tf.StridedSliceAssign", "tf.CountUpTo"),
    traits=[TakesReference()],
)
