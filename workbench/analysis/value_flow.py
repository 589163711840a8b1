"""How values pass into and out of calls, branches and loops, whether those hold regions or name functions."""

from collections.abc import Iterable, Iterator

from workbench.dialects.calls import BRANCHES, LOOPS, PLAIN_CALLS, called_functions, passed_operands
from workbench.dialects.tf import HandleType
from workbench.ir import Block, Op, Type, Value

CONTROL_FLOW = frozenset({*PLAIN_CALLS, *BRANCHES, *LOOPS})
IDENTITIES = frozenset({"tf.Identity", "tf.IdentityN", "tf.Snapshot", "tf.StopGradient", "tf.PreventGradient"})


def only_forwards(op: Op) -> bool:
    """Whether the results of `op` are its operands: it is an identity, or a cast that converts nothing."""
    if op.name == "tf.Cast":
        source, target = op.operands[0].type.element, op.result.type.element
        return source is target or isinstance(target, HandleType)
    return op.name in IDENTITIES


def bodies(op: Op) -> list[Block]:
    """The blocks that a control-flow op runs. A loop's condition comes first; a declaration has none."""
    if op.regions:
        return [region.block for region in op.regions]
    return [function.body for function in called_functions(op) or ()]


def flows(op: Op) -> Iterator[tuple[Value, Value]]:
    """Each (source, target) where a control-flow op or an identity may make the target hold the source."""
    if only_forwards(op):
        yield from zip(op.operands, op.results, strict=False)
    elif op.name in CONTROL_FLOW and (blocks := bodies(op)):
        if op.name in LOOPS:
            condition, body = blocks
            for sources in (op.operands, body.terminator.operands):
                yield from zip(sources, condition.arguments, strict=True)
            for targets in (op.results, body.arguments):
                yield from zip(condition_outputs(op), targets, strict=True)
        else:
            for block in blocks:
                yield from zip(passed_operands(op), block.arguments, strict=False)
                yield from zip(block.terminator.operands, op.results, strict=False)


def condition_outputs(loop: Op) -> tuple[Value, ...]:
    """Return what a loop's condition hands to the body and the results: its arguments, unless it yields others."""
    condition = bodies(loop)[0]
    return condition.terminator.operands[1:] or condition.arguments


def is_invariant(loop: Op, index: int) -> bool:
    """Whether both the loop's condition and its body hand on the value at `index` as they got it."""
    if not (blocks := bodies(loop)):
        return False
    outputs = (condition_outputs(loop)[index], blocks[1].terminator.operands[index])
    return all(forwarded_from(value) is block.arguments[index] for value, block in zip(outputs, blocks, strict=True))


def forwarded_from(value: Value) -> Value:
    """The first of the values that identities and loops hand on unchanged as `value`."""
    while (op := value.op) and (only_forwards(op) or (op.name in LOOPS and is_invariant(op, value.index))):
        value = op.operands[value.index]
    return value


def known_type(value: Value) -> Type:
    """The type of `value`, from before any casts that only forget its shape."""
    while not value.type.is_static and value.op and only_forwards(value.op):
        value = value.op.operands[value.index]
    return value.type


def ops_run_by(roots: Iterable[Op]) -> list[Op]:
    """`roots`, and each op in the regions that they hold and the functions that their control flow names."""
    ops, entered = list(roots), set()
    for op in ops:
        blocks = bodies(op) if op.name in CONTROL_FLOW else [block for region in op.regions for block in region.blocks]
        for block in blocks:
            if block not in entered:
                entered.add(block)
                ops += block.ops
    return ops
