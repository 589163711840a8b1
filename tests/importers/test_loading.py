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
        ("a.mlir", b"", "is empty"),
        ("a.mlir", b"// nothing\n\n", "only comments"),
        ("a.mlir", TEXT.decode().encode("utf-16"), "UTF-16"),
    ],
    ids=["binary", "truncated", "not compressed", "empty sections", "empty", "comments", "utf-16"],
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


def test_names_and_line_ends_of_any_kind(tmp_path):
    (tmp_path / "A.MLIR.GZ").write_bytes(gzip.compress(TEXT))
    (tmp_path / "cr.mlir").write_bytes(b"// a comment\r" + TEXT.replace(b"\n", b"\r"))
    for name in ("A.MLIR.GZ", "cr.mlir"):
        assert str(wb.load(tmp_path / name)) == str(wb.parse(TEXT.decode()))
    assert any(wb.parse((tmp_path / "cr.mlir").read_bytes().decode()).walk("tf.Neg"))


@pytest.mark.parametrize(
    "prefix",
    [
        lambda n: f"2025-01-31T09:59:{n:02}.{n * 7}Z ",
        lambda n: f"[{n * 9.5:8.3f}] ",
        lambda n: f"{'Jan 31' if n < 9 else 'Feb  1'} 23:59:{n:02} worker-0 train[71]: ",
        lambda n: "\x1b[36mworker_1  |\x1b[0m ",
        lambda n: "\x1b[1;32m",
    ],
    ids=["iso", "seconds", "syslog", "compose", "colour"],
)
def test_a_log_with_something_before_each_line(tmp_path, prefix):
    module = str(wb.parse(TEXT.decode()))
    header = "// -----// IR Dump After P ({}) //----- //\n"
    log = f"loading module one\n{header.format('a')}{module}\nnoise\n{header.format('b')}{module.replace('Neg', 'Abs')}"
    (tmp_path / "a.log").write_text("".join(f"{prefix(n)}{line}\n" for n, line in enumerate(log.splitlines())))
    stages = [(stage.name, str(stage), stage.diagnostics) for stage in wb.load(tmp_path / "a.log")]
    assert stages == [("a", module, []), ("b", module.replace("Neg", "Abs"), [])]


def test_a_log_that_was_copied_from_a_web_page(tmp_path):
    log = "".join(f"// -----// IR Dump After P ({name}) //----- //\n{TEXT.decode()}" for name in "ab")
    (tmp_path / "a.log").write_text(log.replace(" ", "\N{NO-BREAK SPACE}"), encoding="utf-8")
    assert [(stage.name, len(stage.ops("tf.Neg"))) for stage in wb.load(tmp_path / "a.log")] == [("a", 1), ("b", 1)]


def test_no_input_is_made_up_for_a_huge_argument():
    module = wb.parse(TEXT.decode().replace("2xf32", "1000000x1000000xf32"))
    with pytest.raises(wb.WorkbenchError, match=r"argument 0, .* is too large"):
        wb.trace(module, []).check()
