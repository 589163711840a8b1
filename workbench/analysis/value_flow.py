"""Following values through identities and control flow."""

from collections.abc import Iterable, Iterator

from workbench.ir import Op, Type, Value
from workbench.ops.control_flow import ControlFlow
from workbench.ops.interfaces import Forwards


def flows(op: Op) -> Iterator[tuple[Value, Value]]:
    """Each (source, target) where control flow or an identity may make the target hold the source."""
    if op.has(Forwards):
        yield from zip(op.operands, op.results, strict=False)
    elif flow := ControlFlow.of(op):
        yield from flow.flows()


def known_type(value: Value) -> Type:
    """The type of `value`, from before any casts that only forget its shape."""
    while not value.type.is_static and value.op and value.op.has(Forwards):
        value = value.op.operands[value.index]
    return value.type


def ops_run_by(roots: Iterable[Op]) -> list[Op]:
    """`roots`, and each op in the regions that they hold and the functions that their control flow names."""
    ops, entered = list(roots), set()
    for op in ops:
        for block in (ControlFlow.of(op) or op).blocks:
            if block not in entered:
                entered.add(block)
                ops += block.ops
    return ops
