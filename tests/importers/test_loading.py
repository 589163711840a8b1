import gzip
import lzma
import sys

import numpy as np
import pytest

import workbench as wb

TEXT = b"""func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
"""


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.mlir", TEXT), ("a.mlir.gz", gzip.compress(TEXT)), ("a.mlir.xz", lzma.compress(TEXT))],
    ids=["plain", "gz", "xz"],
)
def test_a_file_with_examples_runs_on_them(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    module = wb.load(tmp_path / name, np.float32([1, 2]))
    assert wb.trace(module, []).run().outputs[0].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.mlir", bytes(range(256)), "is a binary file"),
        ("a.mlir.xz", lzma.compress(TEXT)[:-20], "cannot decompress"),
        ("a.mlir.gz", TEXT, "cannot decompress"),
        ("a.log", b"// -----// IR Dump After A (a) //----- //\nkilled\n" * 2, "there is no module or function here"),
    ],
    ids=["binary", "truncated", "not compressed", "empty sections"],
)
def test_a_bad_file_is_named(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(wb.WorkbenchError, match=message) as raised:
        wb.load(tmp_path / name)
    assert name in str(raised.value)


def test_other_bad_sources(tmp_path):
    (tmp_path / "empty").mkdir()
    sources = {
        tmp_path / "missing.mlir": "cannot read .*missing.mlir",
        tmp_path / "empty": "neither a SavedModel nor a dump",
        "x" * 5000: "cannot read",
        TEXT.decode(): "give text to parse",
        3: "not a int",
    }
    for source, message in sources.items():
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.load(source)


def test_examples_that_do_not_fit_are_refused(tmp_path):
    (tmp_path / "a.mlir").write_bytes(TEXT)
    with pytest.raises(wb.WorkbenchError, match=r"argument 0 .* shape \[3\]"):
        wb.load(tmp_path / "a.mlir", np.zeros(3, np.float32))
    with pytest.raises(wb.WorkbenchError, match="by position"):
        wb.load(tmp_path / "a.mlir", x=np.zeros(2, np.float32))


def test_without_tensorflow_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    for name in ("saved_model.pb", "graph.pb"):
        (tmp_path / name).touch()
    for source in (lambda x: x, tmp_path, tmp_path / "graph.pb"):
        with pytest.raises(wb.WorkbenchError, match=r"pip install 'tpu-workbench\[tensorflow\]'"):
            wb.load(source)
