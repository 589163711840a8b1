"""Reading and assigning variables."""

from workbench.dialects.tf.facts import facts, operand_groups
from workbench.dialects.tf.types import held_type, is_resource
from workbench.ir import I64, Builder, Op, TensorType, Type, Value, erase_all

READ, ASSIGN = "tf.ReadVariableOp", "tf.AssignVariableOp"

ANONYMOUS_NAME = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""TensorFlow makes a new resource, which nothing can look up, for each handle with this `shared_name`."""


def read(builder: Builder, handle: Value, element: Type) -> Value:
    """The variable's value. `element` is its element type, for a handle that does not say."""
    return builder.value(READ, [handle], held_type(handle.type) or TensorType(None, element))


def assign(builder: Builder, handle: Value, value: Value) -> Op:
    return builder.op(ASSIGN, [handle, value], (), {"validate_shape": False})


def variable_element(op: Op) -> Type | None:
    """The element type of the variables that `op` works on, from an operand or a result that must agree with them."""
    if (declared := facts(op.name)) is None or op is op.block.last:  # A terminator only passes handles on.
        return None
    groups = operand_groups(op)
    if groups.keys() & {"alg", "algorithm"}:  # The state of a random generator.
        return I64
    alike = [value for name in ("grad", "delta", "updates", "value", "inputs") for value in groups.get(name, ())]
    alike += op.results if "dtype" in declared.derived else ()
    return next((value.type.element for value in alike if not is_resource(value.type)), None)


def used_handles(op: Op) -> list[Value]:
    """The handles that `op` takes or that its regions capture."""
    return [value for value in op.inputs if is_resource(value.type)]


def is_local_variable(op: Op) -> bool:
    return op.name == "tf.MlirLocalVarOp" or (op.name == "tf.VarHandleOp" and op.get("shared_name") == ANONYMOUS_NAME)


def erase_unread_variables(scope: Op) -> None:
    for op in scope.walk("tf.MlirLocalVarOp", "tf.VarHandleOp"):
        if is_local_variable(op) and all(user.name in (ASSIGN, "tf.DestroyResourceOp") for user in op.users):
            erase_all([*op.users, op], "nothing reads this local variable")
