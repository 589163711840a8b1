"""If and Case: constant choices, and results that need not pass through."""

from workbench.analysis.value_flow import forwarded_from
from workbench.dialects.calls import BRANCH_REGIONS, BRANCHES, branch_symbols
from workbench.dialects.tf import cast, constant_value
from workbench.dialects.tf.placement import inherit_placement
from workbench.ir import Builder, Op
from workbench.passes import pattern
from workbench.passes.rewiring import erase_unused_yields
from workbench.passes.simplification.patterns.replacing import rebuild

_CALL_DEFAULTS = {"config": "", "config_proto": "", "executor_type": ""}


@pattern(*BRANCHES)
def take_constant_branch(op: Op) -> None:
    choice = constant_value(forwarded_from(op.operands[0]))
    if choice is None or choice.ndim or choice.dtype == object:
        return
    if op.name.startswith("tf.If"):
        index = 0 if choice else 1
    else:  # An index out of range means the last branch.
        index = int(choice) if 0 <= choice < len(op.regions or branch_symbols(op)) else -1
    op.explain("its choice is a constant")
    if not op.regions:
        name = "tf.PartitionedCall" if op.get("is_stateless") else "tf.StatefulPartitionedCall"
        rebuild(op, name, op.operands[1:], {"f": branch_symbols(op)[index], **_CALL_DEFAULTS})
        return
    taken = op.regions[index].block
    ops, builder = taken.ops_without_terminator, Builder.before(op)
    inherit_placement(ops, op)
    op.block.extend(ops, before=op)
    op.replace_with([cast(builder, *pair) for pair in zip(taken.terminator.operands, op.result_types, strict=True)])


@pattern(*BRANCH_REGIONS)
def bypass_branches(op: Op) -> None:
    """A value that every branch yields comes from outside."""
    yields = [region.block.terminator.operands for region in op.regions]
    for result, (first, *others) in zip(op.results, zip(*yields, strict=True), strict=True):
        if first.type is result.type and all(other is first for other in others) and not first.is_defined_inside(op):
            result.replace_uses(first)
    erase_unused_yields(op)


PATTERNS = [take_constant_branch, bypass_branches]
