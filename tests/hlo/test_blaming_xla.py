import jax
import jax.numpy as jnp
import numpy as np
import pytest

import workbench as wb
from tests.hlo.test_reading import entry
from tests.hlo.test_xla_stages import traced
from workbench.dialects.hlo import instruction_name

BIG = np.float32([95, 1])

TENSORFLOW = """
func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = "tf.Exp"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = "tf.Log"(%0) : (tensor<2xf32>) -> tensor<2xf32> loc("log"("model.py":7:1))
  %2 = "tf.Sin"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %1, %2 : tensor<2xf32>, tensor<2xf32>
}
"""


def loses_an_overflow(x):
    return jnp.log(jnp.exp(x)) + jnp.sin(x / 3)


def test_check_names_the_pass_and_the_instruction():
    trace = wb.trace(wb.parse(TENSORFLOW), inputs=[BIG])
    report = trace.check()
    divergence = report.first_divergence
    assert (divergence.name, divergence.op.name) == ("algsimp", "hlo.log") and divergence.stage in trace.all_stages
    assert (divergence.op_mismatch.expected[0], divergence.op_mismatch.actual[0]) == (np.inf, 95)
    assert "model.py:7" in repr(report) and "--xla_disable_hlo_passes=algsimp, the program agrees" in repr(report)


def test_the_input_is_not_blamed_where_jax_itself_has_the_fault():
    report = wb.trace(wb.load(jax.jit(loses_an_overflow), BIG)).check()
    assert [divergence.name for divergence in report.divergences] == ["algsimp"]
    assert "JAX gives the same values as the compiled program" in report.notes


def test_a_sound_program_is_not_compiled_for_its_passes():
    trace = wb.trace(wb.parse(TENSORFLOW), inputs=[BIG / 10])
    assert trace.check().ok and not trace.programs[0].xla_stages


def test_an_instruction_in_a_loop_is_named():
    trace = traced(lambda x, n: jax.lax.fori_loop(0, n, lambda _, v: loses_an_overflow(v), x), BIG, np.int32(1))
    divergence = trace.check().first_divergence
    assert (divergence.name, divergence.op.name) == ("algsimp", "hlo.log")


def test_hlo_is_checked_against_what_xla_makes_of_it_and_reduced():
    trace = wb.trace(wb.parse(jax.jit(loses_an_overflow).lower(BIG).as_text("hlo")), inputs=[BIG])
    assert trace.check().first_divergence.name == "algsimp"
    small = trace.reduce().module
    assert [op.name for op in small.walk() if op.results] == ["hlo.exponential", "hlo.log"]


def test_a_random_program_is_compiled_without_each_pass_in_turn():
    draw = """%shape = "tf.Const"() {value = dense<2> : tensor<1xi32>} : () -> tensor<1xi32>
      %2 = "tf.RandomUniform"(%shape) {seed = 0 : i64, seed2 = 0 : i64} : (tensor<1xi32>) -> tensor<2xf32>
      %3 = "tf.Sin\""""
    report = wb.trace(wb.parse(TENSORFLOW.replace('%2 = "tf.Sin"', draw)), inputs=[BIG]).check()
    assert report.first_divergence.name == "algsimp" and "other random samples" in repr(report)


def test_a_difference_in_generated_code_goes_to_the_pass_that_allows_it():
    x = np.float32([1 + 2**-12])
    trace = traced(lambda x, y: x * x - y, x, x * x)
    if trace.run().outputs[0] == 0:
        pytest.skip("this CPU has no fused multiply-add")
    divergence = trace.check(rtol=0, atol=0).first_divergence
    assert (divergence.name, divergence.only_once_compiled) == ("fusion", True)


def test_in_a_dump_a_stage_that_cannot_run_is_passed_over(tmp_path):
    x = "x = f32[2] parameter(0)"
    files = {
        "before_optimizations": entry(x, "sum = f32[2] add(x, x)", "y = f32[2] negate(sum)"),
        "0000.all.after_fold.before_next": entry(x, "c = f32[2] constant({...})", "y = f32[2] multiply(x, c)"),
        "0001.all.after_mend.before_next": entry(x, "sum.1 = f32[2] add(x, x)", "y = f32[2] negate(sum.1)"),
        "0002.all.after_break.before_end": entry(x, "square = f32[2] multiply(x, x)", "y = f32[2] negate(square)"),
    }
    for name, text in files.items():
        (tmp_path / f"module_0001.f.{name}.txt").write_text(text)
    report = wb.load(tmp_path, BIG).check()
    assert (report.first_divergence.name, instruction_name(report.first_divergence.op)) == ("break", "sum.1")
    assert [stage.name for stage in report.agreeing] == ["input", "mend"] and "fold could not be run" in repr(report)
