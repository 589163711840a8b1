"""Outside compilation: the host and the device run at the same time."""

import _thread
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.runtime.building import compile_op, f32, module, outputs, run
from workbench.ir import WorkbenchError
from workbench.passes import run_pass
from workbench.passes.legalization.pipeline import device_passes
from workbench.runtime import Runner, device_programs, scheduling
from workbench.xla.executable import Executable


def repeat(count, body):
    """A loop whose `body` makes `%next` of `%value`, from `%x` to `%last#1`."""
    return f"""%zero = "tf.Const"() {{value = dense<0> : $I}} : () -> $I
      %last:2 = "tf.WhileRegion"(%zero, %x) ({{
      ^bb0(%i: $I, %value: $T):
        %count = "tf.Const"() {{value = dense<{count}> : $I}} : () -> $I
        %more = "tf.Less"(%i, %count) : ($I, $I) -> $B
        "tf.Yield"(%more) : ($B) -> ()
      }}, {{
      ^bb0(%i: $I, %value: $T):
        %one = "tf.Const"() {{value = dense<1> : $I}} : () -> $I
        %j = "tf.AddV2"(%i, %one) : ($I, $I) -> $I
        {body}
        "tf.Yield"(%j, %next) : ($I, $T) -> ()
      }}) {{is_stateless = false}} : ($I, $T) -> ($I, $T)"""


EXCHANGE = """%groups = "tf.Const"() {value = dense<[[0, 1]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  "tf.XlaSendToHost"(%value) {key = "there"} : ($T) -> ()
  %back = "tf._XlaHostComputeMlir"() {send_key = "", recv_key = "back"} : () -> $T
  %next = "tf.CrossReplicaSum"(%back, %groups) : ($T, tensor<1x2xi32>) -> $T"""
ANSWER = """%ordinal = "tf._TPUDeviceOrdinalPlaceholder"() {logical_core = 0 : i64} : () -> tensor<i64>
  %got = "tf._XlaRecvAtHostV2"(%key#1, %ordinal) {key = "there"} : ($K, tensor<i64>) -> $T
  %next = "tf.AddV2"(%got, %x) : ($T, $T) -> $T
  "tf._XlaSendFromHostV2"(%next, %key#1, %ordinal) {key = "back"} : ($T, $K, tensor<i64>) -> ()"""
INPUTS = [f32(1, 2), f32(10, 20)]
EXPECTED = [[121, 242]] * 2


def program(count=3):
    return f"func.func @main(%x: $T) -> $T {{\n{repeat(count, EXCHANGE)}\nreturn %last#1 : $T\n}}"


def host(host_count=3, device_count=3, answer=ANSWER, is_compiled=True):
    if is_compiled:
        keys = compile_op(program(device_count), replicas=2)
        device = '"tf.TPUExecute"(%x, %key#1) : ($T, $K) -> $T'
    else:
        keys = '%key = "tf._XlaCompileMlirPlaceholderProgramKey"() : () -> $K'
        device, answer = '"tf_device.cluster_func"(%x) {func = @device} : ($T) -> $T', answer.replace("%key#1", "%key")
    return f"""func.func @main(%a: $T, %b: $T) -> ($T, $T) {{
      {keys}
      %0:2 = tf_device.replicate([%a, %b] as %x: $T) {{n = 2 : i32}} {{
        %y = "tf_device.parallel_execute"() ({{
          {repeat(host_count, answer)}
          tf_device.return
        }}, {{
          %z = {device}
          tf_device.return %z : $T
        }}) : () -> $T
        tf_device.return %y : $T
      }}
      return %0#0, %0#1 : $T, $T
    }}
    {program(device_count).replace("@main", "private @device")}"""


@pytest.fixture(autouse=True)
def no_deadlock_is_found_by_waiting(monkeypatch):
    monkeypatch.setattr(scheduling, "PATIENCE_SECONDS", 600)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_values_go_back_and_forth_in_a_loop(is_compiled):
    assert outputs(host(is_compiled=is_compiled), *INPUTS) == EXPECTED


def test_a_stand_in_talks_to_the_host_too():
    text = module(host())
    runner = Runner(text, programs={device_programs(text)[0].op.id: module(program())})
    np.testing.assert_equal(runner.run(INPUTS).outputs, EXPECTED)


def test_a_legalized_stand_in_can_be_watched_op_by_op():
    text, seen = module(host()), set()
    (compiled,) = device_programs(text)
    legalized = compiled.module
    for pass_ in device_passes(compiled.metadata, compiled.argument_types):
        run_pass(pass_, legalized)
    runner = Runner(text, programs={compiled.op.id: legalized}, op_by_op=True)
    np.testing.assert_equal(runner.run(INPUTS, lambda op, replica, _: seen.add((op.name, replica))).outputs, EXPECTED)
    assert ("stablehlo.all_reduce", 1) in seen


def test_a_loop_tells_the_host_its_condition_even_if_xla_foresees_it():
    device = program().replace(
        '"tf.Yield"(%more)', '"tf.XlaSendToHost"(%more) {key = "more"} : ($B) -> ()\n"tf.Yield"(%more)'
    )
    listening = """%ordinal = "tf._TPUDeviceOrdinalPlaceholder"() {logical_core = 0 : i64} : () -> tensor<i64>
      %more = "tf._XlaRecvAtHostV2"(%key#1, %ordinal) {key = "more"} : ($K, tensor<i64>) -> $B"""
    text = host().replace(compile_op(program(), replicas=2), compile_op(device, replicas=2))
    text = text.replace('%more = "tf.Less"(%i, %count) : ($I, $I) -> $B', listening, 1)
    assert outputs(text, *INPUTS) == EXPECTED


