"""Making a StableHLO function take and return what a device can: arrays, of static shapes."""

from collections.abc import Iterator, Sequence

from workbench.dialects import hlo
from workbench.ir import I32, Builder, Function, Integer, Module, TensorType, TupleType, Type, Value, erase_all
from workbench.ir.symbols import rename_functions


def is_pure_stablehlo(module: Module) -> bool:
    """Whether `module` has StableHLO or CHLO ops, and none of TensorFlow's or the workbench's."""
    dialects = {op.dialect for op in module.walk()}
    return bool(dialects & {"stablehlo", "chlo"}) and not any(name.startswith(("tf", "workbench")) for name in dialects)


def rename_to_main(function: Function) -> None:
    """Swap names with the module's `main`, which is the entry for XLA."""
    rename_functions(Module.around(function), {function.symbol: "main", "main": function.symbol})


def refine_shapes(function: Function, shapes: Sequence[Sequence[int] | None]) -> None:
    """Give the arguments of `function` these shapes, and replace its module's ops with ones whose shapes follow.

    None keeps an argument's shape. Each new op has the old one as its origin. A failed shape assertion is an error.
    """
    from workbench.xla import jaxlib

    pairs = zip(function.arguments, shapes, strict=True)
    changed = {one: shape for one, shape in pairs if shape is not None and one.type.shape != tuple(shape)}
    if not changed:
        return
    module, symbol = Module.around(function), function.symbol
    for argument, shape in changed.items():
        declared, uses = argument.type, argument.uses
        argument.type = TensorType(shape, declared.element)
        as_declared = Builder.at_start(function.body, function).value("stablehlo.convert", [argument], declared)
        for user, index in uses:
            user.set_operand(index, as_declared)
    function.update_signature()
    rename_to_main(function)
    refined = jaxlib.with_static_shapes(module)
    rename_functions(refined, {symbol: "main", "main": symbol})
    erase_all(module.body.ops)
    module.body.extend(refined.body.ops)


def unpack(build: Builder, value: Value) -> Iterator[Value]:
    """Yield the leaves of `value`, building the ops that take them out of its tuples."""
    if not isinstance(value.type, TupleType):
        yield value
        return
    for index, member in enumerate(value.type.members):
        item = build.value("stablehlo.get_tuple_element", [value], member, {"index": Integer(index, I32)})
        yield from unpack(build, item)


def pack(build: Builder, type_: Type, leaves: Iterator[Value]) -> Value:
    """Return a value of `type_` that is built from the next of `leaves`."""
    if not isinstance(type_, TupleType):
        return next(leaves)
    return build.value("stablehlo.tuple", [pack(build, member, leaves) for member in type_.members], type_)


def has_tuples(function: Function) -> bool:
    return any(isinstance(type_, TupleType) for type_ in (*function.signature.inputs, *function.signature.results))


def flatten_tuples(function: Function) -> None:
    """Make a function that nothing calls take and return the leaves of its tuples, which lose their attributes."""
    build, old = Builder.at_start(function.body, function), function.arguments
    for argument, notes in zip(old, function.argument_attributes, strict=True):
        kept = {} if isinstance(argument.type, TupleType) else notes.without("tf.aliasing_output")
        leaves = [function.add_argument(type_, kept) for type_ in hlo.leaves(argument.type)]
        argument.replace_uses(pack(build, argument.type, iter(leaves)))
    function.erase_arguments(range(len(old)))
    end = function.body.terminator
    described = [
        {} if isinstance(result.type, TupleType) else notes
        for result, notes in zip(end.operands, function.result_attributes, strict=True)
        for _ in hlo.leaves(result.type)
    ]
    end.operands = [leaf for result in end.operands for leaf in unpack(Builder.before(end), result)]
    function.update_signature()
    function.result_attributes = described
