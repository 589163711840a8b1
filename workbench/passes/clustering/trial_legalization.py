"""Finding out, before ops are placed, whether they will compile: legalization runs on a copy of them."""

from collections.abc import Mapping, Sequence

import numpy as np

from workbench.analysis.device_support import folding_inputs, why_unsupported
from workbench.dialects import tf
from workbench.ir import I1, Block, Builder, Function, Journal, Module, Op, Type, Value, WorkbenchError, is_integer
from workbench.ir.symbols import reachable_functions
from workbench.ops.arrays import Constant
from workbench.ops.interfaces import Forwards
from workbench.passes.legalization.pipeline import shape_passes, value_arguments

_MOST_GUESSES = 3


def legalization_failure(ops: Sequence[Op], *, pads: bool = False) -> str | None:
    """Return why `ops` may fail to compile, as words that follow an op's name; None if they compile for every input.

    `ops` are in one block, in order, and are not changed. XLA compiles code that never runs as well, such as a
    branch that is valid only for other shapes. So the trial proves nothing unless the shapes of all inputs are known.
    Unless it `pads`, a size that is known only at run time is a failure.
    """
    with Journal().recording():
        module = _as_program(ops)
        types = module.entry().signature.inputs
        if unknown := next((type_ for type_ in types if not _is_static(type_)), None):
            return f"depends on a {unknown}, and may not compile for every shape that this can have"
        return _failure(module, {}, pads)


def compiles_for_some_values(ops: Sequence[Op]) -> bool:
    """Return whether `ops`, which need the values of some inputs at compile time, compile for likely ones.

    Such an input is mostly a count, so the sizes of the other inputs are tried. That proves nothing of other values.
    """
    with Journal().recording():
        module = _as_program(ops)
        types = module.entry().signature.inputs
        if not all(map(_is_static, types)) or not (needed := value_arguments(module)):
            return False
        sizes = dict.fromkeys([size for type_ in types for size in type_.static_shape or () if size])
        for size in dict.fromkeys([*list(sizes)[:_MOST_GUESSES], 1]):
            guess = {
                index: np.full(types[index].static_shape or (), size).astype(types[index].dtype) for index in needed
            }
            if not _failure(_as_program(ops), guess, pads=True):
                return True
    return False


def _failure(module: Module, constants: Mapping[int, Constant], pads: bool) -> str | None:
    try:
        for pass_ in shape_passes(None, module.entry().signature.inputs, constants, pads=pads):
            pass_.apply(module)
    except WorkbenchError as error:
        return f"would not compile: {error.message}"
    return None


def _is_static(type_: Type) -> bool:
    held = tf.held_type(type_) if tf.is_resource(type_) else type_
    return held is not None and held.is_static


def _as_program(ops: Sequence[Op]) -> Module:
    """Return a module whose `main` runs copies of `ops`, and of the shape arithmetic that leads to them."""
    body, copies, copied = Block(), dict[Value, Value](), set[Op]()
    pending = list(reversed(ops))
    while pending:
        op = pending[-1]
        missing = [value for value in dict.fromkeys((*op.operands, *op.captured_values())) if value not in copies]
        if producers := [value.op for value in missing if value.op and _may_fold(value.op)]:
            pending += producers
        elif pending.pop() not in copied:
            copies.update(zip(missing, body.add_arguments([value.type for value in missing]), strict=True))
            body.append(op.clone(copies))
            copied.add(op)
    inside = {nested for op in ops for nested in (op, *op.walk())}
    outputs = [copies[result] for op in ops for result in op.results if not inside.issuperset(result.users)]
    Builder.at_end(body, ops[-1]).op("func.return", outputs)

    module = Module.empty()
    module.add(Function.from_body("main", body, visibility=None))
    for function in reachable_functions(ops):
        module.add(function.clone()).discard("tf.entry_function")
    return module


def _may_fold(op: Op) -> bool:
    """Whether the real program may know the results of `op` at compile time, and use them as sizes or choices."""
    if op.has(Forwards):
        return op.name != "tf.IdentityN" and op.result.type.dtype is not None
    is_whole = all(is_integer(type_) or type_.element is I1 for type_ in op.result_types)
    is_computed = is_whole and all(type_.is_static for type_ in op.operand_types) and folding_inputs(op) is not None
    return tf.is_constant(op.results[0]) or (is_computed and not why_unsupported(op))
