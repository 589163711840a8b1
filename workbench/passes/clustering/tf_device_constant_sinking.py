from workbench.dialects.tf_device import Cluster
from workbench.ir import Function
from workbench.passes import FunctionPass, register_pass


@register_pass("tf-device-constant-sinking")
class SinkConstants(FunctionPass):
    """Copy constants into the clusters that use them, so that XLA sees their values.

    Before:
        func.func @main() -> tensor<f32> {
          %two = "tf.Const"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
          %0 = "tf_device.cluster"() ({
            %root = "tf.Sqrt"(%two) : (tensor<f32>) -> tensor<f32>
            tf_device.return %root : tensor<f32>
          }) : () -> tensor<f32>
          return %0 : tensor<f32>
        }

    After:
        func.func @main() -> tensor<f32> {
          %0 = "tf_device.cluster"() ({
            %two = "tf.Const"() {value = dense<2.0> : tensor<f32>} : () -> tensor<f32>
            %root = "tf.Sqrt"(%two) : (tensor<f32>) -> tensor<f32>
            tf_device.return %root : tensor<f32>
          }) : () -> tensor<f32>
          return %0 : tensor<f32>
        }
    """

    def run(self, function: Function) -> None:
        for cluster in function.walk(Cluster):
            for value in cluster.captured_values():
                if constant := value.producer("tf.Const"):
                    copy = cluster.body.prepend(constant.clone())
                    value.replace_uses(copy.result, inside=cluster)
                    if not value.is_used:
                        constant.erase()
