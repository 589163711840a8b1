"""Results of programs that have both several replicas and several cores.

jaxlib takes a result's tiles to be spread over all the program's devices, and ends the process if they are those of one
replica. A result that is already a core's own shard passes, and is the same buffer.
"""

import numpy as np

from workbench.ir import Builder, Dense, DenseArray, Module, TensorType, Value, restore
from workbench.ops.tf.sharding import SHARDING, sharding_in
from workbench.runtime.tiles import Tiling

_MANUAL = "{manual}"


def with_shard_results(module: Module) -> Module:
    """A copy whose `main` returns, for each tiled result, what this core holds of it."""
    module = restore(module.snapshot())
    main = module.entry("main")
    end, described = main.body.terminator, list(main.result_attributes)
    builder = Builder.before(end)
    for index, notes in enumerate(described):
        tiling = Tiling.of(sharding_in(main, notes.get(SHARDING, "")))
        if tiling.counts:
            whole = end.operands[index]
            tile = TensorType(tiling.tile_shape(whole.type.static_shape or ()), whole.type.element)
            padded = _padded(builder, whole, tiling.whole_shape(tile.static_shape or ()))
            annotation = {"call_target_name": "Sharding", SHARDING: notes[SHARDING]}
            tiled = builder.value("stablehlo.custom_call", [padded], padded.type, annotation)
            conversion = {"call_target_name": "SPMDFullToShardShape", SHARDING: _MANUAL}
            end.set_operand(index, builder.value("stablehlo.custom_call", [tiled], tile, conversion))
            described[index] = notes.updated({SHARDING: _MANUAL})
    main.update_signature()
    main.result_attributes = described
    return module


def _padded(builder: Builder, value: Value, shape: tuple[int, ...]) -> Value:
    if value.type.shape == shape:
        return value
    zero = Dense(0, value.type.element)
    nothing, extra = DenseArray([0] * len(shape)), DenseArray(np.subtract(shape, value.type.static_shape or ()))
    amounts = {"edge_padding_low": nothing, "edge_padding_high": extra, "interior_padding": nothing}
    operands = [value, builder.value("stablehlo.constant", [], zero.type, {"value": zero})]
    return builder.value("stablehlo.pad", operands, TensorType(shape, value.type.element), amounts)
