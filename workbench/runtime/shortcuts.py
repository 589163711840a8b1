"""The plain cases of the ops that surround every device program.

A train step has two or three of them for each variable, and the way through a kernel costs ten times as much.
"""

from workbench.ir import Op
from workbench.ops.handles import Variable
from workbench.runtime.rules import Values, call_kernel, rule
from workbench.runtime.scopes import Scope


@rule("tf.Identity")
def identity(op: Op, operands: Values, scope: Scope) -> Values:
    is_plain = len(operands) == 1 and (type(operands[0]) is Variable or hasattr(operands[0], "shape"))
    return operands if is_plain else call_kernel(op, operands, scope)


@rule("tf.ReadVariableOp")
def read_variable(op: Op, operands: Values, scope: Scope) -> Values:
    match scope.variables_for(op, operands):
        case [Variable(value=value)] if (
            dtype := getattr(value, "dtype", None)
        ) is not None and dtype == op.result.type.dtype:
            return [value]
    return call_kernel(op, operands, scope)


@rule("tf.AssignVariableOp")
def assign_variable(op: Op, operands: Values, scope: Scope) -> Values:
    match scope.variables_for(op, operands):
        case [Variable(value=old) as variable, new] if _are_alike(old, new):
            variable.value = new
            return []
    return call_kernel(op, operands, scope)


def _are_alike(old: object, new: object) -> bool:
    try:
        return bool(old.shape == new.shape and old.dtype == new.dtype)  # type: ignore[attr-defined]
    except AttributeError:
        return False
