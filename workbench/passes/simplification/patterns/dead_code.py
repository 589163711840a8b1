"""Ops whose work nobody needs."""

from workbench.analysis.side_effects import is_erasable, is_pure
from workbench.dialects.tf import constant_value
from workbench.ir import Op
from workbench.ops.control_flow import Branch, Loop
from workbench.passes import pattern


def is_removable(op: Op) -> bool:
    """Whether `op` may go once its results are unused."""
    return op.next is not None and (is_pure(op) if op.has(Branch) or op.has(Loop) else is_erasable(op))


@pattern()
def erase_unused(op: Op) -> None:
    for result in op.results:  # Quicker than `op.is_used`, and this runs on every op.
        if result.is_used:
            return
    if is_removable(op):
        op.erase("nothing uses it, and it has no effect")


@pattern("tf.Assert")
def erase_true_assertion(op: Op) -> None:
    condition = constant_value(op.operands[0])
    if condition is not None and condition.size == 1 and condition.all():
        op.erase("its condition is always true")


PATTERNS = [erase_unused, erase_true_assertion]
