"""Lifts reads and assignments out of clusters and region control flow."""

from workbench.dialects.tf_device import Cluster
from workbench.ir import Builder, Op, Value
from workbench.passes.resources.accesses import Accesses, find_accesses, replace_read


def lift_from_regions(op: Op) -> None:
    """Read before `op` the variables that it captures, pass their new values out, and assign after it."""
    blocks = [region.block for region in op.regions]
    is_loop = op.name == "tf.WhileRegion"
    # Outside a cluster, an op is on the host without being asked.
    dropped = ["device", "_xla_outside_compilation"] if isinstance(op, Cluster) else ["device"]
    before, after = Builder.before(op), Builder.after(op)
    assigned: list[tuple[Value, Accesses, Value | None]] = []
    for handle, accesses in find_accesses(blocks).items():
        if handle.is_defined_inside(op):
            continue
        if accesses.obstacle:
            accesses.explain_obstacle()
            continue
        initial = None
        if accesses.reads or len(accesses.assignments) < len(blocks):
            initial = accesses.read_before(before, handle, accesses.value_type(handle), dropped)
            is_carried = is_loop and accesses.assignments
            inside = {
                block: block.add_argument(initial.type, op.location) if is_carried else initial for block in blocks
            }
            for read in accesses.reads:
                replace_read(read, inside[read.block])
        if accesses.assignments:
            assigned.append((handle, accesses, initial))

    if is_loop:
        condition = blocks.pop(0)
        if len(condition.terminator.operands) > 1:
            condition.terminator.operands += condition.arguments[len(op.operands) :]
        op.operands += tuple(initial for _, _, initial in assigned if initial)
    for block in blocks:
        block.terminator.operands += tuple(accesses.final_value(block, initial) for _, accesses, initial in assigned)
    finals = blocks[0].terminator.operands[len(op.results) :]
    for (handle, accesses, _), final in zip(assigned, finals, strict=True):
        accesses.assign_after(after, handle, op.add_result(final.type), dropped)
