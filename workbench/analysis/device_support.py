"""What a device program can hold: ops with a kernel, and those that legalization writes out by itself."""

from workbench.analysis.tensor_lists import BLANKS, LIST_OPS, OPTIONAL_OPS, SIZE_OPERANDS, VARIANT_ARITHMETIC
from workbench.analysis.value_flow import CONTROL_FLOW, IDENTITIES, bodies
from workbench.dialects import tf
from workbench.ir import Op, Value
from workbench.kernels import VALUE, device_obstacle, find_kernel, is_random, needs

COLLECTIVES = {
    "tf.AllToAll": (1,),
    "tf.CollectiveAllToAllV2": (1,),
    "tf.CollectiveAssignGroupV2": (0,),
    "tf.CollectiveGatherV2": (1,),
    "tf.CollectivePermute": (1,),
    "tf.CollectiveReduceScatterV2": (1,),
    "tf.CollectiveReduceV2": (1,),
    "tf.CrossReplicaSum": (1,),
    "tf.XlaAllReduce": (1,),
    "tf.XlaReduceScatter": (1, 2),
    "tf.XlaReplicaId": (),
}
"""Ops that involve other replicas, with the operands whose values they need."""
SHARDINGS = ("tf.XlaSharding", "tf.XlaSpmdFullToShardShape", "tf.XlaSpmdShardToFullShape")
HOST_TRANSFERS = ("tf._XlaHostComputeMlir", "tf.XlaHostCompute", "tf.XlaRecvFromHost", "tf.XlaSendToHost")
STABLEHLO_DIALECTS = ("stablehlo", "chlo", "mhlo")

_WRITTEN_OUT = {
    *CONTROL_FLOW,
    *COLLECTIVES,
    *SHARDINGS,
    *HOST_TRANSFERS,
    "tf.FakeParam",
    "tf.XlaCallModule",
    "tf.Yield",
}
_TAKE_VARIANTS = {
    *CONTROL_FLOW,
    *IDENTITIES,
    *LIST_OPS,
    *OPTIONAL_OPS,
    *VARIANT_ARITHMETIC,
    *BLANKS,
    "tf.Cast",
    "tf.Yield",
}


def obstacle(op: Op) -> str | None:
    """Why `op` itself cannot be compiled, as words that follow its name; None if it can."""
    types = (*op.operand_types, *op.result_types)
    if op.dialect in STABLEHLO_DIALECTS:
        return None
    if op.name in CONTROL_FLOW and not bodies(op):
        return "calls a function that has no body"
    if op.name in _WRITTEN_OUT or op.name in LIST_OPS or op.name in OPTIONAL_OPS:
        found = "works on strings, which XLA does not have" if any(map(tf.is_string, types)) else None
    else:
        found = device_obstacle(op)
    if found is None and op.name not in _TAKE_VARIANTS and any(map(tf.is_variant, types)):
        return "uses a list or an optional in a way that XLA cannot"
    return found


def value_operands(op: Op) -> list[int]:
    """The operands of `op` whose values must be known at compile time."""
    if op.name in COLLECTIVES or op.name in LIST_OPS:
        return list(COLLECTIVES.get(op.name) or SIZE_OPERANDS.get(op.name, ()))
    return [index for index, constraint in needs(op).items() if constraint is VALUE]


def folding_inputs(op: Op) -> list[Value] | None:
    """The operands whose values, with the shapes of the rest, give the results of `op`; None if no values do."""
    if op.name in ("tf.TensorListElementShape", "tf.TensorListLength"):
        return []
    if op.name == "tf.CollectiveAssignGroupV2":
        return [op.operands[0]]
    known = tf.facts(op.name)
    if (
        op.name in COLLECTIVES
        or find_kernel(op.name) is None
        or is_random(op)
        or (known and "stateful" in known.traits)
    ):
        return None
    needed = needs(op)
    inputs = [operand for index, operand in enumerate(op.operands) if needed.get(index, VALUE) is VALUE]
    return None if any(value.type.dtype is None for value in (*inputs, *op.results)) else inputs


def operand_name(op: Op, index: int) -> str:
    """`operand 'limit'`, or `operand #1` where TensorFlow's names do not tell."""
    names = (tf.facts(op.name) or tf.OpFacts()).operands
    is_named = len(names) == len(op.operands) and not names[index].endswith("*")
    return f"operand '{names[index]}'" if is_named else f"operand #{index}"
