"""Programs from files, without TensorFlow: what they may do, and that they stay marked."""

import base64
import contextlib
import os
import re
import zlib

import numpy as np
import pytest

import workbench as wb
from workbench import examples
from workbench.cli import main
from workbench.dialects.tf.harmless_ops import objection_to_op
from workbench.ir.provenance import UntrustedError
from workbench.ir.strings import quote
from workbench.kernels import kernel
from workbench.ops.definition import built_in_definitions
from workbench.ops.infer import fold

PRINTS = """func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %y = "tf.StatefulPartitionedCall"(%x) {f = @log, config = "", config_proto = "", executor_type = ""} : (tensor<f32>) -> tensor<f32>
  %z = "tf.Neg"(%y) : (tensor<f32>) -> tensor<f32>
  return %z : tensor<f32>
}
func.func private @log(%x: tensor<f32>) -> tensor<f32> {
  %text = "tf.Const"() {value = dense<"hello"> : tensor<!tf_type.string>} : () -> tensor<!tf_type.string>
  "tf.PrintV2"(%text) {output_stream = "file://out.txt"} : (tensor<!tf_type.string>) -> ()
  return %x : tensor<f32>
}
"""
ONE = np.float32(1)


@pytest.fixture
def load(tmp_path, monkeypatch, no_added_kernels):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own").mkdir()

    def load(text, *arguments, **keywords):
        (tmp_path / "own/a.mlir").write_text(text)
        return wb.load("own/a.mlir", *arguments, **keywords)

    return load


def test_a_print_to_a_file_needs_trust(load):
    trace = wb.trace(load(PRINTS, ONE))
    for attempt in (trace.run, trace.first.run, trace.check, lambda: trace.values("tf.Neg")):
        with pytest.raises(UntrustedError, match=r"(?s)a.mlir:8.*'tf.PrintV2'.*file://out.txt.*trusted=True"):
            attempt()
    assert main(["check", "own/a.mlir"]) == 1 and main(["check", "own/a.mlir", "--trusted"]) == 0
    for module in (load(PRINTS, trusted=True), wb.parse(PRINTS), load(PRINTS.replace("file://out.txt", "stderr"))):
        assert wb.trace(module, []).run(ONE).outputs == [-1]
    with pytest.raises(wb.WorkbenchError, match="True or False"):
        load(PRINTS, trusted="no")


def test_the_mark_survives(load):
    module = load(PRINTS)
    trace, own = wb.trace(module, "cse"), wb.trace(wb.parse(PRINTS), "cse")
    log = "".join(f"// -----// IR Dump After P ({name}) //----- //\n{module}" for name in "ab")
    derived = [
        trace.last.module,
        module.clone(),
        trace.edit("cse", PRINTS),
        trace.edit("cse", lambda module: None),
        trace.insert("inline"),
        wb.trace(trace, "inline"),
        wb.trace(trace, inputs=[ONE]),
        own.edit(own.last, module),
        wb.reduce(module, lambda module: "tf.PrintV2" in str(module) and "f = @log" in str(module)).module,
        wb.parse(PRINTS, trusted=False),
        load(log),
    ]
    for program in derived:
        with pytest.raises(UntrustedError):
            (program if isinstance(program, wb.Trace) else wb.trace(program, [])).last.runner()
    assert trace.edit("cse", PRINTS.replace("file://out.txt", "stderr")).run(ONE).outputs == [-1]


def test_a_pinned_notebook_keeps_the_mark(load, tmp_path, capsys):
    wb.trace(load(PRINTS), "cse").pin("pinned.ipynb")
    assert "trusted=False" in (tmp_path / "pinned.ipynb").read_text() and "hello" not in capsys.readouterr().err


def test_a_device_program_is_screened_too(load):
    text = str(wb.trace(examples.load("dense")).last)
    assert "tf.MatMul" in text
    wb.trace(load(text), []).last.runner()
    with pytest.raises(UntrustedError, match=r"tf\.PyFunc"):
        wb.trace(load(text.replace("tf.MatMul", "tf.PyFunc")), []).last.runner()


def test_an_unknown_custom_call_needs_trust(load):
    text = """func.func @main() -> tensor<f32> {
      %0 = "stablehlo.custom_call"() {call_target_name = "plugin"} : () -> tensor<f32>
      return %0 : tensor<f32>
    }"""
    with pytest.raises(UntrustedError, match="calls 'plugin'"):
        wb.trace(load(text), []).run()


def test_a_called_module_that_only_tensorflow_can_read_needs_trust(load):
    called = f"""func.func @main() attributes {{a.deep = {"[" * 300 + "]" * 300}}} {{
      stablehlo.custom_call @plugin() : () -> ()
      return
    }}"""
    text = f"""func.func @main() {{
      "tf.XlaCallModule"() {{module = {quote(called)}, version = 9 : i64, Sout = []}} : () -> ()
      return
    }}"""
    with pytest.raises(UntrustedError, match="cannot be inspected"):
        wb.trace(load(text), []).check()


