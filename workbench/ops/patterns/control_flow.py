"""Branches with a constant choice, and values that need not pass through a branch or a loop."""

from workbench.dialects.tf import cast, cast_like, constant_value
from workbench.dialects.tf.placement import inherit_placement
from workbench.ir import I1, Builder, Op, Value
from workbench.ir.inlining import splice
from workbench.ops.control_flow import Branch, Caller, If, Loop
from workbench.ops.patterns.editing import build_for, can_replace, carried_attributes
from workbench.ops.patterns.rules import canonicalization
from workbench.ops.rewiring import erase_carried, erase_yielded


@canonicalization("tf.If", "tf.IfRegion", "tf.Case")
def take_constant_branch(op: Op) -> None:
    choice = constant_value(op.operands[0])
    if choice is None or choice.size != 1 or (op.has(If) and op.operands[0].type.element is not I1):
        return
    if choice.ndim and op.has(If) and not choice.item():  # A tensor that is not empty is true, whatever it holds.
        return
    index, reason = Branch.cast(op).taken(choice), "its choice is a constant"
    if caller := Caller.of(op):
        name = "tf.PartitionedCall" if op.get("is_stateless") else "tf.StatefulPartitionedCall"
        attributes = carried_attributes(name) | {"f": caller.symbols[index]}
        op.replace_with(build_for(op, name, caller.inputs, op.result_types, attributes), reason)
    else:
        taken = op.regions[index].block
        inherit_placement(taken.ops_without_terminator, op)
        splice(op, taken, reason, cast_like)


@canonicalization("tf.If", "tf.Case")
def drop_output_shapes(op: Op) -> None:
    """The results' types say the same."""
    op.discard("output_shapes")


@canonicalization("tf.IfRegion", "tf.CaseRegion")
def bypass_branches(op: Op) -> None:
    """A value from outside that every branch yields is used directly.

    As in TensorFlow, nothing changes if the first branch yields one from outside that another branch does not.
    """
    first, *others = (region.block.terminator.operands for region in op.regions)
    outer = [index for index, value in enumerate(first) if value.block is not op.body]
    if all(yielded[index] is first[index] for yielded in others for index in outer):
        passed = [index for index in outer if can_replace(op.results[index], first[index])]
        for index in passed:
            op.results[index].replace_uses(first[index])
        erase_yielded(op, passed)


@canonicalization("tf.WhileRegion")
def cast_initial_values(op: Op) -> None:
    """An operand gets the type that it has inside the loop, so that it can stand for the regions' arguments."""
    loop = Loop.cast(op)
    for index, (tested, carried) in enumerate(zip(loop.condition.arguments, loop.body.arguments, strict=True)):
        if tested.type is carried.type:
            op.set_operand(index, cast(Builder.before(op), op.operands[index], carried.type))


@canonicalization("tf.WhileRegion")
def bypass_loop(op: Op) -> None:
    """A value that no iteration changes is used from outside, and one that nothing uses is no longer carried."""
    loop = Loop.cast(op)
    condition, body = loop.blocks
    forwarded, following, idle = loop.forwarded, body.terminator.operands, []
    for index, initial in enumerate(op.operands):
        tested, carried, result = condition.arguments[index], body.arguments[index], op.results[index]
        if forwarded[index] is not tested:
            continue
        handed_on = (condition.terminator, index + 1)
        if _without_identities(following[index]) in (carried, initial):
            for copy in (tested, carried, result):
                for user, place in copy.uses if copy.type is initial.type else ():
                    if (user, place) != handed_on:
                        user.set_operand(place, initial)
        if not carried.is_used and not result.is_used and all(use == handed_on for use in tested.uses):
            idle.append(index)
    erase_carried(op, idle)


def _without_identities(value: Value) -> Value:
    while identity := value.producer("tf.Identity", "tf.IdentityN"):
        value = identity.operands[value.index]
    return value
