import numpy as np
import pytest

import workbench as wb


def program(value, type_):
    name = "tf.LogicalOr" if "i1>" in type_ else "tf.Add" if "string" in type_ else "tf.AddV2"
    return f"""func.func @main(%x: {type_}) -> {type_} {{
      %0 = "tf.Const"() {{value = {value} : {type_}}} : () -> {type_}
      %1 = "{name}"(%x, %0) : ({type_}, {type_}) -> {type_}
      return %1 : {type_}
    }}"""


def tensor_proto(text):
    return f'#tf_type<tensor_proto : "0x{("tftensor$" + text).encode().hex().upper()}">'


def value_of(value, type_):
    return next(wb.parse(program(value, type_)).walk("tf.Const"))["value"]


FOUR = "tensor_shape { dim { size: 4 } }"


@pytest.mark.parametrize(
    "value",
    ["sparse<[[0], [2], [3]], [1.5, 2.0, 2.0]>", tensor_proto(f"dtype: DT_FLOAT {FOUR} float_val: [1.5, 0, 2]")],
    ids=["sparse", "tensor_proto"],
)
def test_it_prints_as_written_and_runs_at_every_stage(value):
    module = wb.parse(program(value, "tensor<4xf32>"))
    assert value in str(module)
    trace = wb.trace(module, inputs=[np.ones(4, np.float32)])
    assert trace.programs and trace.check().ok
    assert trace.run().outputs[0].tolist() == [2.5, 1, 3, 3]
    assert "dense<[1.5" in str(trace["xla-legalize-tf"])
    assert wb.trace(wb.parse(str(trace["xla-legalize-tf"])), []).run(np.ones(4, np.float32)).outputs[0][0] == 2.5


@pytest.mark.parametrize(
    ("value", "type_", "expected"),
    [
        ("sparse<[[0, 1], [1, 0]], [5, 6]>", "tensor<2x2xi32>", [[0, 5], [6, 0]]),
        ("sparse<[[0, 1], [1, 0]], 7>", "tensor<2x2xi32>", [[0, 7], [7, 0]]),
        ("sparse<1, 7>", "tensor<2x2xi32>", [[0, 0], [0, 7]]),
        ("sparse<[0, 2], [5, 6]>", "tensor<3xi32>", [5, 0, 6]),
        ('sparse<[[0], [2]], "0x0506">', "tensor<3xi8>", [5, 0, 6]),
        ("sparse<>", "tensor<2xf32>", [0, 0]),
        ('sparse<[[1]], ["a"]>', "tensor<2x!tf_type.string>", [b"", b"a"]),
        (tensor_proto(rf'dtype: DT_INT8 {FOUR} tensor_content: "\001\002\377\000"'), "tensor<4xi8>", [1, 2, -1, 0]),
        (tensor_proto(f"dtype: DT_HALF {FOUR} half_val: 15360"), "tensor<4xf16>", [1] * 4),
        (tensor_proto(f"dtype: DT_INT64 {FOUR}"), "tensor<4xi64>", [0] * 4),
        (tensor_proto("dtype: DT_COMPLEX64 scomplex_val: [1, 2]"), "tensor<complex<f32>>", 1 + 2j),
        (tensor_proto('dtype: DT_STRING string_val: "a"'), "tensor<!tf_type.string>", b"a"),
        (
            tensor_proto("dtype: DT_BOOL bool_val: true").replace("#tf_type<tensor_proto :", 'opaque<"tf",'),
            "tensor<i1>",
            True,
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_elements(value, type_, expected):
    assert value_of(value, type_).array.tolist() == expected


def test_a_sparse_constant_in_stablehlo_runs():
    text = """func.func @main() -> tensor<3xf32> {
      %0 = "stablehlo.constant"() {value = sparse<[[1]], [4.0]> : tensor<3xf32>} : () -> tensor<3xf32>
      return %0 : tensor<3xf32>
    }"""
    assert wb.trace(wb.parse(text)).run().outputs[0].tolist() == [0, 4, 0]


@pytest.mark.parametrize(
    ("value", "message"),
    [("sparse<[[4]], [1.0]>", r"index \[4\] is outside"), ("sparse<[[0], [1], [2]], [1.0, 2.0]>", "cannot fill")],
)
def test_a_wrong_sparse_constant_is_an_error(value, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        value_of(value, "tensor<4xf32>")


def test_a_tensor_proto_of_another_type_loads_but_does_not_run():
    module = wb.parse(program(tensor_proto(f"dtype: DT_INT32 {FOUR} int_val: 1"), "tensor<4xf32>"))
    with pytest.raises(wb.WorkbenchError, match="cannot be read"):
        wb.trace(module, []).run(np.ones(4, np.float32))
