"""Reading and assigning variables."""

from workbench.dialects.tf.types import held_type, is_resource
from workbench.ir import Builder, Op, TensorType, Type, Value

READ, ASSIGN = "tf.ReadVariableOp", "tf.AssignVariableOp"

ANONYMOUS_NAME = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""TensorFlow makes a new resource, which nothing can look up, for each handle with this `shared_name`."""


def read(builder: Builder, handle: Value, element: Type) -> Value:
    """The variable's value. `element` is its element type, for a handle that does not say."""
    return builder.value(READ, [handle], held_type(handle.type) or TensorType(None, element))


def assign(builder: Builder, handle: Value, value: Value) -> Op:
    return builder.op(ASSIGN, [handle, value], (), {"validate_shape": False})


def used_handles(op: Op) -> list[Value]:
    """The handles that `op` takes or that its regions capture."""
    values = (*op.operands, *op.captured_values()) if op.regions else op.operands
    return [value for value in values if is_resource(value.type)]
