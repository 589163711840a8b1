"""Reading and assigning variables, and finding the code that runs on the device."""

from workbench.dialects.tf import held_type
from workbench.dialects.tf_device import RETURN, Cluster, ParallelExecute
from workbench.ir import Builder, Module, Op, TensorType, Type, Value, reachable_functions

READ, ASSIGN = "tf.ReadVariableOp", "tf.AssignVariableOp"


def read(builder: Builder, handle: Value, element: Type) -> Value:
    """The variable's value. `element` is its element type, for a handle that does not say."""
    return builder.value(READ, [handle], held_type(handle.type) or TensorType(None, element))


def assign(builder: Builder, handle: Value, value: Value) -> Op:
    return builder.op(ASSIGN, [handle, value], (), {"validate_shape": False})


def device_scopes(module: Module) -> list[Op]:
    """The clusters, and the functions that they call."""
    clusters = [cluster for cluster in module.walk(Cluster) if cluster.enclosing(Cluster) is None]
    return [*clusters, *reachable_functions(clusters)]


def needs_exact_type(user: Op) -> bool:
    """Whether `user` is wrong with an operand whose type is merely compatible; tf ops take those."""
    parent = user.parent
    is_gathered = user.name == RETURN and isinstance(parent, ParallelExecute)
    return is_gathered or user.dialect not in ("tf", "tf_device", "tf_executor", "workbench")
