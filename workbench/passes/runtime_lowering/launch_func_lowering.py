"""From a `tf_device.launch_func`, which older TensorFlow made for TPU computations, to compile and execute ops."""

from collections.abc import Sequence

from workbench.dialects.tf.execution import ASSERT_COMPILED, COMPILE, EXECUTE
from workbench.ir import EMPTY, Builder, Op
from workbench.ir.embedding import embed
from workbench.passes.partitioning.shardings import on_core, read_sharding
from workbench.passes.runtime_lowering.compilation import (
    STATUS,
    deliver_status,
    dynamic_shapes,
    embedded_module,
    spell_metadata,
)
from workbench.passes.runtime_lowering.compile_metadata import launch_metadata


def lower_launch_func(launch: Op, placeholders: Sequence[Op], *, text_metadata: bool) -> None:
    """This form knows no devices: every value is on core 0, and no op is put in a launch."""
    sharding = read_sharding(on_core(0))
    assert sharding is not None
    metadata = spell_metadata(launch_metadata(launch, sharding), as_text=text_metadata)
    program = embedded_module(launch, EMPTY)
    program.location = launch.location
    text = embed(program)

    builder = Builder.before(launch)
    shapes = dynamic_shapes(builder, launch.operands)
    attributes = {"metadata": metadata, "mlir_module": text, "NumDynamicShapes": len(shapes)}
    compile_op = builder.op(COMPILE, shapes, [STATUS, STATUS], attributes)
    launch.record_replacement(compile_op)
    status, key = compile_op.results
    builder.op(ASSERT_COMPILED, [status])
    types = {"Targs": launch.operand_types, "Tresults": launch.result_types}
    launch.replace_with(builder.op(EXECUTE, [*launch.operands, key], launch.result_types, types))
    for placeholder in placeholders:
        deliver_status(placeholder, status)
