"""Results of programs that have both several replicas and several cores.

jaxlib takes a result's tiles to be spread over all the program's devices, and ends the process if they are those of one
replica. A result that is already a core's own shard passes, and is the same buffer.
"""

from workbench.dialects.stablehlo import padded, sharded_by
from workbench.ir import Builder, Module, TensorType, restore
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
            even = padded(builder, whole, TensorType(tiling.whole_shape(tile.static_shape or ()), tile.element))
            tiled = sharded_by(builder, "Sharding", even, even.type, notes[SHARDING])
            end.set_operand(index, sharded_by(builder, "SPMDFullToShardShape", tiled, tile, _MANUAL))
            described[index] = notes.updated({SHARDING: _MANUAL})
    main.update_signature()
    main.result_attributes = described
    return module
