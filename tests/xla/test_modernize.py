import numpy as np
import pytest

from workbench import parse
from workbench.ir import WorkbenchError
from workbench.xla import choose_devices, hlo_text, to_hlo
from workbench.xla.executable import Executable

X = np.arange(6, dtype="float32").reshape(2, 3)
PAIR = "tuple<tensor<i32>, MATRIX>"


def early(body, result="MATRIX"):
    text = f"func @main(%x: MATRIX) -> {result} {{\n{body}\nreturn %y : {result}\n}}"
    return parse(text.replace("PAIR", PAIR).replace("MATRIX", "tensor<2x3xf32>"), "old.mlir")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%0 = xla_hlo.mul %x, %x : MATRIX\n%y = mhlo.subtract %0, %x : MATRIX", X * X - X),
        (
            """%0 = xla_hlo.constant dense<[10.0, 20.0]> : tensor<2xf32>
            %y = "xla_hlo.sub"(%0, %x) {broadcast_dimensions = dense<0> : tensor<1xi64>} : (tensor<2xf32>, MATRIX) -> MATRIX""",
            [[10], [20]] - X,
        ),
        (
            '%0 = constant dense<2.0> : tensor<f32>\n%y = "xla_hlo.max"(%x, %0) : (MATRIX, tensor<f32>) -> MATRIX',
            np.maximum(X, 2),
        ),
        (
            '%y = "xla_hlo.broadcast"(%x) {broadcast_sizes = dense<2> : tensor<2xi64>} : (MATRIX) -> RESULT',
            np.tile(X, (2, 2, 1, 1)),
        ),
        ('%y = "mhlo.transpose"(%x) {permutation = dense<[1, 0]> : tensor<2xi64>} : (MATRIX) -> RESULT', X.T),
        (
            """%0 = "xla_hlo.copy"(%x) : (MATRIX) -> MATRIX
            %y = "xla_hlo.dot_general"(%x, %0) {precision_config = ["HIGH", "DEFAULT"], dot_dimension_numbers = {
              lhs_batching_dimensions = dense<> : tensor<0xi64>, lhs_contracting_dimensions = dense<1> : tensor<1xi64>,
              rhs_batching_dimensions = dense<> : tensor<0xi64>, rhs_contracting_dimensions = dense<1> : tensor<1xi64>}} : (MATRIX, MATRIX) -> RESULT""",
            X @ X.T,
        ),
        (
            """%y = "xla_hlo.conv"(%x, %x) {batch_group_count = 1, feature_group_count = 1, dimension_numbers = {
              input_batch_dimension = 0, input_feature_dimension = 1, kernel_input_feature_dimension = 1,
              kernel_output_feature_dimension = 0, output_batch_dimension = 0, output_feature_dimension = 1}} : (MATRIX, MATRIX) -> RESULT""",
            X @ X.T,
        ),
        (
            """%0 = xla_hlo.constant dense<[1, 1]> : tensor<2xi64>
            %y = "xla_hlo.dynamic-slice"(%x, %0) {slice_sizes = dense<[1, 2]> : tensor<2xi64>} : (MATRIX, tensor<2xi64>) -> RESULT""",
            [[4, 5]],
        ),
        (
            """%one = xla_hlo.constant dense<1> : tensor<i32>
            %0 = "xla_hlo.tuple"(%one, %x) : (tensor<i32>, MATRIX) -> PAIR
            %1 = "xla_hlo.while"(%0) ({
            ^bb0(%s: PAIR):
              %n = "xla_hlo.get_tuple_element"(%s) {index = 0 : i32} : (PAIR) -> tensor<i32>
              %limit = xla_hlo.constant dense<4> : tensor<i32>
              %more = "xla_hlo.compare"(%n, %limit) {comparison_direction = "LT"} : (tensor<i32>, tensor<i32>) -> tensor<i1>
              "xla_hlo.return"(%more) : (tensor<i1>) -> ()
            }, {
            ^bb0(%s: PAIR):
              %n = "xla_hlo.get_tuple_element"(%s) {index = 0 : i32} : (PAIR) -> tensor<i32>
              %v = "xla_hlo.get_tuple_element"(%s) {index = 1 : i32} : (PAIR) -> MATRIX
              %next = xla_hlo.add %n, %one : tensor<i32>
              %twice = xla_hlo.add %v, %v : MATRIX
              %t = "xla_hlo.tuple"(%next, %twice) : (tensor<i32>, MATRIX) -> PAIR
              "xla_hlo.return"(%t) : (PAIR) -> ()
            }) : (PAIR) -> PAIR
            %y = "xla_hlo.get_tuple_element"(%1) {index = 1 : i32} : (PAIR) -> MATRIX""",
            8 * X,
        ),
        (
            """%no = xla_hlo.constant dense<false> : tensor<i1>
            %y = "xla_hlo.conditional"(%no, %x, %x) ({
            ^bb0(%a: MATRIX):
              "xla_hlo.return"(%a) : (MATRIX) -> ()
            }, {
            ^bb0(%b: MATRIX):
              %0 = "xla_hlo.neg"(%b) : (MATRIX) -> MATRIX
              "xla_hlo.return"(%0) : (MATRIX) -> ()
            }) : (tensor<i1>, MATRIX, MATRIX) -> MATRIX""",
            -X,
        ),
    ],
)
def test_early_ops_export_and_run(body, expected):
    result = f"tensor<{'x'.join(map(str, np.shape(expected)))}xf32>"
    module = early(body.replace("RESULT", result), result)
    for program in module, to_hlo(module):
        np.testing.assert_array_equal(Executable(program, choose_devices(1, "cpu")).run([[X]])[0][0], expected)


def test_todays_mhlo_syntax_exports():
    module = parse("""
      func.func @main(%x: tensor<4xf32>, %t: !mhlo.token) -> (tensor<4xi1>, !mhlo.token) {
        %0 = mhlo.erf %x : tensor<4xf32>
        %1 = mhlo.compare GE, %0, %x, TOTALORDER : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
        return %1, %t : tensor<4xi1>, !mhlo.token
      }""")
    text = hlo_text(to_hlo(module))
    assert " erf(" in text and "direction=GE" in text and "token[] parameter(1)" in text


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            '%y = "xla_hlo.dot"(%x, %x) {precision_config = ["UTMOST", "HIGH"]} : (MATRIX, MATRIX) -> MATRIX',
            "UTMOST|Precision",
        ),
        (
            '%y = "xla_hlo.gather"(%x, %x) {dimension_numbers = {offset_dims = "all"}} : (MATRIX, MATRIX) -> MATRIX',
            "dimension_numbers",
        ),
        (
            '%y = "xla_hlo.slice"(%x) {strides = dense<"a"> : tensor<2x!tf.string>} : (MATRIX) -> MATRIX',
            "strides|indices",
        ),
    ],
)
def test_a_bad_attribute_is_an_error_at_its_op(body, message):
    with pytest.raises(WorkbenchError, match=f"old.mlir:2:6: .*({message})"):
        to_hlo(early(body))
