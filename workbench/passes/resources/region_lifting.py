"""Lifts reads and assignments out of clusters and region control flow."""

from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.dialects.tf_device import Cluster
from workbench.ir import Builder, Op, Value, types_of
from workbench.ops.control_flow import Loop
from workbench.passes.resources.accesses import Accesses, find_accesses, replace_read


def lift_from_regions(op: Op) -> None:
    """Read before `op` the variables that it captures, pass their new values out, and assign after it."""
    blocks, variables = op.blocks, _liftable_captures(op)
    assigned = {handle: accesses for handle, accesses in variables.items() if accesses.assignments}
    # Outside a cluster, an op is on the host without being asked.
    dropped = ["device", OUTSIDE_COMPILATION] if isinstance(op, Cluster) else ["device"]
    before, after = Builder.before(op), Builder.after(op)
    initial = {
        handle: accesses.read_before(before, handle, accesses.value_type(handle), dropped)
        for handle, accesses in variables.items()
        if accesses.reads or len(accesses.assignments) < len(blocks)
    }

    on_entry = dict.fromkeys(blocks, initial)
    if op.has(Loop):
        carried = tuple(initial[handle] for handle in assigned)
        for block in blocks:
            arguments = block.add_arguments(types_of(carried), op.location)
            on_entry[block] = initial | dict(zip(assigned, arguments, strict=True))
        condition = blocks.pop(0)
        if len(condition.terminator.operands) > 1:
            condition.terminator.operands += condition.arguments[len(op.operands) :]
        op.operands += carried
    for handle, accesses in variables.items():
        for read in accesses.reads:
            replace_read(read, on_entry[read.block][handle])

    for block in blocks:
        if assigned and len(block.terminator.operands) != len(op.results):
            raise op.error(f"has {len(op.results)} results, but its region returns {len(block.terminator.operands)}")
        finals = [accesses.final_value(block, initial.get(handle)) for handle, accesses in assigned.items()]
        block.terminator.operands += tuple(finals)
    results = op.add_results(blocks[0].terminator.operand_types[len(op.results) :]) if assigned else ()
    for (handle, accesses), result in zip(assigned.items(), results, strict=True):
        accesses.assign_after(after, handle, result, dropped)


def _liftable_captures(op: Op) -> dict[Value, Accesses]:
    found = find_accesses(op.blocks)
    captured = {handle: accesses for handle, accesses in found.items() if not handle.is_defined_inside(op)}
    for accesses in captured.values():
        accesses.explain_opaque_user()
    return {handle: accesses for handle, accesses in captured.items() if not accesses.opaque_user}
