"""Handing each logical core its share of a cluster's inputs, and collecting the outputs from the cores."""

import math
from collections.abc import Sequence

from workbench.dialects.tf.replication import PARTITIONED_INPUT, PARTITIONED_OUTPUT, require_outputs
from workbench.ir import Builder, Op, Value
from workbench.passes.partitioning.shardings import Sharding
from workbench.passes.runtime_lowering.tiling import join, split, tile_type


def holders(cluster: Op, sharding: Sharding, cores: int, what: str) -> Sequence[int]:
    """The cores that have `what` or a part of it, in the order of its parts."""
    if sharding.is_replicated:
        return range(cores)
    if sharding.is_maximal:
        fits = len(sharding.cores) == 1 and 0 <= sharding.cores[0] < cores
    else:
        parts = math.prod(sharding.tiles) * sharding.copies
        fits = bool(sharding.splits) and parts == cores and sorted(sharding.cores) == list(range(cores))
    if not fits:
        raise cluster.error(f"has {cores} cores per replica, which the sharding {sharding} of {what} does not fit")
    return sharding.cores


def inputs_by_core(builder: Builder, cluster: Op, shardings: Sequence[Sharding], cores: int) -> list[list[Value]]:
    inputs: list[list[Value]] = [[] for _ in range(cores)]
    for index, (operand, sharding) in enumerate(zip(cluster.operands, shardings, strict=True)):
        receivers = holders(cluster, sharding, cores, f"input {index}")
        parts: Sequence[Value] = [operand] * len(receivers)
        if partitioned := operand.producer(PARTITIONED_INPUT):
            if sharding.is_maximal:
                raise cluster.error(f"puts input {index} on one core, but it comes partitioned among them all")
            if len(partitioned.operands) != (1 if partitioned.get("is_packed") else cores):
                error = cluster.error(
                    f"has {cores} cores, but input {index} comes in {len(partitioned.operands)} parts"
                )
                raise error.note("from here", partitioned)
            parts = partitioned.operands * (cores // len(partitioned.operands))
        elif sharding.splits:
            tiles = split(builder, operand, sharding.splits, tile_type(cluster, operand.type, sharding.splits))
            parts = [tile for tile in tiles for _ in range(sharding.copies)]
        for core, part in zip(receivers, parts, strict=True):
            inputs[core].append(part)
    return inputs


def collect_output(builder: Builder, whole: Value, parts: Sequence[Value], sharding: Sharding) -> None:
    """Give the users of `whole` the `parts` that the cores return, joined unless they are wanted apart."""
    partitioned = next((user for user in whole.users if user.name == PARTITIONED_OUTPUT), None)
    if partitioned is None:
        is_joined = whole.is_used and sharding.splits
        whole.replace_uses(
            join(builder, parts[:: sharding.copies], sharding.splits, whole.type) if is_joined else parts[0]
        )
        return
    if whole.use_count > 1:
        raise partitioned.error("must be the only user of the cluster result that it keeps partitioned")
    if sharding.is_maximal and whole.op:
        raise whole.op.error(f"returns result {whole.index} from one core, but it is wanted partitioned among them all")
    require_outputs(partitioned, len(parts), "core")
    partitioned.replace_with(parts, "each core returns its own part")


def require_adjacent_partitions(cluster: Op, results: Sequence[Value]) -> None:
    """A partitioned value exists only in the cluster, so no op can stand between the two."""
    for op in dict.fromkeys(value.op for value in cluster.operands):
        for value in op.operands if op else ():
            if op and (partitioned := value.producer(PARTITIONED_INPUT)):
                raise partitioned.error(f"must feed its cluster directly, not through {op.name}").note("here", op)
    for op in dict.fromkeys(user for result in results for user in result.users):
        if partitioned := next((user for user in op.users if user.name == PARTITIONED_OUTPUT), None):
            raise partitioned.error(f"must read its cluster directly, not through {op.name}").note("here", op)
