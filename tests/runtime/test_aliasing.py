"""Nothing that a run keeps shares memory with an array that its caller can write into."""

import numpy as np
import pytest

import workbench as wb
from tests.runtime.building import f32, module
from workbench.kernels import Variable
from workbench.runtime import Runner

STORE = """func.func @main(%x: $T, %v: tensor<!tf_type.resource<$T>>) -> ($T, $T) {
  %old = "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource<$T>>) -> $T
  %change = "tf.Sub"(%x, %old) : ($T, $T) -> $T
  "tf.AssignVariableOp"(%v, %x) : (tensor<!tf_type.resource<$T>>, $T) -> ()
  return %change, %x : $T, $T
}"""


@pytest.fixture(scope="module", params=["first", "last"])
def runner(request):
    return Runner(wb.trace(module(STORE))[request.param].module)


def aligned_zeros():
    """XLA's CPU client uses such an array in place."""
    memory = np.zeros(32, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:2]


@pytest.mark.parametrize("passed", [lambda x: x, lambda x: np.broadcast_to(x, 2), memoryview])
def test_a_batch_can_be_reused(runner, passed):
    batch, held, results = aligned_zeros(), Variable(f32(0, 0)), []
    for value in (1, 2, 3):
        batch[:] = value
        results.append(runner.run([passed(batch), held]))
    batch[:] = -1
    assert [result.outputs[0][0] for result in results] == [1, 1, 1]
    assert [result.outputs[1][0] for result in results] == [1, 2, 3]
    assert [result.variables[1][0] for result in results] == [1, 2, 3]


def test_results_can_be_edited(runner):
    batch, held = f32(1, 2), Variable(f32(0, 0))
    result = runner.run([batch, held])
    result.outputs[1][:] = 7
    assert result.variables[1].tolist() == [1, 2]
    result.variables[1][:] = 8
    assert batch.tolist() == held.value.tolist() == [1, 2]


def test_a_variable_keeps_what_it_was_given():
    array = f32(1, 2)
    made, assigned = Variable(array), Variable()
    assigned.value = np.broadcast_to(array, 2)
    array[:] = 0
    assert made.value.tolist() == assigned.value.tolist() == [1, 2]
    with pytest.raises(ValueError, match="read-only"):
        made.value[:] = 0


def test_observed_values_stay_and_cannot_be_changed():
    batch, seen = f32(1, 2), []
    text = """func.func @main(%x: $T) -> $T {
      %0 = "tf.Identity"(%x) : ($T) -> $T
      return %0 : $T
    }"""
    Runner(module(text)).run([batch], observer=lambda op, replica, values: seen.extend(values))
    batch[:] = 0
    assert [(value.tolist(), value.flags.writeable) for value in seen] == [([1, 2], False)]


def test_a_trace_keeps_the_inputs_that_it_was_given():
    batch = f32(1, 2)
    trace = wb.trace(module(STORE), [], inputs=[batch, f32(0, 0)])
    other = trace.with_inputs([batch, batch])
    batch[:] = 5
    assert trace.run().outputs[0].tolist() == other.run().outputs[1].tolist() == [1, 2]
