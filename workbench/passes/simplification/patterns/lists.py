"""What is constant about a tensor list.

The gradient of a loop that reads a TensorArray stores that array's length in another list, once per iteration,
and later makes a list of the length that it pops. XLA needs to see that this is a constant.
"""

from collections.abc import Collection

from workbench.dialects.tf import constant_value, held_type
from workbench.ir import Dense, Op, Value, is_integer
from workbench.ops.control_flow import Branch, Loop, forwarded_from
from workbench.ops.interfaces import Forwards
from workbench.passes import pattern
from workbench.passes.simplification.patterns.replacing import constant_for

_PUSH, _POP, _SET = "tf.TensorListPushBack", "tf.TensorListPopBack", "tf.TensorListSetItem"
_LONGEST_HISTORY = 256


@pattern("tf.TensorListElementShape")
def fold_item_shape(op: Op) -> None:
    held = held_type(op.operands[0].type)
    if held and held.static_shape is not None and op.result.type.shape in (None, (held.rank,)):
        _replace(op, op.result, Dense(held.static_shape, op.result.type.element))


@pattern("tf.TensorListLength")
def fold_fixed_length(op: Op) -> None:
    lengths = set()
    for step in _history(op.operands[0], (_SET, "tf.ZerosLike")):
        if step.name == "tf.TensorListFromTensor":
            lengths.add((step.operand_types[0].shape or [None])[0])
        elif step.name == "tf.TensorListReserve":
            count = constant_value(forwarded_from(step.operands[1]))
            lengths.add(count.item() if count is not None and count.size == 1 else None)
        elif step.name not in (_SET, "tf.ZerosLike") or step.get("resize_if_index_out_of_bounds"):
            return
    if len(lengths) == 1 and (length := lengths.pop()) is not None:
        _replace(op, op.result, Dense(length, op.result.type.element))


@pattern(_POP)
def fold_popped_constant(op: Op) -> None:
    item = op.results[1]
    if not is_integer(item.type) or not item.is_used:
        return
    pushed = set()
    for step in _history(op.operands[0], (_PUSH, _POP)):
        if step.name == _PUSH and (constant := forwarded_from(step.operands[1]).producer("tf.Const")):
            pushed.add(constant["value"])
        elif step.name not in (_POP, "tf.EmptyTensorList"):
            return
    if len(pushed) == 1 and isinstance(value := pushed.pop(), Dense) and value.type is item.type:
        _replace(op, item, value)


def _replace(op: Op, result: Value, value: Dense) -> None:
    if result.is_used:
        op.explain("its result is the same whenever it runs")
        result.replace_uses(constant_for(op, value, result.type))


def _history(list_: Value, updates: Collection[str]) -> list[Op]:
    """The `updates` that may have led to `list_`, and the ops before those; nothing if not all can be seen."""
    steps, values = [], [list_]
    for value in values:
        op, holder = value.op, value.op or value.block.parent
        if holder is None or len(values) > _LONGEST_HISTORY:
            return []
        if holder.regions and holder.has(Loop) and len(holder.body.terminator.operands) == 1:
            earlier = [holder.operands[value.index], holder.regions[1].block.terminator.operands[value.index]]
        elif op is None or (op.name == _POP and value.index):
            return []
        elif op.regions and op.has(Branch):
            earlier = [region.block.terminator.operands[value.index] for region in op.regions]
        elif op.has(Forwards):
            earlier = [op.operands[value.index]]
        else:
            steps.append(op)
            earlier = list(op.operands[:1]) if op.name in updates else []
        values += [source for source in dict.fromkeys(earlier) if source not in values]
    return steps


PATTERNS = [fold_item_shape, fold_fixed_length, fold_popped_constant]
