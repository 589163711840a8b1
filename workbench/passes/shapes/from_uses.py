"""Types that follow from how a value is used: those of lists, of variables, and of what a checkpoint gives."""

from collections.abc import Iterator
from functools import reduce

from workbench.dialects.tf import cast, held_type, resource_of, variant_of
from workbench.dialects.tf.variables import ASSIGN, READ
from workbench.ir import Builder, Op, TensorType, Type, Value
from workbench.ops.containers import ListOp
from workbench.ops.control_flow import Branch, Loop
from workbench.ops.interfaces import Forwards
from workbench.ops.partial import either, only_type
from workbench.passes.shapes.editing import Editor


def refine_list(op: Op, editor: Editor) -> None:
    """Give the list that `op` makes the static type that all its items have, if all its users are understood."""
    maker, items = ListOp.cast(op), set[Type]()
    for access in (maker, *_accesses(op.result)):
        if access is None:
            return
        if access.writes:
            items.update(item.type for item in access.writes(*map(only_type, access.op.operand_types)))
            if len(items) > 1 or not all(item.is_static for item in items):
                return
        if access.measures == "item shape" and access.op.is_used and maker.element_shape is not None:
            # The answer is the shape that the list was made with, whatever is inferred.
            stated, asked = op.operands[maker.element_shape], access.op.result
            is_same = stated.type.element is asked.type.element
            converted = TensorType(stated.type.shape, asked.type.element)
            asked.replace_uses(stated if is_same else cast(Builder.before(access.op), stated, converted))
    if items:
        editor.refine(op.result, variant_of(items.pop()))


def _accesses(handle: Value) -> Iterator[ListOp | None]:
    """The ops on a list, through regions but not into functions; None for a user that could do anything."""
    pending, seen = [handle], {handle}
    while pending:
        for user, index in pending.pop().uses:
            following: list[Value] = []
            if (access := ListOp.of(user)) and not access.makes and index == 0:
                yield access
                following += user.results[: access.updates]
            elif user.has(Forwards):
                following.append(user.results[index])
            elif user.regions and user.has(Loop):
                following += [region.block.arguments[index] for region in user.regions]
            elif (parent := user.parent) and user.next is None and (parent.has(Branch) or parent.has(Loop)):
                following.append(parent.results[index - (len(user.operands) - len(parent.results))])
            else:
                yield None
            pending += [value for value in following if value not in seen]
            seen.update(following)


def refine_variable(op: Op, editor: Editor) -> None:
    """Give a handle that is only read and assigned the type that all values of its variable have."""
    users = op.result.users
    if not users or any(user.name not in (READ, ASSIGN) for user in users):
        return
    assignments = [user for user in users if user.name == ASSIGN]
    types = [user.operands[1].type for user in assignments]
    for read in users:
        # A read that no assignment precedes sees a value from outside the function.
        if read.name == READ and not any(_precedes(assignment, read) for assignment in assignments):
            types.append(read.result.type)
    editor.refine(op.result, resource_of(reduce(either, map(only_type, types)).type))


def _precedes(first: Op, second: Op) -> bool:
    holder = first.block.ancestor_of(second)
    return holder is not None and first.is_before(holder)


def refine_restored(op: Op, editor: Editor) -> None:
    """Give each tensor from a checkpoint the shape of the variable that it is assigned to."""
    for result in op.results:
        pending = [result]
        while pending:
            for user, index in pending.pop().uses:
                if user.name == ASSIGN and (held := held_type(user.operands[0].type)):
                    editor.refine(result, held)
                elif user.name == "tf.Cast" or user.has(Forwards):
                    pending.append(user.results[index])
