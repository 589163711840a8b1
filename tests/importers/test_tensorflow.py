import linecache

import numpy as np
import pytest

import workbench as wb
from workbench.cli import main
from workbench.ir import node_name, source_position

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")

X = np.float32([[1, 2, 3], [-4, 5, 0.5]])


def outputs(module, *inputs):
    return wb.trace(module, []).run(*inputs).outputs


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


# Functions


def test_captured_variables_keep_their_types_and_values():
    scale, steps = tf.Variable([1.0, 2.0, 3.0], dtype=tf.float64), tf.Variable(7, dtype=tf.int64)

    def step(x):
        steps.assign_add(1)
        return tf.cast(x, tf.float64) * scale

    module = wb.load(step, X)
    held = [str(argument.type.element) for argument in module.entry().arguments[1:]]
    assert held == ["!tf_type.resource<tensor<i64>>", "!tf_type.resource<tensor<3xf64>>"]
    trace = wb.trace(module)
    assert trace.run().variables[1] == 8
    assert_close(trace.run(2 * X).outputs, [2 * X * [1, 2, 3]])
    report = trace.check()
    assert report.ok and report.baseline == "TensorFlow"
    assert steps.numpy() == 7


@pytest.mark.parametrize("autograph", [True, False])
def test_ops_keep_their_python_line(autograph):
    def inner(x):
        return tf.tanh(x, name="squash")

    @tf.function(autograph=autograph)
    def outer(x):
        return inner(x) + 1

    (tanh,) = wb.load(outer, X).walk("tf.Tanh")
    position = source_position(tanh.location)
    assert node_name(tanh.location) == "squash"
    assert (position.file, linecache.getline(position.file, position.line).split()[1]) == (__file__, "tf.tanh(x,")


def test_nested_keyword_and_constant_arguments():
    def combine(batch, power, offset=X, axis=None, *, source):
        return {"sum": batch["b"] ** power - batch["a"][0] + offset, "text": tf.strings.upper(source)}

    module = wb.load(combine, {"b": X, "a": [tf.constant(1.0)]}, 2, source=tf.constant("abc"))
    total, text = outputs(module)
    assert_close([total], [X**2 - 1 + X])
    assert text.item() == b"ABC"
    assert wb.trace(module, []).check().ok


def test_a_variable_as_an_argument_is_left_as_it_is():
    total = tf.Variable([1.0, 1.0])
    module = wb.load(lambda variable, x: variable.assign_add(x), total, np.float32([1, 2]))
    assert module.sample.reference(module.sample.inputs)[1][0].tolist() == [2, 3]
    assert wb.trace(module, []).run().variables[0].tolist() == [2, 3]
    assert total.numpy().tolist() == [1, 1]


def test_specs_keep_unknown_sizes_and_give_no_values():
    bias = tf.Variable([1.0, 2.0, 3.0])
    concrete = tf.function(lambda x: x + bias).get_concrete_function(tf.TensorSpec([None, 3]))
    for module in (wb.load(concrete), wb.load(lambda x: x + bias, tf.TensorSpec([None, 3]))):
        assert str(module.entry().arguments[0].type) == "tensor<?x3xf32>"
        assert_close(outputs(module, X), [X + bias])
        assert "seeded" in repr(wb.trace(module, []).check())
        with pytest.raises(wb.WorkbenchError, match="without example values"):
            outputs(module)
    assert_close(outputs(wb.load(concrete, X)), [X + bias])


def test_a_tpu_function_has_no_reference_and_still_runs():
    module = wb.load(lambda x: tf.compat.v1.tpu.rewrite(tf.square, [x]), X)
    assert module.sample.reference is None
    assert_close(wb.trace(module).run(device="cpu").outputs, [X * X])


def test_a_returned_tensor_list_leaves_no_reference():
    assert wb.load(lambda x: tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=[3]), X).sample.reference is None


def test_a_failure_of_the_reference_is_an_error_of_ours():
    module = wb.load(tf.gather, np.float32([10, 20]), np.int32([7]))
    with pytest.raises(wb.WorkbenchError, match=r"(?s)TensorFlow fails to run.*is not in \[0, 2\)"):
        module.sample.reference(module.sample.inputs)


