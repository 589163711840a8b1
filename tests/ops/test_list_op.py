"""One definition is all that a list op needs: inference, canonicalization and legalization go by its trait."""

import numpy as np

from tests.helpers import names, transformed
from tests.passes.legalization.device import f32, results
from workbench.ir import TensorType
from workbench.kernels import kernel
from workbench.ops.containers import ListOp
from workbench.ops.list_buffers import vector
from workbench.ops.partial import only_type
from workbench.ops.shape_rules import unchanged

PROGRAM = """!l = tensor<!tf_type.variant>
func.func @main(%x: tensor<3x2xf32>, %y: tensor<*xf32>) -> (tensor<*xf32>, tensor<i32>) {
  %any = "tf.Const"() {value = dense<-1> : tensor<i32>} : () -> tensor<i32>
  %list = "tf.TensorListFromTensor"(%x, %any) : (tensor<3x2xf32>, tensor<i32>) -> !l
  %new = "tf.TestSetFirst"(%list, %y) : (!l, tensor<*xf32>) -> !l
  %all = "tf.TensorListStack"(%new, %any) : (!l, tensor<i32>) -> tensor<*xf32>
  %length = "tf.TensorListLength"(%new) : (!l) -> tensor<i32>
  return %all, %length : tensor<*xf32>, tensor<i32>
}"""


def test_a_new_list_op_is_inferred_folded_and_compiled():
    def decompose(builder, op, buffer):
        return [buffer.written(builder, vector(builder, [0]), op.operands[1])]

    trait = ListOp(updates=True, writes=lambda items, item: [only_type(item.type)], decompose=decompose)
    kernel("tf.TestSetFirst", shape=unchanged, forwards=True, traits=[trait])(lambda items, item: items)

    for written, stacked in ("2", (3, 2)), ("5", (3, None)):
        inferred = transformed(
            PROGRAM, f"tf-shape-inference{{input-arg-shapes=3,2:{written}}},workbench-prove-shapes"
        ).entry()
        assert inferred.returned[0].type is TensorType(stacked, inferred.arguments[0].type.element)
    assert "tf.TensorListLength" not in names(transformed(PROGRAM, "workbench-simplify-control-flow"))
    assert results(PROGRAM, np.ones((3, 2), np.float32), f32([7, 8])) == [[[7, 8], [1, 1], [1, 1]], 3]
