import numpy as np
import pytest

import workbench as wb
from workbench import WorkbenchError

A, B = np.float32([1, 2]), np.float32([10, 20])

TUPLES = """
!t = tensor<2xf32>
!pair = tuple<!t, tuple<!t>>
func.func @main(%pair: !pair, %c: !t) -> (!pair, !t) {
  %swapped = call @swap(%pair) : (!pair) -> !pair
  %a = stablehlo.get_tuple_element %swapped[0] : (!pair) -> !t
  %sum = stablehlo.add %a, %c : !t
  return %swapped, %sum : !pair, !t
}
func.func private @swap(%pair: !pair) -> !pair {
  %a = stablehlo.get_tuple_element %pair[0] : (!pair) -> !t
  %rest = stablehlo.get_tuple_element %pair[1] : (!pair) -> tuple<!t>
  %b = stablehlo.get_tuple_element %rest[0] : (tuple<!t>) -> !t
  %inner = stablehlo.tuple %a : tuple<!t>
  %outer = stablehlo.tuple %b, %inner : !pair
  return %outer : !pair
}"""

BLOCKS = """
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "stablehlo.negate"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  cf.br ^second(%0 : tensor<2xf32>)
^last(%z: tensor<2xf32>):
  return %z : tensor<2xf32>
^second(%y: tensor<2xf32>):
  %1 = stablehlo.multiply %y, %x : tensor<2xf32>
  cf.br ^last(%1 : tensor<2xf32>)
^unreached:
  return %x : tensor<2xf32>
}"""

VHLO = """
!t = !vhlo.tensor_v1<2x!vhlo.f32_v1>
vhlo.func_v1 @main(%x: !t) -> (!t) {
  %0 = "vhlo.exponential_v1"(%x) : (!t) -> !t
  "vhlo.return_v1"(%0) : (!t) -> ()
} {arg_attrs = #vhlo.array_v1<[]>, res_attrs = #vhlo.array_v1<[]>, sym_visibility = #vhlo.string_v1<"public">}"""


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        pytest.param(TUPLES, [(A, (B,)), A], [B, A, A + B], id="tuples"),
        pytest.param(TUPLES, [A, B, A], [B, A, A + B], id="leaves of tuples"),
        pytest.param(BLOCKS, [A], [-A * A], id="blocks"),
        pytest.param(VHLO, [A], [np.exp(A)], id="an early version of VHLO"),
    ],
)
def test_runs_compiled_op_by_op_and_as_hlo(text, inputs, expected):
    trace = wb.trace(wb.parse(text), inputs=inputs)
    for result in trace.run(), trace.first.runner(op_by_op=True).run(inputs), trace["export-hlo"].run():
        np.testing.assert_allclose(result.outputs, expected, rtol=1e-6)


def test_inputs_are_drawn_for_tuples():
    assert wb.trace(wb.parse(TUPLES)).check().ok


def test_an_endless_jump_is_refused():
    with pytest.raises(WorkbenchError, match="never returns"):
        wb.trace(wb.parse(BLOCKS.replace("cf.br ^last", "cf.br ^second"))).run(A)
