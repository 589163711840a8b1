from workbench.dialects.tf.replication import CLUSTER_NAME
from workbench.dialects.tf_device import CLUSTER_FUNC, Launch
from workbench.ir import Integer, Module, TensorType, Value, callee
from workbench.passes import ModulePass, register_pass

_ANNOTATION = "tf.TPUAnnotateTensorsWithDynamicShape"


@register_pass("tf-tpu-annotate-dynamic-shape-inputs")
class AnnotateDynamicShapeInputs(ModulePass):
    """List the inputs of each cluster that the host marks as dynamic; a vector's length becomes its upper bound.

    Before:
        func.func @main(%x: tensor<8xi32>) {
          %0 = "tf_device.launch"() ({
            %1 = "tf.TPUAnnotateTensorsWithDynamicShape"(%x) : (tensor<8xi32>) -> tensor<8xi32>
            tf_device.return %1 : tensor<8xi32>
          }) {device = "/device:CPU:0"} : () -> tensor<8xi32>
          "tf_device.cluster_func"(%0) {_replication_info = "step", func = @step} : (tensor<8xi32>) -> ()
          return
        }
        func.func private @step(%x: tensor<8xi32>) {
          return
        }

    After:
        func.func @main(%x: tensor<8xi32>) {
          %0 = "tf_device.launch"() ({
            tf_device.return %x : tensor<8xi32>
          }) {device = "/device:CPU:0"} : () -> tensor<8xi32>
          "tf_device.cluster_func"(%0) {_dynamic_arg_index = [0 : i32], _replication_info = "step", func = @step} : (tensor<8xi32>) -> ()
          return
        }
        func.func private @step(%x: tensor<?xi32, #mhlo.type_extensions<bounds = [8]>>) {
          return
        }
    """

    def run(self, module: Module) -> None:
        for cluster in module.walk(CLUSTER_FUNC):
            if CLUSTER_NAME in cluster:
                indices = [index for index, operand in enumerate(cluster.operands) if _is_annotated(operand)]
                cluster["_dynamic_arg_index"] = [Integer(index) for index in indices]
                if indices:
                    function = callee(cluster, "func")
                    for argument in function.arguments:
                        if argument.index in indices and argument.type.rank == 1 and argument.type.is_static:
                            bound = f"#mhlo.type_extensions<bounds = [{argument.type.size}]>"
                            argument.type = TensorType([None], argument.type.element, bound)
                    function.update_signature()
        for op in module.walk(_ANNOTATION):
            op.replace_with(op.operands, "it only marks inputs, which their cluster now lists")


def _is_annotated(value: Value) -> bool:
    launch = value.producer(Launch.NAME)
    returned = launch.body.terminator.operands[value.index : value.index + 1] if launch else ()
    return any(source.producer(_ANNOTATION) for source in returned)
