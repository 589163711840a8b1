"""The TensorFlow source of the examples. Their ops point at these lines, so regenerate them after any edit.

Each function takes a random generator and returns an `Example`; its docstring is the example's summary.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.compiler.xla.experimental import xla_sharding

tpu = tf.compat.v1.tpu
Tensor = Any
Random = np.random.Generator


class Example(NamedTuple):
    function: Callable[..., Any]
    arguments: Sequence[Any]
    on_cpu: Callable[..., Any] | None = None
    """The same computation without TPU annotations, which TensorFlow can run anywhere."""


def normal(random: Random, *shape: int, scale: float = 1.0) -> Tensor:
    return np.asarray(scale * random.standard_normal(shape), np.float32)


def perceptron_weights(random: Random) -> list[Tensor]:
    return [normal(random, *shape, scale=0.3) for shape in [(6, 16), (16,), (16, 4), (4,)]]


def perceptron_loss(x: Tensor, labels: Tensor, weights: Sequence[Tensor]) -> Tensor:
    w1, b1, w2, b2 = weights
    hidden = tf.nn.relu(tf.nn.bias_add(x @ w1, b1))
    logits = tf.nn.bias_add(hidden @ w2, b2)
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def data_parallel_sgd(random: Random) -> Example:
    """A perceptron's train step on 4 replicas, which sum their gradients with CrossReplicaSum."""
    weights = [tf.Variable(initial) for initial in perceptron_weights(random)]

    def mean_over_replicas(value: Tensor, dtype: Any = tf.float32) -> Tensor:
        return tf.cast(tf.cast(tpu.cross_replica_sum(value), dtype) / 4.0, tf.float32)

    def step(x: Tensor, labels: Tensor, mean: Callable[..., Tensor]) -> Tensor:
        with tf.GradientTape() as tape:
            loss = perceptron_loss(x, labels, weights)
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(0.1 * mean(gradient), read_value=False)
        return mean(loss, tf.float64)  # This stays a division, where canonicalization makes products of the others.

    def train(x: Tensor, labels: Tensor) -> Tensor:
        return tpu.shard(lambda a, b: step(a, b, mean_over_replicas), [x, labels], 4, outputs_from_all_shards=False)

    batch = [normal(random, 16, 6), random.integers(4, size=16, dtype=np.int32)]
    return Example(train, batch, lambda x, labels: step(x, labels, lambda value, *dtype: value))


def dense(random: Random) -> Example:
    """A dense layer on one core, with host arithmetic before and after it."""

    def layer(x: Tensor, w: Tensor) -> Tensor:
        return tf.nn.relu(x @ w)

    def model(x: Tensor, w: Tensor) -> Tensor:
        scaled = x * 2.0
        (y,) = tpu.rewrite(layer, [scaled, w])
        return y + 1.0

    return Example(model, [normal(random, 4, 6), normal(random, 6, 3)], lambda x, w: layer(x * 2.0, w) + 1.0)


def variables(random: Random) -> Example:
    """One cluster with a variable that it only reads, one that it only writes, and one that it updates."""
    weights, last, total = (tf.Variable(normal(random, *shape, scale=0.3)) for shape in [(4, 4), (2, 4), (4,)])

    def step(x: Tensor) -> Tensor:
        y = x @ weights
        last.assign(y)
        total.assign_add(tf.reduce_sum(y, 0))
        return y * total

    return Example(lambda x: tpu.rewrite(step, [x]), [normal(random, 2, 4)], step)


def two_clusters(random: Random) -> Example:
    """Two TPU computations, with a running sum on the host between them."""

    def encode(x: Tensor, w: Tensor) -> Tensor:
        return tf.tanh(x @ w)

    def classify(hidden: Tensor, w: Tensor) -> Tensor:
        return tf.nn.softmax(hidden @ w)

    def model(x: Tensor, w: Tensor) -> Tensor:
        (hidden,) = tpu.rewrite(encode, [x, w])
        summed = tf.cumsum(hidden)
        return tpu.rewrite(classify, [summed, w])

    arguments = [normal(random, 2, 4), normal(random, 4, 4)]
    return Example(model, arguments, lambda x, w: classify(tf.cumsum(encode(x, w)), w))


def branches(random: Random) -> Example:
    """A conditional and a switch inside a TPU cluster."""

    def step(x: Tensor, choice: Tensor) -> Tensor:
        y = tf.cond(tf.reduce_sum(x) > 0.0, lambda: tf.tanh(x), lambda: -x)
        return tf.switch_case(choice, [lambda: y + x, lambda: y * x, lambda: y])

    return Example(lambda x, choice: tpu.rewrite(step, [x, choice]), [normal(random, 5), np.int32(1)], step)


