"""What is known of the arguments of functions that an op runs without being a call, a branch or a loop."""

from collections.abc import Iterator, Sequence

from workbench.dialects.tf import ShapeAttribute, is_constant
from workbench.ir import Builder, Function, Module, Op, Symbol, TensorType, Type
from workbench.ops.control_flow import forwarded_from
from workbench.ops.inference_limits import DATASET_FUNCTIONS, SCALAR_FUNCTIONS
from workbench.ops.interfaces import HostTransfer


def attached_functions(op: Op) -> Iterator[tuple[Function, Sequence[Type]]]:
    """Each function that a reduction or a dataset op runs, with the types that it is given."""
    for attribute in SCALAR_FUNCTIONS.get(op.name, ()):
        if function := _function(op, attribute):
            yield function, [TensorType((), type_.element) for type_ in function.signature.inputs]
    if op.name in DATASET_FUNCTIONS and (function := _function(op, DATASET_FUNCTIONS[op.name])):
        declared, states = function.signature.inputs, len(op.results) if op.name == "tf.ReduceDataset" else 0
        captured = op.operand_types[1 + states :]
        if (end := len(declared) - len(captured)) >= states:
            elements = _as_stated(forwarded_from(op.operands[0]).op, declared[states:end])
            yield function, [*_as_stated(op, declared[:states]), *elements, *captured]


def _as_stated(op: Op | None, declared: Sequence[Type]) -> Sequence[Type]:
    """`declared` with the `output_shapes` of `op`, if it has one for each."""
    shapes = op.get("output_shapes") if op else None
    if not isinstance(shapes, tuple) or [type(shape) for shape in shapes] != [ShapeAttribute] * len(declared):
        return declared
    return [TensorType(shape.shape, type_.element) for shape, type_ in zip(shapes, declared, strict=True)]


def share_constants_with_host(op: Op) -> Function | None:
    """Copy the constants that `op` sends into the function that infers the host's shapes. Return it if it changed."""
    function, changed = _function(op, "shape_inference_graph"), False
    if function is None:
        return None
    builder = Builder.at_start(function.body, op)
    for receive in function.walk("tf._XlaRecvAtHost"):
        if receive.get("key") == HostTransfer.cast(op).keys[0]:
            for sent, received in zip(op.operands, receive.results, strict=False):
                if sent.op and is_constant(sent) and received.is_used:
                    received.replace_uses(builder.insert(sent.op.clone()).result)
                    changed = True
    return function if changed else None


def _function(op: Op, attribute: str) -> Function | None:
    symbol = op.get(attribute)
    function = Module.around(op).lookup(symbol.name) if isinstance(symbol, Symbol) else None
    return None if function is None or function.is_declaration else function
