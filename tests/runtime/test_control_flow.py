import _thread
import threading

import pytest

from tests.runtime.building import module, outputs, run
from workbench.ir import WorkbenchError
from workbench.runtime import Runner

BRANCHES = """
func.func private @negate(%x: $F) -> $F {
  %0 = "tf.Neg"(%x) : ($F) -> $F
  return %0 : $F
}
func.func private @square(%x: $F) -> $F {
  %0 = "tf.Square"(%x) : ($F) -> $F
  return %0 : $F
}"""


def main(body, predicate="$I"):
    return f"func.func @main(%p: {predicate}, %x: $F) -> $F {{\n{body}\nreturn %y : $F\n}}{BRANCHES}"


@pytest.mark.parametrize(
    ("type_", "predicate", "expected"),
    [("$I", 7, -3), ("$I", 0, 9), ("$S", "", 9), ("$S", "no", -3), ("$D", [0.0], -3), ("$D", [], 9)],
)
def test_if_takes_any_tensor_as_its_predicate(type_, predicate, expected):
    body = f'%y = "tf.If"(%p, %x) {{then_branch = @negate, else_branch = @square, is_stateless = true}} : ({type_}, $F) -> $F'
    assert outputs(main(body, type_), predicate, 3.0) == [expected]


@pytest.mark.parametrize(("index", "expected"), [(0, -3), (1, 9), (-2, 9), (5, 9)])
def test_an_index_out_of_range_takes_the_last_case(index, expected):
    body = '%y = "tf.Case"(%p, %x) {branches = [@negate, @square], is_stateless = true} : ($I, $F) -> $F'
    assert outputs(main(body), index, 3.0) == [expected]


LOOP = """%one = "tf.Const"() {value = dense<1> : $I} : () -> $I
  %n, %y = "tf.WhileRegion"(%p, %x) ({
  ^bb0(%i: $I, %a: $F):
    %more = "tf.GreaterEqual"(%i, %one) : ($I, $I) -> $B
    "tf.Yield"(%more) : ($B) -> ()
  }, {
  ^bb0(%i: $I, %a: $F):
    %j = "tf.Sub"(%i, %one) : ($I, $I) -> $I
    %b = "tf.AddV2"(%a, %x) : ($F, $F) -> $F
    "tf.Yield"(%j, %b) : ($I, $F) -> ()
  }) {is_stateless = true} : ($I, $F) -> ($I, $F)"""


@pytest.mark.parametrize(("count", "expected"), [(0, 3), (4, 15)])
def test_a_region_loop_keeps_what_it_captures(count, expected):
    assert outputs(main(LOOP), count, 3.0) == [expected]


def test_an_endless_loop_can_be_interrupted_and_the_runner_used_again():
    runner, timer = Runner(module(main(LOOP))), threading.Timer(0.05, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        runner.run([2**31 - 1, 1.0])
    assert runner.run([1, 1.0]).outputs == [2]


def test_xla_launch_runs_its_function():
    body = '%y = "tf.XlaLaunch"(%x) {function = @square, operandSegmentSizes = array<i32: 0, 1, 0>} : ($F) -> $F'
    assert outputs(main(body), 0, 3.0) == [9]


def test_endless_recursion_is_an_error():
    with pytest.raises(WorkbenchError, match="nest too deeply"):
        run(main("%y = func.call @main(%p, %x) : ($I, $F) -> $F"), 0, 3.0)


def test_unsupported_ops_are_reported_together_before_anything_runs():
    body = """%a = "tf.Alpha"(%x) : ($F) -> $F
      %b = "tf.Alpha"(%a) : ($F) -> $F
      %y = "tf.Beta"(%b) : ($F) -> $F"""
    with pytest.raises(WorkbenchError, match=r"(?s)tf.Alpha, tf.Beta.*2 times"):
        Runner(module(main(body)))
