"""`check` holds chance and the outside world fixed, and leaves the user's state alone."""

import numpy as np
import pytest

import workbench as wb
from tests.debug import planted
from tests.small_programs import INPUTS, STEP

tf = pytest.importorskip("tensorflow")

X = np.float32([1, 2, 3, 4])


def traced(function, *examples):
    return wb.trace(wb.load(function, *examples))


def blame(trace, old, new, *, stage="tf-shape-inference", locations=True):
    text = trace[stage].text(locations=locations)
    assert old in text
    return trace.edit(stage, text.replace(old, new)).check().first_divergence


def dropout(x):
    return tf.sqrt(tf.nn.dropout(x, 0.5) + tf.random.uniform([4]))


def in_a_loop(x):
    for _ in tf.range(3):
        x = tf.sqrt(x + tf.random.uniform([4]))
    return x


def called_twice(x):
    noisy = tf.function(lambda y: tf.abs(y + tf.random.normal([4])))
    return tf.sqrt(noisy(x) + 2 * noisy(x * x))


def of_other_kinds(x):
    picked = tf.cast(tf.random.categorical([x], 4)[0] + tf.random.uniform([4], 0, 9, tf.int64), tf.float32)
    return tf.sqrt(tf.random.shuffle(x) + picked + tf.abs(tf.random.truncated_normal([4])))


@pytest.mark.parametrize("function", [dropout, in_a_loop, called_twice, of_other_kinds])
def test_a_fault_behind_random_ops_is_found(function):
    trace = traced(function, X)
    report = trace.check()
    assert report.ok and report.baseline == "the input stage", report
    assert "export-hlo" in {stage.name for stage in report.agreeing}
    for locations in (True, False):
        divergence = blame(trace, '"tf.Sqrt"', '"tf.Log"', locations=locations)
        assert (divergence.name, divergence.op.name) == ("edit", "tf.Log")


def test_each_replica_draws_its_own_samples_in_every_stage():
    sampled = """%size = "tf.Const"() {_tpu_replicate = "step", value = dense<4> : tensor<1xi32>} : () -> tensor<1xi32>
      %weights = "tf.RandomUniform"(%size) {_tpu_replicate = "step"} : (tensor<1xi32>) -> !v
      %unused = "tf.ReadVariableOp"(%w)"""
    trace = wb.trace(wb.parse(STEP.replace('%weights = "tf.ReadVariableOp"(%w)', sampled)), inputs=INPUTS)
    assert trace.check().ok
    assert trace.insert(planted.SwapOperands, after="cse").check().first_divergence.op.name == "tf.Sub"


@pytest.mark.parametrize("stateful", [True, False])
def test_a_callback_runs_once_and_what_it_is_given_is_compared(stateful):
    calls = []

    def count(x):
        calls.append(x)
        return np.float32(len(calls))

    def program(x):
        return x * tf.ensure_shape(tf.numpy_function(count, [tf.sqrt(x)], tf.float32, stateful=stateful), ())

    trace = traced(program, X)
    report = trace.check()
    assert report.ok and len(calls) == 1, report
    assert "nothing was compared with TensorFlow" in repr(report)
    [only] = blame(trace, '"tf.Sqrt"', '"tf.Log"').mismatches
    assert only.what.startswith("operand 0 of call 1") and len(calls) == 2


def test_a_summary_is_written_once(tmp_path):
    writer = tf.summary.create_file_writer(str(tmp_path))

    def program(x):
        with writer.as_default():
            tf.summary.write("loss", tf.reduce_sum(x * x), step=0)

    assert traced(program, X).check().ok
    writer.close()
    events = tf.compat.v1.train.summary_iterator(str(next(tmp_path.iterdir())))
    assert sum(len(event.summary.value) for event in events) == 1


def test_tables_and_iterators_are_left_alone_and_a_dropped_insert_is_found():
    table, numbers = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0), iter(tf.data.Dataset.range(9))

    def program(key):
        table.insert(key, next(numbers) + 7)
        return table.lookup(key) * next(numbers)

    def drop_inserts(module):
        for op in module.walk("tf.LookupTableInsertV2"):
            op.erase()

    trace = traced(program, np.int64(1))
    report = trace.check()
    assert report.ok and report.baseline == "TensorFlow", report
    divergence = trace.edit("tf-shape-inference", drop_inserts).check().first_divergence
    assert divergence.name == "edit" and "never makes call 2, to tf.LookupTableInsertV2" in divergence.problem
    assert (int(table.size()), int(next(numbers))) == (0, 0)


def test_a_variable_without_a_value_may_be_returned_or_assigned():
    from tensorflow.python.ops.resource_variable_ops import UninitializedVariable

    variable, filled = UninitializedVariable(shape=[4], dtype=tf.float32), tf.Variable(X)
    report = traced(lambda x: (variable.handle, filled.handle, x + 1), X).check()
    assert report.ok and {"output 1", "output 2"} <= set(report.compared), report
    assert traced(lambda x: variable.assign(x + 1), X).check().ok
    assert not tf.raw_ops.VarIsInitializedOp(resource=variable.handle)
