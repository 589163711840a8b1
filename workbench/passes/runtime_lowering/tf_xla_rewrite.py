from workbench.dialects.tf import is_resource
from workbench.dialects.tf.placement import inherited_attributes
from workbench.dialects.tf.replication import CLUSTER_NAME
from workbench.dialects.tf_device import CLUSTER_FUNC
from workbench.ir import I32, Builder, DenseArray, Function, Module, callee
from workbench.passes import ModulePass, register_pass


@register_pass("tf-xla-rewrite")
class RewriteXlaClusters(ModulePass):
    """Replace each cluster of `jit_compile=True` by a `tf.XlaLaunch`, which takes its variables last.

    Before:
        func.func @main(%v: tensor<!tf_type.resource>, %x: tensor<f32>) {
          "tf_device.cluster_func"(%v, %x) {func = @store} : (tensor<!tf_type.resource>, tensor<f32>) -> ()
          return
        }
        func.func private @store(%v: tensor<!tf_type.resource>, %x: tensor<f32>) {
          "tf.AssignVariableOp"(%v, %x) : (tensor<!tf_type.resource>, tensor<f32>) -> ()
          return
        }

    After:
        func.func @main(%v: tensor<!tf_type.resource>, %x: tensor<f32>) {
          "tf.XlaLaunch"(%x, %v) {function = @store, operandSegmentSizes = array<i32: 0, 1, 1>} : (tensor<f32>, tensor<!tf_type.resource>) -> ()
          return
        }
        func.func private @store(%x: tensor<f32>, %v: tensor<!tf_type.resource>) {
          "tf.AssignVariableOp"(%v, %x) : (tensor<!tf_type.resource>, tensor<f32>) -> ()
          return
        }
    """

    def run(self, module: Module) -> None:
        for cluster in module.walk(CLUSTER_FUNC):
            if CLUSTER_NAME in cluster:
                continue
            function = callee(cluster, "func")
            if function.is_declaration:
                raise cluster.error(f"runs @{function.symbol}, which has no body to compile")
            _move_resources_last(function)
            operands = sorted(cluster.operands, key=lambda value: is_resource(value.type))
            resources = sum(is_resource(value.type) for value in operands)
            attributes = {
                **inherited_attributes(cluster),
                "function": cluster["func"],
                "operandSegmentSizes": DenseArray([0, len(operands) - resources, resources], I32),
            }
            cluster.replace_with(Builder.before(cluster).op("tf.XlaLaunch", operands, cluster.result_types, attributes))


def _move_resources_last(function: Function) -> None:
    ordered = sorted(function.arguments, key=lambda value: is_resource(value.type))
    if tuple(ordered) == function.arguments:
        return
    attributes = function.argument_attributes
    reordered = [attributes[argument.index] for argument in ordered]
    resources = [argument for argument in ordered if is_resource(argument.type)]
    for argument in resources:
        argument.replace_uses(function.body.add_argument(argument.type, argument.location))
    function.body.erase_arguments([argument.index for argument in resources])
    function.update_signature()
    function.argument_attributes = reordered
