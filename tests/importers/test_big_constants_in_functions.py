"""Big constants go around TensorFlow's conversion, and weights are shared with TensorFlow."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import only
from workbench.debug.trials import Trials
from workbench.debug.versions import host_versions
from workbench.importers import big_constants as importer
from workbench.ir.embedding import big_constants
from workbench.ir.frozen import aligned_empty
from workbench.ops.evaluate import evaluate

tf = pytest.importorskip("tensorflow")

W = np.random.default_rng(0).standard_normal((256, 256), np.float32) / 16
X = np.ones((4, 256), np.float32)


@tf.function
def layer(x):
    return tf.tanh(x @ (2 * W))


@tf.function
def model(x):
    tf.constant(5 * W)
    x = layer(x @ W)
    for _ in tf.range(2):
        x = layer(x) @ (3 * W)
    return x + tf.cast(tf.constant(np.tile(W, 2), tf.bfloat16)[:4, :256], tf.float32)


def test_the_module_is_the_one_that_tensorflow_converts_whole(monkeypatch):
    converted, convert = [], importer.function_to_mlir
    monkeypatch.setattr(importer, "function_to_mlir", lambda name: converted.append(convert(name)) or converted[-1])
    module = wb.load(model, X)
    monkeypatch.setattr(importer, "BIG_BYTES", 2**30)
    whole = wb.load(model, X)
    assert len(converted[0]) < W.nbytes < len(converted[1]) / 10
    assert len(list(big_constants(module))) == 5
    lines = zip(*(own.text(locations=True).splitlines() for own in (module, whole)), strict=True)
    assert [(ours[:200], theirs[:200]) for ours, theirs in lines if ours != theirs] == []


def test_the_reference_gives_the_functions_values_and_leaves_no_function_behind():
    from tensorflow.python.eager import context

    expected, sample = model(X).numpy(), wb.load(model, X).sample
    before = context.context().list_function_names()
    np.testing.assert_allclose(sample.reference(sample.inputs)[0][0], expected, atol=1e-4)
    added = context.context().list_function_names() - before
    assert [name for name in added if "__inference" in name] == []


def test_checking_copies_no_weights_that_stay_as_they_are():
    table = tf.Variable(W)

    def tied(tokens):
        return tf.matmul(tf.gather(table, tokens), tf.stack([table]), transpose_b=True)

    trace = wb.trace(wb.load(tied, np.int32([[1, 2]])))
    sample = trace.first.source.sample
    assert sample.reference(sample.inputs)[1][1] is sample.inputs[1]
    ours = Trials(host_versions(trace)[0], sample.inputs, "cpu").expected
    assert ours.values["variable 1"] is sample.inputs[1]
    assert np.shares_memory(evaluate(only(trace.first.module, "tf.Pack"), [W])[0], W)


def test_weights_are_shared_with_tensorflow_until_either_side_changes_them():
    weights = tf.Variable(W)

    def step(x):
        weights.assign_add(W)
        weights.scatter_add(tf.IndexedSlices(x, [0, 1, 2, 3]))
        return x @ weights

    trace = wb.trace(wb.load(step, X))
    loaded = trace.first.source.sample.inputs[1]
    assert np.shares_memory(loaded, weights.read_value()._numpy())
    assert trace.check(every_stage=False).baseline == "TensorFlow"
    np.testing.assert_array_equal(weights.numpy(), W)
    for update in step, tf.function(step), tf.function(step, jit_compile=True):
        sample = wb.load(step, X).sample
        before = weights.numpy()
        update(X)
        np.testing.assert_array_equal(sample.inputs[1], before)
    np.testing.assert_array_equal(loaded, W)


def test_an_example_that_views_the_users_array_is_copied():
    staging = aligned_empty(W.shape, W.dtype)
    staging[...] = W
    sample = wb.load(tf.function(tf.negative), tf.experimental.dlpack.from_dlpack(staging.__dlpack__())).sample
    staging[...] = 0
    np.testing.assert_array_equal(sample.inputs[0], W)


def test_an_op_that_works_in_place_changes_no_input_and_no_constant():
    weights, given = tf.Variable(W), tf.constant(W)

    def bump(x):
        return [tf.raw_ops.InplaceAdd(x=own, i=[0], v=X[:1]) for own in (x, weights, tf.constant(W))]

    module = wb.load(tf.function(bump, autograph=False), given)
    outputs, _ = module.sample.reference(module.sample.inputs)
    np.testing.assert_array_equal(outputs[0][0], W[0] + 1)
    constants = [constant.array for _, _, constant in big_constants(module)]
    np.testing.assert_array_equal([*module.sample.inputs, *constants, given, weights], [W] * 5)
