"""Ops under `map_outside_compilation`, until a pass gives each core's host a copy. Each runs once on each shard."""

from typing import Any

import numpy as np

from workbench.dialects.tf_executor import Island
from workbench.ir import Op, Value
from workbench.ops.tf.sharding import sharding_in
from workbench.runtime.rules import Rule, Values
from workbench.runtime.scopes import Scope
from workbench.runtime.tiles import Tiling


class _Joined(np.ndarray[Any, Any]):
    """A mapped op's result. Other ops see the whole, and mapped ones the shards."""

    parts: tuple[Tiling, Values] | None = None


def on_each_shard(plain: Rule, op: Op, operands: Values, scope: Scope) -> Values:
    parts = [_parts(source, value) for source, value in zip(op.operands, operands, strict=True)]
    if (tiling := next((own[0] for own in parts if own), None)) is None:
        return plain(op, operands, scope)  # type: ignore[no-any-return]
    by_core = [
        plain(op, [own[1][core] if own else value for own, value in zip(parts, operands, strict=True)], scope)
        for core in range(len(tiling.cores))
    ]
    return [_joined(tiling, shards) for shards in zip(*by_core, strict=True)]


def _parts(source: Value, value: Any) -> tuple[Tiling, Values] | None:
    """Return how `value` is split, and its shards; None if every core has the whole."""
    if isinstance(value, _Joined) and value.parts:
        return value.parts
    producer = source.op.wrapped if isinstance(source.op, Island) else source.op
    if producer is None or not isinstance(sharding := producer.get("_XlaSharding"), str):
        return None
    tiling = Tiling.of(sharding_in(producer, sharding))
    return (tiling, tiling.split(np.asarray(value), len(tiling.cores))) if tiling.counts else None


def _joined(tiling: Tiling, shards: Values) -> Any:
    if not hasattr(shards[0], "shape"):
        return shards[0]
    # What has no whole, such as each shard's maximum, can be used only by other mapped ops.
    is_tiled = shards[0].ndim == len(tiling.counts) and len({shard.shape for shard in shards}) == 1
    whole = np.asarray(tiling.join(shards) if is_tiled else shards[0]).view(_Joined)
    whole.parts = tiling, shards
    return whole
