"""If and Case: constant choices, and results that need not pass through."""

from workbench.analysis.value_flow import BRANCHES, forwarded_from
from workbench.dialects.tf import cast, constant_value
from workbench.dialects.tf.calls import branch_symbols
from workbench.ir import Builder, Op, omit
from workbench.passes import pattern
from workbench.passes.simplification.patterns.replacing import rebuild
from workbench.passes.simplification.placement import inherit_placement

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


@pattern("tf.IfRegion", "tf.CaseRegion")
def bypass_branches(op: Op) -> None:
    """A value that every branch yields comes from outside."""
    yields = [region.block.terminator.operands for region in op.regions]
    for result, (first, *others) in zip(op.results, zip(*yields, strict=True), strict=True):
        if first.type is result.type and all(other is first for other in others) and not first.is_defined_inside(op):
            result.replace_uses(first)
    drop_unused_results(op)


def drop_unused_results(op: Op) -> None:
    """For an op each of whose regions yields its results."""
    count = len(op.body.terminator.operands)
    if unused := [result.index for result in op.results[:count] if not result.is_used]:
        for region in op.regions:
            region.block.terminator.operands = omit(region.block.terminator.operands, unused)
        op.erase_results(unused)


PATTERNS = [take_constant_branch, bypass_branches]
