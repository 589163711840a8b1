"""Sizes that depend on data are padded on the device, and give the values of TensorFlow's eager kernels."""

import random

import numpy as np
import pytest

import workbench as wb

tf = pytest.importorskip("tensorflow")

NAN, INF = np.nan, np.inf
# What `positive` pads with is the first element, so that would show in a result.
INPUTS = np.float32(
    [[NAN, -1, 2, -INF, 3, 0.5], [-INF, -1, NAN, -2, 4, -3], [NAN, -1, -2, -3, -4, -5], [1, 2, 2, 4, 1, 3]]
)
FINITE = np.float32([[1, -1, 2, -2, 3, -4], [-1, -1, -3, 2.5, -2, -1], [3, 2, 1, 0.5, 1.5, 2.5]])
WEIGHTS = np.random.default_rng(0).standard_normal((3, 3), np.float32)


def positive(x):
    return tf.boolean_mask(x, x > 0)


def count(x):
    return tf.size(tf.where(x > 0))


def traced(function, *examples):
    def on_tpu(*arguments):
        return tf.compat.v1.tpu.rewrite(function, list(arguments))

    return wb.trace(wb.load(tf.function(on_tpu, autograph=False), *examples))


def assert_as_eager(trace, function, inputs):
    for x in inputs:
        result, expected = trace.run(x), tf.nest.flatten(function(tf.constant(x)))
        assert not result.recompilations
        for actual, wanted in zip(result.outputs, expected, strict=True):
            assert actual.shape == wanted.shape
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


def with_gradient(function):
    def both(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.sin(function(x)))
        return loss, tf.convert_to_tensor(tape.gradient(loss, x))

    return both


def selections(x):
    values, ids = tf.unique(tf.round(x))
    parts = tf.cast(x > 0, tf.int32)
    low, high = tf.dynamic_partition(x, parts, 2)
    stitched = tf.dynamic_stitch(tf.dynamic_partition(tf.range(6), parts, 2), [low, -high])
    sums = tf.math.unsorted_segment_sum(tf.range(6), ids, tf.size(values))
    return values, sums, stitched, tf.range(count(x)), 12 // tf.cast(tf.math.ceil(positive(x)), tf.int32)


def loops_and_branches(x):
    def step(i, kept):
        return i + 1, tf.cond(
            x[i] > 0, lambda: tf.concat([kept, [tf.reduce_max(positive(x[: i + 1]))]], 0), lambda: kept
        )

    shapes = tf.TensorShape([]), tf.TensorShape([None])
    return tf.while_loop(lambda i, _: i < 6, step, (0, tf.zeros([0])), shape_invariants=shapes)[1]


def ragged_rows(x):
    def step(i, rows):
        return i + 1, rows.write(i, positive(x[i : i + 3]))

    return tf.while_loop(lambda i, _: i < 3, step, (0, tf.TensorArray(tf.float32, 3, infer_shape=False)))[1].concat()


def prefix_means(x):
    def step(i, total):
        return i + 1, total + tf.reduce_mean(x[:i] ** 2)

    return tf.while_loop(lambda i, _: i < 6, step, (1, 0.0), maximum_iterations=6)[1]


def sliding_windows(x):
    sequence = tf.reshape(positive(x), [1, -1, 1])
    return tf.nn.avg_pool1d(tf.nn.conv1d(sequence, WEIGHTS[:, None], 2, "SAME"), 2, 1, "SAME")


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (selections, INPUTS),
        (lambda x: (loops_and_branches(x), ragged_rows(x)), INPUTS),
        (with_gradient(prefix_means), FINITE[:1]),
        (with_gradient(sliding_windows), FINITE),
        # One element broadcasts against many, which only the run shows.
        (with_gradient(lambda x: tf.boolean_mask(x, x == tf.reduce_max(x)) * positive(x)), FINITE),
        (lambda x: tf.map_fn(tf.square, x[: tf.argmax(x) + 1]), FINITE),
    ],
    ids=["selections", "loops and branches", "prefixes", "windows", "broadcast", "map"],
)
def test_one_program_serves_all_sizes_and_every_stage_agrees(function, inputs):
    trace = traced(function, inputs[0])
    assert not trace.last.ops("tf._XlaRecvAtHost", "tf._XlaRecvAtHostV2", "tf.Where", "tf.Unique")
    assert_as_eager(trace, function, inputs)
    assert trace.check().ok


