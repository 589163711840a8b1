from workbench.analysis.side_effects import SideEffects
from workbench.dialects.tf_device import Launch
from workbench.dialects.tf_executor import Island
from workbench.ir import Block, Function, Op
from workbench.passes import FunctionPass, register_pass
from workbench.passes.clustering.gathering import Gatherer


@register_pass("tf-device-cluster-formation")
class FormLaunches(FunctionPass):
    """Gather ops that have the same device in launches.

    An op joins the latest launch of its device if all that it depends on is in that launch or precedes it.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf.Neg"(%x) {device = "/device:GPU:0"} : (tensor<f32>) -> tensor<f32>
          %1 = "tf.Exp"(%0) {device = "/device:GPU:0"} : (tensor<f32>) -> tensor<f32>
          return %1 : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %2 = "tf_device.launch"() ({
            %0 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
            %1 = "tf.Exp"(%0) : (tensor<f32>) -> tensor<f32>
            tf_device.return %1 : tensor<f32>
          }) {device = "/device:GPU:0"} : () -> tensor<f32>
          return %2 : tensor<f32>
        }
    """

    def run(self, function: Function) -> None:
        effects = SideEffects(function)
        for block in (*function.blocks, *(island.body for island in function.walk(Island))):
            if groups := _groups(block, effects):
                gatherer = Gatherer(block, effects)
                for ops in groups:
                    device = ops[0]["device"]
                    gatherer.gather(Launch, ops, {"device": device}, f"a launch on {device}")
                    for op in ops:
                        op.discard("device")


def _groups(block: Block, effects: SideEffects) -> list[list[Op]]:
    groups: list[list[Op]] = []
    latest: dict[str, list[Op]] = {}
    positions = {op: position for position, op in enumerate(block.ops_without_terminator)}
    for op in positions:
        if not op.get("device") or isinstance(op, Launch):
            continue
        device = op.require("device", str)
        sources = [value.op for value in op.inputs if value.op]
        start = positions[latest[device][0]] if device in latest else None
        recent = (other for other in sources + effects.predecessors(op) if positions.get(other, -1) >= (start or 0))
        if start is None or any(other.get("device") != device or isinstance(other, Launch) for other in recent):
            latest[device] = []
            groups.append(latest[device])
        latest[device].append(op)
    return groups
