"""Moving the body of a cluster or a launch into a function of its own."""

from collections.abc import Mapping

from workbench.ir import Block, Builder, Function, Module, Op, Symbol, Value, types_of

FUNCTION_NAME = "_cluster_outlined_function_name"


def substitute(block: Block, values: Mapping[Value, Value]) -> None:
    """Rewire the ops in `block`. Unlike `replace_uses`, this never looks at the users elsewhere."""
    for op in block.walk():
        op.operands = [values.get(operand, operand) for operand in op.operands]


def outline(op: Op, caller: str) -> None:
    """Replace `op` by an op named `caller`, which passes what the body captured to the new function."""
    captured, terminator = op.captured_values(), op.body.terminator
    body = Block(types_of(captured), [op.location] * len(captured))
    body.extend(op.body.ops_without_terminator)
    terminator.replace_with(Builder.at_end(body, terminator).op("func.return", terminator.operands))
    substitute(body, dict(zip(captured, body.arguments, strict=True)))
    name = op.require(FUNCTION_NAME, str) if op.get(FUNCTION_NAME) else "_func"
    function = Module.around(op).add(Function.from_body(name, body, origin=op))
    attributes = op.attributes.updated({"func": Symbol(function.symbol)})
    op.replace_with(Builder.before(op).op(caller, captured, op.result_types, attributes))
