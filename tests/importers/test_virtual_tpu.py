"""Scripts on the virtual TPU, against the same arithmetic in NumPy or in TensorFlow on the CPU."""

import gc
import weakref

import numpy as np
import pytest

import workbench as wb
from workbench.xla import jaxlib

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((11, 3), np.float32), RANDOM.standard_normal((11, 1), np.float32)
KERNEL = RANDOM.standard_normal((3, 1), np.float32)


@pytest.fixture
def tpu(request):
    with wb.virtual_tpu(cores=getattr(request, "param", 2), device="cpu") as tpu:
        yield tpu


def close(actual, expected, rtol=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-6)


def per_replica(strategy, *values):
    return strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(values[context.replica_id_in_sync_group])
    )


def on_replicas(strategy, step):
    def run(*given):
        return strategy.experimental_local_results(strategy.run(step, args=given))

    return tf.function(run, autograph=False)


def counter(strategy):
    with strategy.scope():
        count = tf.Variable([0.0, 1.0])
    return count, on_replicas(strategy, lambda: count.assign_add([1.0, 1.0]) + 0)


def descent(strategy):
    """Return a kernel, and a step of gradient descent on the summed squared error."""
    with strategy.scope():
        kernel = tf.Variable(KERNEL)

    def step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(batch[0] @ kernel - batch[1]))
        kernel.assign_sub(0.01 * tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, kernel)))
        return loss

    return kernel, step


def descended(batch):
    kernel = KERNEL
    for start in range(0, len(X), batch):
        x, y = X[start : start + batch], Y[start : start + batch]
        kernel = kernel - 0.02 * x.T @ (x @ kernel - y)
    return kernel


# Training


@pytest.mark.parametrize("batch", [8, 10], ids=["uneven", "one replica gets nothing"])
def test_a_custom_loop_over_an_uneven_last_batch(tpu, batch):
    kernel, step = descent(tpu.strategy)
    train = on_replicas(tpu.strategy, step)
    for data in tpu.strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices((X, Y)).batch(batch)):
        train(data)
    for copy in kernel.values:
        close(copy.numpy(), descended(batch))


def test_a_function_reads_its_iterator_to_the_end_and_its_trace_repeats_the_first_call(tpu):
    kernel, step = descent(tpu.strategy)

    @tf.function
    def train(batches):
        return tpu.strategy.reduce("SUM", tpu.strategy.run(step, (next(batches),)), None)

    batches = iter(tpu.strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)))
    first = train(batches)
    train(batches)
    with pytest.raises(tf.errors.OutOfRangeError):
        train(batches)
    close(kernel.numpy(), descended(8))
    (trace,) = tpu.traces
    close(trace.run().outputs[0], first)
    close(kernel.numpy(), descended(8))
    assert "tf.IteratorGetNextAsOptional" in tpu.tensorflow_kernels


def test_steps_in_a_loop_over_an_iterator_are_checked(tpu):
    _, step = descent(tpu.strategy)

    @tf.function
    def train(batches):
        for _ in tf.range(2):
            tpu.strategy.run(step, (next(batches),))

    train(iter(tpu.strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensor_slices((X, Y)).batch(4, True))))
    report = tpu.traces[0].check()
    assert report.ok, report


def test_every_stage_of_an_uneven_batch_is_checked(tpu):
    _, step = descent(tpu.strategy)
    on_replicas(tpu.strategy, step)(
        (per_replica(tpu.strategy, X[:3], X[3:5]), per_replica(tpu.strategy, Y[:3], Y[3:5]))
    )
    assert tpu.traces[0].check(every_stage=True).ok


def test_replicas_of_different_sizes_cannot_add_up_their_rows(tpu):
    add = on_replicas(tpu.strategy, lambda x: tf.distribute.get_replica_context().all_reduce("SUM", x))
    with pytest.raises(wb.WorkbenchError, match=r"needs one shape in all replicas, but gets \[3, 3\] and \[2, 3\]"):
        add(per_replica(tpu.strategy, X[:3], X[3:5]))