def outside_compilation(random: Random) -> Example:
    """String ops that are marked to run on the host, between two matrix products on the TPU."""

    def count_digits(hidden: Tensor) -> Tensor:
        text = tf.strings.as_string(tf.cast(hidden * 20.0, tf.int32))
        return tf.cast(tf.strings.length(text), tf.float32)

    def step(x: Tensor, w: Tensor, on_host: Callable[..., Tensor]) -> Tensor:
        hidden = x @ w
        digits = on_host(count_digits, hidden)
        return (hidden + digits) @ w

    def model(x: Tensor, w: Tensor) -> Tensor:
        return tpu.rewrite(lambda a, b: step(a, b, tpu.outside_compilation), [x, w])

    arguments = [normal(random, 2, 4), normal(random, 4, 4)]
    return Example(model, arguments, lambda x, w: step(x, w, lambda function, hidden: function(hidden)))


def soft_placement(random: Random) -> Example:
    """String ops in a TPU cluster with no mark on them: the bridge moves them to the host."""

    def step(x: Tensor) -> Tensor:
        percent = tf.cast(x * 100.0, tf.int32)
        text = tf.strings.as_string(percent)
        return x * tf.strings.to_number(text)

    def model(x: Tensor) -> Tensor:
        previous = tf.config.get_soft_device_placement()
        tf.config.set_soft_device_placement(True)
        outputs = tpu.rewrite(step, [x])
        tf.config.set_soft_device_placement(previous)
        return outputs

    return Example(model, [normal(random, 4)], step)


def spmd_split(random: Random) -> Example:
    """One replica on 2 cores, each of which gets half of the rows."""
    cores = [[x, y, 0, core] for y in range(2) for x in range(2) for core in range(2)]
    topology = tf.tpu.experimental.Topology(mesh_shape=[2, 2, 1, 2], device_coordinates=[cores])
    assignment = tf.tpu.experimental.DeviceAssignment.build(topology, computation_shape=[1, 1, 1, 2], num_replicas=1)

    def step(x: Tensor, w: Tensor) -> Tensor:
        x = xla_sharding.split(x, 0, 2, use_sharding_op=True)
        w = xla_sharding.replicate(w, use_sharding_op=True)
        y = tf.tanh(x @ w)
        return xla_sharding.split(y, 0, 2, use_sharding_op=True)

    def model(x: Tensor, w: Tensor) -> Tensor:
        return tpu.rewrite(step, [x, w], device_assignment=assignment)

    return Example(model, [normal(random, 4, 6), normal(random, 6, 3)], lambda x, w: tf.tanh(x @ w))


def replica_groups(random: Random) -> Example:
    """4 replicas that sum in pairs, and pass their input around a ring."""

    def step(x: Tensor) -> Tensor:
        pair_sum = tpu.cross_replica_sum(x, [[0, 2], [1, 3]])
        neighbour = tf.raw_ops.CollectivePermute(input=x, source_target_pairs=[[0, 1], [1, 2], [2, 3], [3, 0]])
        return pair_sum, neighbour

    def model(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
        return tpu.replicate(step, [[a], [b], [c], [d]])

    def on_cpu(*inputs: Tensor) -> Tensor:
        return [(inputs[replica] + inputs[replica - 2], inputs[replica - 1]) for replica in range(4)]

    return Example(model, [normal(random, 3) for _ in range(4)], on_cpu)


def mlp_gradient(random: Random) -> Example:
    """A perceptron's loss and gradients, with no TPU annotations."""

    def gradients(x: Tensor, labels: Tensor, weights: Sequence[Tensor]) -> Tensor:
        with tf.GradientTape() as tape:
            tape.watch(weights)
            loss = perceptron_loss(x, labels, weights)
        return loss, tape.gradient(loss, weights)

    return Example(
        gradients, [normal(random, 8, 6), random.integers(4, size=8, dtype=np.int32), perceptron_weights(random)]
    )


def while_loop(random: Random) -> Example:
    """A recurrent loop that fills a TensorArray and counts in a variable, with no TPU annotations."""
    steps_taken = tf.Variable(0)

    def unroll(inputs: Tensor, w: Tensor) -> Tensor:
        def body(time: Tensor, state: Tensor, states: Tensor) -> Tensor:
            state = tf.tanh(state @ w + inputs[time])
            steps_taken.assign_add(1, read_value=False)
            return time + 1, state, states.write(time, state)

        start = 0, tf.zeros([2, 4]), tf.TensorArray(tf.float32, size=5, element_shape=[2, 4])
        _, _, states = tf.while_loop(lambda time, *_: time < 5, body, start)
        return states.stack()

    return Example(unroll, [normal(random, 5, 2, 4), normal(random, 4, 4, scale=0.5)])


def host_unique(random: Random) -> Example:
    """tf.unique, whose size depends on the data, between ops that compile; with no TPU annotations."""

    def sum_by_bucket(ids: Tensor, x: Tensor) -> Tensor:
        buckets, slots = tf.unique(ids % 4)
        sums = tf.math.unsorted_segment_sum(x * 2.0, slots, tf.size(buckets))
        return buckets, tf.tanh(sums)

    return Example(sum_by_bucket, [random.integers(50, size=9, dtype=np.int32), normal(random, 9, 2)])


PROGRAMS = (
    data_parallel_sgd,
    dense,
    variables,
    two_clusters,
    branches,
    outside_compilation,
    soft_placement,
    spmd_split,
    replica_groups,
    mlp_gradient,
    while_loop,
    host_unique,
)
