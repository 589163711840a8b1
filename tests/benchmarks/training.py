"""A warm train step of a perceptron on the CPU: ours, `jax.jit`'s, and TensorFlow's with XLA."""

from itertools import pairwise
from statistics import median
from types import SimpleNamespace

import numpy as np

import workbench as wb
from tests.benchmarks.measuring import Row, timings
from workbench.ops.handles import Variable

_BATCH, _WIDTHS, _RATE = 256, (512, 1024, 1024, 16), 0.01


def _loss(library, weights, x, y):
    for matrix in weights[:-1]:
        x = library.tanh(x @ matrix)
    return library.mean(library.square(x @ weights[-1] - y))


def _jax_step(weights, x, y):
    import jax

    @jax.jit
    def update(weights, x, y):
        loss, gradients = jax.value_and_grad(lambda weights: _loss(jax.numpy, weights, x, y))(weights)
        return loss, [matrix - _RATE * gradient for matrix, gradient in zip(weights, gradients, strict=True)]

    def step():
        nonlocal weights
        loss, weights = update(weights, x, y)
        return float(loss)

    return step


def _tensorflow_update(weights):
    import tensorflow as tf

    variables = [tf.Variable(matrix) for matrix in weights]
    library = SimpleNamespace(tanh=tf.tanh, mean=tf.reduce_mean, square=tf.square)

    def update(x, y):
        with tf.GradientTape() as tape:
            loss = _loss(library, variables, x, y)
        for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
            variable.assign_sub(_RATE * gradient)
        return loss

    return update


def _tensorflow_step(weights, x, y):
    import tensorflow as tf

    update = tf.function(_tensorflow_update(weights), jit_compile=True)
    return lambda: float(update(x, y))


def _our_step(weights, x, y):
    trace = wb.trace(wb.load(_tensorflow_update(weights), x, y))
    inputs = [x, y, *map(Variable, trace.first.source.sample.inputs[2:])]

    def step():
        result = trace.run(*inputs, device="cpu")
        assert result.devices != ("host",), "the step was not compiled"
        return float(result.outputs[0])

    return step


def _strategy_step(strategy, weights, x, y):
    import tensorflow as tf

    with strategy.scope():
        update = _tensorflow_update(weights)

    @tf.function
    def train(x, y):
        return strategy.run(update, args=(x, y))

    return lambda: float(train(x, y))


def _problem():
    rng = np.random.default_rng(0)
    weights = [rng.standard_normal(shape, np.float32) / 32 for shape in pairwise(_WIDTHS)]
    return weights, *(rng.standard_normal((_BATCH, width), np.float32) for width in (_WIDTHS[0], _WIDTHS[-1]))


def _milliseconds(steps):
    """The median time of each step. All must compute the losses that the second does."""
    losses = np.array([[step() for step in steps] for _ in range(3)])
    np.testing.assert_allclose(losses, losses[:, [1] * len(steps)], rtol=1e-3)
    return [1e3 * median(seconds) for seconds in timings(steps, rounds=100, collects=False)]


def virtual_tpu_step():
    import tensorflow as tf

    weights, *batch = _problem()
    x, y = map(tf.constant, batch)
    peer = _tensorflow_step(weights, x, y)  # Made outside, so that the virtual TPU does not watch its variables.
    with wb.virtual_tpu(cores=1, device="cpu") as tpu:
        ours, tensorflow = _milliseconds([_strategy_step(tpu.strategy, weights, x, y), peer])
    assert tpu.devices == ("1 CPU device",), "the step was not compiled"
    yield Row("A warm `TPUStrategy` step on a virtual TPU, beside `jit_compile=True`", ours, tensorflow, "ms", 1.25)


def warm_step():
    ours, jax, tensorflow = _milliseconds([make(*_problem()) for make in (_our_step, _jax_step, _tensorflow_step)])
    yield Row("A warm train step on the CPU, beside `jax.jit`", ours, jax, "ms", 1.15)
    yield Row("The same, beside `tf.function(jit_compile=True)`", ours, tensorflow, "ms", None)
