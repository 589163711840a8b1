"""Host ops as a module, from which the compiler works out the shapes that they send to the device."""

from collections.abc import Sequence

from workbench.dialects.tf import is_constant
from workbench.ir import Block, Builder, Function, Module, Op, Value, reachable_functions, types_of
from workbench.ir.embedding import embed
from workbench.passes.outside_compilation.markers import inputs


def shape_function(ops: Sequence[Op], arguments: Sequence[Value], results: Sequence[Value]) -> str:
    """The text for `host_mlir_module`: `@host_func` computes `results` from `arguments`."""
    body = Block(types_of(arguments), [ops[0].location] * len(arguments))
    mapping = dict(zip(arguments, body.arguments, strict=True))
    builder, copied = Builder.at_end(body, ops[0]), set[Value]()
    for op in ops:
        for value in inputs(op):
            # Shapes often depend on a constant's value, which an argument would hide.
            if value.op and is_constant(value) and value not in copied:
                builder.insert(value.op.clone(mapping))
            elif value not in mapping:
                mapping[value] = builder.value("tf.Placeholder", [], value.type)
            copied.add(value)
        builder.insert(op.clone(mapping))
    builder.op("func.return", [mapping[result] for result in results])
    module = Module.empty()
    module.add(Function.from_body("host_func", body, origin=ops[0], visibility=None))
    for function in reachable_functions(ops):
        module.add(function.clone())
    return str(embed(module))
