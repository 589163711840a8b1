from collections.abc import Sequence

from workbench.analysis.devices import host_alias
from workbench.analysis.devices_of_clusters import place
from workbench.dialects.tf import ShapeAttribute, constant
from workbench.dialects.tf.replication import BROADCAST_MARK
from workbench.dialects.tf_device import Cluster, Launch, ParallelExecute, Replicate
from workbench.ir import BF16, F16, F32, I32, Builder, Function, Value
from workbench.passes import FunctionPass, register_pass

_MARKED = {BROADCAST_MARK: True}


@register_pass("tf-xla-broadcast")
class XlaBroadcast(FunctionPass):
    """Send a tensor that all replicas share to the first only, and let the TPUs pass it on among themselves.

    The other replicas get zeros from their own hosts, and the cluster starts by summing over all. This is done for
    floats of at most 32 bits and a static shape, unless host ops run beside the cluster. A `-0.0` arrives as `0.0`.

    Before:
        module attributes {tf.devices = ["/job:w/replica:0/task:0/device:CPU:0",
            "/job:w/replica:0/task:0/device:TPU_SYSTEM:0",
            "/job:w/replica:0/task:0/device:TPU:0", "/job:w/replica:0/task:0/device:TPU:1"]} {
          func.func @main(%w: tensor<f32>) -> tensor<f32> {
            %r:2 = tf_device.replicate {n = 2 : i32} {
              %y = "tf_device.cluster"() ({
                %sin = "tf.Sin"(%w) : (tensor<f32>) -> tensor<f32>
                tf_device.return %sin : tensor<f32>
              }) {device_assignment = [], num_cores_per_replica = 1, topology = ""} : () -> tensor<f32>
              tf_device.return %y : tensor<f32>
            }
            return %r#1 : tensor<f32>
          }
        }

    After:
        module attributes {tf.devices = ["/job:w/replica:0/task:0/device:CPU:0",
            "/job:w/replica:0/task:0/device:TPU_SYSTEM:0",
            "/job:w/replica:0/task:0/device:TPU:0", "/job:w/replica:0/task:0/device:TPU:1"]} {
          func.func @main(%w: tensor<f32>) -> tensor<f32> {
            %zero = "tf.TPUDummyInput"() {shape = #tf_type.shape<>, _ici_weight_distribution_mlir_bridge_marker = true}
              : () -> tensor<f32>
            %r:2 = tf_device.replicate([%w, %zero] as %own: tensor<f32>) {n = 2 : i32} {
              %sent = "tf_device.launch"() ({
                %0 = "tf.Identity"(%own) {_ici_weight_distribution_mlir_bridge_marker = true}
                  : (tensor<f32>) -> tensor<f32>
                tf_device.return %0 : tensor<f32>
              }) {device = "TPU_REPLICATED_HOST_0", _ici_weight_distribution_mlir_bridge_marker = true}
                : () -> tensor<f32>
              %y = "tf_device.cluster"() ({
                %all = "tf.Const"() {value = dense<[[0, 1]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
                %sum = "tf.XlaAllReduce"(%sent, %all) {mode = "CrossReplica", reduce_op = "Add"}
                  : (tensor<f32>, tensor<1x2xi32>) -> tensor<f32>
                %sin = "tf.Sin"(%sum) : (tensor<f32>) -> tensor<f32>
                tf_device.return %sin : tensor<f32>
              }) {device_assignment = [], num_cores_per_replica = 1, topology = ""} : () -> tensor<f32>
              tf_device.return %y : tensor<f32>
            }
            return %r#1 : tensor<f32>
          }
        }
    """

    def run(self, function: Function) -> None:
        for replicate in function.walk(Replicate):
            for cluster in replicate.walk(Cluster):
                if cluster.enclosing(ParallelExecute):
                    continue
                if shared := [value for value in cluster.captured_values() if _is_broadcast(value, replicate)]:
                    _broadcast(shared, cluster, replicate)


def _is_broadcast(value: Value, replicate: Replicate) -> bool:
    return value.type.element in (BF16, F16, F32) and value.type.is_static and not value.is_defined_inside(replicate)


def _broadcast(shared: Sequence[Value], cluster: Cluster, replicate: Replicate) -> None:
    hosts = place(cluster, replicate.n).hosts_of(0)[1:]
    outside, inside = Builder.before(replicate, cluster), Builder.at_start(cluster.body, cluster)
    for value in shared:
        dummy = {"shape": ShapeAttribute(value.type.shape), **_MARKED}
        zeros = {host: outside.value("tf.TPUDummyInput", [], value.type, dummy) for host in dict.fromkeys(hosts)}
        own = replicate.add_replicated([value, *(zeros[host] for host in hosts)])
        sent = Launch.around(Builder.before(cluster).op("tf.Identity", [own], [own.type], _MARKED), host_alias(0))
        sent.update(_MARKED)
        operands = [sent.result, constant(inside, [list(range(replicate.n))], I32)]
        total = inside.value("tf.XlaAllReduce", operands, value.type, {"mode": "CrossReplica", "reduce_op": "Add"})
        value.replace_uses(total, inside=cluster)
