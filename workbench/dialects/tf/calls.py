"""The ops that call functions: plain calls, and functional control flow."""

from workbench.ir import Function, Op, Symbol, callee, resolve

CALLEE_ATTRIBUTES = {
    "func.call": "callee",
    "tf.LegacyCall": "f",
    "tf.PartitionedCall": "f",
    "tf.StatefulPartitionedCall": "f",
}
"""The ops that only run a function on their operands, and the attribute that names it."""


def called_function(call: Op) -> Function:
    return callee(call, CALLEE_ATTRIBUTES[call.name])


def branch_symbols(op: Op) -> tuple[Symbol, ...]:
    """The branches of a `tf.Case` in order, or those of a `tf.If`, `then` first."""
    symbols: tuple[Symbol, ...] = op["branches"] if op.name == "tf.Case" else (op["then_branch"], op["else_branch"])
    return symbols


def branch_functions(op: Op) -> list[Function]:
    return [resolve(op, symbol) for symbol in branch_symbols(op)]