STEPS = [
    lambda m: m - tf.reduce_mean(m, 0),
    lambda m: tf.nn.softmax(m, 0),
    lambda m: tf.matmul(m, m, transpose_a=True),
    lambda m: m[:, None, 0] * m[None, :, -1],
    lambda m: tf.concat([m, m[1:] * 2], 0),
    lambda m: tf.reshape(tf.transpose(m), [-1, 1]),
    lambda m: m[::-2],
    lambda m: tf.pad(m, [[1, 2], [0, 1]], constant_values=1),
    lambda m: tf.tile(m, [2, 1]),
    lambda m: tf.cumsum(m, reverse=True),
    lambda m: tf.sort(m, 0),
    lambda m: tf.boolean_mask(m, tf.reduce_max(m, 1) > 0.7),
    lambda m: tf.fill(tf.shape(m), 2.0) + tf.gather(m, tf.range(tf.shape(m)[0])[::-1]),
    lambda m: tf.tensor_scatter_nd_add(m, tf.where(m > 1.2), tf.boolean_mask(m, m > 1.2)),
]


def composition(steps):
    def function(x):
        m = positive(x)[:, None] * [1.0, 0.5]
        for step in steps:
            m = step(m)
        return m

    return function


def test_padding_never_shows_in_a_composition():
    steps = random.Random(0).sample(STEPS, len(STEPS))
    functions = [composition(steps[start : start + 4]) for start in range(0, len(steps), 4)]

    def all_of_them(x):
        return [function(x) for function in functions]

    assert_as_eager(traced(all_of_them, INPUTS[0]), all_of_them, INPUTS[[0, 1, 3]])


def test_layers_and_solvers_leave_the_padding_out():
    def function(x):
        rows, places = positive(x)[:, None] * WEIGHTS[0], tf.cast(tf.where(x > 0)[:, 0], tf.int32)
        normalized, mean, _ = tf.compat.v1.nn.fused_batch_norm(rows[:, None, None], WEIGHTS[1], WEIGHTS[2])
        solved = tf.linalg.solve(tf.matmul(rows, rows, transpose_b=True) + tf.eye(count(x)), rows)
        blocks = tf.space_to_batch(rows, [2], [[0, 1]])
        return normalized, mean, solved, blocks, tf.sparse.segment_mean(x, places, places // 3)

    assert_as_eager(traced(function, INPUTS[0]), function, INPUTS[[0, 3]])


def test_a_jit_compiled_function_stays_one_program():
    function = with_gradient(lambda x: tf.reduce_mean(positive(x)))
    trace = wb.trace(wb.load(tf.function(function, jit_compile=True, autograph=False), FINITE[0]))
    assert len(trace.programs) == 1 and trace.why("tf.Where").side == "device"
    assert_as_eager(trace, function, FINITE)


def test_a_program_is_specialized_on_the_limit_of_a_counter_that_gives_a_size():
    def function(n):
        return tf.while_loop(lambda i, _: i < n, lambda i, total: (i + 1, total + tf.reduce_sum(tf.range(i))), (0, 0))[
            1
        ]

    trace = traced(function, np.int32(4))
    assert [trace.run(np.int32(n)).outputs[0] for n in (4, 6)] == [4, 20]


def test_a_selection_that_does_not_compile_with_padding_runs_on_the_host():
    def function(x):
        return tf.reduce_sum(tf.sort(positive(x))[:: count(x)])

    trace = traced(function, FINITE[0])
    assert "with padding its cluster would not compile" in str(trace.why("tf.Where"))
    assert trace.run().outputs == [1]


def doubling(x):
    shapes = [tf.TensorShape([None])]
    return tf.while_loop(lambda x: tf.reduce_sum(x) < 9, lambda x: [tf.concat([x, x], 0)], [x], shape_invariants=shapes)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (doubling, "'tf.WhileRegion' op has a value that enters as a tensor<6xf32> .* needs a bound"),
        (lambda x: tf.signal.fft(tf.ones([count(x)], tf.complex64)), "(?s)'tf.FFT' op cannot take a size.*'tf.Fill'"),
        (lambda x: tf.compat.v1.tpu.cross_replica_sum(positive(x), [[0]]), "needs one shape in all replicas"),
    ],
    ids=["no bound", "no rule", "collective"],
)
def test_what_cannot_be_padded_is_an_error_with_its_place(function, message):
    with pytest.raises(wb.WorkbenchError, match=message) as caught:
        traced(function, FINITE[2]).run()
    assert str(caught.value).startswith(__file__)
