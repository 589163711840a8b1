"""Between `XlaSpmdFullToShardShape` and `XlaSpmdShardToFullShape`, each core computes by itself."""

from typing import Any

from workbench.dialects.tf import ShapeAttribute, attribute
from workbench.ir import Op
from workbench.ops.tf.sharding import SHARDING, sharding_in
from workbench.runtime.rules import PerCore, Values, rule
from workbench.runtime.scopes import Scope
from workbench.runtime.tiles import Tiling


@rule("tf.XlaSpmdFullToShardShape")
def full_to_shard(op: Op, operands: Values, scope: Scope) -> Values:
    if isinstance(whole := operands[0], PerCore):
        raise op.error("splits a value that is split already; that runs only once compiled")
    tiling = _tiling(op, whole.ndim)
    scope.run.has_split_values = True
    return [PerCore(tiling.split(whole, len(tiling.cores))) if tiling.counts else whole]


@rule("tf.XlaSpmdShardToFullShape")
def shard_to_full(op: Op, operands: Values, scope: Scope) -> Values:
    shape = op.require("full_shape", ShapeAttribute).shape or ()
    tiling, shards = _tiling(op, len(shape)), operands[0]
    return [tiling.join(shards if isinstance(shards, PerCore) else [shards] * max(len(tiling.cores), 1), shape)]


def convert_sharding(op: Op, value: Any, scope: Scope) -> Any:
    """Evaluate the custom call that either of those two ops becomes in StableHLO."""
    is_split = op["call_target_name"] == "SPMDFullToShardShape"
    annotated = op.operands[0].op if is_split else op
    tiling = Tiling.of(sharding_in(op, annotated.get(SHARDING, "") if annotated else ""))
    before, after = (type_.static_shape or () for type_ in (op.operands[0].type, op.result.type))
    cut = [dimension for dimension, (old, new) in enumerate(zip(before, after, strict=True)) if old != new]
    if not (cut and tiling.counts):
        return value
    tiling = tiling.along(cut[0]) if len(cut) == 1 else tiling
    if not is_split:
        return tiling.join(value if isinstance(value, PerCore) else [value] * len(tiling.cores), after)
    if isinstance(value, PerCore):
        raise op.error("splits a value that is split already; that runs only once compiled")
    scope.run.has_split_values = True
    return PerCore(tiling.split(value, len(tiling.cores)))


def _tiling(op: Op, rank: int) -> Tiling:
    tiling = Tiling.of(sharding_in(op, op.require("manual_sharding", str)))
    if not tiling.counts:
        return Tiling()
    if len(tiling.counts) != rank or sorted(tiling.cores) != list(range(len(tiling.cores))):
        raise op.error(
            f"cannot cut a tensor of rank {rank} into {list(tiling.counts)} tiles on cores {list(tiling.cores)}"
        )
    return tiling if (dimension := attribute(op, "dim")) < 0 else tiling.along(dimension)
