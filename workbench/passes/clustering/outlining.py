"""Moving the body of a cluster or a launch into a function of its own."""

from workbench.ir import Block, Builder, Function, Module, Op, Symbol, types_of
from workbench.ops.rewiring import substitute

FUNCTION_NAME = "_cluster_outlined_function_name"


def outline(op: Op, caller: str) -> None:
    """Replace `op` by an op named `caller`, which passes what the body captured to the new function."""
    captured, terminator = op.captured_values(), op.body.terminator
    body = Block(types_of(captured), [op.location] * len(captured))
    body.extend(op.body.ops_without_terminator)
    terminator.replace_with(Builder.at_end(body, terminator).op("func.return", terminator.operands))
    substitute(body.walk(), dict(zip(captured, body.arguments, strict=True)))
    name = op.require(FUNCTION_NAME, str) if op.get(FUNCTION_NAME) else "_func"
    function = Module.around(op).add(Function.from_body(name, body, origin=op))
    attributes = op.attributes.without(FUNCTION_NAME).updated({"func": Symbol(function.symbol)})
    op.replace_with(Builder.before(op).op(caller, captured, op.result_types, attributes))
