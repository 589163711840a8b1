from collections.abc import Sequence

from workbench.analysis.devices_of_clusters import core_count
from workbench.dialects.tf.replication import (
    CLUSTER_NAME,
    METADATA,
    PARTITIONED_INPUT,
    REPLICATED_INPUT,
    require_inputs,
)
from workbench.ir import Builder, Function, Op, erase_all
from workbench.passes import FunctionPass, register_pass


@register_pass("tf-tpu-reorder-replicate-partitioned-inputs")
class ReorderReplicatedAndPartitionedInputs(FunctionPass):
    """Replicate each core's part and then join the parts, so that the join can move inside the replicate op.

    Before:
        func.func @main(%a0: tensor<f32>, %a1: tensor<f32>, %b0: tensor<f32>, %b1: tensor<f32>) -> tensor<f32> {
          %a = "tf.TPUPartitionedInputV2"(%a0, %a1) {partition_dims = []} : (tensor<f32>, tensor<f32>) -> tensor<f32>
          %b = "tf.TPUPartitionedInputV2"(%b0, %b1) {partition_dims = []} : (tensor<f32>, tensor<f32>) -> tensor<f32>
          %0 = "tf.TPUReplicatedInput"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }

    After:
        func.func @main(%a0: tensor<f32>, %a1: tensor<f32>, %b0: tensor<f32>, %b1: tensor<f32>) -> tensor<f32> {
          %core0 = "tf.TPUReplicatedInput"(%a0, %b0) {is_packed = false} : (tensor<f32>, tensor<f32>) -> tensor<f32>
          %core1 = "tf.TPUReplicatedInput"(%a1, %b1) {is_packed = false} : (tensor<f32>, tensor<f32>) -> tensor<f32>
          %0 = "tf.TPUPartitionedInputV2"(%core0, %core1) {is_packed = false, partition_dims = []} : (tensor<f32>, tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }
    """

    def run(self, function: Function) -> None:
        metadata = {op.get(CLUSTER_NAME): op for op in function.walk(METADATA)}
        for op in function.walk(REPLICATED_INPUT):
            if sources := [source for value in op.operands if (source := value.producer(PARTITIONED_INPUT))]:
                if len(sources) != len(op.operands):
                    raise op.error(f"needs either all of its operands or none to come from {PARTITIONED_INPUT}")
                fed = (metadata[name] for user in op.users if (name := user.get(CLUSTER_NAME)) in metadata)
                cores = _core_count(sources[0], next(fed, None) or next(iter(metadata.values()), None))
                _require_alike(op, sources, cores)
                _reorder(op, sources, cores)


def _core_count(source: Op, metadata: Op | None) -> int:
    if metadata is None and source.get("is_packed"):
        raise source.error(f"is packed, and no {METADATA} says for how many cores")
    return core_count(metadata) if metadata else len(source.operands)


def _require_alike(op: Op, sources: Sequence[Op], cores: int) -> None:
    first = sources[0]
    for source in sources:
        if bool(source.get("is_packed")) != bool(first.get("is_packed")):
            raise source.error("must be packed in every replica or in none").note("replica 0 is here", first)
        if (ours := source.require("partition_dims", tuple)) != (theirs := first["partition_dims"]):
            raise source.error(f"has partition_dims = {list(ours)}, but replica 0 has {list(theirs)}")
        require_inputs(source, cores, "core")
        if any(source.get(name) != first.get(name) for name in ("_XlaSharding", "_XlaShardingV2")):
            raise op.error("has operands that are sharded differently").note("this one differs from the first", source)


def _reorder(op: Op, sources: Sequence[Op], cores: int) -> None:
    is_packed = bool(sources[0].get("is_packed"))
    parts = []
    for core in range(cores):
        values = [source.operands[0 if is_packed else core] for source in sources]
        stays_packed = bool(op.get("is_packed")) or (is_packed and len(set(values)) == 1)
        attributes = op.attributes.updated({"is_packed": stays_packed})
        operands = values[:1] if stays_packed else values
        parts.append(Builder.before(op).value(REPLICATED_INPUT, operands, values[0].type, attributes))
    attributes = sources[0].attributes.updated({"is_packed": False})
    op.replace_with(Builder.before(op, sources).value(PARTITIONED_INPUT, parts, op.result.type, attributes))
    erase_all([source for source in dict.fromkeys(sources) if not source.is_used])
