import ml_dtypes
import numpy as np
import pytest

from tests.runtime.building import f32, run
from workbench.ir import WorkbenchError
from workbench.ops.handles import Variable
from workbench.runtime import read_inputs, write_result


def echo(type_):
    return f"func.func @main(%x: {type_}) -> {type_} {{ return %x : {type_} }}"


@pytest.mark.parametrize(
    ("type_", "inputs", "message"),
    [
        ("$T", [], r"@main takes 1 inputs \(tensor<2xf32>\), but gets 0"),
        ("$T", [f32(1, 2, 3)], r"argument 0 is a tensor of type tensor<2xf32>, but gets an array of shape \[3\]"),
        ("$T", [np.zeros(2)], "gets an array of float64"),
        ("$T", [["a", "b"]], "gets an array of strings"),
        ("$T", [[[1], [1, 2]]], "gets a list that is no such tensor"),
        ("$T", [None], "gets a NoneType"),
        ("$I", [1.5], "gets an array of float64"),
        ("$I", [2**40], "gets an array of int64"),
        ("$S", [f32(1)], "gets an array of float32"),
    ],
)
def test_wrong_inputs_are_refused(type_, inputs, message):
    with pytest.raises(WorkbenchError, match=rf"test.mlir:1:1: error: .*{message}"):
        run(echo(type_), *inputs)


def test_python_values_take_the_type_of_their_argument():
    assert run(echo("$T"), [1, 2.5]).outputs[0].dtype == np.float32
    assert run(echo("$S"), "é").outputs[0].item() == "é".encode()
    assert run(echo("$T"), f32(1, 2).astype(">f4")).outputs[0].tolist() == [1, 2]


def test_bfloat16_and_strings_survive_a_file(tmp_path):
    types = "tensor<2xbf16>, tensor<2x!tf_type.string>"
    text = (
        f"func.func @main(%a: tensor<2xbf16>, %b: tensor<2x!tf_type.string>) -> ({types}) {{ return %a, %b : {types} }}"
    )
    np.savez(tmp_path / "in.npz", arg1=np.array([b"x", b"yz"]), arg0=f32(1.5, -2))
    result = run(text, *read_inputs(tmp_path / "in.npz"))
    assert result.outputs[0].dtype == ml_dtypes.bfloat16
    assert repr(result) == "Result(outputs=[bf16[2], string[2]], on host)"
    write_result(tmp_path / "out.npz", result)
    with np.load(tmp_path / "out.npz") as written:
        assert (written["out0"].dtype, written["out0"].tolist()) == (np.float32, [1.5, -2])
        assert written["out1"].tolist() == [b"x", b"yz"]


def test_a_variable_gets_the_type_that_a_callee_reads():
    text = """func.func @main(%v: $R) -> tensor<bf16> {
      %0 = func.call @read(%v) : ($R) -> tensor<bf16>
      return %0 : tensor<bf16>
    }
    func.func private @read(%v: $R) -> tensor<bf16> {
      %0 = "tf.ReadVariableOp"(%v) : ($R) -> tensor<bf16>
      return %0 : tensor<bf16>
    }"""
    assert run(text, np.float32(3)).variables[0].dtype == ml_dtypes.bfloat16


def test_only_a_variable_is_updated_in_place():
    text = """func.func @main(%v: $R, %x: $T) {
      "tf.AssignAddVariableOp"(%v, %x) : ($R, $T) -> ()
      return
    }"""
    start = f32(1, 2)
    variable = Variable(start)
    first, second = run(text, variable, f32(1, 1)), run(text, variable, f32(1, 1))
    assert [start.tolist(), first.variables[0].tolist(), second.variables[0].tolist()] == [[1, 2], [2, 3], [3, 4]]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"arg0": np.array([{}], object)}, "cannot read .*allow_pickle"), ({"x": f32(1)}, "no array 'arg0'; it holds x")],
)
def test_bad_archives_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(WorkbenchError, match=message):
        read_inputs(tmp_path / "in.npz")


def test_a_truncated_archive_is_refused(tmp_path):
    np.savez(tmp_path / "in.npz", arg0=f32(1))
    (tmp_path / "in.npz").write_bytes((tmp_path / "in.npz").read_bytes()[:100])
    with pytest.raises(WorkbenchError, match=r"is not an \.npz file"):
        read_inputs(tmp_path / "in.npz")


@pytest.mark.parametrize("strings", [b"a\0", b"\0\0", [[b"a\0\0", b""], [b"\0", b"b\0c"]]])
def test_strings_that_end_in_nul_survive_a_file(tmp_path, strings):
    text = """func.func @main(%x: tensor<*x!tf_type.string>) -> tensor<*x!tf_type.string> {
      return %x : tensor<*x!tf_type.string>
    }"""
    write_result(tmp_path / "out.npz", run(text, np.array(strings, object)))
    with np.load(tmp_path / "out.npz") as written:
        np.savez(tmp_path / "in.npz", arg0=written["out0"])
    assert run(text, *read_inputs(tmp_path / "in.npz")).outputs[0].tolist() == strings


@pytest.mark.parametrize("length", [-1, 1, 2**40])
def test_a_string_must_have_a_possible_length(tmp_path, length):
    np.savez(tmp_path / "in.npz", arg0=np.array([(b"ab", length)], [("text", "S3"), ("length", "i8")]))
    with pytest.raises(WorkbenchError, match=r"arg0 of .* has lengths that do not fit"):
        read_inputs(tmp_path / "in.npz")