def test_a_captured_table_runs_in_our_own_kernel():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [5]), -1)
    module = wb.load(lambda keys: table.lookup(keys), np.int32([1, 2]))
    assert module.sample.reference(module.sample.inputs)[0][0].tolist() == [5, -1]
    result = wb.trace(module).run()
    assert result.outputs[0].tolist() == [5, -1] and not result.tensorflow_kernels


def test_wrong_examples():
    concrete = tf.function(tf.square).get_concrete_function(tf.TensorSpec([2]))
    for call in [(lambda a, b: a @ b, X, X), (lambda a, b: a + b, X), (lambda a: a,), (concrete, X)]:
        with pytest.raises(wb.WorkbenchError, match="TensorFlow cannot trace"):
            wb.load(*call)


def test_a_variable_that_is_both_passed_and_captured_is_one_variable():
    shared = tf.Variable(1.0)
    module = wb.load(lambda variable: variable.assign_add(1.0) * 0 + shared, shared)
    assert outputs(module) == [2]


# Keras


def test_a_keras_model_with_and_without_examples():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, activation="tanh")])
    assert_close(outputs(wb.load(model, X)), [model(X)])
    assert_close(outputs(wb.load(model), X), [model(X)])


def test_a_keras_model_keeps_the_structure_of_its_inputs():
    inputs = {name: keras.Input((3,), name=name) for name in "ba"}
    assert_close(outputs(wb.load(keras.Model(inputs, inputs["a"] - inputs["b"])), 3 * X, X), [2 * X])


def residual_network():
    layers, image = keras.layers, keras.Input((8, 8, 3))
    x = layers.MaxPool2D()(layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(image))))
    x = layers.ReLU()(x + layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(x)))
    return keras.Model(image, layers.Dense(3)(layers.GlobalAveragePooling2D()(x))), np.float32, (4, 8, 8, 3)


def transformer():
    layers, tokens = keras.layers, keras.Input((6,), dtype="int32")
    x = layers.Embedding(10, 8)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    x = x + layers.Dense(8, activation="gelu")(x)
    return keras.Model(tokens, layers.Dense(3)(layers.GlobalAveragePooling1D()(x))), np.int32, (4, 6)


@pytest.mark.parametrize("build", [residual_network, transformer])
def test_a_train_step_gives_tensorflows_loss_and_weights(build):
    keras.utils.set_random_seed(0)
    model, dtype, shape = build()
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9)
    optimizer.build(model.trainable_variables)

    @tf.function(autograph=False)
    def step(x, labels):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(x, training=True)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    batch = np.random.default_rng(0).uniform(0, 10, shape).astype(dtype), np.int32([0, 1, 2, 1])
    result = wb.trace(wb.load(step, *batch)).run(device="cpu")
    assert result.devices != ("host",)
    assert_close(result.outputs, [step(*batch)])
    handles = step.get_concrete_function(*batch).captured_inputs
    for index, value in result.variables.items():
        assert_close([value], [tf.raw_ops.ReadVariableOp(resource=handles[index - 2], dtype=value.dtype)])
    assert len(result.variables) > len(model.variables)


# SavedModels


class Scaler(tf.Module):
    def __init__(self):
        self.scale = tf.Variable([1.0, 2.0, 3.0])

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def __call__(self, x):
        return x * self.scale

    @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([])])
    def shift(self, x, amount):
        return x * self.scale - amount


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    model, directory = Scaler(), tmp_path_factory.mktemp("saved")
    tf.saved_model.save(model, directory, signatures={"serving_default": model.__call__, "shift": model.shift})
    return directory


def test_a_saved_model_has_its_variables_and_signatures(saved_model):
    scaled = X * [1, 2, 3]
    assert_close(outputs(wb.load(saved_model), X), [scaled])
    assert_close(outputs(wb.load(saved_model / "saved_model.pb", X)), [scaled])
    shift = wb.load(saved_model, entry="shift", x=X, amount=1.0)
    assert_close(outputs(shift), [scaled - 1])
    assert wb.trace(shift, entry="shift").check().ok
    signature = tf.saved_model.load(saved_model).signatures["shift"]
    assert_close(outputs(wb.load(signature, x=X, amount=np.float32(2))), [scaled - 2])
    with pytest.raises(wb.WorkbenchError, match="too many positional arguments"):
        wb.load(signature, np.float32(2), X, X)


