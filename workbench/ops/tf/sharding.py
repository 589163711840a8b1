"""Ops that say how a tensor is split among the cores of a replica."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.dialects import tf
from workbench.dialects.stablehlo import core_count
from workbench.ir import Builder, Op, TensorType, Type, Value
from workbench.ops.definition import define, kernel
from workbench.ops.lazy_jax import LazyModule
from workbench.ops.shape_rules import unchanged, unknown

if TYPE_CHECKING:
    from workbench import protos
else:
    protos = LazyModule("workbench.protos")

SHARDING = "mhlo.sharding"


def sharding_in(op: Op, attribute: str) -> protos.OpSharding:
    """The sharding that `attribute` spells; an error at `op` if it spells none."""
    if (sharding := protos.decode_sharding(attribute)) is None:
        raise op.error(f"has a sharding that is neither XLA's text nor an OpSharding: {attribute!r}")
    return sharding


def annotate(builder: Builder, op: Op, value: Value) -> Value:
    """`value`, split as the attributes of `op` ask."""
    attribute = next((op[name] for name in ("_XlaShardingV2", "_XlaSharding", "sharding") if name in op), "")
    sharding = sharding_in(op, attribute)
    if sharding.type == protos.OpSharding.TUPLE and len(sharding.tuple_shardings) == 1:
        sharding = sharding.tuple_shardings[0]
    if core_count(op) == 1:
        return value
    _tiles(op, sharding, value.type)
    return _call(builder, op, "Sharding", value, value.type, sharding)


def _lower_sharding(builder: Builder, op: Op, operands: tuple[Value, ...]) -> list[Value]:
    return [annotate(builder, op, operands[0])]


@kernel("tf.XlaSharding", shape=unchanged, forwards=True, lower=_lower_sharding)
def xla_sharding(x: Any) -> Any:
    return x


def _lower_full_to_shard(builder: Builder, op: Op, operands: tuple[Value, ...]) -> list[Value]:
    full, sharding = operands[0], sharding_in(op, op.require("manual_sharding", str))
    dimension, tiles = tf.attribute(op, "dim"), _tiles(op, sharding, full.type)
    sizes = enumerate(zip(full.type.static_shape or (), tiles, strict=True))
    shape = [-(-size // count) if dimension in (-1, axis) else size for axis, (size, count) in sizes]
    if core_count(op) == 1:
        return [full]
    split = _call(builder, op, "Sharding", full, full.type, sharding)
    shard = TensorType(shape, full.type.element)
    return [_call(builder, op, "SPMDFullToShardShape", split, shard, _manual(sharding, dimension))]


def _lower_shard_to_full(builder: Builder, op: Op, operands: tuple[Value, ...]) -> list[Value]:
    shard, sharding = operands[0], sharding_in(op, op.require("manual_sharding", str))
    full = TensorType(op.require("full_shape", tf.ShapeAttribute).shape, shard.type.element)
    _tiles(op, sharding, full)
    if core_count(op) == 1:
        return [shard]
    manual = _call(builder, op, "Sharding", shard, shard.type, _manual(sharding, tf.attribute(op, "dim")))
    return [_call(builder, op, "SPMDShardToFullShape", manual, full, sharding)]


def _tiles(op: Op, sharding: protos.OpSharding, type_: Type) -> list[int]:
    """Into how many parts each dimension is split. XLA ends the process on a sharding that does not fit."""
    if sharding.type != protos.OpSharding.OTHER:
        return [1] * (type_.rank or 0)
    tiles = list(sharding.tile_assignment_dimensions)
    rank = len(tiles) - len(sharding.last_tile_dims) - sharding.replicate_on_last_tile_dim
    if rank != type_.rank or sorted(protos.sharding_devices(sharding)) != list(range(core_count(op))):
        raise op.error(f"cannot split a {type_} among {core_count(op)} cores as {protos.sharding_text(sharding)}")
    return tiles[:rank]


def _manual(sharding: protos.OpSharding, dimension: int) -> protos.OpSharding:
    """The sharding of a shard: all of it is the program's own business, or only one `dimension`."""
    if dimension < 0 or sharding.type != protos.OpSharding.OTHER:
        return protos.OpSharding(type=protos.OpSharding.MANUAL)
    cores = np.reshape(protos.sharding_devices(sharding), list(sharding.tile_assignment_dimensions))
    cores = np.swapaxes(cores[..., None], dimension, -1)
    groups = [protos.OpSharding.REPLICATED] * sharding.replicate_on_last_tile_dim + list(sharding.last_tile_dims)
    return protos.OpSharding(
        type=protos.OpSharding.OTHER,
        tile_assignment_dimensions=cores.shape,
        tile_assignment_devices=cores.ravel().tolist(),
        last_tile_dims=[*groups, protos.OpSharding.MANUAL],
    )


def _call(builder: Builder, op: Op, target: str, value: Value, type_: Type, sharding: protos.OpSharding) -> Value:
    attributes = {"call_target_name": target, SHARDING: protos.sharding_text(sharding)}
    if unspecified := op.get("unspecified_dims"):
        attributes["backend_config"] = f"unspecified_dims=[{','.join(map(str, unspecified))}]"
    return builder.value("stablehlo.custom_call", [value], type_, attributes)


define("tf.XlaSpmdFullToShardShape", shape=lambda full: unknown(full.rank), lower=_lower_full_to_shard)
define("tf.XlaSpmdShardToFullShape", shape=lambda shard, *, full_shape: full_shape, lower=_lower_shard_to_full)
