from workbench.analysis.devices import replicated_core
from workbench.dialects.tf.replication import CLUSTER_NAME, DEVICE_TYPE
from workbench.dialects.tf_device import Cluster, Launch
from workbench.ir import Module, Op
from workbench.ops.control_flow import Call, Caller
from workbench.passes import ModulePass, register_pass


@register_pass("tf-tpu-cleanup-cluster-attributes")
class CleanUpClusterAttributes(ModulePass):
    """Remove cluster marks, devices and colocation from the ops in clusters and in the functions that they call.

    The functions of branches and loops keep theirs until they have become regions.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf_device.cluster"() ({
            %1 = "tf.Neg"(%x) {_class = ["loc:@w"], _replication_info = "step", device = "/device:CPU:0"} : (tensor<f32>) -> tensor<f32>
            tf_device.return %1 : tensor<f32>
          }) {_replication_info = "step"} : () -> tensor<f32>
          return %0 : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf_device.cluster"() ({
            %1 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
            tf_device.return %1 : tensor<f32>
          }) {_replication_info = "step"} : () -> tensor<f32>
          return %0 : tensor<f32>
        }
    """

    def run(self, module: Module) -> None:
        scopes: list[Op] = list(module.walk(Cluster))
        seen = set(scopes)
        for scope in scopes:
            for op in scope.walk():
                if not isinstance(op, Cluster):
                    discard_marks(op, "_class")
                if op.has(Call):
                    called = [function for function in Caller.cast(op).functions if function not in seen]
                    scopes += called
                    seen.update(called)


def discard_marks(op: Op, *more: str) -> None:
    """Remove the cluster marks of `op`, and its device unless that is a launch's or picks a logical core."""
    picks_core = isinstance(device := op.get("device"), str) and device and replicated_core(device) is not None
    op.discard(CLUSTER_NAME, DEVICE_TYPE, *more, *(() if picks_core or isinstance(op, Launch) else ("device",)))
