"""Ops that TensorFlow's XLA kernels have, as far as the table of rows cannot compare them."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest

import workbench as wb
from tests.ops.single_ops import legalized, make_op, on_device, on_host, type_for
from workbench.dialects.tf import ShapeAttribute
from workbench.ir import Dense, InvalidArgumentError, Type
from workbench.ops.definition import definition
from workbench.ops.generators import _normal_quantile
from workbench.ops.padded.rules import rule_of

f32 = np.float32


def test_every_op_with_an_xla_kernel_compiles_or_is_named_with_a_reason():
    tf = pytest.importorskip("tensorflow")
    from tensorflow.python.framework import kernels

    tf.function(tf.square, jit_compile=True)(tf.ones(()))  # The first compilation registers the kernels.
    theirs = {
        kernel.op for kernel in kernels.get_all_registered_kernels().kernel if kernel.device_type == "XLA_CPU_JIT"
    }
    page = (Path(__file__).parents[2] / "docs/ops.md").read_text()
    rows = re.findall(r"^\| (`.*`) \| \w.* \|$", page.partition("## TensorFlow's list")[2].partition("\n## ")[0], re.M)
    named = set(re.findall(r"\w+", " ".join(rows)))
    assert len(theirs) > 400
    assert {name for name in theirs if not compiles(definition(f"tf.{name}"))} == named & theirs


def compiles(found):
    if found.host_only:
        return (rule := rule_of(found)) is not None and rule.selects is not None
    return bool(found.compute or found.lower)


def test_a_truncated_normal_has_its_mean_however_far_out_its_bounds_are():
    low, high = f32([-1, 6, -41, 100]), f32([np.inf, 7, -40, np.inf])
    samples = on_device(
        "tf.ParameterizedTruncatedNormal", np.int32([4, 5000]), f32(0), f32(1), low, high, results=[f32], seed=1
    )[0]
    assert ((samples >= low[:, None]) & (samples <= high[:, None])).all()
    # From scipy.stats.truncnorm. The deviations are 0.79, 0.15, 0.025 and 0.01; these are four standard errors.
    assert (
        abs(samples.mean(1, np.float64) - [0.28760, 6.15721, -40.02497, 100.01]) < [0.045, 0.009, 0.0015, 0.0006]
    ).all()


def test_the_first_version_of_quantize_and_dequantize_takes_its_range_as_attributes():
    x, attributes = f32([-3, -0.3, 0.2, 0.6]), {"num_bits": 3, "range_given": True, "input_min": -1.0, "input_max": 1.0}
    for run in on_host, on_device:
        np.testing.assert_array_equal(run("tf.QuantizeAndDequantize", x, **attributes)[0], f32([-4, -1, 1, 2]) / 3)


def test_a_quantized_tensor_is_an_input_a_constant_and_a_result_of_a_device_program():
    constant = Dense([[3, -4]], Type("!tf_type.qint8"))
    module = wb.parse(f"""
        func.func @main(%q: tensor<?x2x!tf_type.qint8>, %range: tensor<f32>) -> (tensor<*xf32>, tensor<*x!tf_type.qint8>) {{
          %more = "tf.Const"() {{value = {constant}}} : () -> tensor<1x2x!tf_type.qint8>
          %axis = "tf.Const"() {{value = dense<0> : tensor<i32>}} : () -> tensor<i32>
          %all = "tf.ConcatV2"(%q, %more, %axis)
            : (tensor<?x2x!tf_type.qint8>, tensor<1x2x!tf_type.qint8>, tensor<i32>) -> tensor<*x!tf_type.qint8>
          %x = "tf.Dequantize"(%all, %range, %range) {{mode = "SCALED"}}
            : (tensor<*x!tf_type.qint8>, tensor<f32>, tensor<f32>) -> tensor<*xf32>
          return %x, %all : tensor<*xf32>, tensor<*x!tf_type.qint8>
        }}""")
    trace = wb.trace(module, inputs=[np.int8([[1, -128]]).view([("qint8", np.int8)]), f32(254)])
    x, steps = trace.run().outputs
    np.testing.assert_array_equal(steps, np.int8([[1, -128], [3, -4]]), strict=True)
    np.testing.assert_array_equal(x, 2 * steps.astype(f32))
    assert "stablehlo.concatenate" in trace.programs[0].stages[-1].text()


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("tf.XlaCustomCall", {"target_name": "mine", "shape": ShapeAttribute([3, 2])}),
        (
            "tf.XlaCustomCallV2",
            {"call_target_name": "mine", "result_shapes": [ShapeAttribute([3, 2])], "has_side_effect": False},
        ),
    ],
)
def test_a_custom_call_becomes_xlas(name, attributes):
    x = np.ones(4, f32)
    (call,) = legalized(make_op(name, [type_for(x)], [f32], {**attributes, "backend_config": "how"}), [x]).walk(
        "stablehlo.custom_call"
    )
    assert (call["call_target_name"], call["backend_config"], call.result.type.shape) == ("mine", "how", (3, 2))


_TILE, _PIXELS = np.ones((2, 2), f32), np.ones((2, 2, 3), f32)
_POOL = {"ksize": [1] * 4, "strides": [1] * 4, "padding": "SAME"}
_INFERENCE = {"is_training": False, "results": [f32] * 5}


@pytest.mark.parametrize(
    ("name", "operands", "attributes", "problem"),
    [
        ("tf.XlaConcatND", [_TILE, _TILE[:1]], {"num_concats": [2, 1]}, "the same shape"),
        ("tf.XlaConcatND", [_TILE], {"num_concats": [1, 1], "paddings": [0]}, "one padding for each"),
        ("tf.XlaConcatND", [_TILE], {"num_concats": [1, 1], "paddings": [0, -1]}, "negative"),
        ("tf.XlaConcatND", [_TILE], {"num_concats": [1, 1], "paddings": [0, 3]}, "larger than its dimension"),
        ("tf.XlaSplitND", [_TILE], {"num_splits": [1, 1], "paddings": [0]}, "one padding for each"),
        ("tf.SparseToDense", [np.int32([1]), np.int32([3]), f32(1), f32([0])], {}, "default value must be a scalar"),
        ("tf.ReverseSequence", [_TILE, np.int32([1, 1])], {"seq_dim": 0}, "must differ"),
        ("tf.MatrixSetDiag", [_PIXELS, f32([1, 1])], {}, "diagonals for each matrix"),
        ("tf.Diag", [f32(1)], {}, "rank of 1 or more"),
        ("tf.BatchToSpaceND", [_TILE, np.int32([0]), np.int32([[0, 0]])], {}, "must be positive"),
        ("tf.ReluGrad", [_TILE, _TILE[0]], {}, "the same shape"),
        ("tf.StridedSlice", [_TILE, np.int32([0, 0]), np.int32([1]), np.int32([1])], {}, "vectors of one length"),
        ("tf.TridiagonalSolve", [np.ones((1, 3, 2), f32), _PIXELS], {}, "three diagonals for each"),
        ("tf.MaxPoolGradGrad", [_PIXELS[None]] * 2 + [_PIXELS], _POOL, "shape of the input"),
        ("tf.FusedBatchNorm", [_PIXELS[None], *[_PIXELS[0, 0]] * 3, f32([1])], _INFERENCE, "for each channel"),
        ("tf.RGBToHSV", [_TILE], {}, "3 channels"),
        ("tf.AdjustHue", [_PIXELS[0], f32(0)], {}, "rank of 3 or more"),
        ("tf.AdjustContrastv2", [_PIXELS, f32([1])], {}, "must be a scalar"),
        ("tf.QuantizeAndDequantizeV4", [_TILE, f32(0), f32(1)], {"num_bits": 62}, "num_bits must be from 1 to 61"),
        ("tf.QuantizeAndDequantizeV4", [_TILE, f32(0), f32(1)], {"axis": 2}, "axis must be -1 or a dimension"),
        ("tf.SpaceToDepth", [np.ones((1, 3, 2, 1), f32)], {"block_size": 2}, "do not divide"),
    ],
)
@pytest.mark.parametrize("run", [on_host, on_device])
def test_what_tensorflow_refuses_is_refused(run, name, operands, attributes, problem):
    with pytest.raises(InvalidArgumentError, match=problem):
        run(name, *operands, **attributes)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (np.uint8, [0, 255, 212, 0, 0, 0, 0, 255]),
        (np.uint32, [0, 2**32 - 1, 2**32 - 300, 2**33 - 5_000_000_000, 0, 0, 0, 2**32 - 1]),
        (np.uint64, [0, 2**64 - 1, 2**64 - 300, 2**64 - 5_000_000_000, 2**63, 0, 0, 2**64 - 1]),
    ],
)
def test_a_negative_float_wraps_around_on_the_device_as_under_jit_compile(dtype, expected):
    x = f32([-0.5, -1, -300.5, -5e9, -1e20, -np.inf, np.nan, 1e20])
    assert on_device("tf.Cast", x, results=[dtype])[0].tolist() == expected


def test_a_sequence_that_is_too_long_reads_its_last_element_on_the_device():
    (reversed_,) = on_device("tf.ReverseSequence", f32([[1, 2, 3]]), np.int32([4]), seq_dim=1)
    assert reversed_.tolist() == [[3, 3, 2]]


def test_without_singular_vectors_their_results_are_empty():
    values, left, right = on_device("tf.Svd", f32([[0, 2], [-3, 0]]), results=[f32] * 3, compute_uv=False)
    assert (values.tolist(), left.shape, right.shape) == ([3, 2], (0,), (0,))


@pytest.mark.parametrize(("limit", "expected"), [(9, [3, 0, 2]), (2, [3, 0])])
def test_boxes_are_chosen_on_the_device_up_to_a_limit_that_comes_at_run_time(limit, expected):
    text = """
        func.func @main(%boxes: tensor<4x4xf32>, %scores: tensor<4xf32>, %limit: tensor<i32>) -> tensor<?xi32>
            attributes {tf._XlaMustCompile = true} {
          %half = "tf.Const"() {value = dense<0.5> : tensor<f32>} : () -> tensor<f32>
          %0 = "tf.NonMaxSuppressionV3"(%boxes, %scores, %limit, %half, %half)
            : (tensor<4x4xf32>, tensor<4xf32>, tensor<i32>, tensor<f32>, tensor<f32>) -> tensor<?xi32>
          return %0 : tensor<?xi32>
        }"""
    boxes = f32([[0, 0, 4, 4], [0, 0, 4, 3], [0, 3, 4, 7], [9, 9, 8, 8]])
    trace = wb.trace(wb.parse(text), inputs=[boxes, f32([3, 2, 1, 4]), np.int32(limit)])
    assert trace.run().outputs[0].tolist() == expected
    assert trace.why("tf.NonMaxSuppressionV3").side == "device"


def test_a_truncated_normal_without_a_lower_bound_is_finite_at_a_uniform_sample_of_zero():
    assert -6 < jax.jit(_normal_quantile)(f32(0), f32(-np.inf), f32(1)) < -5
