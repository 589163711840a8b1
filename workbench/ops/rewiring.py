"""Edits to what branches, loops and wrappers take from outside, yield and carry."""

from collections.abc import Collection, Iterable, Mapping

from workbench.ir import Op, Value, erase_all, omit


def erase_results(op: Op, indices: Collection[int]) -> None:
    """Erase results of control flow, and what its attributes say about each."""
    for name in ("output_shapes", "_output_shapes"):
        if isinstance(shapes := op.get(name), tuple) and len(shapes) == len(op.results):
            op[name] = omit(shapes, indices)
    op.erase_results(indices)


def erase_yielded(op: Op, indices: Collection[int]) -> None:
    """Erase results of an op each of whose regions yields its results."""
    if indices:
        for region in op.regions:
            region.block.terminator.operands = omit(region.block.terminator.operands, indices)
        erase_results(op, indices)


def erase_carried(loop: Op, indices: Collection[int], dead_ops: Iterable[Op] = ()) -> None:
    """Make a `tf.WhileRegion` stop carrying values, which only `dead_ops` in it may still use."""
    if not indices:
        return
    condition, body = loop.blocks
    condition.terminator.operands = omit(condition.terminator.operands, [index + 1 for index in indices])
    body.terminator.operands = omit(body.terminator.operands, indices)
    erase_all(dead_ops, "it serves only a value of its loop that nothing uses")
    condition.erase_arguments(indices)
    body.erase_arguments(indices)
    loop.operands = omit(loop.operands, indices)
    erase_results(loop, indices)


def substitute(ops: Iterable[Op], values: Mapping[Value, Value]) -> None:
    """Rewire `ops`. Unlike `replace_uses`, this never looks at other users, of which there may be thousands."""
    for op in ops if values else ():
        op.operands = [values.get(operand, operand) for operand in op.operands]


def erase_unused_yields(op: Op) -> None:
    erase_yielded(op, [result.index for result in op.results[: len(op.body.terminator.operands)] if not result.is_used])
