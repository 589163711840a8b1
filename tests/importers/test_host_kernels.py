"""Host ops that run in TensorFlow's own kernels."""

import gc

import numpy as np
import pytest

import workbench as wb
from workbench.ir import WorkbenchError

tf = pytest.importorskip("tensorflow")

from workbench.importers.host_kernels import live  # noqa: E402

ROWS = np.arange(24, dtype=np.float32).reshape(8, 3) / 10
WORDS = np.array([b"the", b"zebra", b"cat"], object)


def traced(function, *examples):
    return wb.trace(wb.load(function, *examples))


def assert_gives(trace, expected):
    for stage in trace.first, trace.last:
        for actual, wanted in zip(stage.run().outputs, tf.nest.flatten(expected), strict=True):
            compare = np.testing.assert_allclose if actual.dtype.kind == "f" else np.testing.assert_array_equal
            compare(actual, wanted, **({"rtol": 1e-5} if actual.dtype.kind == "f" else {}))
    report = trace.check()
    assert report.ok, report


def example(**features):
    def feature(values):
        if isinstance(values[0], bytes):
            return {"bytes_list": {"value": values}}
        return {"float_list" if isinstance(values[0], float) else "int64_list": {"value": values}}

    return tf.train.Example(features={"feature": {k: feature(v) for k, v in features.items()}}).SerializeToString()


def ragged(x):
    rows = tf.RaggedTensor.from_row_lengths(x, [3, 0, 5])
    squares = tf.map_fn(tf.square, rows, fn_output_signature=tf.RaggedTensorSpec([None, 3], ragged_rank=0))
    return tf.tanh(tf.gather(squares, [2, 0]).to_tensor()), tf.ragged.range([2, 3]).flat_values


def sparse(x):
    matrix = tf.sparse.reorder(tf.sparse.transpose(tf.sparse.from_dense(tf.nn.relu(x - 1))))
    joined = tf.sparse.concat(0, [matrix, tf.sparse.softmax(matrix)])
    return tf.sparse.to_dense(joined) * 2, tf.sparse.reduce_sum(joined, 1)


def parsing(records):
    features = {
        "x": tf.io.FixedLenFeature([2], tf.float32),
        "ids": tf.io.VarLenFeature(tf.int64),
        "words": tf.io.RaggedFeature(tf.string),
    }
    parsed = tf.io.parse_example(records, features)
    numbers = tf.io.decode_csv(["1,2.5", "3,4.5"], [[0], [0.0]])
    return tf.exp(parsed["x"]), tf.sparse.to_dense(parsed["ids"]), parsed["words"].to_tensor(), numbers


def images(x):
    picture = tf.io.decode_png(tf.io.encode_png(tf.cast(x * 100, tf.uint8)[..., None]))
    return tf.image.crop_and_resize(tf.cast(picture, tf.float32)[None], [[0, 0, 0.5, 1.0]], [0], (2, 2)) + 1


def dataset(x):
    def scaled(row):
        row = tf.cond(row[0] > 1, lambda: row * tf.reduce_max(x), lambda: -row)
        return tf.while_loop(lambda r: tf.reduce_sum(tf.abs(r)) < 9, lambda r: [r * 2], [row])[0]

    return tf.tanh(tf.data.Dataset.from_tensor_slices(x).map(scaled).batch(8).get_single_element() / 9)


def optionals(x):
    total = tf.zeros([3])
    for row in iter(tf.data.Dataset.from_tensor_slices(x).take(3)):
        total += tf.tanh(row)
    return total


RECORDS = np.array([example(x=[1.0, 2.0], ids=[4], words=[b"a", b"b"]), example(x=[0.0, 1.0], ids=[5, 6])], object)


