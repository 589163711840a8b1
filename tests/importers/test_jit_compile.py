"""A function with `jit_compile=True` is one device program, as in TensorFlow."""

import numpy as np
import pytest

import workbench as wb

tf = pytest.importorskip("tensorflow")

X = np.float32([[1, 2], [3, 4]]) / 4


def checked_steps(x):
    for _ in tf.range(3):
        tf.debugging.assert_less(tf.reduce_sum(x), 0.0)
        x = tf.debugging.check_numerics(tf.tanh(x @ x), "x")
    return x


def pinned_to_the_cpu(x):
    with tf.device("/CPU:0"):
        y = tf.exp(tf.sin(x))
    return tf.tanh(y) * tf.cos(x)


@pytest.mark.parametrize(
    "program",
    [
        tf.function(checked_steps, jit_compile=True),
        tf.function(pinned_to_the_cpu, jit_compile=True),
        tf.function(lambda x, inner=tf.function(checked_steps, jit_compile=True): inner(x) + 1),  # noqa: B008
    ],
    ids=["checks", "device", "nested"],
)
def test_one_program(program):
    trace = wb.trace(wb.load(program, X))
    assert len(trace.programs) == 1 and all(
        trace.why(op).side == "device" for op in trace.first.ops("tf.Tanh", "tf.Exp")
    )
    np.testing.assert_allclose(trace.run().outputs[0], program(X), rtol=1e-5)
    assert trace.check().ok


def test_an_assertion_counts_wherever_tensorflow_would_not_compile_it():
    steps = tf.function(checked_steps)
    compiled = tf.function(lambda x: steps(x), jit_compile=True)
    with pytest.raises(wb.WorkbenchError, match="assertion failed"):
        wb.trace(wb.load(lambda x: compiled(x) + steps(x), X)).run()
