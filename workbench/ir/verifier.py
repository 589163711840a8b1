"""Checking that IR is well formed. Ops that are unchanged since they last passed are not checked again."""

from workbench.ir.blocks import Block, Region
from workbench.ir.collector import collector_paused
from workbench.ir.core import Op
from workbench.ir.errors import WorkbenchError
from workbench.ir.registry import SPECS, UNREGISTERED, OpSpec
from workbench.ir.values import Value


def verify(root: Op) -> None:
    """Raise an error at the first op that breaks a rule."""
    with collector_paused():
        if root._verified is not root.snapshot():
            _verify_op(root, set())


def _verify_op(op: Op, visible: set[Value]) -> None:
    spec = SPECS[op._name]
    if spec.parents and ((parent := op.parent) is None or parent._name not in spec.parents):
        raise op.error(f"must be directly inside {' or '.join(spec.parents)}")
    is_changed = op._verified is not op._record
    if is_changed and spec is not UNREGISTERED:
        _verify_structure(op, spec)
    if spec.is_isolated:
        if not is_changed and not _has_changed_signatures(op):
            return
        visible = set()
    for region in op._regions:
        if len(region.blocks) == 1:
            _verify_block(region.blocks[0], visible)
        else:
            _verify_branching(region, visible)
    if spec.verify and (is_changed or spec.refers_to_symbols):
        spec.verify(op)
    op._verified = op._record


def _has_changed_signatures(op: Op) -> bool:
    """An untouched function stays valid unless what it calls may have changed."""
    parent = op.parent
    return parent is not None and parent._verified is not parent._record


def _verify_structure(op: Op, spec: OpSpec) -> None:
    if spec.is_terminator and op._next is not None:
        raise op.error("must be the last op of its block")
    if op.successors and spec.print and not spec.is_branch:
        raise op.error("cannot go on to another block")
    if spec.regions is not None and len(op._regions) != spec.regions:
        raise op.error(f"must have {spec.regions} regions, not {len(op._regions)}")
    if spec.operands is not None and len(op._operands) != spec.operands:
        raise op.error(f"must have {spec.operands} operands, not {len(op._operands)}")
    if spec.results is not None and len(op._results) != spec.results:
        raise op.error(f"must have {spec.results} results, not {len(op._results)}")
    if spec.terminator:
        for region in op._regions:
            if len(region.blocks) != 1:
                raise op.error(f"must have one block in each region, not {len(region.blocks)}")
            if (last := region.blocks[0]._last or region.blocks[0].terminator)._name != spec.terminator:
                raise last.error(f"cannot end a region of {op.name}, which must end in {spec.terminator}")


def _verify_branching(region: Region, visible: set[Value]) -> None:
    defined = {block: _defined_in(block) for block in region.blocks}
    inherited: set[Block] = set()
    visible = set(visible)
    for block, dominators in _dominators(region).items():
        dominators.remove(block)
        visible.difference_update(*[defined[other] for other in inherited - dominators])
        visible.update(*[defined[other] for other in dominators - inherited])
        inherited = dominators
        _verify_block(block, visible)


def _verify_block(block: Block, visible: set[Value]) -> None:
    """Check the ops in order. `visible` holds the values in scope, and is left as it was."""
    defined = [*block._arguments]
    if defined:
        visible.update(defined)
    op = block._first
    while op is not None:
        for operand in op._operands:
            if operand not in visible:
                raise _invisible_operand(op, visible)
        if op._verified is not op._record or op._attributes.symbols or (op._regions and not _stays_valid(op, visible)):
            if op.successors:
                _verify_successors(op, block)
            _verify_op(op, visible)
        for result in op._results:
            visible.add(result)
            defined.append(result)
        op = op._next
    visible.difference_update(defined)


def _stays_valid(op: Op, visible: set[Value]) -> bool:
    """A short cut for an unchanged op around one flat block, such as an island: it only has to suit its place."""
    parents, blocks, parent = SPECS[op._name].parents, op._regions[0].blocks, op.parent
    if len(op._regions) != 1 or len(blocks) != 1 or (parents and (parent is None or parent._name not in parents)):
        return False
    block = blocks[0]
    inner = block._first
    while inner is not None:
        if inner._regions or inner._attributes.symbols:
            return False
        for operand in inner._operands:
            if operand not in visible and (operand.op._block if operand.op else operand.owner) is not block:
                return False
        inner = inner._next
    return True


def _verify_successors(op: Op, block: Block) -> None:
    if op._next is not None:
        raise op.error("goes on to another block, so it must be the last op of its own")
    if block.region is None or not set(op.successors).issubset(block.region.blocks[1:]):
        raise op.error("can only go on to blocks of its own region, and not to the first")


def _invisible_operand(op: Op, visible: set[Value]) -> WorkbenchError:
    index, operand = next(item for item in enumerate(op.operands) if item[1] not in visible)
    if operand.op and not operand.op.is_attached:
        return op.error(f"has as operand #{index} a result of {operand.op.name}, which is in no block")
    error = op.error(f"uses operand #{index} where its definition does not reach")
    return error.note("it is defined here", operand.op) if operand.op else error


def _defined_in(block: Block) -> list[Value]:
    return [*block.arguments, *(result for op in block.ops for result in op.results)]


def _dominators(region: Region) -> dict[Block, set[Block]]:
    """For each block, those that every path from the entry to it goes through."""
    dominators = {block: {block} if block is region.block else set(region.blocks) for block in region.blocks}
    pending = list(region.blocks[:1])
    while pending:
        block = pending.pop()
        for successor in block.last.successors if block.last else ():
            if not dominators.get(successor, set()) <= (reaching := dominators[block] | {successor}):
                dominators[successor] &= reaching
                pending.append(successor)
    return dominators
