"""Graphs that hold a copy of the step for each device, and Keras's own train function."""

import numpy as np
import pytest

import workbench as wb

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")

SHARES = np.float32([[1, 8], [4, 2]])


def on_each_device(step):
    """What MirroredStrategy traces, without the logical devices that it would need in this process."""

    tokens = [tf.Variable(0.0) for _ in range(2)]

    def mirrored(shares):
        results = {}
        for replica in (1, 0):
            with tf.device(f"/job:localhost/replica:0/task:0/device:CPU:{replica * 99}"):
                results[replica] = step(shares[replica], [tokens[replica].handle])
        return results

    return wb.trace(wb.load(mirrored, tf.TensorSpec(SHARES.shape)))


def all_reduce(x, token, merge="Add", final="Id", instance=1):
    keys = {"group_size": 2, "group_key": 1, "instance_key": instance, "ordering_token": token}
    return tf.raw_ops.CollectiveReduceV2(input=x, merge_op=merge, final_op=final, **keys)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (all_reduce, [5, 10]),
        (lambda x, token: all_reduce(x, token, final="Div"), [2.5, 5]),
        (
            lambda x, token: (
                all_reduce(all_reduce(x, token, "Max") - x, token, "Mul", instance=2)
                + all_reduce(x, token, "Min", instance=3)
            ),
            [1, 2],
        ),
        (lambda x, token: tf.raw_ops.NcclAllReduce(input=x, reduction="prod", num_devices=2, shared_name="c"), [4, 16]),
        (
            lambda x, token: tf.raw_ops.CollectiveGatherV2(
                input=x, group_size=2, group_key=1, instance_key=1, ordering_token=token
            ),
            [1, 8, 4, 2],
        ),
    ],
)
def test_the_copies_of_a_collective_exchange_values(step, expected):
    trace = on_each_device(step)
    for stage in (trace.first, trace.last):
        assert [output.tolist() for output in stage.run(SHARES).outputs] == [expected, expected]


def test_tensorflow_is_not_asked_to_run_collectives_without_their_devices():
    assert on_each_device(all_reduce).first.module.sample.reference is None


def test_keras_train_function_loads_with_an_iterator():
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.01), "mse", steps_per_execution=2)
    model.make_train_function()
    batches = iter(tf.data.Dataset.from_tensor_slices((SHARES, SHARES[:, :1])).batch(1))
    (loss,) = wb.trace(wb.load(model.train_function, batches)).run().outputs
    np.testing.assert_allclose(loss, model.train_function(batches)["loss"], rtol=1e-5)
