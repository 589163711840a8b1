from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from tests.debug import planted
from tests.small_programs import EXPECTED, INPUTS, A, W, chain, step_trace
from workbench.debug import trials
from workbench.debug.comparing import Tolerance, mismatch
from workbench.ir import Sample
from workbench.ops.handles import Variable
from workbench.passes.legalization.xla_legalize_tf import LegalizeTensorFlow
from workbench.runtime.loading import _Code
from workbench.xla import jaxlib

GATHER = """
func.func @main(%x: tensor<3xf32>, %at: tensor<2xi32>) -> tensor<2xf32> {
  %0 = "tf.Gather"(%x, %at) : (tensor<3xf32>, tensor<2xi32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}"""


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
    module = wb.parse(GATHER)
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


def test_the_passes_are_checked_although_the_input_differs_from_its_source():
    module = wb.parse(chain(1))
    module.sample = Sample((A, W), lambda inputs: ([inputs[0] + inputs[1]], {}))
    report = wb.trace(module, [planted.SwapOperands]).check()
    assert [divergence.name for divergence in report.divergences] == ["input", "swap-operands"]
    assert not report.agreeing


def test_a_stage_that_fails_as_the_input_does_is_not_said_to_agree():
    trace = wb.trace(wb.parse(GATHER))
    report = trace.check(np.float32([10, 20, 30]), np.int32([0, 7]))
    assert not report.ok and not report.agreeing


def test_control_edges_may_be_missing_only_until_the_pass_that_adds_them(trace):
    without = trace.remove("tf-executor-update-control-dependencies")
    assert without.check().first_divergence.name == "tf-executor-split-into-island-per-op"


def test_stablehlo_is_compared_with_its_ops_one_by_one():
    module = wb.parse("""
    func.func @main(%x: tensor<f32>) -> tensor<f32> {
      %0 = stablehlo.exponential %x : tensor<f32>
      %1 = stablehlo.log %0 : tensor<f32>
      return %1 : tensor<f32>
    }""")
    assert wb.trace(module).check(np.float32(5)).ok
    # XLA takes the logarithm of an exponential for the identity, and so loses the overflow.
    [only] = wb.trace(module).check(np.float32(95)).first_divergence.mismatches
    assert (only.expected, only.actual) == (np.inf, 95)


def test_an_rng_op_of_stablehlo_draws_alike_op_by_op_and_compiled():
    module = wb.parse("""
    func.func @main(%low: tensor<f32>, %high: tensor<f32>) -> tensor<4xf32> {
      %shape = stablehlo.constant dense<4> : tensor<1xi64>
      %0 = stablehlo.rng %low, %high, %shape, distribution = UNIFORM
          : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<4xf32>
      return %0 : tensor<4xf32>
    }""")
    report = wb.trace(module).check(np.float32(1), np.float32(3))
    assert report.ok and not report.is_repeatable


def test_a_program_that_cannot_be_legalized_is_not_ok(monkeypatch):
    def refuse(self, module):
        raise module.error("cannot be legalized today")

    monkeypatch.setattr(LegalizeTensorFlow, "apply", refuse)
    assert "cannot be legalized today" in wb.trace(wb.parse(chain(5))).check().first_divergence.problem


def test_an_accelerator_multiplies_at_the_highest_precision(monkeypatch):
    compiled = []
    monkeypatch.setattr(trials, "choose_devices", lambda count, kind: SimpleNamespace(kind="gpu"))
    monkeypatch.setattr(_Code, "load", lambda code, *more, load=_Code.load: compiled.append(code) or load(code, *more))
    trace = wb.trace(wb.parse(chain(1, "tf.MatMul").replace("4xf32", "7x7xf32")))
    assert "highest precision" in repr(trace.check(every_stage=False))
    assert ["HIGHEST" in str(code.module) for code in compiled] == [True]
    assert "HIGHEST" not in str(trace["xla-legalize-tf"])


def test_a_check_and_a_run_share_one_compilation(monkeypatch):
    compiled = []
    monkeypatch.setattr(_Code, "load", lambda code, *more, load=_Code.load: compiled.append(code) or load(code, *more))
    ones = np.ones(37, np.float32)
    trace = wb.trace(wb.parse(chain(5).replace("4xf32", "37xf32")), inputs=[ones, ones])
    assert trace.check(every_stage=False).ok
    trace.run()
    assert len(compiled) == 1


def test_a_big_program_is_compiled_in_the_background_while_the_host_stages_run(monkeypatch):
    host_stage_has_run, compile_and_load, run, waits = Event(), jaxlib.compile_and_load, trials.Trials.run, []

    def compile_later(*given, **options):
        waits.append(host_stage_has_run.wait(10))
        return compile_and_load(*given, **options)

    def run_and_tell(self, version, *more):
        if version is not self.first and not version.is_compiled:
            host_stage_has_run.set()
        return run(self, version, *more)

    monkeypatch.setattr("workbench.debug.check.MOST_OPS_FOR_EVERY_STAGE", 0)
    monkeypatch.setattr(jaxlib, "compile_and_load", compile_later)
    monkeypatch.setattr(trials.Trials, "run", run_and_tell)
    ones = np.ones(41, np.float32)
    report = wb.trace(wb.parse(chain(5).replace("4xf32", "41xf32")), inputs=[ones, ones]).check()
    assert report.ok
    assert report.agreeing[-1].name == "xla-legalize-tf"
    assert waits == [True]
