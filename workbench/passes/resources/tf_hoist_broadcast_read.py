from workbench.analysis.devices import parse_device
from workbench.analysis.resource_aliases import Resource, ResourceAliases
from workbench.dialects.tf.variables import READ, used_handles
from workbench.dialects.tf_device import Replicate
from workbench.ir import Function, Value
from workbench.passes import FunctionPass, register_pass


@register_pass("tf-hoist-broadcast-read")
class HoistBroadcastRead(FunctionPass):
    """Read a variable that is an argument on a CPU once for all replicas, unless they may have changed it by then.

    Before:
        !handle = tensor<!tf_type.resource<tensor<f32>>>
        func.func @main(%v: !handle {tf.device = "/job:w/replica:0/task:0/device:CPU:0"}) -> tensor<f32> {
          %r:2 = tf_device.replicate {n = 2 : i32} {
            %value = "tf.ReadVariableOp"(%v) : (!handle) -> tensor<f32>
            tf_device.return %value : tensor<f32>
          }
          return %r#1 : tensor<f32>
        }

    After:
        !handle = tensor<!tf_type.resource<tensor<f32>>>
        func.func @main(%v: !handle {tf.device = "/job:w/replica:0/task:0/device:CPU:0"}) -> tensor<f32> {
          %value = "tf.ReadVariableOp"(%v) : (!handle) -> tensor<f32>
          %r:2 = tf_device.replicate {n = 2 : i32} {
            tf_device.return %value : tensor<f32>
          }
          return %r#1 : tensor<f32>
        }
    """

    def run(self, function: Function) -> None:
        for replicate in function.walk(Replicate):
            on_cpu = _arguments_on_cpu(function)
            aliases, touched = ResourceAliases(function), set[Resource]()
            for op in replicate.body.ops if on_cpu else ():
                if op.name != READ:
                    touched.update(resource for handle in used_handles(op) for resource in aliases.resources(handle))
                elif op.operands[0] in on_cpu and touched.isdisjoint(aliases.resources(op.operands[0])):
                    op.move_before(replicate)
                    op.explain("all replicas read the same variable of the host")


def _arguments_on_cpu(function: Function) -> set[Value]:
    devices = (parse_device(str(attributes.get("tf.device", ""))) for attributes in function.argument_attributes)
    pairs = zip(function.arguments, devices, strict=True)
    return {argument for argument, device in pairs if device and device.type == "CPU"}
