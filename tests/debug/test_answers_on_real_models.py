"""Where a NaN comes from, what a change altered, why a program recompiles, and which line an op has."""

import inspect

import numpy as np
import pytest

import workbench as wb
from tests.small_programs import step_trace
from workbench import examples
from workbench.ir import source_position

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")

X = np.float32([[1, -2, 0, 4], [-1, 2, 3, 0.5]])
CAUSAL = np.float32([[0, -np.inf, -np.inf, -np.inf], [0, 0, -np.inf, -np.inf]])


def traced(function, *arguments):
    return wb.trace(wb.load(function, *arguments))


def origin(function, *arguments):
    return wb.trace(wb.load(function, *arguments), []).first_non_finite()


def loop(x):
    for _ in tf.range(5):
        x = tf.math.log(x)
    return x


def through_a_list(x):
    items = tf.TensorArray(tf.float32, 2).write(0, tf.math.log(x)).write(1, tf.sqrt(x))
    return items.stack()[1]


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (lambda x: tf.nn.softmax(x + CAUSAL), None),
        (lambda x: tf.where(x > 0, tf.math.log(x), 0.0), None),
        (lambda x: tf.sqrt(tf.nn.softmax(x + CAUSAL) - 0.5), "tf.Sqrt"),
        (lambda x: tf.nn.softmax(tf.math.log(tf.exp(CAUSAL)) + tf.sqrt(x + 0.5)), "tf.Sqrt"),
        (lambda x: tf.concat([tf.math.log(x), tf.sqrt(x)], 0)[2:], "tf.Sqrt"),
        (lambda x: tf.where(x > 9, tf.math.log(x[0, 1]), tf.sqrt(x[0, 1])), "tf.Sqrt"),
        (lambda x: tf.math.log(1 / tf.exp(tf.abs(x) * 100)), "tf.Log"),
        (lambda x: tf.reduce_sum(tf.abs(x) * tf.math.log(tf.abs(x))), "tf.Log"),
        (lambda x: tf.nn.softmax(x + CAUSAL + CAUSAL[::-1, ::-1]), "tf.Softmax"),
        (lambda x: tf.reduce_sum(x + CAUSAL), "tf.Const"),
        (lambda x: tf.function(tf.sqrt)(x) + 1, "tf.Sqrt"),
        (through_a_list, "tf.Sqrt"),
    ],
)
def test_only_what_reaches_a_result_is_an_origin(program, expected):
    found = origin(program, X)
    assert (found and found.op.name) == expected


def test_the_iteration_of_a_loop_is_named():
    found = origin(loop, np.float32(10))
    assert (found.op.name, found.operands[0] < 0) == ("tf.Log", True)
    assert "in run 4 of that op" in repr(found)


def test_a_nan_is_followed_through_variables():
    kept, overwritten = tf.Variable(X), tf.Variable(X)

    def step(x):
        overwritten.assign(tf.math.log(x))
        kept.assign_add(tf.sqrt(x))
        overwritten.assign(x)

    found = origin(step, X)
    assert (found.op.name, found.reaches) == ("tf.Sqrt", ["variable 2"])


def test_a_nan_in_an_input_is_said_to_be_there():
    found = origin(lambda mask, scores: tf.nn.softmax(scores + mask), CAUSAL, np.where(X == 1, np.nan, X))
    assert found.input == 1
    assert 'a NaN was already in input 1 ("scores")' in repr(found)


@pytest.mark.parametrize("stage", ["first", "tf-tpu-cluster-formation", "last", "xla-legalize-tf"])
def test_the_replica_is_named_behind_a_collective(stage):
    def replica(x):
        return tf.compat.v1.tpu.cross_replica_sum(tf.sqrt(x))

    def program(a, b):
        return tf.compat.v1.tpu.replicate(replica, [[a], [b]])[0]

    found = traced(program, np.abs(X), X).first_non_finite(stage=stage)
    assert (found.op.name.lower().partition(".")[2], found.replica) == ("sqrt", 1)


def attention_model(names=("a", "b"), activation="relu"):
    inputs = keras.Input((3, 4))
    attended = keras.layers.MultiHeadAttention(2, 2)(inputs, inputs, use_causal_mask=True)
    left, right = (keras.layers.Dense(4, activation, name=name)(attended) for name in names)
    return keras.Model(inputs, left - right)


def train_step(model):
    model.compile(keras.optimizers.SGD(momentum=0.9), "mse")
    batch = (np.linspace(-1, 1, 24, dtype=np.float32).reshape(2, 3, 4),) * 2
    model.optimizer.build(model.trainable_variables)
    model.test_step(batch)
    model.reset_metrics()
    return traced(model.train_step, batch)


