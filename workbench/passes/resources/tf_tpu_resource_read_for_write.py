from collections import Counter

from workbench.dialects.tf.variables import ASSIGN, READ
from workbench.dialects.tf_device import CLUSTER_FUNC, Replicate
from workbench.ir import Builder, Module, Op, Value, callee
from workbench.passes import ModulePass, register_pass


@register_pass("tf-tpu-resource-read-for-write")
class ReadForWrite(ModulePass):
    """Pass a cluster the old value of each variable that it only writes: the TPU updates only what it has read.

    A cluster that a policy placed leaves such writes to the host, where they may initialize or reshape the variable.

    Before:
        func.func @main(%v: tensor<!tf_type.resource>, %x: tensor<f32>) {
          %new = "tf_device.cluster_func"(%x) {func = @step} : (tensor<f32>) -> tensor<f32>
          "tf.AssignVariableOp"(%v, %new) : (tensor<!tf_type.resource>, tensor<f32>) -> ()
          return
        }
        func.func private @step(%x: tensor<f32>) -> tensor<f32> {
          return %x : tensor<f32>
        }

    After:
        func.func @main(%v: tensor<!tf_type.resource>, %x: tensor<f32>) {
          %old = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
          %new = "tf_device.cluster_func"(%x, %old) {func = @step} : (tensor<f32>, tensor<f32>) -> tensor<f32>
          "tf.AssignVariableOp"(%v, %new) : (tensor<!tf_type.resource>, tensor<f32>) -> ()
          return
        }
        func.func private @step(%x: tensor<f32>, %old: tensor<f32>) -> tensor<f32> {
          return %x : tensor<f32>
        }
    """

    def run(self, module: Module) -> None:
        for cluster in module.walk(CLUSTER_FUNC):
            if "policy" not in cluster and (writes := _blind_writes(cluster)):
                builder, function = Builder.before(cluster), callee(cluster, "func")
                reads = [builder.value(READ, [variable], value.type) for variable, value in writes]
                cluster.operands = [*cluster.operands, *reads]
                for read in reads:
                    function.body.add_argument(read.type, cluster.location)
                function.update_signature()


def _blind_writes(cluster: Op) -> list[tuple[Value, ...]]:
    """The variable and the value of each only assignment of a result to a variable that the cluster does not read."""
    assigns = [user.operands for user in cluster.users if user.name == ASSIGN]
    write_counts = Counter(variable for variable, _ in assigns)
    replicate = cluster.enclosing(Replicate)
    inputs = (*cluster.operands, *(replicate.operands if replicate else ()))
    read = {op.operands[0] for value in inputs if (op := value.producer(READ))}
    return [
        (variable, value)
        for variable, value in assigns
        if value.use_count == 1 and write_counts[variable] == 1 and variable not in read and variable.dominates(cluster)
    ]
