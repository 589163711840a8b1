import importlib.util
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.passes.tpu_modules import mark, system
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


def printing(value, label, attributes=""):
    return f"""%{label} = "tf.StringFormat"({value}) {{template = "{label} %s", {attributes} placeholder = "%s",
        summarize = 3}} : ($T) -> $S
      "tf.PrintV2"(%{label}) {{{attributes} output_stream = "stdout", end = "\\0A"}} : ($S) -> ()"""


def with_outside_compilation(fault=""):
    """Four replicas. Each prints the sum of the others' inputs, and the host adds a draw to it before a second such sum."""
    device = mark()[1:-1]
    host = f'{device}, _xla_outside_compilation = "0"'
    return f"""module attributes {system(2, tasks=2)} {{
    func.func @main(%a: $T, %b: $T, %c: $T, %d: $T) -> ($T, $T, $T, $T) {{
      {printing("%d", "whole")}
      "tf.TPUReplicateMetadata"() {{{device}, num_replicas = 4, num_cores_per_replica = 1, topology = "",
        device_assignment = [], step_marker_location = "", use_spmd_for_xla_partitioning = false}} : () -> ()
      %x = "tf.TPUReplicatedInput"(%a, %b, %c, %d) : ($T, $T, $T, $T) -> $T
      %groups = "tf.Const"() {{{device}, value = dense<[[0, 1, 2, 3]]> : tensor<1x4xi32>}} : () -> tensor<1x4xi32>
      %sum = "tf.CrossReplicaSum"(%x, %groups) {{{device}}} : ($T, tensor<1x4xi32>) -> $T
      %others = "tf.Sub"(%sum, %x) {{{device}}} : ($T, $T) -> $T
      {printing("%others", "replica", host + ",")}
      {fault and fault.replace("HOST", host)}
      %shape = "tf.Const"() {{{host}, value = dense<2> : tensor<1xi32>}} : () -> tensor<1xi32>
      %draw = "tf.RandomUniform"(%shape) {{{host}}} : (tensor<1xi32>) -> $T
      %reply = "tf.AddV2"(%others, %draw) {{{host}}} : ($T, $T) -> $T
      %again = "tf.CrossReplicaSum"(%reply, %groups) {{{device}}} : ($T, tensor<1x4xi32>) -> $T
      %y = "tf.Sub"(%again, %reply) {{{device}}} : ($T, $T) -> $T
      %out:4 = "tf.TPUReplicatedOutput"(%y) : ($T) -> ($T, $T, $T, $T)
      return %out#0, %out#1, %out#2, %out#3 : $T, $T, $T, $T
    }}}}"""


DIVIDE_BY_ZERO = """%log = "tf.Log"(%x) {HOST} : ($T) -> $T
  %ratio = "tf.RealDiv"(%others, %log) {HOST} : ($T, $T) -> $T
  %checked = "tf.CheckNumerics"(%ratio) {HOST, message = "planted"} : ($T) -> $T"""

