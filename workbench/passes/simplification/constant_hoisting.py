"""Keeping one copy of each constant, where MLIR's rewrite driver keeps it."""

from workbench.dialects.tf.constants import CONSTANT_OPS
from workbench.dialects.tf_executor import Island
from workbench.ir import UNKNOWN, Block, Function, Op


def hoist_constants(function: Function) -> None:
    """Move constants to the start of the function or island that they are in, and merge those of equal value.

    The first of each value stays, with its attributes. Each that has to move goes before all the others. As in MLIR,
    one that leaves its block or stands for several loses its location.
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
            first.location = UNKNOWN
            continue
        if op.block is not home:
            home.prepend(op).location = UNKNOWN
        elif op.previous is not None and op.previous not in leading:
            home.prepend(op)
        leading.add(op)