def linear_model(library, **options):
    model = library.Sequential([library.Input([3]), library.layers.Dense(1, use_bias=False)])
    model.set_weights([KERNEL])
    model.compile(library.optimizers.SGD(0.1), "mse", metrics=["mae"], **options)
    return model


@pytest.mark.parametrize(("library", "steps"), [("keras", 1), ("keras", 2), ("tf_keras", 2)])
def test_fit_evaluate_and_predict(tpu, library, steps):
    library = pytest.importorskip(library)

    def script(strategy):
        with strategy.scope():
            model = linear_model(library, steps_per_execution=steps)
        history = model.fit(X[:10], Y[:10], batch_size=4, epochs=2, shuffle=False, verbose=0).history
        scores = model.evaluate(X[:8], Y[:8], batch_size=4, verbose=0)
        return history["loss"], history["mae"], scores, model.predict(X, batch_size=4, verbose=0)

    for ours, on_the_cpu in zip(script(tpu.strategy), script(tf.distribute.get_strategy()), strict=True):
        close(ours, on_the_cpu, rtol=1e-4)


def test_mixed_precision(tpu):
    with tpu.strategy.scope():
        layer = keras.layers.Dense(1, use_bias=False, dtype="mixed_bfloat16")
        layer.build((None, 3))
    layer.set_weights([KERNEL])
    _, second = on_replicas(tpu.strategy, layer)(per_replica(tpu.strategy, X[:2], X[2:4]))
    assert second.dtype == tf.bfloat16
    np.testing.assert_allclose(tf.cast(second, tf.float32), X[2:4] @ KERNEL, atol=2**-6)


# Inside a step


def test_all_gather_in_an_eager_call_of_run(tpu):
    gather = tf.function(lambda x: tf.distribute.get_replica_context().all_gather(x, axis=0))
    gathered = tpu.strategy.run(gather, args=(per_replica(tpu.strategy, X[:2], X[2:4]),))
    for own in gathered.values:
        close(own, X[:4])


def test_outside_compilation_serves_each_replica_even_of_an_uneven_batch(tpu):
    def step(x):
        text = tf.compat.v1.tpu.outside_compilation(lambda n: tf.strings.length(tf.as_string(n)), tf.reduce_sum(x))
        return tf.distribute.get_replica_context().all_reduce("SUM", text) * text

    results = on_replicas(tpu.strategy, step)(per_replica(tpu.strategy, [500, 500, 1], [40, 2]))
    assert [int(result) for result in results] == [6 * 4, 6 * 2]


def test_spatial_partitioning_with_a_mapped_host_computation():
    from tensorflow.python.tpu.tpu_replication import experimental_map_outside_compilation

    with wb.virtual_tpu(cores=4, cores_per_replica=2, device="cpu") as tpu:
        with tpu.strategy.scope():
            scale = tf.Variable(2.0)

        def step(x):
            split = tpu.strategy.experimental_split_to_logical_devices(x * scale, [2, 1])
            scale.assign_add(1.0)
            return experimental_map_outside_compilation(lambda shard: shard - tf.reduce_max(shard), split)

        run = on_replicas(tpu.strategy, step)
        results = [run(per_replica(tpu.strategy, X[:4], X[4:8]))[1] for _ in range(2)]
    for result, factor in zip(results, (2, 3), strict=True):
        close(result, factor * np.concatenate([half - half.max() for half in (X[4:6], X[6:8])]))
    assert scale.numpy() == 4 and tpu.devices == ("4 virtual CPU devices",)
    assert tpu.traces[0].check(every_stage=True).ok


def test_summaries_reach_their_file_and_those_of_a_trace_do_not(tpu, tmp_path):
    writer = tf.summary.create_file_writer(str(tmp_path))

    def step(value):
        with writer.as_default():
            tf.summary.write("value", value * 2, step=7)
        return value

    on_replicas(tpu.strategy, step)(per_replica(tpu.strategy, 3.0, 4.0))
    tpu.traces[0].run(np.float32(30), np.float32(40))
    writer.close()
    assert tpu.traces[0].check().ok
    (file,) = tmp_path.iterdir()  # TensorFlow has only replica 0 write.
    events = [event for event in tf.compat.v1.train.summary_iterator(str(file)) if event.summary.value]
    assert {(event.step, float(tf.make_ndarray(event.summary.value[0].tensor))) for event in events} == {(7, 6.0)}


