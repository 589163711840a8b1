from workbench.ir import Function
from workbench.passes import FunctionPass, register_pass
from workbench.passes.resources.decompositions import DECOMPOSITIONS
from workbench.passes.simplification.canonicalize import folding_patterns, rewrite_greedily


@register_pass("tf-device-decompose-resource-ops")
class DecomposeResourceOps(FunctionPass):
    """Write out the ops that update or index a variable as reads, arithmetic and assignments.

    Before:
        !handle = tensor<!tf_type.resource<tensor<f32>>>
        func.func @main(%total: !handle, %x: tensor<f32>) {
          "tf.AssignAddVariableOp"(%total, %x) : (!handle, tensor<f32>) -> ()
          return
        }

    After:
        !handle = tensor<!tf_type.resource<tensor<f32>>>
        func.func @main(%total: !handle, %x: tensor<f32>) {
          %old = "tf.ReadVariableOp"(%total) : (!handle) -> tensor<f32>
          %new = "tf.AddV2"(%old, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
          "tf.AssignVariableOp"(%total, %new) {validate_shape = false} : (!handle, tensor<f32>) -> ()
          return
        }
    """

    def run(self, function: Function) -> None:
        rewrite_greedily(function, [*folding_patterns(), *DECOMPOSITIONS])
