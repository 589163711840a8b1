import subprocess
import sys

import pytest
import tensorflow as tf

from workbench import WorkbenchError, parse
from workbench.ir import I32, TensorType, verify

FUNCTIONS = """
func.func private @test(tensor<f32>) -> tensor<i1>
func.func private @step(tensor<f32>) -> tensor<f32>
func.func private @count(tensor<f32>) -> tensor<i32>"""
POOL = 'ksize = [1, 1, 1, 1], strides = [1, 1, 1, 1], padding = "SAME"'


def program(name, operands, result, attributes=""):
    """One op, on line 2. An operand is a type such as `2xf32`, or a list for a constant."""
    arguments, constants, types = [], "", []
    for index, operand in enumerate(operands):
        types.append(type_ := f"tensor<{len(operand)}xi32>" if isinstance(operand, list) else f"tensor<{operand}>")
        if isinstance(operand, list):
            constants += f' %a{index} = "tf.Const"() {{value = dense<{operand}> : {type_}}} : () -> {type_}'
        else:
            arguments.append(f"%a{index}: {type_}")
    uses = ", ".join(f"%a{index}" for index in range(len(operands)))
    op = f'%0 = "tf.{name}"({uses}) {{{attributes}}} : ({", ".join(types)}) -> tensor<{result}>'
    return f"func.func @main({', '.join(arguments)}) {{{constants}\n{op}\nreturn }}{FUNCTIONS}"


def loop(body):
    return f"cond = @test, body = @{body}, is_stateless = true"


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (("Relu", ["2xf32"], "2xi32"), "needs one element type"),
        (("Relu", ["2xf32"], "3xf32"), "needs one shape"),
        (("Relu", ["f32", "f32"], "f32"), "has 2 operands"),
        (("AddV2", ["f32", "i32"], "f32"), "needs one element type"),
        (("AddV2", ["2xf32", "3xf32"], "*xf32"), "cannot be broadcast"),
        (("AddV2", ["2xf32", "1xf32"], "3xf32"), r"give the shape \[2\]"),
        (("Less", ["f32", "f32"], "f32"), r"result #0 \('z'\), which must hold i1"),
        (("Fill", ["2x2xi32", "f32"], "*xf32"), "must have a rank of 1"),
        (("Softmax", ["f32"], "f32"), "must have a rank of 1 or more"),
        (("AvgPool", ["*xf32"], "*xf32"), "requires attribute 'ksize'"),
        (("AvgPool", ["*xf32"], "*xf32", POOL.replace("SAME", "FULL")), "must be SAME or VALID"),
        (("AvgPool", ["*xf32"], "*xf32", POOL.replace("1, 1, 1, 1", "1", 1)), "at least 4 entries"),
        (("AvgPool", ["*xf32"], "*xf32", POOL.replace("1]", '"a"]', 1)), "only integers"),
        (("Transpose", ["2x3xf32", [1, 0]], "2x3xf32"), r"give the shape \[3, 2\]"),
        (("Reshape", ["6xf32", [-1, -1]], "?x?xf32"), "at most one -1"),
        (("BiasAdd", ["2x3xf32", "4xf32"], "2x3xf32"), "one bias for each channel"),
        (("ConcatV2", ["2x3xf32", "4x5xf32", "i32"], "*xf32"), "differ in one dimension at most"),
        (("LegacyCall", ["f32"], "f32", "f = @gone"), "@gone, which the module does not define"),
        (("LegacyCall", ["f32", "f32"], "f32", "f = @step"), "passes 2 values, but @step takes 1"),
        (("While", ["f32"], "f32", loop("count")), "results and results of @count that disagree"),
        (("Case", ["2xi32", "f32"], "f32", "branches = [@step], is_stateless = true"), "needs a scalar"),
    ],
)
def test_what_tensorflow_refuses_is_an_error_at_the_op(op, message):
    with pytest.raises(WorkbenchError, match=rf"f.mlir:2:6: error: 'tf.{op[0]}' op .*{message}"):
        parse(program(*op), "f.mlir")
    with pytest.raises(tf.errors.OpError):
        tf.mlir.experimental.run_pass_pipeline(program(*op), "")


@pytest.mark.parametrize(
    "op",
    [
        ("Relu", ["*xf32"], "2xf32"),
        ("AddV2", ["2x!tf_type.f32ref", "f32"], "2xf32"),
        ("Less", ["f32", "i32"], "i1"),
        ("MatMul", ["2x3xf32", "4x5xf32"], "7xf32"),
        ("BatchMatMulV2", ["2x3xf32", "4x5xf32"], "2x5xf32"),
        ("ConcatV2", ["2xf32", "2xf32", [5]], "9xf32"),
        ("Pack", ["2xf32", "2xf32"], "9xf32"),
        ("Slice", ["4xf32", "1xi32", [4]], "3xf32"),
        ("Shape", ["f32"], "1xi32"),
        ("Squeeze", ["2xf32"], "f32", "squeeze_dims = [0]"),
        ("Einsum", ["2xf32"], "f32", 'equation = "ab->a"'),
        ("While", ["f32"], "f32", loop("step")),
    ],
)
def test_what_tensorflow_accepts_loads_however_sloppy(op):
    tf.mlir.experimental.run_pass_pipeline(program(*op), "")
    assert f'"tf.{op[0]}"' in str(parse(program(*op)))


def test_a_repeated_line_is_checked_against_its_own_constants():
    sound = program("Transpose", ["2x3xf32", [1, 0]], "3x2xf32").removesuffix(FUNCTIONS)
    with pytest.raises(WorkbenchError, match=r":5:6: .*give the shape \[2, 3\]"):
        parse(sound + "\n" + sound.replace("[1, 0]", "[0, 1]").replace("@main", "@other"))


def test_an_edit_that_breaks_an_op_is_caught():
    module = parse(program("Relu", ["2xf32"], "2xf32"))
    module.entry().body.first.result.type = TensorType([2], I32)
    with pytest.raises(WorkbenchError, match=r":2:6: error: 'tf.Relu' op needs one element type"):
        verify(module)


@pytest.mark.parametrize(
    ("op", "unused"),
    [(("Relu", ["2xbf16"], "2xbf16"), "workbench.ops.tf"), (("Reshape", ["2xbf16", [2]], "2xbf16"), "ml_dtypes")],
)
def test_verifying_imports_only_what_it_needs(op, unused):
    script = f"import sys, workbench; workbench.parse({program(*op)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {unused, "jax"}.isdisjoint(loaded)
