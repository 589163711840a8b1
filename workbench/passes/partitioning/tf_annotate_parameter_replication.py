from workbench.dialects.tf.replication import MIRRORED_VARIABLES
from workbench.dialects.tf.variables import READ
from workbench.dialects.tf_device import CLUSTER_FUNC, Replicate
from workbench.ir import Module, Value
from workbench.ops.control_flow import DeviceCall
from workbench.passes import ModulePass, register_pass


@register_pass("tf-annotate-parameter-replication")
class AnnotateParameterReplication(ModulePass):
    """Mark the arguments of a cluster's function that are equal in all replicas, for XLA to exploit.

    Before:
        func.func @main(%a: tensor<f32>, %b: tensor<f32>, %rate: tensor<f32>) {
          tf_device.replicate([%a, %b] as %x: tensor<f32>) {n = 2 : i32} {
            "tf_device.cluster_func"(%x, %rate) {func = @step} : (tensor<f32>, tensor<f32>) -> ()
            tf_device.return
          }
          return
        }
        func.func private @step(%x: tensor<f32>, %rate: tensor<f32>) {
          return
        }

    After:
        func.func @main(%a: tensor<f32>, %b: tensor<f32>, %rate: tensor<f32>) {
          tf_device.replicate([%a, %b] as %x: tensor<f32>) {n = 2 : i32} {
            "tf_device.cluster_func"(%x, %rate) {func = @step} : (tensor<f32>, tensor<f32>) -> ()
            tf_device.return
          }
          return
        }
        func.func private @step(%x: tensor<f32>, %rate: tensor<f32> {mhlo.is_same_data_across_replicas = true}) {
          return
        }
    """

    def run(self, module: Module) -> None:
        for cluster in module.walk(CLUSTER_FUNC):
            if replicate := cluster.enclosing(Replicate):
                mirrored = set(replicate.require(MIRRORED_VARIABLES, tuple) if MIRRORED_VARIABLES in replicate else ())
                same = {
                    index: True
                    for index, source in enumerate(map(_source, cluster.operands))
                    if not source.is_defined_inside(replicate)
                    or (source.owner is replicate.body and source.index in mirrored)
                }
                DeviceCall.cast(cluster).annotate_parameters("mhlo.is_same_data_across_replicas", same)


def _source(value: Value) -> Value:
    while forwarder := value.producer("tf.Identity", READ):
        value = forwarder.operands[0]
    return value
