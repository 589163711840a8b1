from workbench.dialects.tf.variables import ASSIGN, READ
from workbench.dialects.tf_device import CLUSTER_FUNC, RETURN, ParallelExecute
from workbench.ir import Module, Op, Value
from workbench.ops.control_flow import DeviceCall
from workbench.passes import ModulePass, register_pass


@register_pass("tf-device-mark-input-output-aliases")
class MarkInputOutputAliases(ModulePass):
    """Mark the argument and the result that are a variable's old and new value, so that they can share memory.

    Before:
        func.func @main(%v: tensor<!tf_type.resource>) {
          %old = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
          %new = "tf_device.cluster_func"(%old) {func = @step} : (tensor<f32>) -> tensor<f32>
          "tf.AssignVariableOp"(%v, %new) : (tensor<!tf_type.resource>, tensor<f32>) -> ()
          return
        }
        func.func private @step(%x: tensor<f32>) -> tensor<f32> {
          return %x : tensor<f32>
        }

    After:
        func.func @main(%v: tensor<!tf_type.resource>) {
          %old = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
          %new = "tf_device.cluster_func"(%old) {func = @step} : (tensor<f32>) -> tensor<f32>
          "tf.AssignVariableOp"(%v, %new) : (tensor<!tf_type.resource>, tensor<f32>) -> ()
          return
        }
        func.func private @step(%x: tensor<f32> {tf.aliasing_output = 0}) -> tensor<f32> {
          return %x : tensor<f32>
        }
    """

    def run(self, module: Module) -> None:
        for cluster in module.walk(CLUSTER_FUNC):
            DeviceCall.cast(cluster).annotate_parameters("tf.aliasing_output", _aliases(cluster))


def _aliases(cluster: Op) -> dict[int, int]:
    """The result for each operand. Empty if a variable is written twice, or read twice and written."""
    writes = [(variable, result.index) for result in cluster.results if (variable := _assigned_to(result))]
    outputs = dict(writes)
    reads = [
        (read.operands[0], index)
        for index, operand in enumerate(cluster.operands)
        if (read := operand.producer(READ)) and operand.use_count == 1 and read.operands[0] in outputs
    ]
    if len(outputs) < len(writes) or len(dict(reads)) < len(reads):
        return {}
    return {index: outputs[variable] for variable, index in reads}


def _assigned_to(value: Value) -> Value | None:
    """The variable that `value` is assigned to, if that is its only use."""
    while value.use_count == 1:
        ((user, index),) = value.uses
        if user.name == ASSIGN:
            return user.operands[0]
        parallel = user.parent
        if user.name != RETURN or not isinstance(parallel, ParallelExecute):
            break
        value = parallel.results_of(parallel.blocks.index(user.block))[index]
    return None
