from workbench.dialects.tf_device import Cluster
from workbench.ir import Function
from workbench.passes import FunctionPass, register_pass
from workbench.passes.control_flow.tf_drop_while_shape_invariant import drop_shape_invariants


@register_pass("tf-drop-while-shape-invariant-in-device-cluster")
class DropShapeInvariantInClusters(FunctionPass):
    """Remove from loops in clusters the mark that lets their values change shape, which XLA does not allow.

    Before:
        func.func private @test(tensor<?xf32>) -> tensor<i1>
        func.func private @step(tensor<?xf32>) -> tensor<?xf32>
        func.func @main(%x: tensor<2xf32>) -> tensor<?xf32> {
          %1 = "tf_device.cluster"() ({
            %0 = "tf.While"(%x) {cond = @test, body = @step, is_stateless = true, shape_invariant} : (tensor<2xf32>) -> tensor<?xf32>
            tf_device.return %0 : tensor<?xf32>
          }) : () -> tensor<?xf32>
          return %1 : tensor<?xf32>
        }

    After:
        func.func private @test(tensor<?xf32>) -> tensor<i1>
        func.func private @step(tensor<?xf32>) -> tensor<?xf32>
        func.func @main(%x: tensor<2xf32>) -> tensor<?xf32> {
          %1 = "tf_device.cluster"() ({
            %0 = "tf.While"(%x) {cond = @test, body = @step, is_stateless = true} : (tensor<2xf32>) -> tensor<?xf32>
            tf_device.return %0 : tensor<?xf32>
          }) : () -> tensor<?xf32>
          return %1 : tensor<?xf32>
        }
    """

    def run(self, function: Function) -> None:
        for cluster in function.walk(Cluster):
            drop_shape_invariants(cluster)
