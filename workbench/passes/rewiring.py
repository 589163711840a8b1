"""Edits to what regions take from outside and yield."""

from collections.abc import Iterable, Mapping

from workbench.ir import Op, Value
from workbench.ops.rewiring import erase_yielded


def substitute(ops: Iterable[Op], values: Mapping[Value, Value]) -> None:
    """Rewire `ops`. Unlike `replace_uses`, this never looks at other users, of which there may be thousands."""
    for op in ops if values else ():
        op.operands = [values.get(operand, operand) for operand in op.operands]


def erase_unused_yields(op: Op) -> None:
    erase_yielded(op, [result.index for result in op.results[: len(op.body.terminator.operands)] if not result.is_used])
