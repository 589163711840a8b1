"""Between the two forms of control flow: the attributes that both have, and regions that only call a function."""

from typing import NamedTuple

from workbench.dialects.tf import OpFacts, facts
from workbench.dialects.tf.placement import inherited_attributes
from workbench.ir import Block, Op, Symbol, Value

GENERATOR_FUNCTIONS = ("init_func", "next_func", "finalize_func")
_DEFAULTS = {"is_stateless": False, "parallel_iterations": 10}


def carried_attributes(op: Op, new_name: str) -> dict[str, object]:
    """The attributes of `op` that its other form keeps: the device, internal ones, and those that both define."""
    shared = (facts(new_name) or OpFacts()).inherent
    defaults = {name: value for name, value in _DEFAULTS.items() if name in shared}
    return {**defaults, **op.attributes.only(shared), **inherited_attributes(op)}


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