def test_a_kernel_of_the_users_reads_only_the_programs_own_files(load, tmp_path):
    text = """func.func @main(%name: tensor<!tf_type.string>) -> tensor<!tf_type.string> {
      %0 = "tf.ReadFile"(%name) : (tensor<!tf_type.string>) -> tensor<!tf_type.string>
      %1 = "tf.Mine"(%0) : (tensor<!tf_type.string>) -> tensor<!tf_type.string>
      return %1 : tensor<!tf_type.string>
    }"""
    kernel("tf.ReadFile", host_only=True)(lambda name: np.array((tmp_path / name.item().decode()).read_bytes(), object))
    kernel("tf.Mine", host_only=True)(lambda text: text)
    for name in ("own/words", "owner"):
        (tmp_path / name).write_text(name)
    (tmp_path / "own/link").symlink_to("../owner")
    trace = wb.trace(load(text), [])
    assert trace.run("own/words").outputs[0].item() == b"own/words"
    for name in ("owner", "own/../owner", "own/link", "gs://own/words"):
        with pytest.raises(UntrustedError, match="outside the program's own directory"):
            trace.run(name)


def test_compiling_reads_no_file(load):
    text = """func.func @main() -> tensor<!tf_type.string> {
      %name = "tf.Const"() {value = dense<"secret"> : tensor<!tf_type.string>} : () -> tensor<!tf_type.string>
      %0 = "tf.ReadFile"(%name) : (tensor<!tf_type.string>) -> tensor<!tf_type.string>
      return %0 : tensor<!tf_type.string>
    }"""
    names = []
    kernel("tf.ReadFile", host_only=True)(lambda name: names.append(name) or name)
    module = load(text)
    read = next(module.walk("tf.ReadFile"))
    assert fold(read, {0: np.array(b"secret", object)}) is None
    assert wb.trace(module).last.ops("tf.ReadFile") and not names


@pytest.mark.parametrize(
    "name",
    [
        "WriteFile",
        "SaveV2",
        "MergeV2Checkpoints",
        "CreateSummaryFileWriter",
        "DatasetToTFRecord",
        "SnapshotDatasetV2",
        "CacheDataset",
        "ReadFile",
        "MatchingFiles",
        "ImmutableConst",
        "DataServiceDataset",
        "RemoteCall",
        "PyFunc",
        "PyFuncStateless",
        "EagerPyFunc",
        "DebugIdentity",
        "DecodeProtoV2",
        "DatasetFromGraph",
        "Abort",
        "NewInALaterTensorFlow",
    ],
)
def test_the_list_leaves_out(name):
    assert objection_to_op(name, lambda key: [b"/elsewhere"], lambda index: [b"/elsewhere"], None)


def test_the_list_has_every_op_with_a_kernel():
    names = [name[3:] for name, found in built_in_definitions().items() if found.compute and name.startswith("tf.")]
    assert not [name for name in names if objection_to_op(name, lambda key: [], lambda index: [], None)]


def page_of(trace, path):
    trace.save_html(path)
    page = path.read_text()
    for blob in re.findall(r"[A-Za-z0-9+/=]{60,}", page):
        with contextlib.suppress(ValueError, zlib.error):
            page += zlib.decompress(base64.b64decode(blob), 47).decode()
    return page


@pytest.mark.parametrize("name", ["secret.py", "pipe.py", r"nul\00.py"])
def test_a_page_holds_no_line_that_a_location_merely_names(load, tmp_path, name):
    (tmp_path / "secret.py").write_text("PRIVATE = 1\n")
    os.mkfifo(tmp_path / "pipe.py")
    text = PRINTS.replace("tensor<f32>\n  return %z", f'tensor<f32> loc("{tmp_path / name}":1:1)\n  return %z')
    for module in (load(text, trusted=True), wb.parse(text)):
        page = page_of(wb.trace(module, []), tmp_path / "page.html")
        assert ".py:1" in page and "PRIVATE" not in page


def test_a_page_holds_the_lines_of_an_example(tmp_path):
    assert "tf.unique(" in page_of(wb.trace(examples.load("host_unique"), []), tmp_path / "page.html")


def test_a_page_or_a_notebook_does_not_replace_its_program(load, tmp_path):
    trace = wb.trace(load(PRINTS), [])
    for write in (trace.save_html, trace.pin):
        with pytest.raises(wb.WorkbenchError, match="would replace the input"):
            write("own/a.mlir")
    assert (tmp_path / "own/a.mlir").read_text() == PRINTS