def test_random_ops_go_on_from_step_to_step(tpu):
    draw = on_replicas(tpu.strategy, lambda: tf.random.uniform([4]))
    assert len({own.numpy().tobytes() for _ in range(2) for own in draw()}) == 4


# Variables


def test_each_replica_keeps_its_own_part_of_a_metric(tpu):
    tpu.strategy._enable_packed_variable_in_eager_mode = True
    with tpu.strategy.scope():
        mean = keras.metrics.Mean()
    update = on_replicas(tpu.strategy, lambda x: mean.update_state(x))
    update(per_replica(tpu.strategy, [1.0], [3.0]))
    update(per_replica(tpu.strategy, [5.0], [7.0]))
    assert mean.result() == tf.function(mean.result)() == 4
    mean.reset_state()
    update(per_replica(tpu.strategy, [0.0], [1.0]))
    assert mean.result() == 0.5


def test_tensorflow_and_the_steps_see_each_others_writes(tpu, tmp_path):
    count, step = counter(tpu.strategy)
    dataset = tf.data.Dataset.range(1).map(lambda _: count.values[1] + 0)
    step()
    assert (count.values[0] * 1).numpy().tolist() == [1, 2]
    step()
    path = tf.train.Checkpoint(count=count).write(str(tmp_path / "count"))
    count.assign([10.0, 20.0])
    assert step()[1].numpy().tolist() == [11, 21]
    tf.function(lambda: count.assign_add([1.0, 1.0]))()
    assert step()[1].numpy().tolist() == [13, 23]
    tf.train.Checkpoint(count=count).read(path)
    assert step()[1].numpy().tolist() == [3, 4]
    assert next(iter(dataset)).numpy().tolist() == [3, 4]


def test_a_variable_from_before_the_block_is_kept_in_step():
    total = tf.Variable(1.0)
    dataset = tf.data.Dataset.range(1).map(lambda _: total + 0)
    with wb.virtual_tpu(cores=1, device="cpu") as tpu:

        @tf.function
        def double():
            return total.assign(tpu.strategy.run(lambda x: x * 2, args=(total + 0,)))

        double()
        assert next(iter(dataset)) == 2
        total.assign(5.0)
        assert double() == 10


@pytest.mark.parametrize("tpu", [1, 2], indirect=True)
def test_warm_steps_compile_nothing_copy_no_variable_and_donate(tpu, monkeypatch):
    count, step = counter(tpu.strategy)
    step()
    donated, execute = [], jaxlib.execute

    def executing(executable, arguments):
        results = execute(executable, arguments)
        donated.extend(argument.shape for argument in arguments if argument.is_deleted())
        return results

    copied, copy = [], jaxlib.copy_to_device
    monkeypatch.setattr(jaxlib, "execute", executing)
    monkeypatch.setattr(jaxlib, "compile_and_load", None)
    monkeypatch.setattr(jaxlib, "copy_to_device", lambda array, to: copied.append(array.shape) or copy(array, to))
    earlier, _ = step(), step()
    assert donated == [(2,), (2,)] and (2,) not in copied and len(tpu.traces) == 1
    assert earlier[0].numpy().tolist() == [2, 3] and count.numpy().tolist() == [3, 4]


@pytest.mark.parametrize(("limit", "is_donated"), [(3, True), (10**6, False), (None, False)])
def test_a_step_with_a_loop_donates_only_if_constants_keep_it_short(tpu, monkeypatch, limit, is_donated):
    with tpu.strategy.scope():
        count = tf.Variable([0.0, 1.0])

    def step(n):
        end = n if limit is None else limit
        count.assign(tf.while_loop(lambda i, x: i < end, lambda i, x: (i + 1, x + 1), (0, count + 0))[1])

    donated, execute = [], jaxlib.execute

    def executing(executable, arguments):
        results = execute(executable, arguments)
        donated.append(any(argument.is_deleted() for argument in arguments))
        return results

    monkeypatch.setattr(jaxlib, "execute", executing)
    run = on_replicas(tpu.strategy, step)
    for _ in range(2):
        run(tf.constant(3))
    assert donated[-1] == is_donated and count.numpy()[0] == 2 * (limit or 3)


