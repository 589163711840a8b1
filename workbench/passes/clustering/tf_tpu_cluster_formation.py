from workbench.analysis.devices_of_clusters import core_count
from workbench.analysis.side_effects import SideEffects
from workbench.dialects.tf.replication import (
    CLUSTER_NAME,
    DEVICE_TYPE,
    METADATA,
    REPLICATED_INPUT,
    REPLICATED_OUTPUT,
    cluster_name,
    forward_if_single,
)
from workbench.dialects.tf_device import Cluster
from workbench.ir import Block, Function, Op, erase_all
from workbench.passes import FunctionPass, register_pass
from workbench.passes.clustering.gathering import Gatherer
from workbench.passes.clustering.replication import connect_partitioned_outputs, replicate
from workbench.passes.clustering.tf_tpu_cleanup_cluster_attributes import discard_marks


@register_pass("tf-tpu-cluster-formation")
class FormTPUClusters(FunctionPass):
    """Gather the ops that are marked for the same TPU computation in a cluster, and replicate it.

    The cluster stands where its last op stood, with the attributes of its `tf.TPUReplicateMetadata`. Other ops
    between its ops move behind it if they depend on it, by data or by effects, and otherwise stay before it.
    Constants stay outside, since several clusters may share one.

    Before:
        func.func @main(%a: tensor<f32>, %b: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
          "tf.TPUReplicateMetadata"() {_replication_info = "step", _xla_compile_device_type = "TPU", num_replicas = 2} : () -> ()
          %x = "tf.TPUReplicatedInput"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
          %y = "tf.Neg"(%x) {_replication_info = "step", _xla_compile_device_type = "TPU"} : (tensor<f32>) -> tensor<f32>
          %0:2 = "tf.TPUReplicatedOutput"(%y) : (tensor<f32>) -> (tensor<f32>, tensor<f32>)
          return %0#0, %0#1 : tensor<f32>, tensor<f32>
        }

    After:
        func.func @main(%a: tensor<f32>, %b: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
          %0:2 = tf_device.replicate([%a, %b] as %x: tensor<f32>) {n = 2 : i32} {
            %1 = "tf_device.cluster"() ({
              %y = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
              tf_device.return %y : tensor<f32>
            }) {_replication_info = "step", _xla_compile_device_type = "TPU"} : () -> tensor<f32>
            tf_device.return %1 : tensor<f32>
          }
          return %0#0, %0#1 : tensor<f32>, tensor<f32>
        }
    """

    def run(self, function: Function) -> None:
        for constant in function.walk("tf.Const"):
            if CLUSTER_NAME in constant:
                constant.explain("stays outside its cluster for now: equal constants get merged, whatever their marks")
            constant.attributes = constant.attributes.only(["value"])
        for block in dict.fromkeys(op.block for op in function.walk(METADATA)):
            if len(function.blocks) > 1:
                raise function.error("must have a single block for its TPU clusters to be formed")
            _form_clusters(block, function)
        for op in function.walk(REPLICATED_INPUT, REPLICATED_OUTPUT):
            if not forward_if_single(op):
                if op.is_used:
                    raise op.error("belongs to no cluster of that many replicas").note("it is used here", op.users[0])
                op.erase()


def _form_clusters(block: Block, function: Function) -> None:
    holder = block.parent or function
    metadata = _metadata_by_cluster(block)
    erase_all(metadata.values(), "its attributes move to the cluster")
    groups = _ops_by_cluster(block, holder)
    # A host op that only seemed to conflict with a later call in the cluster would be left in front of it all.
    gatherer = Gatherer(block, SideEffects(function, exact_calls=True))
    for name, ops in groups.items():
        if name not in metadata:
            holder.report("warning", f"cluster '{name}' has no {METADATA} in its block, so it is not formed")
            continue
        replicas, cores = metadata[name].require("num_replicas", int), core_count(metadata[name])
        if replicas < 1:
            error = ops[-1].error(f"is in cluster '{name}', whose 'num_replicas' must be at least 1, not {replicas}")
            raise error.note("it is set here", metadata[name])
        attributes = metadata[name].attributes.without("name", "num_replicas")
        cluster = gatherer.gather(Cluster, ops, dict(attributes), f"cluster '{name}'")
        metadata[name].record_replacement(cluster)
        for op in cluster.walk():
            discard_marks(op)
        _explain_inputs(cluster, name)
        if replicas == 1:
            connect_partitioned_outputs(cluster)
        else:
            gatherer.replace(replicate(cluster, replicas, cores), cluster)


def _metadata_by_cluster(block: Block) -> dict[str, Op]:
    found: dict[str, Op] = {}
    for op in block.ops:
        if op.name == METADATA:
            if not (name := op.require(CLUSTER_NAME, str)):
                raise op.error(f"names no cluster: its '{CLUSTER_NAME}' is empty")
            if name in found:
                raise op.error(f"describes cluster '{name}' a second time").note("the first is here", found[name])
            op.require("num_replicas", int)
            found[name] = op
    return found


def _ops_by_cluster(block: Block, holder: Op) -> dict[str, list[Op]]:
    marked = {op: name for op in block.ops_without_terminator if (name := cluster_name(op))}
    device_types = sorted({op[DEVICE_TYPE] for op in marked} - {""})
    if len(device_types) > 1:
        raise holder.error(f"has ops to compile for {' and '.join(device_types)} in one block")
    groups: dict[str, list[Op]] = {}
    for op, name in marked.items():
        if op[DEVICE_TYPE] == "TPU" and not isinstance(op, Cluster):
            groups.setdefault(name, []).append(op)
    return groups


def _explain_inputs(cluster: Cluster, name: str) -> None:
    for op in dict.fromkeys(value.op for value in cluster.captured_values()):
        if op is not None and op.name not in ("tf.Const", REPLICATED_INPUT):
            op.explain(f"comes before cluster '{name}': it is not marked for it, and the cluster uses its result")
