"""Ops that take the handle of a variable or of a tensor list."""

from workbench.ir import Op
from workbench.ops.patterns.rules import canonicalization
from workbench.ops.patterns.terms import Variable, equation, scalar, tf, x, y, z


def _has_only_users_like(op: Op) -> bool:
    """Return whether the first operand of `op` is used only by ops of its name."""
    return all(user.name == op.name for user in op.operands[0].users)


equation(
    "read_without_cast",
    tf.ReadVariableOp(tf.Cast(x)),
    tf.ReadVariableOp(x),
    "the cast of its handle changes only the type",
    where=_has_only_users_like,
)
equation(
    "gather_from_source_of_list",
    tf.TensorListGetItem(tf.TensorListFromTensor(x, z), y, Variable("shape")),
    tf.GatherV2(x, y, scalar(0)),
    "the list is only read, so its items are the rows of the tensor",
    where=_has_only_users_like,
)


@canonicalization("tf.VarIsInitializedOp")
def erase_unused_question(op: Op) -> None:
    if not op.is_used:
        op.erase("nothing uses it")
