from dataclasses import dataclass

from workbench.dialects.tf_device import LAUNCH_FUNC, Launch
from workbench.ir import Module
from workbench.passes import ModulePass, register_pass
from workbench.passes.clustering.outlining import outline


@register_pass("tf-device-launch-outlining")
@dataclass(frozen=True)
class OutlineLaunches(ModulePass):
    """Move the body of each launch into a function, whose arguments are the values that it used from outside.

    `globally-unique-func-names` is accepted and changes no name, as in TensorFlow.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf_device.launch"() ({
            %1 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
            tf_device.return %1 : tensor<f32>
          }) {device = "/device:GPU:0"} : () -> tensor<f32>
          return %0 : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf_device.launch_func"(%x) {device = "/device:GPU:0", func = @_func} : (tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }
        func.func private @_func(%x: tensor<f32>) -> tensor<f32> {
          %1 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
          return %1 : tensor<f32>
        }
    """

    globally_unique_func_names: bool = True

    def run(self, module: Module) -> None:
        for launch in module.walk(Launch, post_order=True):
            outline(launch, LAUNCH_FUNC)
