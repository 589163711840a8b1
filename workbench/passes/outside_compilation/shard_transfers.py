"""Under `map_outside_compilation`, each core exchanges its own rows of a tensor with its own host."""

from collections.abc import Sequence

from workbench.dialects.tf import ShapeAttribute
from workbench.ir import Builder, Op, TensorType, Type, Value


class Shards:
    def __init__(self, cores: int) -> None:
        self.cores = cores
        self.sharding: str | None = None
        """What all the transferred tensors of a cluster have."""

    def split(self, builder: Builder, op: Op, values: Sequence[Value]) -> list[Value]:
        """This core's part of each input of the host op `op`."""
        shards = []
        for value in values:
            type_, sharding = self.shard_type(op, value.type), _sharding_of(value)
            if sharding is None:
                raise op.error("is mapped over shards, but one of its inputs has no '_XlaSharding'")
            if self.sharding not in (None, sharding):
                raise op.error("is mapped over shards, but its inputs are not all sharded alike")
            self.sharding = sharding
            shards.append(builder.value("tf.XlaSpmdFullToShardShape", [value], type_, self._attributes(value.type)))
        return shards

    def join(self, builder: Builder, shard: Value, full: Type) -> Value:
        attributes = {**self._attributes(full), "full_shape": ShapeAttribute(full.shape)}
        return builder.value("tf.XlaSpmdShardToFullShape", [shard], full, attributes)

    def shard_type(self, op: Op, full: Type) -> Type:
        rows, *rest = full.shape or [None]
        if rows is None:
            raise op.error(f"is mapped over shards, which needs a first dimension of known size, unlike {full}")
        if rows % self.cores:
            raise op.error(f"is mapped over shards, but {self.cores} cores cannot share the {rows} rows of {full}")
        return TensorType([rows // self.cores, *rest], full.element)

    def _attributes(self, full: Type) -> dict[str, object]:
        return {"dim": -1, "manual_sharding": self.sharding or self._by_rows(full), "unspecified_dims": []}

    def _by_rows(self, full: Type) -> str:
        # Most clusters map nothing, and need not wait for protobuf to load.
        from workbench.protos import OpSharding, encode

        tiles = [self.cores] + [1] * ((full.rank or 1) - 1)
        sharding = OpSharding(type="OTHER", tile_assignment_dimensions=tiles, tile_assignment_devices=range(self.cores))
        return encode(sharding)


def _sharding_of(value: Value) -> str | None:
    found = value.op and (value.op.get("_XlaSharding") or value.op.get("manual_sharding"))
    return found if isinstance(found, str) else None
