"""A trace is narrowed to its inputs only as far as that holds for the whole run."""

import numpy as np
import pytest

import workbench as wb
from workbench.kernels import Variable

ASSIGNS = """!handle = tensor<*x!tf_type.resource{held}>
func.func @main(%v: !handle, %x: tensor<*xf32>) -> tensor<i32> {{
  "tf.AssignVariableOp"(%v, %x) : (!handle, tensor<*xf32>) -> ()
  %0 = "tf.ReadVariableOp"(%v) : (!handle) -> tensor<*xf32>
  %1 = "tf.Size"(%0) : (tensor<*xf32>) -> tensor<i32>
  return %1 : tensor<i32>
}}"""


@pytest.mark.parametrize("held", ["", "<tensor<?xf32>>"])
@pytest.mark.parametrize("size", [2, 5])
def test_a_variable_is_narrowed_only_if_its_assignments_keep_its_shape(held, size):
    inputs = [Variable(np.zeros(2, np.float32)), np.ones(size, np.float32)]
    trace = wb.trace(wb.parse(ASSIGNS.format(held=held)), "tf-shape-inference,canonicalize", inputs=inputs)
    assert trace.run().outputs == [size]
    assert ("resource<tensor<2xf32>>" in str(trace.last.module)) == (size == 2)
