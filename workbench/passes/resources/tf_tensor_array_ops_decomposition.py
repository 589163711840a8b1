from workbench.ir import Module
from workbench.ops.stores import TensorArrayOp
from workbench.passes import ModulePass, register_pass
from workbench.passes.resources.store_decomposition import StoreDecomposer


@register_pass("tf-tensor-array-ops-decomposition")
class DecomposeTensorArrays(ModulePass):
    """Replace each TensorArray, and each of its gradients, by a local variable with a row for each item.

    XLA allocates in advance, so an array needs a constant size, and items whose static shape it or some use states.

    Before:
        !array = tensor<2x!tf_type.resource>
        func.func @main() -> tensor<i32> {
          %four = "tf.Const"() {value = dense<4> : tensor<i32>} : () -> tensor<i32>
          %array, %flow = "tf.TensorArrayV3"(%four) {dtype = i32, element_shape = #tf_type.shape<2>}
            : (tensor<i32>) -> (!array, tensor<f32>)
          %size = "tf.TensorArraySizeV3"(%array, %flow) : (!array, tensor<f32>) -> tensor<i32>
          return %size : tensor<i32>
        }

    After:
        !rows = tensor<!tf_type.resource<tensor<4x2xi32>>>
        func.func @main() -> tensor<i32> {
          %four = "tf.Const"() {value = dense<4> : tensor<i32>} : () -> tensor<i32>
          %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
          %shape = "tf.Const"() {value = dense<[4, 2]> : tensor<2xi32>} : () -> tensor<2xi32>
          %zeros = "tf.BroadcastTo"(%zero, %shape) : (tensor<i32>, tensor<2xi32>) -> tensor<4x2xi32>
          %rows = "tf.MlirLocalVarOp"() : () -> !rows
          "tf.AssignVariableOp"(%rows, %zeros) : (!rows, tensor<4x2xi32>) -> ()
          %flow = "tf.Const"() {value = dense<0.0> : tensor<f32>} : () -> tensor<f32>
          %size = "tf.Const"() {value = dense<4> : tensor<i32>} : () -> tensor<i32>
          return %size : tensor<i32>
        }
    """

    def run(self, module: Module) -> None:
        StoreDecomposer(module, TensorArrayOp).run()
