"""Replacing an island by several that run at the same time."""

from collections.abc import Sequence

from workbench.dialects.tf_executor import Island
from workbench.dialects.tf_executor.parallel_ids import PARALLEL_IDS, branch_ids
from workbench.ir import Block, Builder, Function, Op, Value
from workbench.ir.core import AnyOp
from workbench.passes.executor.islands import dissolve, is_empty, split


def alone_in_islands(function: Function, kind: type[AnyOp]) -> list[tuple[Island, AnyOp]]:
    """Each op of `kind` that has an island to itself, with that island."""
    found = [(op.parent, op) for op in function.walk(kind)]
    return [(island, op) for island, op in found if isinstance(island, Island) and island.wrapped is op]


def branch_island(island: Island, origin: Op, body: Block) -> Island:
    """A new island, with the same control inputs as `island`, that takes over the ops of `body`."""
    builder = Builder.before(island, [island, origin])
    return Island.build(builder, body.ops_without_terminator, body.terminator.operands, island.operands)


def replace_by_branches(island: Island, branches: Sequence[Island], outputs: Sequence[Value]) -> None:
    """Erase `island`. Whatever waited for it waits for an empty island that follows all `branches`."""
    controls = [branch.control for branch in branches]
    sink = [Island.build(Builder.before(island), [], [], controls).control] if island.control.is_used else []
    dissolve(island, outputs, sink)


def pin_unused(branches: Sequence[Island]) -> None:
    """Have the graph fetch the branches that nothing else needs, so that they still run."""
    if unused := [branch.control for branch in branches if not branch.is_used]:
        fetch = branches[0].block.terminator
        fetch.operands = [*fetch.operands, *unused]


def label_and_split(branches: Sequence[Island], origin: Op, group: str) -> None:
    """Make an island of each op, which remembers its branch of `group`."""
    for index, branch in enumerate(branches):
        ids = branch_ids(origin, group, index)
        # The short form of an island, `wraps`, has no place for the attributes of its yield.
        is_short = branch.wrapped is not None and branch.wrapped.location == branch.location
        for op in branch.body.ops_without_terminator if is_short else branch.body.ops:
            op[PARALLEL_IDS] = ids
        if not is_empty(branch):
            split(branch)