@pytest.mark.parametrize(
    ("program", "given", "borrowed"),
    [
        (ragged, ROWS, "tf.RaggedGather"),
        (sparse, ROWS, "tf.SparseConcat"),
        (parsing, RECORDS, "tf.ParseExampleV2"),
        (images, ROWS, "tf.DecodePng"),
        (dataset, ROWS, "tf.MapDataset"),
        (optionals, ROWS, "tf.OptionalGetValue"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_program_agrees_with_tensorflow_and_says_whose_kernels_ran(program, given, borrowed):
    trace = traced(program, given)
    assert_gives(trace, program(tf.constant(given)))
    assert borrowed in trace.run().tensorflow_kernels
    assert "TensorFlow's kernels" in repr(trace.run())


def test_an_iterator_stays_where_the_user_has_it_and_every_run_reads_the_same():
    noisy = tf.data.Dataset.from_tensor_slices(ROWS).map(lambda row: (row, tf.random.uniform([]))).prefetch(2)
    rows = iter(noisy)
    next(rows)
    trace = traced(lambda: [*next(rows), next(rows)[0] * 2])
    np.testing.assert_array_equal(next(rows)[0], ROWS[1])
    assert_gives(trace, [ROWS[1], trace.run().outputs[1], ROWS[2] * 2])
    np.testing.assert_array_equal([row for row, _ in rows], ROWS[2:])


@pytest.mark.parametrize("source", ["dataset", "iterator", "iterator that has since ended"])
def test_a_run_starts_no_epoch_of_the_users_dataset_and_updates_no_variable_in_it(source):
    def script(runs):
        reads = tf.Variable(0, dtype=tf.int64)
        rows = tf.data.Dataset.range(6).shuffle(6, seed=1).batch(6).map(lambda row: row + 0 * reads.assign_add(1))
        iterator = None if source == "dataset" else iter(rows)
        trace = traced(lambda: next(iterator or iter(rows)))
        if source.endswith("ended"):
            list(iterator), list(rows)
        seen = [trace.run().outputs[0].tolist() for _ in range(runs)]
        count = None if source == "iterator" else int(reads)  # The user's own iterator may be reading ahead.
        return seen, count, [[row.numpy().tolist() for row in rows] for _ in range(2)]

    (first, second), *after_runs = script(2)
    assert first == second == next(iter(tf.data.Dataset.range(6).shuffle(6, seed=1).batch(6))).numpy().tolist()
    assert after_runs == list(script(0)[1:])


def test_an_iterator_that_cannot_be_put_back_is_not_read():
    numbers = iter(tf.data.Dataset.from_generator(lambda: range(5), output_signature=tf.TensorSpec([], tf.int32)))
    trace = traced(lambda: next(numbers) + 1)
    with pytest.raises(WorkbenchError, match="would use up your iterator"):
        trace.run()
    assert next(numbers) == 0


def test_a_live_run_advances_the_iterator_and_can_be_repeated():
    numbers = iter(tf.data.Dataset.from_generator(lambda: range(5), output_signature=tf.TensorSpec([], tf.int32)))
    concrete = tf.function(lambda: next(numbers) + 10 * next(numbers)).get_concrete_function()
    module = wb.load(concrete)
    trace, (handle,) = wb.trace(module), concrete.captured_inputs
    assert trace.run(live(handle, module.sample.inputs[0])).outputs == [10]
    assert trace.run(live(handle)).outputs == [32]
    assert_gives(trace, 10)
    assert next(numbers) == 4


@pytest.mark.parametrize("dense", [False, True])
def test_a_mutable_table_is_put_back_unless_the_run_is_live(dense):
    tables = tf.lookup.experimental
    table = (
        tables.DenseHashTable(tf.string, tf.float32, -1, "", "$")
        if dense
        else tables.MutableHashTable(tf.string, tf.float32, -1)
    )
    table.insert(["the", "cat"], [1.0, 2.0])

    def program(words):
        table.insert(words, table.lookup(words) + 10)
        table.remove(tf.constant(["cat"]))
        return table.lookup(words) * 2

    trace = traced(program, WORDS)
    assert_gives(trace, np.float32([22, 18, -2]))
    assert table.lookup(WORDS).numpy().tolist() == [1, -1, 2]
    _, _, *defaults = trace.first.source.sample.inputs
    trace.run(WORDS, live(table.resource_handle), *defaults)
    assert table.lookup(WORDS).numpy().tolist() == [11, 9, -1]


def test_a_dataset_uses_the_variables_of_the_run():
    total, table = tf.Variable(1.0), tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["cat"], [5.0]), 1)

    def program(words):
        total.assign_add(1.0)
        for value in tf.data.Dataset.from_tensor_slices(words).map(table.lookup):
            total.assign_add(value)
        return total * 2

    assert_gives(traced(program, WORDS), np.float32(18))
    assert total.numpy() == 1


def test_a_python_function_outlives_the_function_that_was_loaded():
    trace = traced(lambda x: tf.numpy_function(np.flipud, [x], tf.float32) + 1, ROWS)
    gc.collect()
    assert_gives(trace, ROWS[::-1] + 1)
    with pytest.raises(WorkbenchError, match="calls a Python function of the process that built the program"):
        wb.trace(wb.parse(str(trace.first))).run(ROWS)


@pytest.mark.parametrize(("old", "new"), [("tf.Sin", "tf.Cos"), ("tf.Exp", "tf.Neg")], ids=["function", "source"])
def test_check_finds_a_fault_in_a_dataset(old, new):
    trace = traced(lambda x: tf.data.Dataset.from_tensors(tf.exp(x)).map(tf.sin).get_single_element(), ROWS)
    broken = trace.edit("tf-shape-inference", trace["tf-shape-inference"].text(locations=True).replace(old, new))
    assert broken.check().first_divergence.stage is broken[broken.index("tf-shape-inference") + 1]


def test_check_performs_the_effects_in_a_loop_over_a_dataset_once():
    total, seen = tf.Variable(1.0), []

    def program(x):
        total.assign_add(1.0)
        for row in tf.data.Dataset.from_tensor_slices(x).shuffle(8).take(3):
            total.assign_add(row[0])
            tf.numpy_function(seen.append, [row], [])
        return total * 2

    report = traced(program, ROWS).check()
    assert report.ok and len(seen) == 3 and total.numpy() == 1, report


def test_check_raises_no_alarm_over_a_captured_dataset_that_shuffles():
    rows = tf.data.Dataset.from_tensor_slices(ROWS).shuffle(8)
    assert traced(lambda: tf.tanh(next(iter(rows)))).check().ok


def test_a_program_that_captures_an_iterator_is_pinned_by_its_text(tmp_path):
    numbers = iter(tf.data.Dataset.range(3))
    traced(lambda: next(numbers) + 1).pin(tmp_path / "pinned.ipynb")
    text = (tmp_path / "pinned.ipynb").read_text()
    assert "str(trace.last) == expected" in text and "trace.check" not in text


def test_why_says_whose_kernel_runs_an_op():
    trace = traced(lambda x: (dataset(x), tf.strings.as_string(x)), ROWS)
    assert "in TensorFlow's kernel, since the workbench has none" in repr(trace.why("tf.MapDataset"))
    assert "TensorFlow's kernel, as part of a function" in trace.why("tf.Abs").kernel
    assert trace.why("tf.AsString").kernel == "the workbench's kernel"


def test_a_failure_names_the_op_and_the_kernel():
    with pytest.raises(WorkbenchError, match=r"'tf.DecodePng' op failed on .*\(in TensorFlow's kernel\)"):
        traced(tf.io.decode_png, np.array(b"no picture", object)).run()


def test_text_runs_in_tensorflows_kernels_only_as_far_as_it_is_trusted(tmp_path):
    target = tmp_path / "written"
    text = str(wb.load(lambda: [tf.io.write_file(str(target), "x"), tf.constant(1)][1]))
    with pytest.raises(WorkbenchError, match="is not run"):
        wb.trace(wb.parse(text, trusted=False)).run()
    assert not target.exists()
    assert "tf.WriteFile" in wb.trace(wb.parse(text)).run().tensorflow_kernels
    assert target.read_text() == "x"
