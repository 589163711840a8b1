"""Making a StableHLO function take and return what a device can: arrays, of static shapes."""

from collections.abc import Iterator, Sequence

from workbench.ir import (
    I32,
    Builder,
    Function,
    Integer,
    Module,
    TensorType,
    TupleType,
    Type,
    Value,
    rename_references,
)


def is_pure_stablehlo(module: Module) -> bool:
    """Whether `module` has StableHLO or CHLO ops, and none of TensorFlow's or the workbench's."""
    dialects = {op.dialect for op in module.walk()}
    return bool(dialects & {"stablehlo", "chlo"}) and not any(name.startswith(("tf", "workbench")) for name in dialects)


def rename_to_main(function: Function) -> None:
    """Swap names with the module's `main`, which is the entry for XLA."""
    _swap_names(Module.around(function), function.symbol, "main")


def _swap_names(module: Module, one: str, other: str) -> None:
    if one != other:
        swapped = {one: other, other: one}
        rename_references(module, swapped)
        for function in list(filter(None, map(module.lookup, swapped))):
            function["sym_name"] = f"{function.symbol}$swapped"
        for old, new in swapped.items():
            if renamed := module.lookup(f"{old}$swapped"):
                renamed["sym_name"] = new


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
    _swap_names(refined, symbol, "main")
    for op in list(module.body.ops):
        op.erase()
    for op in list(refined.body.ops):
        module.body.append(op.detach())


def leaf_types(type_: Type) -> list[Type]:
    """Return the types in a nested tuple, in order; any other type is its own leaf."""
    return (
        [leaf for member in type_.members for leaf in leaf_types(member)] if isinstance(type_, TupleType) else [type_]
    )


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
        leaves = [function.add_argument(type_, kept) for type_ in leaf_types(argument.type)]
        argument.replace_uses(pack(build, argument.type, iter(leaves)))
    function.erase_arguments(range(len(old)))
    end = function.body.terminator
    described = [
        {} if isinstance(result.type, TupleType) else notes
        for result, notes in zip(end.operands, function.result_attributes, strict=True)
        for _ in leaf_types(result.type)
    ]
    end.operands = [leaf for result in end.operands for leaf in unpack(Builder.before(end), result)]
    function.update_signature()
    function.result_attributes = described
