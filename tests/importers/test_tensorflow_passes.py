"""TensorFlow's own passes as stages."""

import json
import os
import shlex
import subprocess
import sys
import threading
from importlib.util import find_spec

import numpy as np
import pytest

import workbench as wb
from workbench import examples
from workbench.debug.overview import Overview
from workbench.importers.tensorflow_passes import abi, passes, worker
from workbench.ir import node_name
from workbench.passes.pipelines import CLUSTERING, EXPORT, RUNTIME_LOWERING
from workbench.widgets.session import Session

pytestmark = pytest.mark.skipif(
    not find_spec("tensorflow") or sys.platform != "linux", reason="needs TensorFlow on Linux"
)

VERSIONS = "module attributes {tf.versions = {producer = 2474 : i32}}"
# TensorFlow multiplies by the reciprocal instead, which rounds differently.
DIVISION = f"""{VERSIONS} {{
  func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {{
    %three = "tf.Const"() {{value = dense<3.0> : tensor<f32>}} : () -> tensor<f32>
    %0 = "tf.Abs"(%x) : (tensor<2xf32>) -> tensor<2xf32>
    %1 = "tf.RealDiv"(%0, %three) : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
    %2 = "tf.Tanh"(%x) : (tensor<2xf32>) -> tensor<2xf32>
    return %1, %2 : tensor<2xf32>, tensor<2xf32>
  }}
}}"""
LEFTOVER_MARK = """func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = "tf.Abs"(%x) : (tensor<f32>) -> tensor<f32>
  %1 = "tf.Neg"(%0) {_xla_outside_compilation = "0"} : (tensor<f32>) -> tensor<f32>
  %2 = "tf.Tanh"(%1) : (tensor<f32>) -> tensor<f32>
  return %2 : tensor<f32>
}"""


def theirs(module, pipeline=None, **options):
    return wb.trace(
        wb.parse(module, "my.mlir") if isinstance(module, str) else module, pipeline, compiler="tensorflow", **options
    )


def workbench(line, stdin=""):
    command = [sys.executable, "-m", "workbench", *shlex.split(line.removeprefix("workbench "))]
    return subprocess.run(command, input=stdin, capture_output=True, text=True)


@pytest.fixture(scope="module")
def trace():
    return theirs(examples.load("data_parallel_sgd"))


@pytest.mark.parametrize("name", ["data_parallel_sgd", "branches", "outside_compilation"])
def test_pass_by_pass_gives_what_tensorflow_makes_of_whole_pipelines(name):
    tf = pytest.importorskip("tensorflow")
    trace = theirs(examples.load(name))
    for pipeline, start in [(CLUSTERING, "workbench-add-default-devices"), (EXPORT, RUNTIME_LOWERING)]:
        whole = tf.mlir.experimental.run_pass_pipeline(trace[start].text(locations=True), pipeline)
        assert trace[pipeline].text() == whole


def test_the_stages_run_and_agree(trace):
    for got, expected in zip(trace.run().outputs, examples.expected("data_parallel_sgd")[0], strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)
    assert trace.check().ok


def test_a_program_without_annotations_is_placed_first():
    trace = theirs(examples.load("host_unique"))
    assert trace["workbench-place-by-policy"].compiler == "workbench" and trace.programs and trace.check().ok


def test_compiling_goes_on_from_any_stage(trace):
    for name in ("tf-shape-inference", "tf-resource-op-lifting", "tf-device-cluster-outlining"):
        assert theirs(trace[name].module).last.ops("tf.TPUExecute")


def test_each_stage_says_whose_it_is(trace):
    names = ("input", "workbench-add-default-devices", "tf-merge-control-flow", "xla-legalize-tf")
    assert [trace[name].compiler for name in names] == [None, "workbench", "tensorflow", "workbench"]
    rows = {words[1]: words[2] for words in map(str.split, repr(Overview(trace, True)).splitlines())}
    assert (rows["tf-tpu-rewrite"], rows["xla-legalize-tf"]) == ("tensorflow", "workbench")
    entries = {entry["name"]: entry for entry in Session(trace).outline()["stages"]}
    assert (
        entries["tf-tpu-rewrite"]["summary"].startswith("TensorFlow's own")
        and not entries["tf-tpu-rewrite"]["can_enter"]
    )
    assert "not TensorFlow's" in entries["xla-legalize-tf"]["summary"]
    with pytest.raises(wb.WorkbenchError, match="TensorFlow's own pass"):
        trace.step_into("canonicalize")


