"""The StableHLO that a `tf.XlaCallModule` holds, for the shapes that it is called with."""

from workbench.dialects import tf
from workbench.dialects.stablehlo import TOKEN
from workbench.ir import Block, Builder, Dense, Function, Op, WorkbenchError, to_bytes
from workbench.passes.legalization.collectives import constant
from workbench.passes.legalization.workbench_flatten_program import inline_calls

_PLATFORM_NAMES = {"cpu": ("CPU",), "gpu": ("CUDA", "ROCM"), "tpu": ("TPU",)}


def called_module(op: Op, platform: str) -> Block:
    from workbench.xla import jaxlib

    if op.get("function_list"):
        raise op.error("calls back into TensorFlow functions, which a device program cannot")
    try:
        module = jaxlib.read_bytecode(to_bytes(op.require("module", str)), "its module")
        main = module.entry("main")
        _drop_hidden_arguments(op, main, platform)
        if len(main.arguments) != len(op.operands) or len(main.returned) != len(op.results):
            raise WorkbenchError(f"its main function has the type {main.signature}")
        if main.signature.inputs != op.operand_types:
            for argument, type_ in zip(main.arguments, op.operand_types, strict=True):
                if not tf.are_cast_compatible(argument.type, type_):
                    raise WorkbenchError(f"argument {argument.index} is a {argument.type}, not a {type_}")
                general, argument.type = argument.type, type_
                converted = Builder.at_start(main.body, main).op("stablehlo.convert", [argument], [general])
                argument.replace_uses(converted.result, where=lambda user, own=converted: user is not own)  # type: ignore[misc]
            main.update_signature()
            module = jaxlib.with_static_shapes(module)
        main = jaxlib.without_chlo(module).entry("main")
    except WorkbenchError as problem:
        raise op.error(f"holds a module that cannot be used: {problem.message}") from None
    inline_calls(main)
    return main.body


def _drop_hidden_arguments(op: Op, main: Function, platform: str) -> None:
    """A module for several platforms takes the index of one first, and tokens order its effects."""
    builder, hidden = Builder.at_start(main.body, main), []
    platforms = [name.upper() for name in tf.attribute(op, "platforms")]
    if len(platforms) > 1:
        index = next((index for index, name in enumerate(platforms) if name in _PLATFORM_NAMES[platform]), None)
        if index is None:
            raise WorkbenchError(f"it was made for {', '.join(platforms)}, not for {platform}")
        main.arguments[0].replace_uses(constant(builder, Dense(index, main.arguments[0].type)))
        hidden.append(0)
    for argument in main.arguments:
        if argument.type is TOKEN:
            argument.replace_uses(builder.value("stablehlo.after_all", [], TOKEN))
            hidden.append(argument.index)
    main.erase_arguments(hidden)
    main.erase_returned([index for index, value in enumerate(main.returned) if value.type is TOKEN])
