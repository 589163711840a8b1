"""The ops that run functions of the module, and how their operands reach those functions."""

from collections.abc import Mapping

from workbench.dialects.tf_device import CLUSTER_FUNC, LAUNCH_FUNC
from workbench.ir import Function, Module, Op, Symbol, Value, callee

CALLS = {
    "func.call": ("callee",),
    "tf.LegacyCall": ("f",),
    "tf.PartitionedCall": ("f",),
    "tf.StatefulPartitionedCall": ("f",),
    "tf.TPUPartitionedCall": ("f",),
    CLUSTER_FUNC: ("func",),
    LAUNCH_FUNC: ("func",),
}
"""Ops that run one function once, with the attribute that names it."""

CALLERS = {**CALLS, "tf.If": ("then_branch", "else_branch"), "tf.Case": ("branches",), "tf.While": ("cond", "body")}
"""Calls and functional control flow."""


def called_functions(op: Op) -> list[Function] | None:
    """What one of `CALLERS` may run, in the order of its attributes; None if a body is not in the module."""
    module = op.enclosing(Module)
    functions = []
    for attribute in CALLERS[op.name]:
        named = op.get(attribute)
        for symbol in named if isinstance(named, tuple) else [named]:
            function = module.lookup(symbol.name) if module and isinstance(symbol, Symbol) else None
            if function is None or function.is_declaration:
                return None
            functions.append(function)
    return functions


def passed_operands(op: Op) -> tuple[Value, ...]:
    """The operands of one of `CALLERS` that become its functions' arguments."""
    if op.name == "tf.TPUPartitionedCall":
        return op.operands[:-1]
    return op.operands[1:] if op.name in ("tf.If", "tf.Case") else op.operands


def annotate_parameters(call: Op, name: str, values: Mapping[int, object]) -> None:
    """Set the attribute `name` of the arguments that the operands of `call` at the keys of `values` become."""
    function = callee(call, *CALLS[call.name])
    if max(values, default=-1) >= (count := len(function.signature.inputs)):
        raise call.error(f"has {len(call.operands)} operands, but @{function.symbol} takes {count}")
    function.annotate_arguments(name, values)
