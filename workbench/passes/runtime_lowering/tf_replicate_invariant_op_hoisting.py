from workbench.analysis.resource_aliases import Resource
from workbench.analysis.side_effects import UNKNOWN_STATE, Access, SideEffects
from workbench.dialects.tf.variables import READ
from workbench.dialects.tf_device import Replicate
from workbench.ir import Builder, Function, Op
from workbench.passes import FunctionPass, register_pass


@register_pass("tf-replicate-invariant-op-hoisting")
class HoistReplicateInvariantOps(FunctionPass):
    """Move ops that are the same in every replica, such as the compilation, before the `tf_device.replicate`.

    All replicas are taken to have the shapes of the first.

    Before:
        func.func @main(%a: tensor<?xf32>, %b: tensor<?xf32>) {
          %0:2 = tf_device.replicate([%a, %b] as %x: tensor<?xf32>) {n = 2 : i32} {
            %shape = "tf.Shape"(%x) : (tensor<?xf32>) -> tensor<1xi32>
            %same = "tf.Reshape"(%x, %shape) : (tensor<?xf32>, tensor<1xi32>) -> tensor<?xf32>
            tf_device.return %same : tensor<?xf32>
          }
          return
        }

    After:
        func.func @main(%a: tensor<?xf32>, %b: tensor<?xf32>) {
          %shape = "tf.Shape"(%a) : (tensor<?xf32>) -> tensor<1xi32>
          %0:2 = tf_device.replicate([%a, %b] as %x: tensor<?xf32>) {n = 2 : i32} {
            %same = "tf.Reshape"(%x, %shape) : (tensor<?xf32>, tensor<1xi32>) -> tensor<?xf32>
            tf_device.return %same : tensor<?xf32>
          }
          return
        }
    """

    def run(self, function: Function) -> None:
        effects = SideEffects(function)
        for replicate in function.walk(Replicate, post_order=True):
            for shape in replicate.walk("tf.Shape"):
                if not any(op.get("device") in replicate.devices for op in (shape, *shape.ancestors())):
                    _measure_first_replica(shape, replicate)
            left_behind: dict[Resource, Access] = {}
            for op in replicate.body.ops_without_terminator:
                accesses = {key: access for key, access in effects.accesses(op).items() if key != UNKNOWN_STATE}
                overtakes = any(
                    Access.WRITE in access | left_behind[key] for key, access in accesses.items() if key in left_behind
                )
                if not overtakes and _is_invariant(op, replicate):
                    op.move_before(replicate)
                    op.explain("it is the same in every replica, so it runs once before them")
                else:
                    left_behind |= {key: access | left_behind.get(key, access) for key, access in accesses.items()}


def _measure_first_replica(shape: Op, replicate: Replicate) -> None:
    measured = shape.operands[0]
    read = measured.producer(READ)
    if measured.owner is replicate.body:
        shape.set_operand(0, replicate.operands_of(measured)[0])
    elif read and read.operands[0].owner is replicate.body:
        variable = replicate.operands_of(read.operands[0])[0]
        shape.replace_with(Builder.before(shape).op("tf.VariableShape", [variable], shape.result_types))


def _is_invariant(op: Op, replicate: Replicate) -> bool:
    if any(value.block is replicate.body for value in op.inputs):
        return False
    return not any(
        nested.name == "tf._TPUDeviceOrdinalPlaceholder" or nested.get("device") in replicate.devices
        for nested in (op, *op.walk())
    )
