"""A program without annotations that runs at its first stage runs at its last, and gives the same.

Set WORKBENCH_TEST_SEEDS to try more programs.
"""

import os

import numpy as np
import pytest

import workbench as wb

tf = pytest.importorskip("tensorflow")

from tests.generated_functions import SIZE, Function  # noqa: E402

SEEDS = range(int(os.environ.get("WORKBENCH_TEST_SEEDS", "8")))
X = np.float32([0.3, -0.8, 0.5, 1.1])


def assert_runs_to_the_end(trace, *inputs):
    for expected, actual in zip(trace.first.run(*inputs).outputs, trace.run(*inputs).outputs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_what_the_policy_places_compiles(seed):
    function = Function(seed)
    print(*function.kinds, sep="\n")
    signature = [tf.TensorSpec([SIZE]), tf.TensorSpec([], tf.int32)]
    trace = wb.trace(wb.load(tf.function(function.call, signature, autograph=False), X, np.int32(1)))
    for count in 0, 2:
        assert_runs_to_the_end(trace, X, np.int32(count))


def is_on_device(trace, name):
    return [bool(op.enclosing("tf_device.cluster")) for op in trace["workbench-place-by-policy"].module.walk(name)]


def test_the_gradient_of_a_cond_whose_branches_keep_different_shapes_is_compiled():
    def gradient(x, which):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.cond(which, lambda: tf.reduce_sum(tf.sin(x[:, None] * x)), lambda: tf.reduce_sum(tf.sin(x * x)))
        return tape.gradient(y, x)

    trace = wb.trace(wb.load(gradient, X, np.True_))
    assert is_on_device(trace, "tf.IfRegion") == [True, True]
    for which in np.True_, np.False_:
        np.testing.assert_allclose(trace.run(X, which).outputs[0], gradient(tf.constant(X), which), atol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "reason"), [(None, "depends on a tensor<?xf32>"), ([X, False], "would not compile")]
)
def test_a_branch_that_is_invalid_where_it_is_not_taken_stays_on_the_host(inputs, reason):
    signature = [tf.TensorSpec([None]), tf.TensorSpec([], tf.bool)]
    function = tf.function(lambda x, is_long: tf.cond(is_long, lambda: x[9], lambda: tf.reduce_sum(x)), signature)
    trace = wb.trace(wb.load(function), inputs=inputs)
    assert trace.run(X, np.False_).outputs[0] == pytest.approx(X.sum())
    [branch] = trace["workbench-place-by-policy"].ops("tf.IfRegion")
    assert reason in str(trace.why(branch))


@pytest.mark.parametrize("inputs", [None, [X]])
def test_a_variable_may_change_its_shape(inputs):
    variable = tf.Variable([100.0], shape=[None])

    def replace(x):
        before = tf.reduce_sum(variable)
        variable.assign(tf.sin(x))
        return before + tf.cast(tf.size(variable), tf.float32)

    assert wb.trace(wb.load(replace, X), inputs=inputs).run().outputs[0] == 100 + SIZE
