"""Infeed and outfeed: each core has its own queues, which keep their order at every stage."""

import numpy as np
import pytest

import workbench as wb
from workbench.passes import FunctionPass

tf = pytest.importorskip("tensorflow")
ops, tpu = tf.raw_ops, tf.compat.v1.tpu

X = np.arange(8, dtype=np.float32).reshape(2, 2, 2)


def running_sums():
    def step(count, total):
        total += ops.InfeedDequeue(dtype=tf.float32, shape=[2])
        ops.OutfeedEnqueueTuple(inputs=[total, count])
        return count + 1, total

    return tf.while_loop(lambda count, _: count < 2, step, (0, tf.zeros(2)))[1]


def enqueue(rows, core):
    done = tf.constant(0)
    for index in range(rows.shape[0]):
        with tf.control_dependencies([done]):  # A tf.function does not order these by itself.
            done = ops.InfeedEnqueue(input=rows[index], shape=[2], device_ordinal=core)
    with tf.control_dependencies([done]):
        return tf.constant(0)


def dequeue(core, op=ops.OutfeedDequeueTuple):
    return op(dtypes=[tf.float32, tf.int32], shapes=[[2], []], device_ordinal=core)[0]


def traced(function):
    return wb.trace(wb.load(tf.function(function, autograph=False), X))


def test_replicas_use_the_queues_of_the_cores_that_they_are_assigned():
    cores = [[0, 0, 0, 0], [0, 0, 0, 1]]
    topology = tf.tpu.experimental.Topology(mesh_shape=[1, 1, 1, 2], device_coordinates=[cores])
    backwards = tf.tpu.experimental.DeviceAssignment(topology, [[core] for core in cores[::-1]])

    def program(x):
        (first,), (second,) = tpu.replicate(running_sums, [[], []], device_assignment=backwards)
        for core in 0, 1:  # No edge says that these come before the computation.
            enqueue(x[core], core)
        with tf.device("/TPU:1"):
            return first, second, dequeue(-1), dequeue(0, ops.OutfeedDequeueTupleV2)

    trace = traced(program)
    result = trace.run()
    np.testing.assert_array_equal(result.outputs, [X[1].sum(0), X[0].sum(0), X[1, 0], X[0, 0]])
    ((total, count),) = result.queued["the outfeed of TPU 1"]
    assert (total.tolist(), count) == (X[1].sum(0).tolist(), 1)
    assert trace.check(every_stage=True).ok


def unannotated(x):
    ops.InfeedEnqueueTuple(inputs=[x], shapes=[x.shape], device_ordinal=0)
    (fed,) = ops.InfeedDequeueTuple(dtypes=[tf.float32], shapes=[x.shape])
    ops.OutfeedEnqueue(input=fed - 1)
    return fed * 2


def test_the_policy_places_feeds_and_check_compares_what_is_left_in_them():
    class FeedTheWrongValue(FunctionPass):
        def run(self, function):
            for op in function.walk("tf.OutfeedEnqueue"):
                op.set_operand(0, function.arguments[0])

    trace = traced(unannotated)
    assert {trace.why(op).side for op in trace.first.ops("tf.InfeedDequeueTuple", "tf.OutfeedEnqueue")} == {"device"}
    np.testing.assert_array_equal(trace.run().queued["the outfeed of TPU 0"], [[X - 1]])
    assert trace.check().ok
    verdict = wb.trace(trace.first.module, [FeedTheWrongValue()]).check(X)
    assert not verdict.ok and "the outfeed of TPU 0" in str(verdict)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (lambda x: x[0, :1], "waits for the host to put something in the infeed of TPU 0"),
        (lambda x: x, "expects .*tensor<2xf32>.* but .*tensor<2x2xf32>"),
    ],
    ids=["starved", "wrong shape"],
)
def test_a_queue_without_the_right_entry_is_an_error(rows, message):
    def program(x):
        with tf.control_dependencies([enqueue(rows(x), 0)]):
            return tpu.rewrite(running_sums)

    trace = traced(program)
    for stage in trace.first, trace.last:
        with pytest.raises(wb.WorkbenchError, match=message):
            stage.run(X)


def test_the_queues_of_a_virtual_tpu_last_from_call_to_call():
    with wb.virtual_tpu(cores=2, device="cpu") as virtual:

        @tf.function(autograph=False)
        def step():
            return virtual.strategy.run(running_sums)

        enqueue(X[0], 0)
        tf.function(enqueue, autograph=False)(tf.constant(X[1]), 1)
        step()
        for core in 0, 1:
            later = tf.function(dequeue, autograph=False)
            np.testing.assert_array_equal([dequeue(core), later(core)], X[core].cumsum(0))
        with pytest.raises(wb.WorkbenchError, match="finds the outfeed of TPU 0 empty"):
            dequeue(0)
        with pytest.raises(wb.WorkbenchError, match="to put something in the infeed"):
            step()
    (stepped,) = [trace for trace in virtual.traces if trace.first.ops("tf.InfeedDequeue")]
    np.testing.assert_array_equal(stepped.run().outputs, X.sum(1))
