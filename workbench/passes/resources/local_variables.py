"""Variables that only the code which makes them can reach."""

from workbench.dialects.tf.variables import ANONYMOUS_NAME, ASSIGN
from workbench.ir import Op, erase_all


def is_local_variable(op: Op) -> bool:
    return op.name == "tf.MlirLocalVarOp" or (op.name == "tf.VarHandleOp" and op.get("shared_name") == ANONYMOUS_NAME)


def erase_unread_variables(scope: Op) -> None:
    for op in scope.walk("tf.MlirLocalVarOp", "tf.VarHandleOp"):
        if is_local_variable(op) and all(user.name in (ASSIGN, "tf.DestroyResourceOp") for user in op.users):
            erase_all([*op.users, op], "nothing reads this local variable")
