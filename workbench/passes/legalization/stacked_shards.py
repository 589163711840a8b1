"""The shards of all cores as the rows of one tensor. XLA cannot give a manually sharded value to a single core."""

from workbench.dialects.stablehlo import sharded_by
from workbench.ir import Builder, TensorType, Type, Value

_MANUAL = "{manual}"


def stacked_type(shard: Type, cores: int) -> TensorType:
    return TensorType([cores, *(shard.static_shape or ())], shard.element)


def stack_shards(builder: Builder, shard: Value, cores: int) -> Value:
    """Return a tensor whose row `i` is what the manually sharded `shard` holds on core `i`."""
    row = builder.value("stablehlo.reshape", [shard], stacked_type(shard.type, 1))
    stacked = stacked_type(shard.type, cores)
    manual = sharded_by(builder, "Sharding", row, row.type, _MANUAL)
    return sharded_by(builder, "SPMDShardToFullShape", manual, stacked, _by_rows(stacked, cores))


def own_shard(builder: Builder, stacked: Value, cores: int) -> Value:
    """Undo `stack_shards`."""
    shard = TensorType((stacked.type.static_shape or ())[1:], stacked.type.element)
    split = sharded_by(builder, "Sharding", stacked, stacked.type, _by_rows(stacked.type, cores))
    row = sharded_by(builder, "SPMDFullToShardShape", split, stacked_type(shard, 1), _MANUAL)
    return builder.value("stablehlo.reshape", [row], shard)


def _by_rows(stacked: Type, cores: int) -> str:
    return f"{{devices=[{cores}{',1' * ((stacked.rank or 1) - 1)}]<=[{cores}]}}"
