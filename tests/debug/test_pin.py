"""A pinned notebook carries all that it needs, and replaces nobody's work."""

import functools
import json
import subprocess
import sys
import threading
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import workbench as wb
from tests.debug import planted
from tests.small_programs import chain
from workbench import examples
from workbench.analysis import policies
from workbench.analysis.policies import Refusal, find_policy, policy, register_policy
from workbench.ir import F32, Sample
from workbench.kernels import VALUE, kernel
from workbench.passes import FunctionPass, pattern

PROGRAM = """func.func @main(%x: tensor<2xf32>) -> tensor<4xf32> {
  %n = "tf.Const"() {value = dense<2> : tensor<i32>} : () -> tensor<i32>
  %0 = "tf.Repeat"(%x, %n) : (tensor<2xf32>, tensor<i32>) -> tensor<4xf32>
  %1 = "tf.Halve"(%0) : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "tf.Sin"(%1) : (tensor<4xf32>) -> tensor<4xf32>
  %3 = "tf.Tanh"(%2) : (tensor<4xf32>) -> tensor<4xf32>
  %4 = "tf.Neg"(%3) : (tensor<4xf32>) -> tensor<4xf32>
  return %4 : tensor<4xf32>
}"""
OFFSETS = {"first": np.float32([1, 2])}
RUN_EACH = """
import json, sys
from workbench.analysis import policies
from workbench.ops import definition
for path in sys.argv[1:]:
    definition._added.clear(), definition._forget_lookups(), policies._registered.clear()
    names = {"__name__": "__main__"}
    for cell in json.load(open(path))["cells"][1:]:
        exec(compile("".join(cell["source"]), path, "exec"), names)
    print("ran" if "result" in names else "traced")
"""


@dataclass(frozen=True)
class Scale:
    factor: float


def shifted(x):
    return x + OFFSETS["first"]


@pattern("tf.Neg")
def drop_negation(op):
    if op.result.type.element is F32:
        op.replace_with(op.operands)


class Note(FunctionPass):
    def __init__(self, label):
        self.label = label

    def run(self, function):
        function["tf.note"] = self.label


@pytest.fixture(autouse=True)
def no_registrations(monkeypatch, no_added_kernels):
    monkeypatch.setattr(policies, "_registered", {})


def run_elsewhere(*notebooks):
    done = subprocess.run([sys.executable, "-c", RUN_EACH, *notebooks], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_traces_that_compile_clusters_pass(tmp_path):
    dense = wb.trace(examples.load("dense"))
    wrong = wb.parse(chain(3))
    wrong.sample = Sample((None,), lambda inputs: ([np.float32(0)], {}))
    traces = [
        dense,
        wb.trace(examples.load("outside_compilation")),
        wb.trace(examples.load("variables")),
        dense.edit("tf-tpu-cluster-formation", lambda module: None),
        wb.trace(wrong, "cse"),  # The notebook has no TensorFlow to differ from.
        wb.trace(wb.parse(chain(3)), ["cse", planted.Crash]),
    ]
    paths = [tmp_path / f"{index}.ipynb" for index in range(len(traces))]
    for trace, path in zip(traces, paths, strict=True):
        trace.pin(path)
    assert run_elsewhere(*paths) == ["ran"] * 5 + ["traced"]


def test_kernels_policies_and_passes_come_with_what_they_use(tmp_path):
    scale = Scale(3.0)

    @kernel("tf.Repeat", needs={"count": VALUE})
    def repeat(x, count):
        return jnp.repeat(shifted(x), int(count)) * scale.factor

    @kernel("tf.Sin")
    @jax.jit
    def not_a_sine(x):
        return jax.lax.cos(x)

    _, half = (lambda x: x * 4), (lambda x, by: x / by)
    kernel("tf.Halve")(functools.partial(half, by=2))
    kernel("tf.Unused")(eval("lambda x: x"))

    @policy()
    def all_but_tanh(op, results):
        return Refusal("is not wanted") if op.name == "tf.Tanh" else find_policy("base").match(op, results)

    register_policy("base", find_policy("xla"))
    register_policy("mine", all_but_tanh)
    register_policy("unused", policy()(eval("lambda op, results: None")))
    module = wb.parse(PROGRAM)
    wb.trace(module, [drop_negation, Note("seen"), "tf-cluster-ops-by-policy{policy=mine}"]).pin(tmp_path / "a.ipynb")
    wb.trace(module).pin(tmp_path / "b.ipynb")
    assert run_elsewhere(tmp_path / "a.ipynb", tmp_path / "b.ipynb") == ["ran", "ran"]
    assert "workbench.ops" not in (tmp_path / "a.ipynb").read_text()
    assert "tests." not in (tmp_path / "a.ipynb").read_text()


def test_what_cannot_be_carried_is_named(tmp_path):
    lock = threading.Lock()

    @kernel("tf.Sub")
    def subtract(x, y):
        with lock:
            return x - y

    with pytest.raises(wb.WorkbenchError, match=r"the kernel of tf\.Sub: subtract uses 'lock', and a lock cannot"):
        wb.trace(wb.parse(chain(3)), "cse").pin(tmp_path / "a.ipynb")
    assert not list(tmp_path.iterdir())


def test_only_an_unedited_notebook_is_replaced(tmp_path):
    path, trace = tmp_path / "a.ipynb", wb.trace(wb.parse(chain(3)), "cse")
    path.touch()
    trace.pin(path)
    notebook = json.loads(path.read_text())
    notebook["cells"][-1] |= {"execution_count": 9, "outputs": [{"output_type": "stream"}]}
    path.write_text(json.dumps(notebook))
    trace.insert("canonicalize").pin(path)
    assert "canonicalize" in path.read_text()

    for mine in path.read_text().replace("Pinned behaviour", "My bug"), chain(3), "[]":
        path.write_text(mine)
        with pytest.raises(wb.WorkbenchError, match="would be lost"):
            trace.pin(path)
        assert path.read_text() == mine
