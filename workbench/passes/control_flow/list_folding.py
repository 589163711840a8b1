"""What is constant about a tensor list.

The gradient of a loop that reads a TensorArray stores that array's length in another list, once per iteration,
and later makes a list of the length that it pops. XLA needs to see that this is a constant.
"""

from workbench.dialects.tf import constant_value
from workbench.ir import Dense, Op, Value, is_integer
from workbench.ops.containers import ListOp
from workbench.ops.control_flow import Branch, Loop, forwarded_from
from workbench.ops.infer import infer
from workbench.ops.interfaces import Forwards
from workbench.ops.partial import Partial
from workbench.ops.patterns.editing import constant_for
from workbench.passes import pattern

_LONGEST_HISTORY = 256
_DEEPEST_NESTING = 8


@pattern("tf.TensorListLength")
def fold_fixed_length(op: Op) -> None:
    history = _history(op.operands[0], through_zeros=True)
    lengths = {_length_after(step, None) for step in history if step.makes}
    length = lengths.pop() if len(lengths) == 1 else None
    if length is not None and all(_length_after(step, length) == length for step in history):
        _replace(op, op.result, Dense(length, op.result.type.element))


def _length_after(step: ListOp, length: int | None) -> int | None:
    """The length of the list that `step` makes, or gives for one of `length`."""
    operands = [Partial.of(value.type, constant_value(forwarded_from(value)), length) for value in step.op.operands]
    return results[0].count if (results := infer(step.op, operands)) else None


@pattern("tf.TensorListPopBack")
def fold_popped_constant(op: Op) -> None:
    item = op.results[1]
    history = _history(op.operands[0]) if is_integer(item.type) and item.is_used else []
    sources = [forwarded_from(step.op.operands[-1]).producer("tf.Const") for step in history if step.writes]
    pushed = {source and source["value"] for source in sources}
    is_stack = all(step.is_stack_op for step in history)
    if is_stack and len(pushed) == 1 and isinstance(value := pushed.pop(), Dense) and value.type is item.type:
        _replace(op, item, value)


def _replace(op: Op, result: Value, value: Dense) -> None:
    if result.is_used:
        op.explain("its result is the same whenever it runs")
        result.replace_uses(constant_for(op, value, result.type))


def _history(list_: Value, *, through_zeros: bool = False, depth: int = 0) -> list[ListOp]:
    """The ops that may have made or updated `list_`; nothing if not all can be seen."""
    steps, values = [], [list_]
    for value in values:
        op, holder = value.op, value.op or value.block.parent
        if holder is None or len(values) > _LONGEST_HISTORY:
            return []
        if holder.regions and holder.has(Loop) and len(holder.body.terminator.operands) == 1:
            earlier = [holder.operands[value.index], holder.regions[1].block.terminator.operands[value.index]]
        elif op and op.regions and op.has(Branch):
            earlier = [region.block.terminator.operands[value.index] for region in op.regions]
        elif op and (op.has(Forwards) or (op.name == "tf.ZerosLike" and through_zeros)):
            earlier = [op.operands[value.index]]
        elif op and (step := ListOp.of(op)) and (step.makes or step.updates) and value.index == 0:
            steps.append(step)
            earlier = [] if step.makes else [step.container]
        elif op and (step := ListOp.of(op)) and step.is_stack_op and depth < _DEEPEST_NESTING:
            # Popped from a list of lists, it is one of those that were pushed.
            outer = _history(step.container, depth=depth + 1)
            if not outer or not all(other.is_stack_op for other in outer):
                return []
            earlier = [other.op.operands[-1] for other in outer if other.writes]
        else:
            return []
        values += [source for source in dict.fromkeys(earlier) if source not in values]
    return steps
