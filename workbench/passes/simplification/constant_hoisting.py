"""Keeping one copy of each constant, where MLIR's rewrite driver keeps it."""

from workbench.dialects.tf.constants import CONSTANT_OPS
from workbench.dialects.tf_executor import Island
from workbench.ir import Block, Function, Op


def hoist_constants(function: Function) -> None:
    """Move constants to the start of the function or island that they are in, and merge those of equal value.

    The first of each value stays, with its attributes. Each that has to move goes before all the others.
    """
    homes: dict[Block, Block] = {}
    kept: dict[object, Op] = {}
    leading: set[Op] = set()
    for op in function.walk(*CONSTANT_OPS):
        if (home := homes.get(op.block)) is None:
            home = homes[op.block] = (op.enclosing(Island) or function).body
        first = kept.setdefault((home, op.name, op.attributes.only(["value"]), op.result.type), op)
        if first is not op:
            op.replace_with(first.result, "an equal constant takes its place")
            continue
        if op.block is not home or not (op.previous is None or op.previous in leading):
            home.prepend(op)
        leading.add(op)
