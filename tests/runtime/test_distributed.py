import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.runtime.building import compile_op, f32, module
from workbench.ir import WorkbenchError
from workbench.runtime import join_job

PROGRAM = """func.func @main(%x: $T) -> $T {
  %groups = "tf.Const"() {value = dense<[[0, 1, 2, 3]]> : tensor<1x4xi32>} : () -> tensor<1x4xi32>
  %sum = "tf.CrossReplicaSum"(%x, %groups) : ($T, tensor<1x4xi32>) -> $T
  %0 = "tf.Sub"(%sum, %x) : ($T, $T) -> $T
  return %0 : $T
}"""
NEGATE = """func.func @main(%x: $T) -> $T {
  %0 = "tf.Neg"(%x) : ($T) -> $T
  return %0 : $T
}"""


def test_two_processes_share_the_replicas(tmp_path):
    text = f"""func.func @main(%a: $T, %b: $T, %c: $T, %d: $T) -> ($T, $T, $T, $T) {{
      {compile_op(PROGRAM, replicas=4)}
      %0:4 = tf_device.replicate([%a, %b, %c, %d] as %x: $T) {{n = 4 : i32}} {{
        %y = "tf.TPUExecute"(%x, %key#1) : ($T, $K) -> $T
        tf_device.return %y : $T
      }}
      {compile_op(NEGATE).replace("%key", "%local")}
      %1 = "tf.TPUExecute"(%0#3, %local#1) : ($T, $K) -> $T
      return %0#0, %0#1, %0#2, %1 : $T, $T, $T, $T
    }}"""
    (tmp_path / "step.mlir").write_text(str(module(text)))
    np.savez(tmp_path / "in.npz", **{f"arg{index}": f32(10**index, 1) for index in range(4)})
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "workbench", "run", "step.mlir", "--inputs", "in.npz", "--stage", "first"]
    command += ["--device", "cpu", "--coordinator", address, "--processes", "2"]
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    options = {
        "cwd": tmp_path,
        "env": environment,
        "text": True,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
    }
    jobs = [subprocess.Popen([*command, "--process-id", str(i), "--output", f"{i}.npz"], **options) for i in (0, 1)]
    try:
        reports = [job.communicate(timeout=240)[0] for job in jobs]
    finally:
        for job in jobs:
            job.kill()
    for index, report in enumerate(reports):
        assert "4 virtual CPU devices in 2 processes" in report
        with np.load(tmp_path / f"{index}.npz") as written:
            assert [written[f"out{i}"].tolist() for i in range(4)] == [[1110, 3], [1101, 3], [1011, 3], [-111, -3]]


@pytest.mark.parametrize(
    ("arguments", "message"), [(("127.0.0.1:1", 2), "needs a coordinator"), (("127.0.0.1:1", 2, 2), "has no process 2")]
)
def test_a_job_must_be_described_in_full(arguments, message):
    with pytest.raises(WorkbenchError, match=message):
        join_job(*arguments)
