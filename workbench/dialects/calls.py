"""Calls and control flow: what they run, and how their operands reach it."""

from collections.abc import Mapping

from workbench.dialects.tf_device import CLUSTER_FUNC, LAUNCH_FUNC
from workbench.ir import Function, Module, Op, Symbol, Value, callee, resolve

PARTITIONED_CALLS = ("tf.PartitionedCall", "tf.StatefulPartitionedCall")
PLAIN_CALLS = {"func.call": "callee", "tf.LegacyCall": "f", **dict.fromkeys(PARTITIONED_CALLS, "f")}
"""Ops that only run a function on their operands, with the attribute that names it."""

CALLS = {**PLAIN_CALLS, "tf.TPUPartitionedCall": "f", CLUSTER_FUNC: "func", LAUNCH_FUNC: "func"}
"""Those, and the ops that also say where the function runs."""

FUNCTIONAL = {"tf.If": ("then_branch", "else_branch"), "tf.Case": ("branches",), "tf.While": ("cond", "body")}
"""Control flow that names functions."""

CALLERS = {name: (attribute,) for name, attribute in CALLS.items()} | FUNCTIONAL

BRANCH_REGIONS = ("tf.IfRegion", "tf.CaseRegion")
BRANCHES = ("tf.If", "tf.Case", *BRANCH_REGIONS)
LOOPS = ("tf.While", "tf.WhileRegion")


def called_function(call: Op) -> Function:
    """What one of `CALLS` runs; an error at `call` if the module does not declare it."""
    return callee(call, CALLS[call.name])


def branch_symbols(op: Op) -> tuple[Symbol, ...]:
    """The branches of a `tf.Case` in order, or those of a `tf.If`, `then` first."""
    symbols: tuple[Symbol, ...] = op["branches"] if op.name == "tf.Case" else (op["then_branch"], op["else_branch"])
    return symbols


def branch_functions(op: Op) -> list[Function]:
    return [resolve(op, symbol) for symbol in branch_symbols(op)]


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
    """The operands of a call or of control flow that become the arguments of what it runs."""
    if op.name == "tf.TPUPartitionedCall":
        return op.operands[:-1]
    return op.operands[1:] if op.name in BRANCHES else op.operands


def annotate_parameters(call: Op, name: str, values: Mapping[int, object]) -> None:
    """Set the attribute `name` of the arguments that the operands of `call` at the keys of `values` become."""
    function = called_function(call)
    if max(values, default=-1) >= (count := len(function.signature.inputs)):
        raise call.error(f"has {len(call.operands)} operands, but @{function.symbol} takes {count}")
    function.annotate_arguments(name, values)
