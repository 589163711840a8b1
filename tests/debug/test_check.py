import numpy as np
import pytest

import workbench as wb
from tests.debug import planted
from tests.small_programs import EXPECTED, INPUTS, A, W, chain, step_trace
from workbench.debug.comparing import Tolerance, mismatch
from workbench.ir import Sample
from workbench.ops.handles import Variable
from workbench.passes.legalization.xla_legalize_tf import LegalizeTensorFlow


@pytest.fixture(scope="module")
def trace():
    return step_trace()


def test_a_sound_pipeline_agrees_down_to_hlo(trace):
    report = trace.check()
    assert report.ok, report
    assert {"input", "tf-tpu-rewrite", "xla-legalize-tf", "export-hlo"} <= {stage.name for stage in report.agreeing}
    np.testing.assert_allclose(trace.run().outputs, EXPECTED, atol=1e-5)


@pytest.mark.parametrize(
    ("bug", "after", "first_op"),
    [
        (planted.SwapOperands, "tf-tpu-cluster-formation", "tf.Sub"),
        (planted.DropWrite, "tf-resource-op-lifting", "tf.ReadVariableOp"),
        (planted.DropControlEdge, "tf-executor-update-control-dependencies", "tf.ReadVariableOp"),
        (planted.WrongReplica, "tf-tpu-cluster-formation", "tf.Sub"),
        (planted.SwapBranches, "first", "tf.If"),
        (planted.LossyCast, "tf-device-cluster-outlining", "tf.Tanh"),
        (planted.SplitGroups, "inline", "tf.CrossReplicaSum"),
        (planted.WrongRewrite, "cse", "tf.Sigmoid"),
        (planted.ReadTooEarly, "tf-resource-op-lifting", "tf.ReadVariableOp"),
    ],
)
def test_check_names_the_planted_pass_and_its_first_wrong_op(trace, bug, after, first_op):
    divergence = trace.insert(bug, after=after).check().first_divergence
    assert (divergence.name, divergence.op.name) == (bug.name, first_op)


def test_the_report_gives_the_largest_error_and_both_values(trace):
    divergence = trace.insert(planted.SwapOperands, after="first").check().first_divergence
    assert divergence.op_mismatch.position == (2,)
    assert divergence.op_mismatch.largest_error == pytest.approx(2 * abs(A - W)[2])
    assert 'tf.Sub "error" at model.py:7' in repr(divergence)
    assert "at [2]: 3.095, not -3.095" in repr(divergence)


def test_a_bug_in_legalization_is_found_inside_the_device_program(monkeypatch):
    def swapping(self, module, legalize=LegalizeTensorFlow.apply):
        legalize(self, module)
        for op in module.walk("stablehlo.subtract"):
            op.operands = op.operands[::-1]

    monkeypatch.setattr(LegalizeTensorFlow, "apply", swapping)
    small = wb.trace(wb.parse(chain(5)))
    divergence = small.check().first_divergence
    # Every stage that holds a compile op legalizes when it runs, but the fault is named where it is visible.
    assert (divergence.name, divergence.op.name) == ("xla-legalize-tf", "stablehlo.subtract")


def test_without_inputs_seeded_ones_are_drawn():
    buggy = wb.trace(wb.parse(chain(5)), [planted.SwapOperands])
    assert "seeded" in repr(buggy.check())
    assert repr(buggy.check()) == repr(buggy.check())
    assert not buggy.check().ok


def test_checking_leaves_the_callers_variable_alone(trace):
    variable = Variable(W.copy())
    assert trace.check(*INPUTS[:2], variable, True).ok
    np.testing.assert_array_equal(variable.value, W)


def test_the_source_of_a_program_is_the_baseline():
    module = wb.parse(chain(1))
    module.sample = Sample((A, W), lambda inputs: ([inputs[0] + inputs[1]], {}))
    report = wb.trace(module, []).check()
    assert (report.baseline, report.first_divergence.name) == ("TensorFlow", "input")


def test_every_stage_draws_the_same_samples():
    module = wb.parse("""
    func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
      %shape = "tf.Const"() {value = dense<4> : tensor<1xi32>} : () -> tensor<1xi32>
      %noise = "tf.RandomUniform"(%shape) : (tensor<1xi32>) -> tensor<4xf32>
      %0 = "tf.AddV2"(%x, %noise) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
      %1 = "tf.Sub"(%x, %y) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
      return %0, %1 : tensor<4xf32>, tensor<4xf32>
    }""")
    report = wb.trace(module).check()
    assert report.ok and not report.is_repeatable
    assert "export-hlo" in {stage.name for stage in report.agreeing}
    [only] = wb.trace(module, [planted.SwapOperands]).check().first_divergence.mismatches
    assert only.what == "output 1"


def test_a_device_that_clamps_what_the_host_refuses_is_reported():
    module = wb.parse("""
    func.func @main(%x: tensor<3xf32>, %at: tensor<2xi32>) -> tensor<2xf32> {
      %0 = "tf.Gather"(%x, %at) : (tensor<3xf32>, tensor<2xi32>) -> tensor<2xf32>
      return %0 : tensor<2xf32>
    }""")
    divergence = wb.trace(module).check(np.float32([10, 20, 30]), np.int32([0, 7])).first_divergence
    assert "it gives values, but the input stage fails" in repr(divergence)


def test_wrong_inputs_are_an_error_and_no_divergence(trace):
    with pytest.raises(wb.WorkbenchError, match="takes 4 inputs"):
        trace.check(A)


@pytest.mark.parametrize(
    ("expected", "actual", "agree"),
    [
        (np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf]), True),
        (np.float32([np.nan]), np.float32([1]), False),
        (np.float32([1]), np.float32([1.00001]), True),
        (np.float64([1]), np.float64([1.00001]), False),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
        (np.float32([1]), np.float32([[1]]), False),
        (np.array(b"a", object), np.array(b"b", object), False),
        (np.complex64(1j), np.complex64(-1j), False),
    ],
)
def test_what_counts_as_the_same(expected, actual, agree):
    found = mismatch("x", expected, actual, Tolerance())
    assert (found is None) == agree
    assert agree or str(found).startswith("x ")