def test_an_op_is_followed_to_its_hlo(trace):
    [relu] = trace.first.ops("tf.Relu")
    assert [op.id for op in trace["tf-device-cluster-outlining"].ops("tf.Relu")] == [relu.id]
    assert "stablehlo.maximum" in repr(trace.history(relu)) and "exported as" in repr(trace.history(relu))


@pytest.mark.parametrize("locations", [("a", "b", "c"), ("same",) * 3], ids=["distinct", "shared"])
def test_of_ops_that_look_alike_the_right_one_is_erased(locations):
    ops = "".join(
        f'%{i} = "tf.Tanh"(%x) : (tensor<f32>) -> tensor<f32> loc("{name}")\n' for i, name in enumerate(locations)
    )
    for used in range(3):
        trace = theirs(
            f"func.func @f(%x: tensor<f32>) -> tensor<f32> {{\n{ops}return %{used} : tensor<f32>\n}}", "canonicalize"
        )
        assert [op.id for op in trace.last.ops("tf.Tanh")] == [trace.first.ops("tf.Tanh")[used].id]


def test_inlined_copies_and_rewrites_know_their_origins():
    trace = theirs(
        """func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = func.call @f(%x) : (tensor<f32>) -> tensor<f32>
          %1 = func.call @f(%0) : (tensor<f32>) -> tensor<f32>
          return %1 : tensor<f32>
        }
        func.func private @f(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf.Add"(%x, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32> loc(fused["Add:", "one"])
          %1 = "tf.Add"(%0, %0) : (tensor<f32>, tensor<f32>) -> tensor<f32> loc(fused["Add:", "two"])
          return %1 : tensor<f32>
        }""",
        "inline",
    )
    names = {op.id: node_name(op.location) for op in trace.first.ops("tf.Add")}
    assert [[names[origin] for origin in op.origins] for op in trace.last.ops("tf.AddV2")] == [["one"], ["two"]] * 2


def test_an_edit_between_two_passes_is_blamed(trace):
    text = trace["tf-tpu-cluster-formation"].text(locations=True).replace('"tf.Relu"', '"tf.Abs"')
    edited = trace.edit("tf-tpu-cluster-formation", text)
    assert edited.check().first_divergence.name == "edit" and edited.last.compiler == "tensorflow"


def test_passes_are_inserted_removed_and_mixed(trace):
    assert trace.insert("cse", after="inline")["cse"].compiler == "tensorflow"
    assert trace.insert("workbench.cse", after="inline")["cse"].compiler == "workbench"
    assert wb.trace(trace.first.module, "tensorflow.cse").last.compiler == "tensorflow"
    without = trace.remove("tf-replicate-invariant-op-hoisting")
    assert without["symbol-dce"] is trace["symbol-dce"] and len(without.last.ops("tf._TPUCompileMlir")) == 4
    assert trace.compare(without).parting_pass == "tf-replicate-invariant-op-hoisting"


@pytest.mark.parametrize("name", ["tf-executor-graph-pruning", "tf-tpu-cluster-formation"])
def test_a_stages_command_makes_it_again(trace, name):
    assert (
        workbench(trace[name].command, trace[name].before.text(locations=True)).stdout.strip()
        == trace[name].text().strip()
    )


def test_a_change_of_results_is_reduced_and_pinned(tmp_path):
    trace = theirs(DIVISION, "cse,canonicalize", inputs=[np.float32([5, 7])])
    assert trace.check(rtol=0, atol=0).first_divergence.name == "canonicalize"
    reduction = trace.reduce(rtol=0, atol=0)
    assert reduction.pipeline_text == "tensorflow.canonicalize"
    assert "tf.RealDiv" in str(reduction.module) and "tf.Tanh" not in str(reduction.module)
    trace.pin(tmp_path / "pinned.ipynb")
    scope = {}
    for cell in json.loads((tmp_path / "pinned.ipynb").read_text())["cells"][1:]:
        exec("".join(cell["source"]), scope)
    assert scope["trace"].last.compiler == "tensorflow" and scope["trace"].last.ops("tf.Mul")


def test_a_failed_pass_keeps_the_stages_before_it_and_is_reduced():
    trace = theirs(LEFTOVER_MARK, "cse,verify-clustering-pass,cse")
    assert [stage.name for stage in trace] == ["input", "cse"]
    assert str(trace.error).startswith("my.mlir:3:") and "in TensorFlow's pass verify-clustering-pass" in str(
        trace.error
    )
    assert trace.error.op_id == trace.first.ops("tf.Neg")[0].id
    small = trace.reduce().module
    assert [op.name for op in small.walk() if op.dialect == "tf"] == ["tf.Neg"]
    again = workbench(trace.error.command, str(small))
    assert again.returncode == 1 and trace.error.message in again.stderr


