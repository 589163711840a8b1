"""Reducing the condition of a `tf.WhileRegion` to a predicate, which is all that XLA and `tf.While` take from it."""

from collections.abc import Sequence

from workbench.dialects import tf
from workbench.dialects.tf.constants import PREDICATE, cast_if_needed, to_predicate
from workbench.dialects.tf.placement import inherited_attributes
from workbench.ir import Block, Builder, Op, Value, types_of
from workbench.ops.control_flow import Loop, forwarded_from


def normalize_loops(scope: Op) -> None:
    """Rewrite each loop in `scope` whose condition changes the loop's values into one whose condition does not."""
    for loop in scope.walk("tf.WhileRegion", post_order=True):
        if Loop.cast(loop).forwarded != loop.body.arguments:
            move_condition_into_body(loop)


def move_condition_into_body(loop: Op) -> None:
    """Make the loop carry its predicate as a last value, which is all that its condition then yields.

    No op is copied, so each still runs as often as it did, and a random op keeps its one sequence:

        more = True
        while more:
            more, values = condition(values)
            if more:
                values = body(values)
    """
    condition, body = loop.blocks
    placement, predicate = inherited_attributes(loop), condition.terminator.operands[0]
    tested, following = Loop.cast(loop).forwarded, body.terminator.operands
    changed = [index for index, value in enumerate(following) if forwarded_from(value) is not body.arguments[index]]

    step, skip = Block(), Block()
    step.extend(body.ops)
    step.terminator.operands = [following[index] for index in changed]
    Builder.at_end(skip, loop).op("tf.Yield", [tested[index] for index in changed])
    body.extend(condition.ops_without_terminator)
    builder = Builder.at_end(body, loop)
    predicate = to_predicate(builder, predicate, placement)
    attributes = {**placement, "is_stateless": loop.get("is_stateless", False)}
    types = types_of([loop.results[index] for index in changed])
    _rewire(body.arguments, tested, builder)
    branch = builder.op("tf.IfRegion", [predicate], types, attributes, [step, skip])
    stepped = dict(zip(changed, branch.results, strict=True))
    builder.op("tf.Yield", [*(stepped.get(index, value) for index, value in enumerate(tested)), predicate])

    condition.terminator.operands = [condition.add_argument(PREDICATE, loop.location)]
    _rewire(condition.arguments[:-1], body.arguments, Builder.at_start(body, loop))
    body.add_argument(PREDICATE, loop.location)
    loop.operands += (tf.constant(Builder.before(loop), True),)
    loop.add_result(PREDICATE)
    loop.discard("output_shapes", "_output_shapes")
    loop.explain("its condition does more than decide, so it now runs at the start of the body")


def _rewire(arguments: Sequence[Value], values: Sequence[Value], builder: Builder) -> None:
    for argument, value in zip(arguments, values, strict=True):
        argument.replace_uses(cast_if_needed(builder, value, argument))
