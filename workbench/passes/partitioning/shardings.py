"""What a sharding attribute says about where the parts of a value are."""

import math
from dataclasses import dataclass
from functools import lru_cache

from workbench.ir import Op
from workbench.protos import OpSharding, decode_sharding, encode, sharding_devices, sharding_text

INPUT_SHARDINGS, OUTPUT_SHARDINGS = "input_sharding_configuration", "output_sharding_configuration"
USES_SPMD = "use_spmd_for_xla_partitioning"
REPLICATED = ""


@dataclass(frozen=True)
class Sharding:
    proto: OpSharding
    cores: tuple[int, ...]
    """The core of each tile, in row-major order; or the one core that has it all."""
    tiles: tuple[int, ...]
    """Into how many parts each dimension is cut."""
    copies: int
    """How many cores in a row of `cores` have the same tile."""

    @property
    def is_maximal(self) -> bool:
        return bool(self.proto.type == OpSharding.MAXIMAL)

    @property
    def splits(self) -> dict[int, int]:
        """The dimensions that are really cut."""
        return {dimension: count for dimension, count in enumerate(self.tiles) if count > 1}

    @property
    def is_replicated(self) -> bool:
        return self.proto.type in (OpSharding.REPLICATED, OpSharding.OTHER) and not self.splits

    def __str__(self) -> str:
        return sharding_text(self.proto)


@lru_cache(maxsize=1024)
def read_sharding(value: str) -> Sharding | None:
    """None if `value` is neither a serialized `OpSharding` nor XLA's text for one."""
    if (proto := decode_sharding(value)) is None:
        return None
    sizes = tuple(proto.tile_assignment_dimensions) if proto.type == OpSharding.OTHER else ()
    rank = max(len(sizes) - proto.replicate_on_last_tile_dim - len(proto.last_tile_dims), 0)
    return Sharding(proto, tuple(sharding_devices(proto)), sizes[:rank], math.prod(sizes[rank:]))


def are_equivalent(first: str, second: str) -> bool:
    """Whether two attributes put the same parts on the same cores, however they are spelled."""
    one, other = read_sharding(first), read_sharding(second)
    if one is None or other is None:
        return first == second
    if one.is_replicated or other.is_replicated:
        return one.is_replicated and other.is_replicated
    return (one.proto.type, one.cores, one.tiles) == (other.proto.type, other.cores, other.tiles)


def on_core(core: int) -> str:
    """The attribute for a value that is wholly on one core."""
    return encode(OpSharding(type="MAXIMAL", tile_assignment_dimensions=[1], tile_assignment_devices=[core]))


def annotation(op: Op) -> str | None:
    """The sharding that `op` carries, in the newer spelling if it has both."""
    name = next((name for name in ("_XlaShardingV2", "_XlaSharding") if name in op), None)
    return op.require(name, str) if name else None
