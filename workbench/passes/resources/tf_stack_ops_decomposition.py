from workbench.ir import Module
from workbench.ops.stores import StackOp
from workbench.passes import ModulePass, register_pass
from workbench.passes.resources.store_decomposition import StoreDecomposer


@register_pass("tf-stack-ops-decomposition")
class DecomposeStacks(ModulePass):
    """Replace each stack by two local variables: a tensor with a row for each item, and a count of the rows in use.

    XLA allocates in advance, so a stack needs a constant limit, and a push of a static shape.

    Before:
        !stack = tensor<!tf_type.resource>
        func.func @main(%x: tensor<i32>) {
          %limit = "tf.Const"() {value = dense<4> : tensor<i32>} : () -> tensor<i32>
          %stack = "tf.StackV2"(%limit) {elem_type = i32} : (tensor<i32>) -> !stack
          %same = "tf.StackPushV2"(%stack, %x) : (!stack, tensor<i32>) -> tensor<i32>
          return
        }

    After:
        !rows = tensor<!tf_type.resource<tensor<4xi32>>>
        !count = tensor<!tf_type.resource<tensor<1xi32>>>
        !one = tensor<1xi32>
        func.func @main(%x: tensor<i32>) {
          %limit = "tf.Const"() {value = dense<4> : tensor<i32>} : () -> tensor<i32>
          %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
          %shape = "tf.Const"() {value = dense<4> : !one} : () -> !one
          %zeros = "tf.BroadcastTo"(%zero, %shape) : (tensor<i32>, !one) -> tensor<4xi32>
          %rows = "tf.MlirLocalVarOp"() : () -> !rows
          %count = "tf.MlirLocalVarOp"() : () -> !count
          %none = "tf.Const"() {value = dense<0> : !one} : () -> !one
          "tf.AssignVariableOp"(%count, %none) : (!count, !one) -> ()
          "tf.AssignVariableOp"(%rows, %zeros) : (!rows, tensor<4xi32>) -> ()
          %old = "tf.ReadVariableOp"(%rows) : (!rows) -> tensor<4xi32>
          %top = "tf.ReadVariableOp"(%count) : (!count) -> !one
          %row_shape = "tf.Const"() {value = dense<1> : !one} : () -> !one
          %row = "tf.Reshape"(%x, %row_shape) : (tensor<i32>, !one) -> !one
          %new = "tf.XlaDynamicUpdateSlice"(%old, %row, %top) : (tensor<4xi32>, !one, !one) -> tensor<4xi32>
          "tf.AssignVariableOp"(%rows, %new) : (!rows, tensor<4xi32>) -> ()
          %step = "tf.Const"() {value = dense<1> : !one} : () -> !one
          %next = "tf.AddV2"(%top, %step) : (!one, !one) -> !one
          "tf.AssignVariableOp"(%count, %next) : (!count, !one) -> ()
          return
        }
    """

    def run(self, module: Module) -> None:
        StoreDecomposer(module, StackOp).run()
