"""Denormals, long reductions, and the widths of what a device computes."""

import numpy as np
import pytest

import workbench as wb
from tests.ops.single_ops import legalized, make_op, on_device, on_host, type_for, wide_ops
from tests.ops.table import bf16, c64, f16, f32, f64, i8, i16, i32, ints, u8
from workbench import protos
from workbench.ops.evaluate import evaluate
from workbench.ops.handles import Reference
from workbench.ops.infer import fold
from workbench.xla import choose_devices
from workbench.xla.executable import Executable

DENORMAL = np.float32(1e-40)


def op_on(name, *operands, results=None, **attributes):
    return make_op(name, list(map(type_for, operands)), results or [operands[0].dtype], attributes)


@pytest.mark.parametrize(("dtype", "exponent"), [(bf16, -90), (f32, -95), (f64, -720)], ids=str)
def test_folding_flushes_a_denormal_result(dtype, exponent):
    x = np.array(exponent, dtype)
    assert fold(op_on("tf.Exp", x), {0: x})[0].tobytes() == bytes(dtype.itemsize)


def test_float16_keeps_its_denormals():
    assert on_host("tf.Mul", np.array(2**-14, f16), np.array(0.25, f16))[0] == 2**-16


def test_a_denormal_operand_counts_as_zero_but_moves_unchanged():
    x = np.full(3, DENORMAL)
    assert on_host("tf.Mul", x, np.float32(1e30))[0].tolist() == [0] * 3
    assert on_host("tf.Log", x)[0].tolist() == [-np.inf] * 3
    assert on_host("tf.AddV2", x.astype(c64), np.complex64(0))[0].tolist() == [0] * 3
    assert on_host("tf.GatherV2", x, ints(2, 0, 1), np.int32(0))[0].tobytes() == x.tobytes()


@pytest.mark.parametrize("name", ["tf.AssignAdd", "tf.AssignSub"])
def test_a_reference_variable_is_updated_with_flushing(name):
    variable = Reference(np.asarray(DENORMAL))
    evaluate(op_on(name, DENORMAL, np.float32(0)), [variable, np.float32(0)])
    assert variable.value.tobytes() == bytes(4)


def test_a_product_that_takes_several_threads_is_flushed():
    small, ones = np.full((400, 400), 1e-22, f32), np.ones((400, 400), f32)
    assert not on_host("tf.MatMul", small, small)[0].any()
    assert not on_host("tf.MatMul", ones * DENORMAL, ones)[0].any()


def test_the_callers_arithmetic_keeps_denormals_even_after_an_error():
    with pytest.raises(wb.WorkbenchError, match="division by zero"):
        on_host("tf.Div", ints(1), ints(0))
    assert (DENORMAL * np.float32(2)).view(i32) == 2 * DENORMAL.view(i32)


@pytest.mark.parametrize(("combiner", "start"), [("maximum", "0xFF800000"), ("minimum", "0x7F800000")])
def test_a_long_reduce_keeps_its_nan(combiner, start):
    module = wb.parse(f"""func.func @main(%x: tensor<5000xf32>) -> tensor<f32> {{
      %start = stablehlo.constant dense<{start}> : tensor<f32>
      %0 = stablehlo.reduce(%x init: %start) applies stablehlo.{combiner} across dimensions = [0]
        : (tensor<5000xf32>, tensor<f32>) -> tensor<f32>
      return %0 : tensor<f32>
    }}""")
    x = np.float32([1, np.nan, *[1] * 4998])
    assert np.isnan(Executable(module, choose_devices(1, "cpu")).run([[x]])[0][0])


@pytest.mark.parametrize("run", [on_host, on_device])
@pytest.mark.parametrize("name", ["tf.MatrixSolveLs", "tf.Svd"])
def test_a_matrix_with_an_infinity_gives_nan_and_does_not_hang(run, name):
    x = np.float32([[np.inf, 1, 2], [3, 4, 5], [6, 7, 9]])
    if name == "tf.Svd":
        assert np.isnan(run(name, x, results=[f32] * 3)[0]).all()
    else:
        assert np.isnan(run(name, x, np.ones((3, 1), f32), np.float64(0), fast=False)[0]).all()


def test_a_histogram_refuses_nan():
    with pytest.raises(wb.WorkbenchError, match="must not be NaN"):
        on_host("tf.HistogramFixedWidth", np.float32([np.nan]), np.float32([0, 1]), np.int32(2), results=[i32])


@pytest.mark.parametrize(("dtype", "result"), [(i8, i32), (i8, i8), (u8, i32), (i16, i16)], ids=str)
@pytest.mark.parametrize("name", ["tf.XlaDotV2", "tf.BatchMatMulV3"])
def test_a_gpu_multiplies_narrow_integers_in_32_bits(name, dtype, result):
    x = np.array([[100, -7], [3, 127]]).astype(dtype)
    numbers = type(protos.HloInstructionProto().dot_dimension_numbers)(
        lhs_contracting_dimensions=[1], rhs_contracting_dimensions=[0]
    )
    attributes = {"dimension_numbers": numbers.SerializeToString(), "precision_config": ""} if "Xla" in name else {}
    main = legalized(op_on(name, x, x, results=[result], **attributes), [x, x], "gpu")
    (dot,) = main.walk("stablehlo.dot_general")
    assert [type_.dtype for type_ in dot.operand_types] == [i32, i32]
    (product,) = Executable(main.parent, choose_devices(1, "cpu")).run([[x, x]])[0]
    np.testing.assert_array_equal(product, (x.astype(i32) @ x).astype(result), strict=True)


@pytest.mark.parametrize(("name", "results"), [("tf.Svd", 3), ("tf.Qr", 2), ("tf.MatrixDeterminant", 1)])
def test_a_float32_factorization_has_no_64_bit_work_on_a_tpu(name, results):
    x = np.eye(4, dtype=f32)
    assert wide_ops(legalized(op_on(name, x, results=[f32] * results), [x], "tpu")) == []
