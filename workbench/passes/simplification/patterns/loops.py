"""Values that a loop need not carry."""

from workbench.ir import Block, Op, Value
from workbench.ops.control_flow import Loop
from workbench.passes import pattern
from workbench.passes.rewiring import erase_carried
from workbench.passes.simplification.patterns.dead_code import is_removable


@pattern(*Loop.names())
def bypass_loop(loop: Op) -> None:
    """A value that no iteration changes is used from outside."""
    if (blocks := _blocks(loop)) is None:
        return
    invariant = []
    for index, (initial, following) in enumerate(zip(loop.operands, blocks[1].terminator.operands, strict=True)):
        copies = [loop.results[index], *(block.arguments[index] for block in blocks)]
        if all(copy.type is initial.type for copy in copies) and (
            following is initial or Loop.cast(loop).is_invariant(index)
        ):
            invariant.append(index)
            for copy in copies:
                copy.replace_uses(initial)
    erase_carried(loop, invariant)


@pattern(*Loop.names())
def drop_unused_loop_values(loop: Op) -> None:
    """A value may be used in the loop, and yet serve nothing but its own next value."""
    if all(result.is_used for result in loop.results) or (blocks := _blocks(loop)) is None:
        return
    following = blocks[1].terminator.operands
    ops = [op for block in blocks for op in block.ops_without_terminator]
    needed: set[Op | int] = set()
    pending: list[Op | int] = [result.index for result in loop.results if result.is_used]
    pending += [op for op in ops if not is_removable(op)]

    def require(*values: Value) -> None:
        pending.extend(value.op or value.index for value in values if value.block in blocks)

    require(blocks[0].terminator.operands[0])
    for item in pending:
        if item not in needed:
            needed.add(item)
            if isinstance(item, int):
                require(following[item])
            else:
                require(*item.operands, *(item.captured_values() if item.regions else ()))
    unused = [index for index in range(len(following)) if index not in needed]
    erase_carried(loop, unused, [op for op in ops if op not in needed])


def _blocks(loop: Op) -> tuple[Block, Block] | None:
    """The condition and the body, unless they are functions or the condition changes the loop's values."""
    if not loop.regions:
        return None
    condition, body = (region.block for region in loop.regions)
    return (condition, body) if Loop.cast(loop).forwarded == condition.arguments else None


PATTERNS = [bypass_loop, drop_unused_loop_values]
