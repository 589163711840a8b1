"""Between a tensor and the part of it that each core holds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.dialects.tf import attribute
from workbench.ir import Op
from workbench.ops.handles import Variable
from workbench.protos import OpSharding, decode_sharding, sharding_devices
from workbench.runtime.rules import Values, rule
from workbench.runtime.scopes import Scope


class Tiling(NamedTuple):
    counts: tuple[int, ...] = ()
    """Into how many tiles each dimension is cut; nothing if the tensor stays whole."""
    cores: tuple[int, ...] = ()
    """The cores of each tile in turn; nothing if all cores hold the whole."""

    @staticmethod
    def of(sharding: OpSharding) -> Tiling:
        if sharding.type == OpSharding.MAXIMAL:
            return Tiling((), tuple(sharding.tile_assignment_devices) or (0,))
        if sharding.type != OpSharding.OTHER:
            return Tiling()
        counts = tuple(sharding.tile_assignment_dimensions)
        rank = len(counts) - len(sharding.last_tile_dims) - sharding.replicate_on_last_tile_dim
        return Tiling(counts[:rank], tuple(sharding_devices(sharding)))

    def is_on(self, core: int) -> bool:
        return not self.cores or core in self.cores

    def along(self, dimension: int) -> Tiling:
        """The tiling that cuts only `dimension`, as this one does."""
        counts = tuple(count if axis == dimension else 1 for axis, count in enumerate(self.counts))
        return Tiling(
            counts, tuple(np.moveaxis(np.reshape(self.cores, (*self.counts, -1)), dimension, 0).ravel().tolist())
        )

    def whole_shape(self, tile: Sequence[int]) -> tuple[int, ...]:
        return tuple(size * count for size, count in zip(tile, self.counts or [1] * len(tile), strict=True))

    def tile_shape(self, whole: Sequence[int]) -> tuple[int, ...]:
        return tuple(-(-size // count) for size, count in zip(whole, self.counts or [1] * len(whole), strict=True))

    def split(self, whole: Any, cores: int) -> list[Any]:
        """What each core holds. The last tiles of a dimension that does not divide are padded with zeros."""
        if not self.counts:
            return [whole] * cores
        size = self.tile_shape(whole.shape)
        padded = np.zeros(self.whole_shape(size), whole.dtype)
        padded[tuple(map(slice, whole.shape))] = whole
        windows = self._windows(size)
        return [padded[windows[core]] for core in range(cores)]

    def join(self, tiles: Sequence[Any], shape: Sequence[int] | None = None) -> Any:
        """The tensor of which core `i` holds `tiles[i]`, cut to `shape` if the tiles are padded."""
        if not self.counts:
            return tiles[self.cores[0] if self.cores else 0]
        whole: NDArray[Any] = np.empty(self.whole_shape(tiles[0].shape), tiles[0].dtype)
        for core, window in self._windows(tiles[0].shape).items():
            whole[window] = tiles[core]
        return whole if shape is None else whole[tuple(map(slice, shape))]

    def _windows(self, size: Sequence[int]) -> dict[int, tuple[slice, ...]]:
        copies = len(self.cores) // math.prod(self.counts)
        corners = [np.unravel_index(place // copies, self.counts) for place in range(len(self.cores))]
        return {
            core: tuple(slice(start * length, (start + 1) * length) for start, length in zip(corner, size, strict=True))
            for core, corner in zip(self.cores, corners, strict=True)
        }


class PartitionedVariable(Variable):
    """One variable for each core, seen as one."""

    def __init__(self, parts: Sequence[Variable], tiling: Tiling) -> None:
        self.name, self._parts, self._tiling = parts[0].name, parts, tiling

    @property
    def value(self) -> Any:
        tiles = [part.value for part in self._parts]
        return None if any(tile is None for tile in tiles) else self._tiling.join(tiles)

    @value.setter
    def value(self, whole: Any) -> None:
        # Backwards, so that a packed variable, which is the same on every core, keeps the part of core 0.
        for part, tile in reversed(list(zip(self._parts, self._tiling.split(whole, len(self._parts)), strict=True))):
            part.value = tile


@rule("tf.TPUPartitionedInput", "tf.TPUPartitionedInputV2")
def partitioned_input(op: Op, operands: Values, scope: Scope) -> Values:
    parts = scope.variables_for(op, operands)
    rank = len(getattr(parts[0].value if isinstance(parts[0], Variable) else parts[0], "shape", ()))
    tiling = _tiling(op, rank, len(parts))
    parts = [*parts] * (len(tiling.cores) or 1) if op.get("is_packed") else parts
    if len(parts) < len(tiling.cores) or (tiling.counts and len(tiling.counts) != rank):
        raise op.error(f"cannot join {len(parts)} tensors of rank {rank} as {list(tiling.counts)} tiles")
    if not isinstance(parts[0], Variable):
        return [tiling.join(parts)]
    whole = PartitionedVariable(parts, tiling)
    if scope.replicas is not None:
        scope.replicas.adopt(whole, scope.replica)
    return [whole]


@rule("tf.TPUPartitionedOutput", "tf.TPUPartitionedOutputV2")
def partitioned_output(op: Op, operands: Values, scope: Scope) -> Values:
    whole, cores = operands[0], len(op.results)
    tiling = _tiling(op, whole.ndim, cores)
    if tiling.counts and (len(tiling.counts) != whole.ndim or len(tiling.cores) != cores):
        raise op.error(f"cannot cut a tensor of rank {whole.ndim} into {list(tiling.counts)} tiles for {cores} cores")
    return tiling.split(whole, cores)


def _tiling(op: Op, rank: int, cores: int) -> Tiling:
    sharding = decode_sharding(str(op.get("_XlaShardingV2") or op.get("_XlaSharding", "")))
    if sharding is not None and sharding.type == OpSharding.OTHER:
        return Tiling.of(sharding)
    if op.name.endswith("V2"):
        counts = tuple(op.require("partition_dims", tuple))
    else:
        cut = attribute(op, "partition_dim")
        counts = tuple(cores if dimension == cut else 1 for dimension in range(rank)) if cut >= 0 else ()
    return Tiling(counts, tuple(range(max(cores, math.prod(counts))))) if counts else Tiling()
