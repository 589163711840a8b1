"""Recognizing a region that does nothing but call a function."""

from typing import NamedTuple

from workbench.ir import Block, Symbol, Value


class ForwardedCall(NamedTuple):
    symbol: Symbol
    inputs: list[Value]
    """The call's operands, from before any casts that only change what is known of their shapes."""


def forwarded_call(block: Block, *, through_to_bool: bool = False) -> ForwardedCall | None:
    """The call whose results `block` yields, if all else in it is casts of the call's operands."""
    ops, outputs = block.ops_without_terminator, block.terminator.operands
    if through_to_bool and ops and ops[-1].name == "tf.ToBool" and ops[-1].results == outputs:
        outputs = ops.pop().operands
    if not ops or ops[-1].name != "func.call" or ops[-1].results != outputs:
        return None
    call = ops.pop()
    if any(op.name != "tf.Cast" or op.get("Truncate") for op in ops):
        return None
    return ForwardedCall(call["callee"], [_before_casts(operand) for operand in call.operands])


def _before_casts(value: Value) -> Value:
    while (cast := value.producer("tf.Cast")) and _dtype(cast.operands[0]) == _dtype(value):
        value = cast.operands[0]
    return value


def _dtype(value: Value) -> str:
    """The element type, apart from what a resource or a variant holds."""
    element = value.type.element
    return getattr(element, "kind", element.text)
