import numpy as np

import workbench as wb
from tests.helpers import only, transformed

HOST, CORE = (f"/job:localhost/replica:0/task:0/device:{name}" for name in ("CPU:0", "TPU:0"))
COPY = f"""
!v = tensor<2xi32>
module attributes {{tf.devices = ["{HOST}", "{CORE}"]}} {{
  func.func @main(%x: !v, %size: tensor<i32>) -> (!v, !v) {{
    %0:2 = "tf_device.launch"() ({{
      %ids = "tf.Abs"(%x) : (!v) -> !v
      %copy = "tf.TPUCopyWithDynamicShape"(%ids, %size) {{operandSegmentSizes = array<i32: 1, 1>}} : (!v, tensor<i32>) -> !v
      %other = "tf.Neg"(%x) : (!v) -> !v
      tf_device.return %copy, %other : !v, !v
    }}) {{device = "{HOST}"}} : () -> (!v, !v)
    return %0#0, %0#1 : !v, !v
  }}
}}
"""


def test_the_copy_runs_on_the_core_and_other_results_keep_their_places():
    module = transformed(COPY, "tf-extract-tpu-copy-with-dynamic-shape-op")
    assert only(module, "tf.TPUCopyWithDynamicShape").parent.device == CORE
    np.testing.assert_array_equal(wb.trace(module, []).run(np.int32([-3, 4]), np.int32(2)).outputs, [[3, 4], [3, -4]])
