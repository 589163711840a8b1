"""Graphs with `Switch` and `Merge`, and SavedModels with reference variables."""

import numpy as np
import pytest

import workbench as wb

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

RAISING = "workbench-raise-v1-control-flow"


@pytest.fixture(autouse=True)
def v1_control_flow():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


def nested_conditionals(x):
    positive = x > 0

    def inner():
        return v1.cond(x > 2, lambda: x * 3, lambda: v1.cond(positive, lambda: 7.0, lambda: x))

    first, second = v1.cond(positive, lambda: (inner(), x + 1), lambda: (-x, 0.5))
    return v1.cond(positive, lambda: tf.sin(first + second), lambda: first * second)


def nested_loops(x):
    def step(count, total):
        (grown,) = v1.while_loop(
            lambda a: a < 10 + x, lambda a: [a * 2], [tf.abs(total) + 1], return_same_structure=True
        )
        return count + 1, v1.cond(count > 0, lambda: grown - x, lambda: total)

    def looped():
        return v1.while_loop(lambda count, _: count < 3, step, [0, x])[1]

    return v1.cond(x > 0, looped, lambda: x)


def gradient_of_a_conditional(x):
    return tf.gradients(tf.square(v1.cond(x > 0, lambda: tf.tanh(x) * x, lambda: tf.exp(x))), x)[0]


def growing_loop(x):
    def grow(count, items):
        return (count + 1, tf.concat([items, items * x], 0))

    shapes = [tf.TensorShape([]), tf.TensorShape([None])]
    return v1.while_loop(lambda count, _: tf.cast(count, tf.float32) < x, grow, [0, tf.ones([1])], shapes)[1]


def gradient_of_a_loop(x):
    return tf.gradients(v1.while_loop(lambda i, a: i < 3, lambda i, a: (i + 1, tf.sin(a) * x), [0, x])[1], x)[0]


def mapping(x):
    return tf.map_fn(lambda item: item * x, tf.constant([1.0, 2.0]))


def cases(x):
    return v1.case([(x > 2, lambda: x * 2), (x > 0, lambda: x + 5)], default=lambda: -x)


def trace_of(build, directory):
    with tf.Graph().as_default() as graph:
        tf.identity(build(v1.placeholder(tf.float32, [], "x")), "y")
    (directory / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return wb.trace(wb.load(directory / "graph.pb", np.float32(3), outputs=["y"], trusted=True)), graph


@pytest.mark.parametrize(
    "build",
    [nested_conditionals, nested_loops, gradient_of_a_conditional, gradient_of_a_loop, growing_loop, mapping, cases],
)
def test_control_flow_runs_before_and_after_it_is_raised(build, tmp_path):
    trace, graph = trace_of(build, tmp_path)
    assert trace.first.ops("tf_executor.Switch") and not trace[RAISING].ops("tf_executor.Switch")
    with v1.Session(graph=graph) as session:
        for x in np.float32([3, 1, -2]):
            for stage in trace.first, trace[RAISING], trace.last:
                np.testing.assert_allclose(stage.run(x).outputs[0], session.run("y:0", {"x:0": x}), rtol=1e-5)
    assert trace.check().ok


def test_a_raised_loop_goes_to_the_device_and_the_pass_has_steps(tmp_path):
    trace, _ = trace_of(lambda x: v1.while_loop(lambda a: a < 20, lambda a: a * 2, [x]), tmp_path)
    assert len(trace.programs) == 1 and trace.why("tf.Mul").side == "device"
    assert len(trace.step_into(RAISING)) > 1


def test_an_effect_happens_only_in_the_branch_that_is_taken(tmp_path):
    def build(x):
        with tf.control_dependencies([tf.Assert(x > 0, ["not positive"])]):
            return x + 1

    trace, _ = trace_of(build, tmp_path)
    for stage in trace.first, trace.last:
        assert stage.run(np.float32(1)).outputs == [2]
        with pytest.raises(wb.WorkbenchError, match="not positive"):
            stage.run(np.float32(-1))


def test_a_branch_that_never_merges_runs_but_has_no_functional_form(tmp_path):
    trace, _ = trace_of(lambda x: tf.raw_ops.Switch(data=x, pred=x > 0)[1] * 2, tmp_path)
    assert trace.first.run().outputs == [6] and "live only in one branch" in str(trace.error)
    with pytest.raises(wb.WorkbenchError, match="a branch that was not taken"):
        trace.first.run(np.float32(-1))


def test_a_saved_model_with_reference_variables_and_a_table(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        words = v1.placeholder(tf.string, [None])
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["cat"], [1]), 0)
        rows = v1.Variable([[1.0, 2.0], [3.0, 4.0]], use_resource=False)
        calls = v1.Variable(5.0, use_resource=False)
        found = tf.gather(rows, table.lookup(words))
        counted = v1.cond(tf.size(words) > 1, lambda: tf.identity(v1.assign_add(calls, 1.0)), lambda: calls + 0)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(
            session, str(tmp_path / "model"), {"words": words}, {"y": found * counted}, v1.tables_initializer()
        )
    trace = wb.trace(wb.load(tmp_path / "model", words=[b"cat", b"dog"]))
    for stage in trace.first, trace.last, trace.last:
        result = stage.run()
        assert result.outputs[0].tolist() == [[18, 24], [6, 12]]
        assert 6 in [value.tolist() for value in result.variables.values()]
    assert trace.run([b"cat"]).outputs[0].tolist() == [[15, 20]]
    assert trace.check().ok


def test_updates_of_reference_variables_happen_though_nothing_uses_their_results(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [2])
        kernel, sums, step = (v1.Variable(value, use_resource=False) for value in ([1.0, 2.0], [0.0, 0.0, 0.0], 0))
        loss = tf.reduce_sum(tf.square(kernel * x))
        updates = [v1.train.MomentumOptimizer(0.1, 0.9).minimize(loss, step), v1.scatter_add(sums, [2, 0], x)]
        with tf.control_dependencies(updates):
            y = tf.identity(loss)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
        session.run(y, {x: [1, 3]})
        expected = sorted(np.ravel(value).tolist() for value in session.run(v1.global_variables()))
    trace = wb.trace(wb.load(tmp_path / "model", x=[1, 3]))
    for stage in trace.first, trace.last:
        result = stage.run()
        assert result.outputs == [37] and "tf.ApplyMomentum" in result.tensorflow_kernels
        assert sorted(value.ravel().tolist() for value in result.variables.values()) == expected
