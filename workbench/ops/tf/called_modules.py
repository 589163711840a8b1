"""`tf.XlaCallModule`: a StableHLO module inside an op, which is how JAX functions enter TensorFlow graphs."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from workbench.dialects.stablehlo import TOKEN
from workbench.dialects.tf import are_cast_compatible, attribute
from workbench.ir import (
    Builder,
    Dense,
    Function,
    Journal,
    Module,
    Op,
    Shape,
    Type,
    Value,
    WorkbenchError,
    to_bytes,
    type_of,
)
from workbench.ir.inlining import inline_all
from workbench.ops.arrays import Array, Library, require
from workbench.ops.control_flow import Call
from workbench.ops.definition import DeviceBuilder, kernel
from workbench.ops.partial import Partial

_PLATFORM_NAMES = {"cpu": ("CPU",), "gpu": ("CUDA", "ROCM"), "tpu": ("TPU",)}


def _specialized(bytecode: str, platforms: Sequence[str], types: Sequence[Type], platform: str) -> Module:
    """The op's `module` for `platform`, with a `main` that takes just the op's operands, of the static `types`."""
    from workbench.xla import jaxlib

    module = jaxlib.read_bytecode(to_bytes(bytecode), "its module")
    main = module.entry("main")
    _drop_hidden_arguments(main, [name.upper() for name in platforms], platform)
    if len(main.arguments) != len(types) or not all(map(are_cast_compatible, main.signature.inputs, types)):
        raise WorkbenchError(f"its main function has the type {main.signature}")
    if main.signature.inputs == tuple(types):
        return module
    for argument, type_ in zip(main.arguments, types, strict=True):
        users, general, argument.type = argument.uses, argument.type, type_
        converted = Builder.at_start(main.body, main).value("stablehlo.convert", [argument], general)
        for user, index in users:
            user.set_operand(index, converted)
    main.update_signature()
    return jaxlib.with_static_shapes(module)


def _drop_hidden_arguments(main: Function, platforms: list[str], platform: str) -> None:
    """A module for several platforms takes the index of one first, and tokens order its effects."""
    builder, hidden = Builder.at_start(main.body, main), []
    if len(platforms) > 1:
        index = next((index for index, name in enumerate(platforms) if name in _PLATFORM_NAMES[platform]), None)
        if index is None:
            raise WorkbenchError(f"it was made for {', '.join(platforms)}, not for {platform}")
        value = Dense(index, main.arguments[0].type)
        main.arguments[0].replace_uses(builder.value("stablehlo.constant", [], value.type, {"value": value}))
        hidden.append(0)
    for argument in main.arguments:
        if argument.type is TOKEN:
            argument.replace_uses(builder.value("stablehlo.after_all", [], TOKEN))
            hidden.append(argument.index)
    main.erase_arguments(hidden)
    main.erase_returned([index for index, value in enumerate(main.returned) if value.type is TOKEN])


@lru_cache(maxsize=64)
def _compiled_for_host(bytecode: str, platforms: tuple[str, ...], types: tuple[Type, ...]) -> Any:
    from workbench.xla import choose_devices
    from workbench.xla.executable import Executable

    try:
        with Journal().recording():  # These edits are no part of whatever pass is running.
            return Executable(_specialized(bytecode, platforms, types, "cpu"), choose_devices(1, "cpu"))
    except WorkbenchError as problem:
        raise ValueError(problem.message) from None


def _lower_call(builder: DeviceBuilder, op: Op, operands: tuple[Value, ...]) -> list[Value]:
    from workbench.xla import jaxlib

    if op.get("function_list"):
        raise op.error("calls back into TensorFlow functions, which a device program cannot")
    bytecode, platforms = op.require("module", str), attribute(op, "platforms")
    try:
        main = jaxlib.without_chlo(_specialized(bytecode, platforms, op.operand_types, builder.platform)).entry("main")
    except WorkbenchError as problem:
        raise op.error(f"holds a module that cannot be used: {problem.message}") from None
    if len(main.returned) != len(op.results):
        raise op.error(f"has {len(op.results)} results, but its module returns {len(main.returned)}")
    inline_all(main, lambda nested: call.callee if (call := Call.of(nested)) else None)
    copies = dict(zip(main.arguments, operands, strict=True))
    for nested in main.body.ops_without_terminator:
        builder.insert(nested.clone(copies))
    return [copies[value] for value in main.returned]


def _result_shapes(
    args: list[Partial], *, Sout: tuple[Shape | None, ...], module: str, platforms: tuple[str, ...]
) -> list[Shape | None]:
    """What the op states; or, where that is vague and the operands are static, what its module gives for them."""
    types = [arg.type for arg in args]
    if all(shape is not None and None not in shape for shape in Sout) or not all(type_.is_static for type_ in types):
        return list(Sout)
    named = {name.upper() for name in platforms}
    platform = next((ours for ours, theirs in _PLATFORM_NAMES.items() if named.intersection(theirs)), "cpu")
    try:
        with Journal().recording():
            results = _specialized(module, platforms, types, platform).entry("main").signature.results
    except WorkbenchError:  # Running or compiling the op reports it.
        return list(Sout)
    return [type_.shape for type_ in results]


@kernel("tf.XlaCallModule", shape=_result_shapes, lower=_lower_call)
def call_module(
    args: list[Array], *, module: str, platforms: tuple[str, ...], function_list: tuple[object, ...], xp: Library
) -> list[Array]:
    require(xp is np, "it cannot be traced; legalization splices its module into the device program")
    require(not function_list, "its module calls back into TensorFlow functions")
    return list(_compiled_for_host(module, platforms, tuple(map(type_of, args))).run([args])[0])
