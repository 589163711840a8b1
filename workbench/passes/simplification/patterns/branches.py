"""If and Case: constant choices, and results that need not pass through."""

from workbench.dialects.tf import cast_like, constant_value
from workbench.dialects.tf.placement import inherit_placement
from workbench.ir import Op
from workbench.ir.inlining import splice
from workbench.ops.control_flow import Branch, Caller, forwarded_from
from workbench.passes import pattern
from workbench.passes.rewiring import erase_unused_yields
from workbench.passes.simplification.patterns.replacing import rebuild

_CALL_DEFAULTS = {"config": "", "config_proto": "", "executor_type": ""}


@pattern(*Branch.names())
def take_constant_branch(op: Op) -> None:
    choice = constant_value(forwarded_from(op.operands[0]))
    if choice is None or choice.ndim or choice.dtype == object:
        return
    index = Branch.cast(op).taken(choice)
    op.explain("its choice is a constant")
    if caller := Caller.of(op):
        name = "tf.PartitionedCall" if op.get("is_stateless") else "tf.StatefulPartitionedCall"
        rebuild(op, name, caller.inputs, {"f": caller.symbols[index], **_CALL_DEFAULTS})
    else:
        taken = op.regions[index].block
        inherit_placement(taken.ops_without_terminator, op)
        splice(op, taken, convert=cast_like)


@pattern(*Branch.names())
def bypass_branches(op: Op) -> None:
    """A value that every branch yields comes from outside."""
    if not op.regions:
        return
    yields = [region.block.terminator.operands for region in op.regions]
    for result, (first, *others) in zip(op.results, zip(*yields, strict=True), strict=True):
        if first.type is result.type and all(other is first for other in others) and not first.is_defined_inside(op):
            result.replace_uses(first)
    erase_unused_yields(op)


PATTERNS = [take_constant_branch, bypass_branches]
