from collections.abc import Iterable, Mapping

from workbench.analysis.devices_of_clusters import core_count
from workbench.dialects.tf.replication import (
    CLUSTER_NAME,
    METADATA,
    OLD_CLUSTER_NAME,
    PARTITIONED_INPUT,
    PARTITIONED_OUTPUT,
    REPLICATED_INPUT,
    REPLICATED_OUTPUT,
    require_inputs,
    require_outputs,
)
from workbench.dialects.tf_executor import Island
from workbench.ir import Module, Op
from workbench.passes import ModulePass, register_pass

_INPUTS = (REPLICATED_INPUT, PARTITIONED_INPUT, "tf.TPUPartitionedInput")
_OUTPUTS = (REPLICATED_OUTPUT, PARTITIONED_OUTPUT, "tf.TPUPartitionedOutput")


@register_pass("tf-tpu-validate-inputs")
class ValidateTPUInputs(ModulePass):
    """Check a graph against its `tf.TPUReplicateMetadata`, while errors can still name the ops that the user made.

    Replicated and partitioned inputs and outputs need a value for each replica or core, and a sharding must be
    readable and name only cores that its cluster has.

    Before:
        func.func @main(%a: tensor<f32>, %b: tensor<f32>) {
          "tf.TPUReplicateMetadata"() {_tpu_replicate = "step", num_replicas = 2} : () -> ()
          %x = "tf.TPUReplicatedInput"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
          %y = "tf.Neg"(%x) {_tpu_replicate = "step"} : (tensor<f32>) -> tensor<f32>
          return
        }

    After:
        func.func @main(%a: tensor<f32>, %b: tensor<f32>) {
          "tf.TPUReplicateMetadata"() {_tpu_replicate = "step", num_replicas = 2} : () -> ()
          %x = "tf.TPUReplicatedInput"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
          %y = "tf.Neg"(%x) {_tpu_replicate = "step"} : (tensor<f32>) -> tensor<f32>
          return
        }
    """

    def run(self, module: Module) -> None:
        _warn_of_missing_metadata(module)
        for function in module.functions:
            metadata = {name: op for op in function.walk(METADATA) if (name := _marked_for(op))}
            for op in function.walk() if metadata else ():
                if op.name in _INPUTS or op.name in _OUTPUTS:
                    for cluster in _adjacent_clusters(op, metadata):
                        _check_count(op, cluster)
                elif "_XlaSharding" in op and (name := _marked_for(op)) in metadata:
                    _check_sharding(op, core_count(metadata[name]))


def _marked_for(op: Op) -> object:
    return op.get(CLUSTER_NAME) or op.get(OLD_CLUSTER_NAME)


def _warn_of_missing_metadata(module: Module) -> None:
    described = {op.get(OLD_CLUSTER_NAME) for op in module.walk(METADATA)}
    for op in module.walk():
        if (name := op.get(OLD_CLUSTER_NAME)) and name not in described and op.dialect == "tf":
            described.add(name)
            op.report("warning", f"cluster '{name}' has no {METADATA}, so its ops are not compiled together")


def _adjacent_clusters(op: Op, metadata: Mapping[object, Op]) -> list[Op]:
    """The metadata of the clusters that an input feeds or an output comes from, also through its like."""
    reached = [op]
    for link in reached:
        if link.name in _INPUTS and op.name in _INPUTS:
            reached += _users(link)
        elif link.name in _OUTPUTS and op.name in _OUTPUTS:
            reached += _producers(link)
    names = dict.fromkeys(_marked_for(other) for other in reached[1:] if other.name != "tf.Const")
    return [metadata[name] for name in names if name in metadata]


def _users(op: Op) -> Iterable[Op]:
    return op.parent.users if isinstance(op.parent, Island) and op.parent.wrapped is op else op.users


def _producers(op: Op) -> Iterable[Op]:
    sources = [value.op for value in op.operands if value.op]
    return [(source.wrapped or source) if isinstance(source, Island) else source for source in sources]


def _check_count(op: Op, metadata: Op) -> None:
    require = require_inputs if op.name in _INPUTS else require_outputs
    if op.name in (REPLICATED_INPUT, REPLICATED_OUTPUT):
        require(op, metadata.require("num_replicas", int), "replica")
    else:
        require(op, core_count(metadata), "core")


def _check_sharding(op: Op, cores: int) -> None:
    # Most programs have no sharding, and need not wait for protobuf to load.
    from workbench.protos import decode_sharding, sharding_devices, sharding_text

    if (sharding := decode_sharding(op.require("_XlaSharding", str))) is None:
        raise op.error("has an '_XlaSharding' that is neither a serialized OpSharding nor XLA's text for one")
    if sharding.tuple_shardings and len(sharding.tuple_shardings) != len(op.results) and op.results:
        raise op.error(f"has {len(op.results)} results, but shardings for {len(sharding.tuple_shardings)}")
    for part in sharding.tuple_shardings or [sharding]:
        if any(not 0 <= core < cores for core in sharding_devices(part)):
            raise op.error(f"has the sharding {sharding_text(part)}, but each replica has only {cores} cores")
