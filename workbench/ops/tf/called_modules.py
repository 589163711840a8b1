"""`tf.XlaCallModule`: a StableHLO module inside an op, which is how JAX functions enter TensorFlow graphs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from workbench.dialects.stablehlo import TOKEN
from workbench.dialects.tf import are_cast_compatible
from workbench.ir import (
    Block,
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
    is_integer,
    resolve,
    to_bytes,
    type_of,
)
from workbench.ir.inlining import inline_all
from workbench.ops.arrays import Array, Library, require
from workbench.ops.context import Context
from workbench.ops.control_flow import Call
from workbench.ops.definition import DeviceBuilder, kernel
from workbench.ops.evaluate import traceable
from workbench.ops.lazy_jax import kernel_settings
from workbench.ops.partial import Partial

_PLATFORM_NAMES = {"cpu": ("CPU",), "gpu": ("CUDA", "ROCM"), "tpu": ("TPU",)}
_RUN_ANYWHERE = (("CPU",), ("TPU",))
"""A program for the host or for a TPU runs on whichever devices are there, and so does a module made only for those."""


@dataclass(frozen=True)
class _Called:
    """The attributes of an op that say what it calls."""

    bytecode: str
    platforms: tuple[str, ...]
    disabled_checks: tuple[str, ...]

    @staticmethod
    def of(attributes: Mapping[str, Any]) -> _Called:
        platforms = tuple(name.upper() for name in attributes.get("platforms", ()))
        return _Called(attributes["module"], platforms, attributes.get("disabled_checks", ()))

    def platform_index(self, platform: str) -> int | None:
        """Return the index that a module for several platforms takes, or else None. Raise if it cannot run there."""
        indices = [index for index, name in enumerate(self.platforms) if name in _PLATFORM_NAMES[platform]]
        if self.platforms and not (indices or self.platforms in _RUN_ANYWHERE or "platform" in self.disabled_checks):
            raise WorkbenchError(f"it was made for {', '.join(self.platforms)}, not for {platform}")
        return min(indices, default=0) if len(self.platforms) > 1 else None


def _specialized(called: _Called, types: Sequence[Type], platform: str) -> Module:
    """The op's `module` for `platform`, with a `main` that takes just the op's operands, of the static `types`."""
    from workbench.xla import jaxlib

    module = jaxlib.read_bytecode(to_bytes(called.bytecode), "its module")
    main = module.entry("main")
    _drop_hidden_arguments(main, called.platform_index(platform))
    for call in _custom_calls(module, "shape_assertion") if "shape_assertions" in called.disabled_checks else ():
        call.erase()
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


def _custom_calls(module: Module, target: str) -> list[Op]:
    return [call for call in module.walk("stablehlo.custom_call") if call.get("call_target_name") == target]


def _drop_hidden_arguments(main: Function, platform_index: int | None) -> None:
    """Make `main` take and return no tokens, and replace its first argument by `platform_index`, if there is one."""
    builder, hidden = Builder.at_start(main.body, main), []
    if platform_index is not None:
        if not main.arguments or main.arguments[0].type.shape != () or not is_integer(main.arguments[0].type):
            raise WorkbenchError("it was made for several platforms, but does not take the index of one first")
        value = Dense(platform_index, main.arguments[0].type)
        main.arguments[0].replace_uses(builder.value("stablehlo.constant", [], value.type, {"value": value}))
        hidden.append(0)
    for argument in main.arguments:
        if argument.type is TOKEN:
            argument.replace_uses(builder.value("stablehlo.after_all", [], TOKEN))
            hidden.append(argument.index)
    main.erase_arguments(hidden)
    main.erase_returned([index for index, value in enumerate(main.returned) if value.type is TOKEN])


def _inline_tensorflow_functions(module: Module, op: Op, platform: str) -> None:
    """Replace each call of one of the op's `function_list` by that function's StableHLO. A token passes by."""
    from workbench.xla import jaxlib

    functions = op.get("function_list", ())
    for call in _custom_calls(module, "tf.call_tf_function"):
        config = call.get("tf.backend_config", {})
        if config.get("called_index") not in range(len(functions)):
            raise WorkbenchError("it calls a TensorFlow function that is not in the op's function_list")
        tokens = int(bool(config.get("has_token_input_output")))
        function, operands = resolve(op, functions[config["called_index"]]), call.operands[tokens:]
        with kernel_settings():
            body = (
                jaxlib.lower(traceable(function, Context()), call.operand_types[tokens:], platform).entry("main").body
            )
        if len(operands) != len(function.arguments) or body.terminator.operand_types != call.result_types[tokens:]:
            raise WorkbenchError(f"it calls @{function.symbol} with other types than that function has")
        call.replace_with([*call.operands[:tokens], *_copied(body, operands, Builder.before(call))])


def _copied(body: Block, operands: Sequence[Value], builder: Builder) -> list[Value]:
    copies = dict(zip(body.arguments, operands, strict=True))
    for nested in body.ops_without_terminator:
        builder.insert(nested.clone(copies))
    return [copies[value] for value in body.terminator.operands]


@lru_cache(maxsize=64)
def _compiled_for_host(called: _Called, types: tuple[Type, ...], caller: Op | None = None) -> Any:
    """Return the module as an `Executable` for a CPU. `caller` is the op, if the module calls its functions."""
    from workbench.xla import choose_devices
    from workbench.xla.executable import Executable

    try:
        with Journal().recording():  # These edits are no part of whatever pass is running.
            module = _specialized(called, types, "cpu")
            if caller:
                _inline_tensorflow_functions(module, caller, "cpu")
            return Executable(module, choose_devices(1, "cpu"))
    except WorkbenchError as problem:
        raise ValueError(problem.message) from None


def _lower_call(builder: DeviceBuilder, op: Op, operands: tuple[Value, ...]) -> list[Value]:
    from workbench.xla import jaxlib

    op.require("module", str)
    try:
        module = _specialized(_Called.of(op.attributes), op.operand_types, builder.platform)
        _inline_tensorflow_functions(module, op, builder.platform)
        main = jaxlib.without_chlo(module).entry("main")
    except WorkbenchError as problem:
        raise op.error(f"holds a module that cannot be used: {problem.message}") from None
    if len(main.returned) != len(op.results):
        raise op.error(f"has {len(op.results)} results, but its module returns {len(main.returned)}")
    inline_all(main, lambda nested: call.callee if (call := Call.of(nested)) else None)
    return _copied(main.body, operands, builder)


def _result_shapes(
    args: list[Partial], *, Sout: tuple[Shape | None, ...], module: str, **attributes: Any
) -> list[Shape | None]:
    """What the op states; or, where that is vague and the operands are static, what its module gives for them."""
    types = [arg.type for arg in args]
    if all(shape is not None and None not in shape for shape in Sout) or not all(type_.is_static for type_ in types):
        return list(Sout)
    called = _Called.of({**attributes, "module": module})
    named = set(called.platforms)
    platform = next((ours for ours, theirs in _PLATFORM_NAMES.items() if named.intersection(theirs)), "cpu")
    try:
        with Journal().recording():
            results = _specialized(called, types, platform).entry("main").signature.results
    except WorkbenchError:  # Running or compiling the op reports it.
        return list(Sout)
    return [type_.shape for type_ in results]


@kernel("tf.XlaCallModule", shape=_result_shapes, lower=_lower_call)
def call_module(args: list[Array], *, op: Op, xp: Library) -> list[Array]:
    require(xp is np, "it cannot be traced; legalization splices its module into the device program")
    op.require("module", str)
    caller = op if op.get("function_list") else None
    return list(_compiled_for_host(_Called.of(op.attributes), tuple(map(type_of, args)), caller).run([args])[0])