def test_a_crash_is_an_error_and_the_next_trace_works(monkeypatch):
    ask = passes._bridge.ask

    def aborting_in_canonicalize(task):
        return ask(os.abort if task.func is worker.run and task.args[0].name == "canonicalize" else task)

    with monkeypatch.context() as patch:
        patch.setattr(passes._bridge, "ask", aborting_in_canonicalize)
        crashed = theirs(DIVISION, "cse,canonicalize")
    assert len(crashed) == 2 and "TensorFlow crashed: Abort" in crashed.error.message
    assert crashed.with_pipeline("cse,canonicalize").last.ops("tf.Mul")


def test_threads_do_not_mix_their_modules():
    texts, found = [DIVISION.replace("tf.Tanh", name) for name in ("tf.Sin", "tf.Cos")], {}

    def compile_(text):
        found[text] = str(theirs(text, "cse,canonicalize," * 5).last)

    threads = [threading.Thread(target=compile_, args=[text]) for text in texts]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert found == {text: str(theirs(text, "canonicalize").last) for text in texts}


def test_what_tensorflows_verifier_refuses_is_named():
    error = theirs(
        'func.func @f(%x: tensor<2xf32>) {\n%0 = "tf.VarHandleOp"() : () -> tensor<!tf_type.resource>\nreturn\n}', "cse"
    ).error
    assert str(error).startswith("my.mlir:2:") and "subtype" in error.message


def test_an_untrusted_program_gets_no_file_folded_into_it(tmp_path):
    (tmp_path / "private").write_text("a secret")
    text = f"""{VERSIONS} {{ func.func @main() -> tensor<!tf_type.string> {{
      %0 = "tf.Const"() {{value = dense<"{tmp_path}/private"> : tensor<!tf_type.string>}} : () -> tensor<!tf_type.string>
      %1 = "tf.ReadFile"(%0) : (tensor<!tf_type.string>) -> tensor<!tf_type.string>
      return %1 : tensor<!tf_type.string>
    }} }}"""
    assert "trusted=True" in str(theirs(wb.parse(text, trusted=False), "canonicalize").error)
    assert "--trusted" in workbench("opt -canonicalize --compiler tensorflow", text).stderr
    assert theirs(text, "canonicalize").error is None


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("tf-tpu-rewrit", "did you mean 'tf-tpu-rewrite'"),
        ("cse{x=1}", "no such option x"),
        ("canonicalize{top-down=maybe}", "cannot make the pass canonicalize"),
        ("tf-tpu-cluster-formation{a=1}", "only as the bridge runs it"),
    ],
)
def test_bad_pipelines(pipeline, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        theirs(DIVISION, pipeline)


def test_other_compilers_platforms_and_versions_are_refused(monkeypatch, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="choose 'workbench' or 'tensorflow'"):
        wb.trace(wb.parse(DIVISION), compiler="xla")
    with monkeypatch.context() as patch, pytest.raises(wb.WorkbenchError, match="only on Linux, not on darwin"):
        patch.setattr(sys, "platform", "darwin")
        abi.package_directory()
    monkeypatch.setattr(abi, "package_directory", lambda: tmp_path)
    with pytest.raises(wb.WorkbenchError, match="it has no libtensorflow_cc"):
        abi.passes_of("cse")
    (tmp_path / "python").mkdir()
    for name in (abi._LIBRARY, abi._EXTENSION):  # Any library without the symbols will do.
        (tmp_path / name).symlink_to(np._core._multiarray_umath.__file__)
    with pytest.raises(wb.WorkbenchError, match="does not export DialectRegistry"):
        abi.passes_of("cse")


def test_commands_take_the_compiler(tmp_path):
    (tmp_path / "m.mlir").write_text(LEFTOVER_MARK)
    failed = workbench(f"trace {tmp_path}/m.mlir --pipeline cse,verify-clustering-pass --compiler tensorflow")
    assert failed.returncode == 1 and "--compiler tensorflow --print 1 | workbench opt" in failed.stderr
    assert "tf.Mul" in workbench("opt --compiler=tensorflow -canonicalize", DIVISION).stdout
