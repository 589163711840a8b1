"""What a device program can hold: ops with a kernel, and those that legalization writes out by itself."""

from workbench.analysis.tensor_lists import BLANKS, LIST_OPS, OPTIONAL_OPS, SIZE_OPERANDS, VARIANT_ARITHMETIC
from workbench.dialects import tf
from workbench.ir import Op, Value
from workbench.ops.control_flow import ControlFlow
from workbench.ops.definition import VALUE, Random, definition
from workbench.ops.interfaces import Forwards
from workbench.ops.support import needs, why_not_compilable

SHARDINGS = ("tf.XlaSharding", "tf.XlaSpmdFullToShardShape", "tf.XlaSpmdShardToFullShape")
HOST_TRANSFERS = ("tf._XlaHostComputeMlir", "tf.XlaHostCompute", "tf.XlaRecvFromHost", "tf.XlaSendToHost")
STABLEHLO_DIALECTS = ("stablehlo", "chlo", "mhlo")

_WRITTEN_OUT = {
    *ControlFlow.names(),
    *SHARDINGS,
    *HOST_TRANSFERS,
    "tf.FakeParam",
    "tf.XlaCallModule",
    "tf.Yield",
}
_TAKE_VARIANTS = {
    *ControlFlow.names(),
    *Forwards.names(),
    *LIST_OPS,
    *OPTIONAL_OPS,
    *VARIANT_ARITHMETIC,
    *BLANKS,
    "tf.Yield",
}


def obstacle(op: Op) -> str | None:
    """Why `op` itself cannot be compiled, as words that follow its name; None if it can."""
    types = (*op.operand_types, *op.result_types)
    if op.dialect in STABLEHLO_DIALECTS:
        return None
    if (flow := ControlFlow.of(op)) and not flow.blocks:
        return "calls a function that has no body"
    if op.name in _WRITTEN_OUT or op.name in LIST_OPS or op.name in OPTIONAL_OPS:
        found = "works on strings, which XLA does not have" if any(map(tf.is_string, types)) else None
    else:
        found = why_not_compilable(op)
    if found is None and op.name not in _TAKE_VARIANTS and any(map(tf.is_variant, types)):
        return "uses a list or an optional in a way that XLA cannot"
    return found


def value_operands(op: Op) -> list[int]:
    """The operands of `op` whose values must be known at compile time."""
    if op.name in LIST_OPS:
        return list(SIZE_OPERANDS.get(op.name, ()))
    return [index for index, constraint in needs(op).items() if constraint is VALUE]


def folding_inputs(op: Op) -> list[Value] | None:
    """The operands whose values, with the shapes of the rest, give the results of `op`; None if no values do."""
    if op.name in ("tf.TensorListElementShape", "tf.TensorListLength"):
        return []
    if op.name == "tf.CollectiveAssignGroupV2":
        return [op.operands[0]]
    known = tf.facts(op.name)
    if definition(op.name).compute is None or op.has(Random) or (known and "stateful" in known.traits):
        return None
    needed = needs(op)
    inputs = [operand for index, operand in enumerate(op.operands) if needed.get(index, VALUE) is VALUE]
    return None if any(value.type.dtype is None for value in (*inputs, *op.results)) else inputs


def operand_name(op: Op, index: int) -> str:
    """`operand 'limit'`, or `operand #1` where TensorFlow's names do not tell."""
    names = (tf.facts(op.name) or tf.OpFacts()).operands
    is_named = len(names) == len(op.operands) and not names[index].endswith("*")
    return f"operand '{names[index]}'" if is_named else f"operand #{index}"
