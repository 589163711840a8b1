from workbench.dialects.tf_device.ops import device_scopes
from workbench.ir import Module
from workbench.passes import ModulePass, apply_patterns, register_pass
from workbench.passes.resources.decompositions import DECOMPOSITIONS
from workbench.passes.simplification.canonicalize import folding_patterns


@register_pass("tf-device-decompose-resource-ops-in-cluster")
class DecomposeResourceOpsInCluster(ModulePass):
    """Decompose ops on variables in clusters, and in the functions that clusters call.

    The new ops are folded where they can be. The host keeps its fused ops.

    Before:
        !handle = tensor<!tf_type.resource<tensor<f32>>>
        func.func @main(%total: !handle, %x: tensor<f32>) {
          "tf.AssignSubVariableOp"(%total, %x) : (!handle, tensor<f32>) -> ()
          "tf_device.cluster"() ({
            "tf.AssignSubVariableOp"(%total, %x) : (!handle, tensor<f32>) -> ()
            tf_device.return
          }) : () -> ()
          return
        }

    After:
        !handle = tensor<!tf_type.resource<tensor<f32>>>
        func.func @main(%total: !handle, %x: tensor<f32>) {
          "tf.AssignSubVariableOp"(%total, %x) : (!handle, tensor<f32>) -> ()
          "tf_device.cluster"() ({
            %old = "tf.ReadVariableOp"(%total) : (!handle) -> tensor<f32>
            %new = "tf.Sub"(%old, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
            "tf.AssignVariableOp"(%total, %new) {validate_shape = false} : (!handle, tensor<f32>) -> ()
            tf_device.return
          }) : () -> ()
          return
        }
    """

    def run(self, module: Module) -> None:
        decomposed = {name for rule in DECOMPOSITIONS for name in rule.op_names}
        for scope in device_scopes(module):
            untouched = {op for op in scope.walk() if op.name not in decomposed}
            apply_patterns(scope, [*folding_patterns(), *DECOMPOSITIONS], sparing=untouched)
