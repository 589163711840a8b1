from workbench.analysis.devices import core_alias
from workbench.dialects.tf.variables import ASSIGN, READ
from workbench.dialects.tf_device import Launch, Replicate
from workbench.ir import Function
from workbench.passes import FunctionPass, register_pass


@register_pass("tf-tpu-colocate-composite-resource-ops")
class ColocateCompositeResourceOps(FunctionPass):
    """Read and assign a packed variable on each replica's TPU, which picks that replica's part of it.

    Before:
        func.func @main(%packed: tensor<!tf_type.resource>) {
          %0:2 = tf_device.replicate(%packed as %v: tensor<!tf_type.resource>)
              {devices = {TPU_REPLICATED_CORE_0 = ["/device:TPU:0", "/device:TPU:1"]}, n = 2 : i32} {
            %value = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
            tf_device.return %value : tensor<f32>
          }
          return
        }

    After:
        func.func @main(%packed: tensor<!tf_type.resource>) {
          %0:2 = tf_device.replicate(%packed as %v: tensor<!tf_type.resource>)
              {devices = {TPU_REPLICATED_CORE_0 = ["/device:TPU:0", "/device:TPU:1"]}, n = 2 : i32} {
            %1 = "tf_device.launch"() ({
              %value = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
              tf_device.return %value : tensor<f32>
            }) {device = "TPU_REPLICATED_CORE_0"} : () -> tensor<f32>
            tf_device.return %1 : tensor<f32>
          }
          return
        }
    """

    def run(self, function: Function) -> None:
        for replicate in function.walk(Replicate):
            if core_alias(0) not in replicate.devices:
                continue
            packed = set(replicate.body.arguments[replicate.replicated_count :])
            for op in replicate.walk("tf.Identity", READ, ASSIGN):
                if packed.isdisjoint(op.operands[:1]):
                    continue
                if op.name == "tf.Identity":
                    packed.update(op.results)
                elif op.enclosing(Launch, Replicate) is replicate:
                    Launch.around(op, core_alias(0))
