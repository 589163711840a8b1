"""`check` tells rounding from faults, whatever the type and the size of the values."""

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.debug import planted
from tests.small_programs import chain
from workbench.debug.comparing import Spread
from workbench.debug.perturbing import Perturbation
from workbench.dialects import tf
from workbench.ir import Builder
from workbench.ops.handles import TensorList
from workbench.passes import pattern

SOFTMAX = """
!v = tensor<2x1000xELEMENT>
func.func @main(%x: !v) -> !v {
  %0 = "tf.Abs"(%x) : (!v) -> !v
  %1 = "tf.Softmax"(%0) : (!v) -> !v
  return %1 : !v
}"""

# The difference is nothing but the rounding error of the quotient, and the sign makes a whole number of that.
MAGNIFIER = """
!v = tensor<64xf32>
func.func @main(%x: !v) -> !v {
  %seven = "tf.Const"() {value = dense<7.0> : tensor<f32>} : () -> tensor<f32>
  %0 = "tf.RealDiv"(%x, %seven) : (!v, tensor<f32>) -> !v
  %1 = "tf.Mul"(%0, %seven) : (!v, tensor<f32>) -> !v
  %2 = "tf.Sub"(%1, %x) : (!v, !v) -> !v
  %3 = "tf.Sign"(%2) : (!v) -> !v
  return %3 : !v
}"""

UPDATE = """
!v = tensor<64xf32>
func.func @main(%step: !v, %w: tensor<!tf_type.resource<!v>>) {
  "tf.AssignSubVariableOp"(%w, %step) : (tensor<!tf_type.resource<!v>>, !v) -> ()
  return
}"""

X = np.random.default_rng(0).standard_normal(64).astype(np.float32)


def reciprocal_times(factor):
    @pattern("tf.RealDiv")
    def multiply_by_reciprocal(op):
        builder = Builder.before(op)
        reciprocal = tf.constant(builder, np.float32(factor / 7))
        op.replace_with(builder.op("tf.Mul", [op.operands[0], reciprocal], op.result_types))

    return multiply_by_reciprocal


def edited(trace, old, new, stage="first"):
    return trace.edit(stage, str(trace[stage]).replace(old, new))


@pytest.mark.parametrize("element", ["bf16", "f16", "f32", "f64"])
def test_a_fault_in_small_values_is_found_and_their_rounding_is_not(element):
    trace = wb.trace(wb.parse(SOFTMAX.replace("ELEMENT", element)))
    assert trace.check().ok
    divergence = edited(trace, "tf.Abs", "tf.Neg").check().first_divergence
    assert (divergence.name, divergence.op.name) == ("edit", "tf.Neg")


def test_a_pass_may_round_otherwise_however_much_that_is_magnified():
    trace = wb.trace(wb.parse(MAGNIFIER), [reciprocal_times(1)], inputs=[X])
    assert np.abs(trace.run().outputs[0] - trace.first.run().outputs[0]).max() >= 1
    assert trace.check().ok


def test_a_fault_is_found_under_the_noise_of_the_whole_program():
    divergence = wb.trace(wb.parse(MAGNIFIER), [reciprocal_times(1.00001)], inputs=[X]).check().first_divergence
    assert divergence.op.name == "tf.Mul"
    assert 20 < divergence.op_mismatch.times_noise < 200
    assert "times its rounding noise" in repr(divergence)


def test_a_result_that_is_mostly_noise_is_named():
    report = wb.trace(wb.parse(MAGNIFIER), [reciprocal_times(1)], inputs=[X]).check()
    assert report.noise["output 0"] > 1 / 3
    assert "could hide a fault of the compiled program in output 0" in repr(report)


def test_a_small_update_in_the_wrong_direction_is_found():
    trace = wb.trace(wb.parse(UPDATE), inputs=[X * 2e-6, X[::-1]])
    assert trace.check().ok
    assert edited(trace, "AssignSub", "AssignAdd").check().first_divergence.name == "edit"


def test_given_bounds_replace_the_noise():
    module = wb.parse(MAGNIFIER.replace("return %3", "return %0"))
    trace = wb.trace(module, [reciprocal_times(1.001)], inputs=[X])
    assert trace.check(rtol=2e-3).ok
    assert trace.check(rtol=5e-4, atol=0).first_divergence.op.name == "tf.Mul"
    assert not wb.trace(module, [reciprocal_times(1)], inputs=[X]).check(rtol=0, atol=0).ok


@pytest.mark.parametrize("after", ["first", "cse", "tf-device-cluster-outlining"])
def test_bisection_blames_what_running_every_stage_blames(after):
    trace = wb.trace(wb.parse(chain(5))).insert(planted.SwapOperands, after=after)
    bisected, scanned = (trace.check(every_stage=each).first_divergence for each in (False, True))
    assert bisected.stage is scanned.stage is trace["swap-operands"]
    assert bisected.op.name == "tf.Sub"


def test_a_stage_that_was_not_run_is_not_said_to_agree():
    trace = wb.trace(wb.parse(chain(5)))
    quick, full = trace.check(every_stage=False), trace.check(every_stage=True)
    assert quick.ok and "xla-legalize-tf" in {stage.name for stage in quick.agreeing}
    assert len(quick.agreeing) < len(full.agreeing) and not full.skipped
    assert sorted(map(id, [*quick.agreeing, *quick.skipped])) == sorted(map(id, full.agreeing))
    assert f"not run: {len(quick.skipped)} stages" in repr(quick)


def test_huge_elements_excuse_nothing_in_small_ones():
    expected = np.float32([1e9, 1e-3, 2e-3])
    spread = Spread(expected)
    spread.add(expected * np.float32(1 + 1e-6))
    assert spread.mismatch("x", expected * np.float32(1 - 2e-6)) is None
    assert spread.mismatch("x", np.float32([1e9, 1e-3, 3e-3])).position == (2,)


def test_only_an_overflow_that_rounding_can_cause_is_excused():
    spread = Spread(np.float16([65000, 1]))
    assert spread.mismatch("x", np.float16([np.inf, 1]))
    spread.add(np.float16([np.inf, 1]))
    assert spread.mismatch("x", np.float16([np.inf, 1])) is None
    assert spread.mismatch("x", np.float16([np.inf, np.nan]))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32, np.float64, np.complex64])
def test_perturbing_moves_values_a_little_and_keeps_ties_and_limits(dtype):
    limits = ml_dtypes.finfo(dtype)
    values = np.array([0.3, 0.3, 0, limits.min, limits.max], dtype)
    op = next(wb.parse(chain(1)).walk("tf.Sub"))
    for seed in range(8):
        [moved] = Perturbation(seed).evaluate(op, [values, values], lambda operands: [values])
        assert moved.dtype == dtype and np.isfinite(moved).all()
        assert moved[0] == moved[1] != values[0] and moved[2] == 0
        assert abs(complex(moved[0]) / complex(values[0]) - 1) < 3 * float(limits.eps)


def test_a_sum_of_tensor_lists_as_in_the_gradient_of_a_loop_is_left_as_it_is():
    op = next(wb.parse(chain(1, "tf.AddN")).walk("tf.AddN"))
    items = TensorList((np.float32([0.3]),), np.dtype(np.float32), (1,))
    assert Perturbation(0).evaluate(op, [items, items], lambda operands: operands[:1]) == [items]
