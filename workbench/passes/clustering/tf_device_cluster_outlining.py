from dataclasses import dataclass

from workbench.dialects.tf_device import CLUSTER_FUNC, Cluster
from workbench.ir import Module
from workbench.passes import ModulePass, register_pass
from workbench.passes.clustering.outlining import outline


@register_pass("tf-device-cluster-outlining")
@dataclass(frozen=True)
class OutlineClusters(ModulePass):
    """Move the body of each cluster into a function, whose arguments are the values that it used from outside.

    `globally-unique-func-names` is accepted, and changes no name.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf_device.cluster"() ({
            %1 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
            tf_device.return %1 : tensor<f32>
          }) {_replication_info = "step"} : () -> tensor<f32>
          return %0 : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf_device.cluster_func"(%x) {_replication_info = "step", func = @_func} : (tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }
        func.func private @_func(%x: tensor<f32>) -> tensor<f32> {
          %1 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
          return %1 : tensor<f32>
        }
    """

    globally_unique_func_names: bool = True

    def run(self, module: Module) -> None:
        for cluster in module.walk(Cluster, post_order=True):
            outline(cluster, CLUSTER_FUNC)
