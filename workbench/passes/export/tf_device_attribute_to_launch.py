from workbench.dialects.tf_device import Launch
from workbench.ir import Function
from workbench.passes import FunctionPass, register_pass


@register_pass("tf-device-attribute-to-launch")
class DeviceAttributeToLaunch(FunctionPass):
    """Put each op that has a device in a `tf_device.launch`, so that what it is rewritten to stays there.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %sine = "tf.Sin"(%x) {device = "/device:CPU:0"} : (tensor<f32>) -> tensor<f32>
          return %sine : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf_device.launch"() ({
            %sine = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
            tf_device.return %sine : tensor<f32>
          }) {device = "/device:CPU:0"} : () -> tensor<f32>
          return %0 : tensor<f32>
        }
    """

    def run(self, function: Function) -> None:
        for op in function.walk():
            device = op.get("device")
            if device and isinstance(device, str) and op.dialect == "tf" and op.next is not None:
                op.discard("device")
                Launch.around(op, device)
