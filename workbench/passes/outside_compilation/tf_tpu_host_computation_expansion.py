from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.dialects.tf_device import Cluster
from workbench.ir import Function, Op
from workbench.passes import FunctionPass, register_pass
from workbench.passes.outside_compilation.markers import inputs, is_marked


@register_pass("tf-tpu-host-computation-expansion")
class ExpandHostComputation(FunctionPass):
    """Send to the host the casts and identities of a cluster's inputs that only host ops use.

    Those host ops can then run before the cluster, with no transfers.

    Before:
        func.func @main(%x: tensor<i32>) {
          "tf_device.cluster"() ({
            %0 = "tf.Cast"(%x) : (tensor<i32>) -> tensor<f32>
            %1 = "tf.Sin"(%0) {_xla_outside_compilation = "0"} : (tensor<f32>) -> tensor<f32>
            tf_device.return
          }) : () -> ()
          return
        }

    After:
        func.func @main(%x: tensor<i32>) {
          "tf_device.cluster"() ({
            %0 = "tf.Cast"(%x) {_xla_outside_compilation = ""} : (tensor<i32>) -> tensor<f32>
            %1 = "tf.Sin"(%0) {_xla_outside_compilation = "0"} : (tensor<f32>) -> tensor<f32>
            tf_device.return
          }) : () -> ()
          return
        }
    """

    def run(self, function: Function) -> None:
        for cluster in function.walk(Cluster):
            head: dict[Op, None] = {}
            for op in cluster.body.ops:
                is_candidate = is_marked(op) or op.name in ("tf.Cast", "tf.Identity")
                if is_candidate and all(value.block is not cluster.body or value.op in head for value in inputs(op)):
                    head[op] = None
            for op in reversed(head):
                if not is_marked(op) and op.is_used and all(map(is_marked, op.users)):
                    op[OUTSIDE_COMPILATION] = ""
                    op.explain("it runs on the host: it needs nothing from the device, and only host ops use it")