def test_the_host_computes_while_the_device_program_runs():
    timeline = run(host(), *INPUTS).timeline
    device = next(event for event in timeline if event.label == "tf.TPUExecute")
    assert any(device.start < event.start and event.end < device.end for event in timeline if event.label == "tf.AddV2")


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    ("host_count", "message"), [(2, "the host to send 'back' to replica"), (4, r"replica \d to send 'there'")]
)
def test_a_receive_that_nobody_answers_is_an_error_at_once(host_count, message, is_compiled):
    with pytest.raises(WorkbenchError, match=f"waits for {message}.*nothing else can run"):
        run(host(host_count, is_compiled=is_compiled), *INPUTS)


def test_a_failure_on_the_host_ends_the_program_and_the_runner_goes_on():
    runner = Runner(module(host(answer=ANSWER + '\n%ok = "tf.CheckNumerics"(%next) {message = "bad"} : ($T) -> $T')))
    with pytest.raises(WorkbenchError, match=r"(?s)CheckNumerics.*in replica 1"):
        runner.run([f32(1, 2), f32(np.nan, 0)])
    np.testing.assert_equal(runner.run(INPUTS).outputs, EXPECTED)


def test_an_answer_of_the_wrong_type_is_an_error():
    answer = ANSWER.replace("(%next, %key#1, %ordinal)", "(%i, %key#1, %ordinal)").replace("($T, $K,", "($I, $K,")
    with pytest.raises(
        WorkbenchError, match=r"expects \[tensor<2xf32>\] as 'back', but the host sends \[tensor<i32>\]"
    ):
        run(host(answer=answer), *INPUTS)


def test_an_interrupt_ends_the_program():
    def interrupt(op, replica, values):
        if op.name == "tf._XlaRecvAtHostV2":
            _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):
        Runner(module(host())).run(INPUTS, interrupt)
    assert "workbench device program" not in [thread.name for thread in threading.enumerate()]


def test_a_compiled_loop_can_be_interrupted(monkeypatch):
    def interrupted_run(self, arguments):
        _thread.interrupt_main()
        released.wait(60)
        ended.set()

    released, ended = threading.Event(), threading.Event()
    device = f"""func.func @main(%x: $T) -> $T {{
      {repeat(3, '%next = "tf.Neg"(%value) : ($T) -> $T')}
      return %last#1 : $T
    }}"""
    runner = Runner(
        module(f"""func.func @main(%x: $T) -> $T {{
      {compile_op(device)}
      %0 = "tf.TPUExecute"(%x, %key#1) : ($T, $K) -> $T
      return %0 : $T
    }}""")
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Executable, "run", interrupted_run)
        runner.run([f32(1, 2)])
    assert runner.run([f32(1, 2)]).outputs[0].tolist() == [-1, -2]
    assert not ended.is_set()
    released.set()


def test_the_first_core_of_a_partitioned_program_talks_to_the_host():
    matrix = "tensor<4x3xf32>"
    device = f"""func.func @main(%x: {matrix}) -> {matrix} {{
      %0 = "tf._XlaHostComputeMlir"(%x) {{send_key = "there", recv_key = "back"}} : ({matrix}) -> {matrix}
      return %0 : {matrix}
    }}"""
    half, rows = "tensor<2x3xf32>", ["{devices=[2,1]0,1}"]
    text = f"""func.func @main(%a: {half}, %b: {half}) -> ({half}, {half}) {{
      {compile_op(device, cores=2, shardings=rows, result_shardings=rows)}
      %0:2 = "tf_device.parallel_execute"() ({{
        %got = "tf._XlaRecvAtHost"(%key#1) {{key = "there", device_ordinal = 0 : i64}} : ($K) -> {matrix}
        %axis = "tf.Const"() {{value = dense<0> : $I}} : () -> $I
        %sums = "tf.Cumsum"(%got, %axis) : ({matrix}, $I) -> {matrix}
        "tf._XlaSendFromHost"(%sums, %key#1) {{key = "back", device_ordinal = 0 : i64}} : ({matrix}, $K) -> ()
        tf_device.return
      }}, {{
        %y = "tf.TPUExecute"(%a, %key#1) : ({half}, $K) -> {half}
        tf_device.return %y : {half}
      }}, {{
        %y = "tf.TPUExecute"(%b, %key#2) : ({half}, $K) -> {half}
        tf_device.return %y : {half}
      }}) : () -> ({half}, {half})
      return %0#0, %0#1 : {half}, {half}
    }}"""
    whole = np.arange(12, dtype=np.float32).reshape(4, 3)
    np.testing.assert_equal(np.concatenate(run(text, whole[:2], whole[2:]).outputs), whole.cumsum(0))


def test_the_command_exits_in_order_while_a_failed_program_goes_on(tmp_path):
    (tmp_path / "step.mlir").write_text(module(host(device_count=2**31 - 1)).text())
    np.savez(tmp_path / "in.npz", arg0=INPUTS[0], arg1=INPUTS[1])
    code = """
import sys, workbench.cli, workbench.runtime.launches
workbench.runtime.launches.WIND_DOWN_SECONDS = 0.1
sys.exit(workbench.cli.main())
"""
    command = [sys.executable, "-c", code, "run", "step.mlir", "--inputs", "in.npz", "--stage", "first"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1, done.stderr
    assert "nothing else can run" in done.stderr
