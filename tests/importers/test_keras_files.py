import json
import zipfile

import numpy as np
import pytest

import workbench as wb
from workbench.ir.provenance import UntrustedError

pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")

X = np.float32([[1, 2, 3], [-4, 5, 0.5]])


def saved(directory, *layers):
    keras.Sequential([keras.Input((3,)), *layers]).save(directory / "model.keras")
    return directory / "model.keras"


def test_a_compiled_functional_model(tmp_path):
    x = keras.Input((3,))
    hidden = keras.layers.Dense(4, "gelu", kernel_regularizer="l2")(x)
    model = keras.Model(x, keras.ops.tanh(keras.layers.BatchNormalization()(hidden)[:, :2] * 2))
    model.compile("adam", "mse")
    model.save(tmp_path / "model.keras")
    trace = wb.trace(wb.load(tmp_path / "model.keras"))
    np.testing.assert_allclose(trace.run(X).outputs[0], model(X), rtol=1e-5, atol=1e-6)


def test_a_lambda_runs_only_if_the_file_is_trusted(tmp_path):
    path = saved(tmp_path, keras.layers.Lambda(lambda x: x * 2, output_shape=(3,)))
    with pytest.raises(UntrustedError, match="holds a Python lambda"):
        wb.load(path, X)
    np.testing.assert_array_equal(wb.trace(wb.load(path, X, trusted=True)).run().outputs[0], X * 2)


@pytest.mark.parametrize(
    "layer",
    [
        {"module": "keras.layers", "class_name": "TFSMLayer", "config": {"filepath": "other"}},
        {"module": "keras.layers", "class_name": "StringLookup", "config": {"vocabulary": "words.txt"}},
        {"module": "collections", "class_name": "Counter", "config": {}},
        {"module": "keras.backend", "class_name": "function", "config": "clear_session"},
    ],
    ids=lambda layer: layer["class_name"],
)
def test_an_untrusted_file_names_only_plain_parts_of_keras(layer, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        config = {"module": "keras", "class_name": "Sequential", "config": {"layers": [layer]}}
        archive.writestr("config.json", json.dumps(config))
    with pytest.raises(UntrustedError):
        wb.load(tmp_path / "model.keras", X)


def test_a_file_that_is_no_archive(tmp_path):
    (tmp_path / "model.keras").write_text("not a model")
    with pytest.raises(wb.WorkbenchError, match=r"model\.keras is not a model that Keras can read"):
        wb.load(tmp_path / "model.keras", X)
