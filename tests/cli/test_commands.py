import io
import re
import shlex
import sys

import numpy as np
import pytest

import workbench as wb
from tests.debug import planted
from tests.small_programs import EXPECTED, INPUTS, STEP, chain
from workbench.cli import main
from workbench.cli.lab import TOUR, copy_notebooks
from workbench.passes import register_pass
from workbench.protos import HloProto


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds step.mlir and in.npz, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "step.mlir").write_text(STEP)
    np.savez("in.npz", **{f"arg{index}": array for index, array in enumerate(INPUTS)})

    def run(line, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize("stage", ["first", "tf-resource-op-lifting", "12", "last", "export-hlo"])
def test_run(run, stage):
    status, out, _ = run(f"run step.mlir --inputs in.npz --stage {stage} --device cpu --output out.npz")
    assert status == 0 and out.startswith("ran on") and "TPU" not in out
    with np.load("out.npz") as saved:
        assert list(saved) == ["out0", "out1", "out2", "var2"]
        np.testing.assert_allclose(list(saved.values()), [*EXPECTED, EXPECTED[2]], atol=1e-5)


def test_trace(run):
    assert "xla-legalize-tf" in run("trace step.mlir")[1]
    assert run("trace step.mlir --print first")[1] == str(wb.parse(STEP))
    assert '"tf.TPUExecute' in run("trace step.mlir --print last")[1]


def test_check(run):
    assert run("check step.mlir --inputs in.npz")[0] == 0
    status, out, _ = run("check step.mlir --inputs in.npz --pipeline tf-executor-graph-pruning,cse --rtol 0 --atol 0")
    assert (status, out[:3]) == (0, "ok:")
    register_pass("swap-operands")(planted.SwapOperands)
    status, out, _ = run("check step.mlir --inputs in.npz --pipeline cse,swap-operands")
    assert status == 1 and "first divergence: swap-operands" in out
    assert re.search(r"--print \d \| workbench opt -pass-pipeline=swap-operands", out)


def test_hlo(run, tmp_path):
    assert "all-reduce" in run("hlo step.mlir")[1]
    run("hlo step.mlir -o step.pb")
    assert HloProto.FromString((tmp_path / "step.pb").read_bytes()).hlo_module.computations


def test_a_failure_comes_with_a_command_that_repeats_it_and_reduces(run, tmp_path):
    (tmp_path / "bad.mlir").write_text(STEP.replace("num_replicas = 2", "num_replicas = 3"))
    status, _, errors = run("run bad.mlir --inputs in.npz")
    assert status == 1 and errors.startswith("bad.mlir:")
    printing, failing = errors.partition("to reproduce: workbench ")[2].split(" | workbench ")
    message = errors.partition("error: ")[2].splitlines()[0]
    assert message in run(failing, stdin=run(printing)[1])[2]
    status, small, _ = run("reduce bad.mlir")
    assert status == 0 and len(list(wb.parse(small).walk())) < 15 and run(failing, stdin=small)[0] == 1


def test_reduce_by_a_command(run, tmp_path):
    (tmp_path / "chain.mlir").write_text(chain(40))
    assert run("reduce chain.mlir --test 'grep -q tf.Sub'")[1].count('"tf.') == 1


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run missing.mlir", 1, "missing.mlir"),
        ("run step.mlir", 1, "takes 4 inputs"),
        ("run step.mlir --inputs step.mlir", 1, "not an .npz"),
        ("run step.mlir --inputs in.npz --entry nope", 1, "no function @nope"),
        ("run step.mlir --inputs in.npz --stage 999", 1, "no stage 999"),
        ("run step.mlir --inputs in.npz --output no/such/out.npz", 1, "cannot write"),
        ("run step.mlir --device abacus", 2, "invalid choice"),
        ("trace step.mlir --pipeline cs", 2, "did you mean 'cse'"),
        ("opt -canonicalise step.mlir", 2, "did you mean 'canonicalize'"),
        ("opt -inline=depth=2 step.mlir", 2, "no option of inline"),
        ("frobnicate", 2, "invalid choice"),
    ],
)
def test_mistakes_get_one_clear_message(run, line, status, message):
    actual, _, errors = run(line)
    assert actual == status and message in errors


TWICE = """func.func @f(%x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %0 = "tf.Exp"(%x) : (tensor<f32>) -> tensor<f32>
  %1 = "tf.Exp"(%x) : (tensor<f32>) -> tensor<f32>
  return %0, %1 : tensor<f32>, tensor<f32>
}
"""


@pytest.mark.parametrize(
    "flags",
    ["-cse", "--cse -", "-pass-pipeline='builtin.module(func.func(cse))'", "-allow-unregistered-dialect -p cse"],
)
def test_opt_takes_what_tf_opt_users_type(run, flags):
    assert run(f"opt {flags}", TWICE)[1].count("tf.Exp") == 1


def test_opt_printing_flags(run):
    assert run("opt -cse -cse -mlir-print-ir-after-all", TWICE)[2].count("IR Dump After") == 2
    assert run("opt -cse -cse -mlir-print-ir-after-change", TWICE)[2].count("IR Dump After") == 1
    assert '"func.return"' in run("opt -mlir-print-op-generic", TWICE)[1]
    assert 'loc("<stdin>":2:8)' in run("opt -mlir-print-debuginfo", TWICE)[1]
    assert "cse" in run("opt -cse -mlir-timing", TWICE)[2]
    assert "-tf-tpu-rewrite" in run("opt --help")[1]


def test_opt_splits_its_input_and_verifies_diagnostics(run):
    text = TWICE + '// -----\n// expected-error@+1 {{%y is not defined}}\n"a.b"(%y) : (i1) -> ()\n'
    status, out, errors = run("opt -split-input-file", text)
    assert status == 1 and "tf.Exp" in out and errors.startswith("<stdin>:8:1: error:")
    assert run("opt -split-input-file -verify-diagnostics", text)[0] == 0
    assert "was not produced" in run("opt -split-input-file -verify-diagnostics", text.replace("{{%y", "{{%z"))[2]


def test_a_failure_leaves_the_output_file_as_it_was(run, tmp_path):
    (tmp_path / "out.mlir").write_text("precious")
    assert run("opt -o out.mlir", TWICE[:90])[0] == 1
    assert (tmp_path / "out.mlir").read_text() == "precious"


def test_lab_keeps_notebooks_that_the_user_has_changed(tmp_path):
    (tmp_path / TOUR).write_text("mine")
    copy_notebooks(tmp_path)
    assert (tmp_path / TOUR).read_text() == "mine" and len(list(tmp_path.glob("*.ipynb"))) > 5


@pytest.mark.parametrize(
    "line",
    [
        "trace step.mlir --html step.mlir",
        "hlo step.mlir -o link",
        "run step.mlir --inputs in.npz --output in.npz",
        "reduce step.mlir --test true -o ./step.mlir",
        "reduce step.mlir --test true --inputs in.npz --output-inputs in.npz",
        "opt link -o step.mlir",
    ],
)
def test_an_output_does_not_replace_an_input(run, tmp_path, line):
    (tmp_path / "link").symlink_to("step.mlir")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, errors = run(line)
    assert status == 1 and "would replace the input" in errors
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_opt_takes_a_section_of_a_log_but_not_nothing(run):
    log = "".join(f"12:00:01 {line}\n" for line in ["// -----// IR Dump After A (a) //----- //", *TWICE.splitlines()])
    assert run("opt -cse", log)[1].count("tf.Exp") == 1
    assert "several stages" in run("opt", log + log.replace("(a)", "(b)"))[2]
    assert "is empty" in run("opt", "")[2]