def test_a_command_takes_a_saved_model_and_only_its_inputs(saved_model, tmp_path):
    np.savez(tmp_path / "in.npz", arg0=np.float32(1), arg1=X)
    files = ["--inputs", str(tmp_path / "in.npz"), "--output", str(tmp_path / "out.npz")]
    assert main(["run", str(saved_model), "--entry", "shift", *files]) == 0
    assert_close([np.load(tmp_path / "out.npz")["out0"]], [X * [1, 2, 3] - 1])


def test_a_saved_model_with_no_signature_is_called(tmp_path):
    tf.saved_model.save(Scaler(), tmp_path, signatures={})
    assert_close(outputs(wb.load(tmp_path, X)), [X * [1, 2, 3]])


def test_faults_of_a_saved_model(saved_model, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="did you mean 'shift'"):
        wb.load(saved_model, entry="shfit")
    with pytest.raises(wb.WorkbenchError, match=r"the inputs are \(x\), but the examples are \(y\)"):
        wb.load(saved_model, y=X)
    with pytest.raises(wb.WorkbenchError, match="the example for x is no float32 tensor"):
        wb.load(saved_model, X.T)
    (tmp_path / "saved_model.pb").write_bytes(b"\xff" * 40)
    with pytest.raises(wb.WorkbenchError, match="is not a SavedModel"):
        wb.load(tmp_path)


# GraphDefs


def written_graph(path, build):
    with tf.Graph().as_default() as graph:
        build(tf.compat.v1)
    tf.io.write_graph(graph, str(path.parent), path.name, as_text=path.suffix == ".pbtxt")
    return path


@pytest.mark.parametrize("name", ["graph.pb", "graph.pbtxt"])
def test_a_dataflow_graph_runs(tmp_path, name):
    def build(v1):
        x, bias = v1.placeholder(tf.float32, [None, 3], name="x"), v1.placeholder(tf.float32, [], name="bias")
        tf.reduce_sum(tf.nn.relu(x - bias, name="hidden"))

    path, hidden = written_graph(tmp_path / name, build), np.maximum(X - 1, 0)
    assert_close(wb.trace(wb.load(path)).run(X, 1.0).outputs, [hidden.sum()])
    module = wb.load(path, X, bias=1.0, outputs=["hidden"])
    assert_close(outputs(module), [hidden])
    assert node_name(next(module.walk("tf.Relu")).location) == "hidden"
    assert wb.trace(module, []).check().ok


def test_a_graph_of_switches_loads_but_refuses_to_run(tmp_path):
    def build(v1):
        v1.disable_control_flow_v2()
        try:
            x = v1.placeholder(tf.float32, [], name="x")
            v1.while_loop(lambda y: y < 9, lambda y: v1.cond(y > 2, lambda: y * 2, lambda: y + 1), [x])
        finally:
            v1.enable_control_flow_v2()

    module = wb.load(written_graph(tmp_path / "loop.pb", build))
    assert "tf_executor.Switch" in str(module) and "tf_executor.Merge" in str(module)
    for pipeline in ([], None):
        assert wb.trace(module, pipeline).run(1.0).outputs == [12]


def test_a_graph_with_reference_variables_loads(tmp_path):
    def build(v1):
        weight = v1.Variable(2.0, use_resource=False)
        v1.train.GradientDescentOptimizer(0.1).minimize(weight * v1.placeholder(tf.float32, []))

    assert "tf.ApplyGradientDescent" in str(wb.load(written_graph(tmp_path / "train.pbtxt", build)))


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.pb", b"\xff" * 9), ("a.pb", b""), ("a.pbtxt", b"node {"), ("a.pbtxt", b'node { name: "a" op: "Nope" }')],
)
def test_a_corrupt_graph(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(wb.WorkbenchError, match=f"{name} is not a GraphDef"):
        wb.load(tmp_path / name)
