from workbench.dialects.tf import is_resource
from workbench.dialects.tf.variables import erase_unread_variables, is_local_variable
from workbench.dialects.tf_device import Cluster
from workbench.dialects.tf_device.ops import device_scopes
from workbench.ir import Module, Op, Value
from workbench.ops.control_flow import forwarded_from
from workbench.passes import ModulePass, register_pass
from workbench.passes.resources.lifting import Lifting
from workbench.passes.resources.region_lifting import lift_from_regions


@register_pass("tf-resource-op-lifting")
class LiftResourceOps(ModulePass):
    """Read variables before each cluster and assign them after it, so that the cluster works on values.

    Control flow and calls in the cluster take and return values too. A variable stays if some other
    op needs its handle. Identities in clusters are removed first.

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
          "tf.AssignVariableOp"(%v, %0) {validate_shape = false} : (!handle, tensor<f32>) -> ()
          return
        }
    """

    def run(self, module: Module) -> None:
        clusters = list(module.walk(Cluster, post_order=True))
        lifting = Lifting(module, clusters, assume_initialized=True)
        for cluster in clusters:
            _merge_handles(cluster)
            lifting.lift_into(cluster.body)
            lift_from_regions(cluster)
        for scope in device_scopes(module):
            erase_unread_variables(scope)


def _merge_handles(cluster: Op) -> None:
    """Use one handle for each variable, so that a read sees what was assigned through another."""
    first: dict[object, Value] = {}
    for handle in cluster.captured_values():
        if is_resource(handle.type):
            handle.replace_uses(first.setdefault(_variable(handle), handle), inside=cluster)


def _variable(handle: Value) -> object:
    handle = forwarded_from(handle)
    if (op := handle.producer("tf.VarHandleOp")) and op.get("shared_name") and not is_local_variable(op):
        return op.get("container"), op.get("shared_name"), op.get("device") or "", handle.type
    return handle