def test_a_value_that_the_host_has_read_is_not_donated(tpu):
    count, step = counter(tpu.strategy)
    with tpu.strategy.scope():
        earlier = tf.Variable([0.0, 0.0])

    @tf.function
    def remember_and_step():
        earlier.assign(count)
        step()

    for _ in range(3):
        remember_and_step()
    assert earlier.numpy().tolist() == [2, 3] and count.numpy().tolist() == [3, 4]


def test_variables_are_not_kept_alive(tpu):
    handle = weakref.ref(tf.Variable(1.0).handle)
    gc.collect()
    assert handle() is None


# The context


def test_leaving_hands_the_values_back_and_restores_tensorflow():
    def state():
        names = tf.distribute.cluster_resolver.TPUClusterResolver, tf.tpu.experimental.initialize_tpu_system
        return *names, tf.config.list_logical_devices("TPU"), tf.config.get_soft_device_placement()

    before = state()
    with pytest.raises(ZeroDivisionError), wb.virtual_tpu(cores=2, device="cpu") as tpu:
        count, step = counter(tpu.strategy)
        step()
        assert state() != before
        raise ZeroDivisionError
    assert state() == before and count.numpy().tolist() == [1, 2] and "CPU" in count.values[0].device
    assert repr(tpu) == "<virtual TPU of 2 cores: 1 function ran on 2 virtual CPU devices>"
    with pytest.raises(tf.errors.OpError):
        step()


def test_a_script_may_switch_soft_placement_off(tpu):
    before = tf.config.get_soft_device_placement()
    tf.config.set_soft_device_placement(False)
    try:
        count, step = counter(tpu.strategy)
        step()
        tf.function(lambda: count.assign_add([1.0, 1.0]))()
        assert count.numpy().tolist() == [2, 3]
    finally:
        tf.config.set_soft_device_placement(before)


def test_tensorflows_own_passes_can_be_the_compiler():
    with wb.virtual_tpu(cores=2, compiler="tensorflow", device="cpu") as tpu:
        count, step = counter(tpu.strategy)
        step()
    assert tpu.traces[0].compiler == "tensorflow" and count.numpy().tolist() == [1, 2]


def test_a_tape_around_a_tpu_function_gets_an_error_and_not_none(tpu):
    x = tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        squares = on_replicas(tpu.strategy, tf.square)(x)
    with pytest.raises(wb.WorkbenchError, match="open the tape in the step"):
        tape.gradient(squares[0], x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cores": 0}, "cores is a whole number"),
        ({"cores": "8"}, "cores is a whole number"),
        ({"cores": 8, "cores_per_replica": 3}, "8 cores cannot be divided into replicas of 3"),
        ({"compiler": "gcc"}, "there is no compiler 'gcc'"),
        ({"device": "abacus"}, "no kind of device"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.virtual_tpu(**options)


def test_only_one_is_open_and_its_strategy_needs_it_open(tpu):
    with pytest.raises(wb.WorkbenchError, match="open already"), wb.virtual_tpu():
        pass
    with pytest.raises(wb.WorkbenchError, match="only inside"):
        _ = wb.virtual_tpu().strategy


def test_a_tensorflow_that_lacks_an_internal_is_refused(monkeypatch):
    from tensorflow.python import pywrap_tfe

    monkeypatch.delattr(pywrap_tfe, "TFE_Py_ExecuteCancelable")
    with (
        pytest.raises(wb.WorkbenchError, match=r"needs .*TFE_Py_ExecuteCancelable, which TensorFlow"),
        wb.virtual_tpu(),
    ):
        pass
