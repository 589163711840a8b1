"""Control flow and lists that XLA compiles are one device program here too, and give TensorFlow's values."""

import numpy as np
import pytest

import workbench as wb
from workbench.ops.containers import ListOp
from workbench.ops.control_flow import Loop
from workbench.ops.stores import StoreOp

tf = pytest.importorskip("tensorflow")

X = np.float32([[1, 2], [3, 4], [5, -6]]) / 10


def repeated(count, step, x, limit):
    return tf.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, step(i, x)), (0, x), maximum_iterations=limit)[1]


def three_loops(x):
    def middle(i, y):
        return repeated(i + 1, lambda j, z: repeated(2 - j, lambda _, w: tf.sin(w) * x + z, z, 2), y, 4)

    return repeated(2, middle, x, 3)


def loop_in_branch_in_loop(x):
    def step(i, y):
        return tf.cond(i > 0, lambda: repeated(i, lambda _, z: tf.sin(z) * x, y, 2), lambda: y * y)

    return repeated(3, step, x, 3)


def nested_maps(x):
    return tf.map_fn(lambda row: tf.map_fn(lambda item: tf.sin(item) * item, row), x)


def split_and_joined(x):
    return tf.sin(tf.TensorArray(tf.float32, 3).split(tf.reshape(x, [6]), [2, 2, 2]).concat())


@pytest.mark.parametrize(
    ("function", "jit_compile"),
    [(three_loops, True), (loop_in_branch_in_loop, False), (nested_maps, False), (split_and_joined, False)],
)
def test_gradient(function, jit_compile):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    trace = wb.trace(wb.load(tf.function(gradient, jit_compile=jit_compile, autograph=False), X))
    assert len(trace.programs) == 1
    assert not [op.name for op in trace.last.module.walk(*Loop.names(), *ListOp.names(), *StoreOp.names())]
    np.testing.assert_allclose(trace.run().outputs[0], gradient(tf.constant(X)), rtol=1e-5)


def test_under_jit_compile_an_argument_may_size_a_list():
    @tf.function(jit_compile=True, autograph=False)
    def padded(x, count):
        return tf.sin(tf.TensorArray(tf.float32, count).scatter([0, 1, 2], x).stack())

    trace = wb.trace(wb.load(padded, X, np.int32(4)))
    assert not any(ListOp.within(trace.last.module))
    for count in 3, 5:
        expected = np.pad(np.sin(X), [(0, count - 3), (0, 0)])
        np.testing.assert_allclose(trace.run(X, np.int32(count)).outputs[0], expected, rtol=1e-6)
