"""What a device program can hold, and what it must know at compile time."""

from workbench.dialects import tf
from workbench.ir import Op, Value
from workbench.ops.containers import Container, Itemwise, ListOp, Placeholder
from workbench.ops.control_flow import ControlFlow
from workbench.ops.definition import ON_STRINGS, VALUE, Random, definition
from workbench.ops.interfaces import Forwards, HostTransfer
from workbench.ops.stores import StoreOp
from workbench.ops.support import needs, why_not_compilable

STABLEHLO_DIALECTS = ("stablehlo", "chlo", "mhlo")

_TAKE_VARIANTS = (ControlFlow, Forwards, Container, Itemwise, Placeholder)


def why_unsupported(op: Op) -> str | None:
    """Why `op` itself cannot be in a device program, as words that follow its name; None if it can."""
    types, is_yield = (*op.operand_types, *op.result_types), op.name == "tf.Yield"
    if op.dialect in STABLEHLO_DIALECTS:
        return None
    if (flow := ControlFlow.of(op)) and not flow.blocks:
        return "calls a function that has no body"
    if flow or is_yield or op.has(HostTransfer):
        found = ON_STRINGS if any(map(tf.is_string, types)) else None
    else:
        found = why_not_compilable(op)
    if (
        found is None
        and any(map(tf.is_variant, types))
        and not (is_yield or any(op.has(kind) for kind in _TAKE_VARIANTS))
    ):
        return "uses a list or an optional in a way that XLA cannot"
    return found


def value_operands(op: Op) -> list[int]:
    """The operands of `op` whose values must be known at compile time."""
    return [index for index, constraint in needs(op).items() if constraint is VALUE]


def folding_inputs(op: Op) -> list[Value] | None:
    """The operands whose values, with the shapes of the rest, give the results of `op`; None if no values do."""
    if (access := ListOp.of(op) or StoreOp.of(op)) and access.measures:
        return []
    if op.name == "tf.CollectiveAssignGroupV2":
        return [op.operands[0]]
    if op.name == "tf.DeviceIndex":  # Stateful only so that it is not folded before it is placed.
        return []
    defined = definition(op.name)
    if defined.compute is None or op.has(Random) or "stateful" in defined.facts.traits:
        return None
    needed = needs(op)
    inputs = [operand for index, operand in enumerate(op.operands) if needed.get(index, VALUE) is VALUE]
    return None if any(value.type.dtype is None for value in (*inputs, *op.results)) else inputs


def operand_name(op: Op, index: int) -> str:
    """`operand 'limit'`, or `operand #1` where TensorFlow's names do not tell."""
    names = definition(op.name).facts.operands
    is_named = len(names) == len(op.operands) and not names[index].endswith("*")
    return f"operand '{names[index]}'" if is_named else f"operand #{index}"
