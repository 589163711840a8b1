from workbench.analysis.resource_aliases import Resource, ResourceAliases
from workbench.dialects.tf.variables import ASSIGN, used_handles
from workbench.dialects.tf_device import Replicate
from workbench.ir import Function, Op
from workbench.passes import FunctionPass, register_pass


@register_pass("tf-hoist-replicate-invariant-resource-writes")
class HoistReplicateInvariantWrites(FunctionPass):
    """Assign a variable that all replicas share once, after them, with the value of replica 0.

    Before:
        func.func @main(%v: tensor<!tf_type.resource>, %a: tensor<f32>, %b: tensor<f32>) {
          tf_device.replicate([%a, %b] as %x: tensor<f32>) {n = 2 : i32} {
            "tf.AssignVariableOp"(%v, %x) : (tensor<!tf_type.resource>, tensor<f32>) -> ()
            tf_device.return
          }
          return
        }

    After:
        func.func @main(%v: tensor<!tf_type.resource>, %a: tensor<f32>, %b: tensor<f32>) {
          %0:2 = tf_device.replicate([%a, %b] as %x: tensor<f32>) {n = 2 : i32} {
            tf_device.return %x : tensor<f32>
          }
          "tf.AssignVariableOp"(%v, %0#0) : (tensor<!tf_type.resource>, tensor<f32>) -> ()
          return
        }
    """

    def run(self, function: Function) -> None:
        aliases = ResourceAliases(function)
        for replicate in function.walk(Replicate, post_order=True):
            assigns, terminator = _last_shared_writes(replicate, aliases), replicate.body.terminator
            terminator.operands = [*terminator.operands, *(assign.operands[1] for assign in assigns)]
            for assign in assigns:
                values = [replicate.add_result(assign.operands[1].type) for _ in range(replicate.n)]
                assign.set_operand(1, values[0])
                assign.move_after(replicate)
                assign.explain("all replicas share the variable, so only replica 0's value is assigned")


def _last_shared_writes(replicate: Replicate, aliases: ResourceAliases) -> list[Op]:
    """The assignments to variables from outside that no later op of the body is given, last first."""
    used_later: set[Resource] = set()
    assigns = []
    for op in reversed(replicate.body.ops):
        resources = {resource for handle in used_handles(op) for resource in aliases.resources(handle)}
        is_shared_write = op.name == ASSIGN and op.operands[0].block is not replicate.body
        if is_shared_write and used_later.isdisjoint(resources):
            assigns.append(op)
        used_later |= resources
    return assigns
