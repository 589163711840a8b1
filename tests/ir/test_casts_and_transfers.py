import pytest

from workbench import WorkbenchError, parse
from workbench.ir import F32, Dense, TensorType

TRANSFERS = """module {
  func.func @f(%arg0: tensor<2xf32>) {
    tf_device.send %arg0 "a\\22key" "/job:b" {z = 1 : i64} : tensor<2xf32>
    %0 = tf_device.receive "k" "/job:a" : tensor<?xi32>
    return
  }
}
"""


def cast(source, result):
    return f"""module {{
  func.func @f(%arg0: {source}) {{
    %0 = tensor.cast %arg0 {{note}} : {source} to {result}
    return
  }}
}}
"""


@pytest.mark.parametrize(
    "text", [TRANSFERS, cast("tensor<2x?xf32>", "tensor<?x3xf32>"), cast("tensor<*xi1>", "tensor<i1>")]
)
def test_they_print_back_from_either_form(text):
    assert str(parse(text)) == str(parse(parse(text).text(generic=True))) == text


def test_tensorflow_writes_transfers_in_the_same_way():
    tf = pytest.importorskip("tensorflow")
    assert tf.mlir.experimental.run_pass_pipeline(parse(TRANSFERS).text(generic=True), "") == TRANSFERS


@pytest.mark.parametrize("result", ["tensor<3xf32>", "tensor<2x1xf32>", "tensor<2xi32>", "f32"])
def test_a_cast_cannot_change_the_tensor(result):
    with pytest.raises(WorkbenchError, match=r"-:3:\d+: error: 'tensor\.cast' op"):
        parse(cast("tensor<2xf32>", result))


def test_a_transfer_needs_its_host():
    with pytest.raises(WorkbenchError, match="src_host"):
        parse('%0 = "tf_device.receive"() {key = "k"} : () -> tensor<f32>')


def test_an_empty_tensor_that_is_filled_with_a_scalar_has_no_elements():
    empty = Dense(2.0, TensorType((0, 3), F32))
    assert empty.array.shape == (0, 3) and not empty.is_splat
