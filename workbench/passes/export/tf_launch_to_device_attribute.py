from dataclasses import dataclass

from workbench.dialects.tf_device import Launch
from workbench.dialects.tf_executor import Island
from workbench.dialects.tf_executor.parallel_ids import PARALLEL_IDS
from workbench.ir import Function
from workbench.passes import FunctionPass, register_pass
from workbench.passes.executor.islands import split


@register_pass("tf-launch-to-device-attribute")
@dataclass(frozen=True)
class LaunchToDeviceAttribute(FunctionPass):
    """Replace each `tf_device.launch` by its ops, with its device as their attribute.

    Without `legacy-graph-export`, islands are then split so that each holds one op.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf_device.launch"() ({
            %sine = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
            tf_device.return %sine : tensor<f32>
          }) {device = "/device:CPU:0"} : () -> tensor<f32>
          return %0 : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %sine = "tf.Sin"(%x) {device = "/device:CPU:0"} : (tensor<f32>) -> tensor<f32>
          return %sine : tensor<f32>
        }
    """

    legacy_graph_export: bool = True

    def run(self, function: Function) -> None:
        for launch in function.walk(Launch, post_order=True):
            inherited = launch.attributes.only(["device", PARALLEL_IDS])
            for op in launch.walk():
                if op.dialect == "tf":
                    if op.get("device", "") not in ("", launch.device):
                        message = f"is on '{launch.device}', but holds an op whose device is {op['device']!r}"
                        raise launch.error(message).note("that op is here", op)
                    op.update(inherited)
            launch.block.extend(launch.body.ops_without_terminator, before=launch)
            launch.replace_with(launch.body.terminator.operands)
        if not self.legacy_graph_export:
            for island in function.walk(Island):
                split(island)
