import os
import re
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


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def side_by_side(commands, folder):
    """What Python prints for each list of arguments, all running at once."""
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    options = {"cwd": folder, "env": environment, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    jobs = [subprocess.Popen([sys.executable, *command], **options) for command in commands]
    try:
        return [job.communicate(timeout=240)[0] for job in jobs]
    finally:
        for job in jobs:
            job.kill()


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
    command = ["-m", "workbench", "run", "step.mlir", "--inputs", "in.npz", "--stage", "first"]
    command += ["--device", "cpu", "--coordinator", free_address(), "--processes", "2"]
    reports = side_by_side([[*command, "--process-id", str(i), "--output", f"{i}.npz"] for i in (0, 1)], tmp_path)
    for index, report in enumerate(reports):
        assert "4 virtual CPU devices in 2 processes" in report
        with np.load(tmp_path / f"{index}.npz") as written:
            assert [written[f"out{i}"].tolist() for i in range(4)] == [[1110, 3], [1101, 3], [1011, 3], [-111, -3]]


ON_LABELLED_TPUS = """
import sys
import jax, numpy as np, workbench as wb
from jax._src import xla_bridge
from workbench.runtime import Runner, join_job
from workbench.xla import devices, jaxlib

join_job(sys.argv[1], 3, int(sys.argv[2]))
cpus = jax.devices("cpu")
devices.present_devices = lambda: {"tpu": cpus, "gpu": [], "cpu": cpus}
devices.host_device()
# As beside an accelerator, JAX's default backend is not the program's.
xla_bridge._default_backend = jaxlib.new_cpu_devices(1)[0].client
for name in "one_host", "two_hosts":
    result = Runner(wb.load(f"{name}.mlir")).run([np.float32([10**index, 1]) for index in range(4)])
    print(name, [int(output[0]) for output in result.outputs], result.devices)
"""


def test_assigned_devices_may_leave_a_process_idle_or_come_in_any_order(tmp_path):
    for name, numbers in {"one_host": [8, 9, 10, 11], "two_hosts": [9, 0, 8, 1]}.items():
        assignment = {"computation_devices": [{"replica_device_ids": numbers}]}
        text = f"""func.func @main(%a: $T, %b: $T, %c: $T, %d: $T) -> ($T, $T, $T, $T) {{
          {compile_op(PROGRAM, replicas=4, device_assignment=assignment)}
          %0:4 = tf_device.replicate([%a, %b, %c, %d] as %x: $T) {{n = 4 : i32}} {{
            %y = "tf.TPUExecute"(%x, %key#1) : ($T, $K) -> $T
            tf_device.return %y : $T
          }}
          return %0#0, %0#1, %0#2, %0#3 : $T, $T, $T, $T
        }}"""
        (tmp_path / f"{name}.mlir").write_text(str(module(text)))
    address = free_address()
    reports = side_by_side([["-c", ON_LABELLED_TPUS, address, str(i)] for i in range(3)], tmp_path)
    for report in reports:
        lines = {line.split()[0]: line for line in report.splitlines() if "[1110, 1101, 1011, 111]" in line}
        assert lines.keys() == {"one_host", "two_hosts"}, "\n".join(reports)
        assert "in 2 processes" in lines["two_hosts"] and "processes" not in lines["one_host"]


@pytest.mark.parametrize(
    ("coordinator", "own", "bound"),
    [("host0:8476", None, None), ("[::1]:8476", None, "[::1]:8476"), ("localhost:8476", "127.0.0.1:1", None)],
)
def test_jax_chooses_where_to_listen_unless_the_job_is_on_loopback(monkeypatch, coordinator, own, bound):
    def refuse(*arguments, coordinator_bind_address, **options):
        raise RuntimeError(f"bound to {coordinator_bind_address}")

    monkeypatch.setattr("jax.distributed.initialize", refuse)
    monkeypatch.delenv("JAX_COORDINATOR_BIND_ADDRESS", raising=False)
    if own:
        monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", own)
    with pytest.raises(WorkbenchError, match=re.escape(f"bound to {bound}")):
        join_job(coordinator, 2, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("127.0.0.1:1", 2), "needs a coordinator"),
        (("127.0.0.1:1", 2, 2), "has no process 2"),
        (("127.0.0.1", 2, 0), "not of the form host:port"),
    ],
)
def test_a_job_must_be_described_in_full(arguments, message):
    with pytest.raises(WorkbenchError, match=message):
        join_job(*arguments)
