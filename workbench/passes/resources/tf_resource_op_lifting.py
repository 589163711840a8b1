from dataclasses import dataclass

from workbench.dialects.tf_device import Cluster
from workbench.ir import Module, Op, Value
from workbench.passes import ModulePass, register_pass
from workbench.passes.resources.handle_cleanup import erase_unread_variables, is_local_variable
from workbench.passes.resources.lifting import Lifting
from workbench.passes.resources.region_lifting import lift_from_regions


@register_pass("tf-resource-op-lifting")
@dataclass(frozen=True)
class LiftResourceOps(ModulePass):
    """Read variables before each cluster and assign them after it, so that the cluster works on values.

    Control flow and calls in the cluster take and return values too. A variable stays if some other
    op needs its handle. Every `tf.Identity` in the module is removed first.

    Before:
        !handle = tensor<!tf_type.resource<tensor<f32>>>
        func.func @main(%v: !handle) {
          "tf_device.cluster"() ({
            %old = "tf.ReadVariableOp"(%v) : (!handle) -> tensor<f32>
            %new = "tf.Exp"(%old) : (tensor<f32>) -> tensor<f32>
            "tf.AssignVariableOp"(%v, %new) : (!handle, tensor<f32>) -> ()
            tf_device.return
          }) : () -> ()
          return
        }

    After:
        !handle = tensor<!tf_type.resource<tensor<f32>>>
        func.func @main(%v: !handle) {
          %old = "tf.ReadVariableOp"(%v) : (!handle) -> tensor<f32>
          %0 = "tf_device.cluster"() ({
            %new = "tf.Exp"(%old) : (tensor<f32>) -> tensor<f32>
            tf_device.return %new : tensor<f32>
          }) : () -> tensor<f32>
          "tf.AssignVariableOp"(%v, %0) : (!handle, tensor<f32>) -> ()
          return
        }
    """

    def run(self, module: Module) -> None:
        lifting = Lifting(module, module.functions, assume_initialized=True)
        for cluster in module.walk(Cluster, post_order=True):
            _merge_handles_by_name(cluster)
            lifting.lift_into(cluster.body)
            lift_from_regions(cluster)
        erase_unread_variables(module)


def _merge_handles_by_name(cluster: Op) -> None:
    """Two handles with one name are one variable: a read of one has to see an assignment to the other."""
    first: dict[object, Value] = {}
    for value in cluster.captured_values():
        if (op := value.producer("tf.VarHandleOp")) and op.get("shared_name") and not is_local_variable(op):
            name = op.get("container"), op.get("shared_name"), op.get("device") or "", value.type
            value.replace_uses(first.setdefault(name, value), inside=cluster)