def test_a_keras_layer_that_makes_a_nan_is_named_at_the_users_line():
    model = attention_model(activation=keras.ops.sqrt)
    model.get_layer("a").bias.assign(np.full(4, 100.0))
    model.get_layer("b").bias.assign(np.full(4, -100.0))
    found = train_step(model).first_non_finite()
    assert '/b/Sqrt" at test_answers_on_real_models.py:' in repr(found)


def test_a_keras_model_is_the_same_under_other_names():
    trace = train_step(attention_model())
    renamed = trace.compare(train_step(attention_model(("z", "y"))))
    assert renamed.parting_pass is None
    assert [pair.is_same for pair in renamed.programs] == [True]
    changed = trace.compare(train_step(attention_model(activation="tanh")))
    assert changed.parting_pass == "input"
    assert [pair.is_same for pair in changed.programs] == [False]
    assert "tf.Tanh" in repr(changed)


def test_names_of_functions_clusters_and_keys_do_not_count():
    def program(x):
        def replica(x):
            x = tf.compat.v1.tpu.outside_compilation(tf.sin, x)
            return tf.cond(x[0, 0] > 0, lambda: x * 2, lambda: x)

        return tf.compat.v1.tpu.replicate(replica, [[x], [x]])

    first = traced(program, X)
    program.__name__ = "renamed"
    second = traced(program, X)
    assert first.compare(second).parting_pass is None
    assert first.compare(second, exact=True).parting_pass == "input"


def test_which_ops_share_a_name_does_count():
    def handles(*names):
        return traced(lambda: [tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name=n) for n in names])

    assert handles("a", "b").compare(handles("c", "d")).parting_pass is None
    assert handles("a", "b").compare(handles("a", "a")).parting_pass == "input"


def test_a_difference_in_a_device_program_alone_is_found():
    module = wb.load(lambda x, axis: tf.compat.v1.tpu.rewrite(tf.cumsum, [x, axis]), X, np.int32(0))
    first, second = (wb.trace(module, inputs=[X, np.int32(axis)]) for axis in (0, 1))
    assert first.compare(second).parting_pass == "workbench-specialize-values"


def test_the_input_and_the_op_that_make_a_program_recompile_are_named():
    dense = keras.layers.Dense(6)
    dense.build((None, 4))

    def program(x, count):
        return tf.compat.v1.tpu.rewrite(lambda x, count: tf.math.top_k(dense(x), count).values, [x, count])

    trace = traced(program, X, np.int32(2))
    [trigger] = trace.why_recompile().triggers
    assert (trigger.needs, trigger.inputs, trigger.op.name) == ("value", (1,), "tf.TopKV2")
    assert trace.run(X, np.int32(2)).recompilations == ()
    said = repr(trace.run(X, np.int32(3)))
    assert 'the value of input 1 ("count") changed from 2 to 3: tf.TopKV2' in said and "operand 'k'" in said
    assert trace.run(X, np.int32(2)).recompilations == ()


def test_a_new_shape_recompiles():
    trace = wb.trace(wb.load(keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])))
    assert [(trigger.needs, trigger.inputs) for trigger in trace.why_recompile().triggers] == [("shape", (0,))]
    trace.run(X)
    [cause] = trace.run(X[:1]).recompilations
    assert cause.change == ("tensor<2x4xf32>", "tensor<1x4xf32>")
    assert wb.trace(examples.load("dense")).why_recompile().triggers == []


def test_why_leaves_other_remarks_to_the_history():
    trace = wb.trace(examples.load("data_parallel_sgd"))
    left_out = 0
    for op in trace.first.ops("tf.Const", "tf.ReadVariableOp", "tf.Identity"):
        placement = trace.why(op)
        if placement.side != "erased":
            assert not {"canonicalize", "cse", "xla-legalize-tf"} & dict(placement.reasons).keys()
            left_out += any(
                event.reasons and event.stage.name == "xla-legalize-tf" for event in trace.history(op).events
            )
    assert left_out


def test_a_lambda_has_its_line():
    module, line = wb.load(lambda x: tf.tanh(x), X), inspect.currentframe().f_lineno
    assert source_position(next(module.walk("tf.Tanh")).location)[:2] == (__file__, line)


def test_any_stage_runs_from_the_trace():
    trace = step_trace()
    assert trace.run(stage="first").devices == ("host",) != trace.run().devices