BORROWED = """func.func @main(%a: $T, %b: $T, %c: $T, %d: $T) -> (tensor<f64>, $S, $S) {
  %folder = "tf.Const"() {value = dense<"logs PROCESS"> : $S} : () -> $S
  %zero = "tf.Const"() {value = dense<0> : $I} : () -> $I
  %step = "tf.Const"() {value = dense<7> : tensor<i64>} : () -> tensor<i64>
  %value = "tf.Const"() {value = dense<1.0> : $F} : () -> $F
  %whole = "tf.Const"() {value = dense<"whole"> : $S} : () -> $S
  %writer = "tf.SummaryWriter"() {shared_name = "w", container = ""} : () -> $R
  "tf.CreateSummaryFileWriter"(%writer, %folder, %zero, %zero, %whole) : ($R, $S, $I, $I, $S) -> ()
  "tf.WriteScalarSummary"(%writer, %step, %whole, %value) : ($R, tensor<i64>, $S, $F) -> ()
  %0:4 = tf_device.replicate([%a, %b, %c, %d] as %x: $T) {n = 4 : i32} {
    %tag = "tf.StringFormat"(%x) {template = "replica %s", placeholder = "%s", summarize = 3} : ($T) -> $S
    "tf.WriteScalarSummary"(%writer, %step, %tag, %value) : ($R, tensor<i64>, $S, $F) -> ()
    %where = "tf.SerializeTensor"(%folder) : ($S) -> $S
    tf_device.return %where : $S
  }
  "tf.FlushSummaryWriter"(%writer) : ($R) -> ()
  %time = "tf.Timestamp"() : () -> tensor<f64>
  return %time, %0#1, %0#2 : tensor<f64>, $S, $S
}"""


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    """The folder of a job, and what each process printed."""
    tmp_path = tmp_path_factory.mktemp("job")
    programs = {"outside": with_outside_compilation(), "failing": with_outside_compilation(DIVIDE_BY_ZERO)}
    for name, text in (programs | ({"borrowed": BORROWED} if importlib.util.find_spec("tensorflow") else {})).items():
        (tmp_path / f"{name}.mlir").write_text(str(module(text)))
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
    command = ["run", "step.mlir", "--inputs", "in.npz", "--stage", "first"]
    command += ["--device", "cpu", "--coordinator", free_address(), "--processes", "2"]
    member = Path(__file__).with_name("job_member.py")
    reports = side_by_side([[member, str(index), *command] for index in (0, 1)], tmp_path)
    assert all((tmp_path / f"{index}.json").exists() for index in (0, 1)), "\n".join(reports)
    return tmp_path, reports


def seen_in(folder, program):
    """For each run of `program`, what each process saw."""
    first, second = (json.loads((folder / f"{index}.json").read_text()) for index in (0, 1))
    return [(first[name], second[name]) for name in first if name.startswith(program)]


def test_two_processes_share_the_replicas(two_processes):
    tmp_path, reports = two_processes
    for index, report in enumerate(reports):
        assert "4 virtual CPU devices in 2 processes" in report
        with np.load(tmp_path / f"{index}.npz") as written:
            assert [written[f"out{i}"].tolist() for i in range(4)] == [[1110, 3], [1101, 3], [1011, 3], [-111, -3]]


def test_at_every_stage_each_host_prints_for_its_own_replicas_and_all_get_the_same(two_processes):
    runs = seen_in(two_processes[0], "outside")
    assert len(runs) > 10
    for first, second in runs:
        assert first["printed"] == ["replica [1101 3]", "replica [1110 3]", "whole [1000 1]"]
        assert second["printed"] == ["replica [1011 3]", "replica [111 3]"]
        assert first["outcome"] == second["outcome"]
        draws = np.float32(first["outcome"]) - [[2223, 9], [2232, 9], [2322, 9], [3222, 9]]
        assert ((draws > 0) & (draws < 3)).all() and len(set(draws[:, 1])) == 4


def test_a_host_op_that_fails_ends_the_run_in_both_processes(two_processes):
    ((first, second),) = seen_in(two_processes[0], "failing")
    assert "planted" in first["outcome"] and "planted" in second["outcome"]


def test_a_process_does_not_wait_for_one_that_has_failed(two_processes):
    pytest.importorskip("tensorflow")
    ((first, second),) = seen_in(two_processes[0], "deserted")
    assert "takes 4 inputs" in second["outcome"]
    assert f"process 1 of the job has failed: {second['outcome']}" in first["outcome"]


def test_tensorflows_kernels_write_a_summary_once_and_give_all_processes_the_same(two_processes):
    tf, folder = pytest.importorskip("tensorflow"), two_processes[0]
    ((first, second),) = seen_in(folder, "borrowed")
    assert first["outcome"] == second["outcome"]
    assert [text[-6:] for text in first["outcome"][1:]] == ["logs 0", "logs 1"]
    for index, tags in enumerate(
        [["whole", "replica [1 1]", "replica [10 1]"], ["replica [100 1]", "replica [1000 1]"]]
    ):
        (file,) = (folder / f"logs {index}").iterdir()
        events = tf.compat.v1.train.summary_iterator(str(file))
        assert [value.tag for event in events for value in event.summary.value] == tags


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
