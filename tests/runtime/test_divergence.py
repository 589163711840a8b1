"""Replicas that go different ways around a collective: an error if one would wait for ever, and only then."""

import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from tests.runtime.building import compile_op, module
from workbench.ir import WorkbenchError
from workbench.runtime import Runner, device_programs
from workbench.runtime.divergence import find_forks


def summed(value, groups="[[0, 1, 2, 3]]", shape="1x4"):
    return f"""%groups = "tf.Const"() {{value = dense<{groups}> : tensor<{shape}xi32>}} : () -> tensor<{shape}xi32>
      %sum = "tf.CrossReplicaSum"({value}, %groups) : ($F, tensor<{shape}xi32>) -> $F"""


def branch(flag, body, taken="%sum", result="%y"):
    return f"""{result} = "tf.IfRegion"({flag}) ({{
      {body}
      "tf.Yield"({taken}) : ($F) -> ()
    }}, {{
      "tf.Yield"(%x) : ($F) -> ()
    }}) {{is_stateless = false}} : ($B) -> $F"""


def loop(limit):
    return f"""%loop:2 = "tf.WhileRegion"(%zero, %x) ({{
    ^bb0(%i: $I, %v: $F):
      %more = "tf.Less"(%i, {limit}) : ($I, $I) -> $B
      "tf.Yield"(%more) : ($B) -> ()
    }}, {{
    ^bb0(%i: $I, %v: $F):
      {summed("%v")}
      %next = "tf.AddV2"(%i, %one) : ($I, $I) -> $I
      "tf.Yield"(%next, %sum) : ($I, $F) -> ()
    }}) {{is_stateless = false}} : ($I, $F) -> ($I, $F)
    %y = "tf.Identity"(%loop#1) : ($F) -> $F"""


BODIES = {
    "branch": branch("%positive", summed("%x")),
    "pairs": branch("%positive", summed("%x", "[[0, 1], [2, 3]]", "2x2")),
    "nested": branch("%positive", branch("%large", summed("%x"), result="%inner"), "%inner"),
    "loop": loop("%n"),
    "counted loop": loop("%one"),
    "case": f"""%y = "tf.CaseRegion"(%n) ({{
      "tf.Yield"(%x) : ($F) -> ()
    }}, {{
      %minus = "tf.Neg"(%x) : ($F) -> $F
      "tf.Yield"(%minus) : ($F) -> ()
    }}, {{
      {summed("%x")}
      "tf.Yield"(%sum) : ($F) -> ()
    }}) {{is_stateless = false}} : ($I) -> $F""",
}


def host_module(kind, cores=1):
    program = f"""func.func @main(%n: $I) -> $F {{
      %zero = "tf.Const"() {{value = dense<0> : $I}} : () -> $I
      %one = "tf.Const"() {{value = dense<1> : $I}} : () -> $I
      %x = "tf.Cast"(%n) : ($I) -> $F
      %positive = "tf.Greater"(%n, %zero) : ($I, $I) -> $B
      %large = "tf.Greater"(%n, %one) : ($I, $I) -> $B
      {BODIES[kind]}
      return %y : $F
    }}"""
    regions = ", ".join(
        f"""{{
          %own = "tf.TPUExecute"(%n, %key#{core + 1}) : ($I, $K) -> $F
          tf_device.return %own : $F
        }}"""
        for core in range(cores)
    )
    return module(f"""func.func @main(%a: $I, %b: $I, %c: $I, %d: $I) -> ($F, $F, $F, $F) {{
      {compile_op(program, replicas=4, cores=cores)}
      %0:4 = tf_device.replicate([%a, %b, %c, %d] as %n: $I) {{n = 4 : i32}} {{
        %y:{cores} = "tf_device.parallel_execute"() ({regions}) : () -> ({", ".join(["$F"] * cores)})
        tf_device.return %y#0 : $F
      }}
      return %0#0, %0#1, %0#2, %0#3 : $F, $F, $F, $F
    }}""")


def runners(kind):
    """The program as tf ops, compiled, as StableHLO one op at a time, and by way of HLO."""
    host = host_module(kind)
    (program,) = device_programs(host)
    trace = wb.trace(host, [])
    yield Runner(host, programs={program.op.id: program.module})
    yield Runner(host)
    yield trace["xla-legalize-tf"].runner(op_by_op=True)
    yield trace["export-hlo"].runner()


@pytest.mark.parametrize(
    ("kind", "unsound", "sound", "expected"),
    [
        ("branch", [1, 0, 1, 1], [1, 2, 3, 4], [10] * 4),
        ("pairs", [1, 1, 0, 1], [1, 2, 0, -1], [3, 3, 0, -1]),
        ("nested", [2, 0, 2, 2], [1, 0, 1, 0], [1, 0, 1, 0]),
        ("nested", [2, 1, 2, 2], [2, 2, 2, 3], [9] * 4),
        ("loop", [2, 2, 3, 2], [2, 2, 2, 2], [32] * 4),
        ("case", [2, 2, 2, 1], [0, 1, 1, 0], [0, -1, -1, 0]),
        ("case", [0, 0, 0, -1], [2, 7, -1, 2], [10] * 4),
    ],
)
def test_only_replicas_that_would_wait_for_ever_are_refused(kind, unsound, sound, expected):
    for runner in runners(kind):
        with pytest.raises(WorkbenchError, match=r"replicas disagree on|waits for replica"):
            runner.run(unsound)
        assert np.array(runner.run(sound).outputs).tolist() == expected


def test_replicas_of_several_cores():
    runner = Runner(host_module("loop", cores=2))
    with pytest.raises(WorkbenchError, match=r"(?s)disagree on how often to run this loop.*reach this collective"):
        runner.run([1, 1, 1, 2])
    assert np.array(runner.run([1, 1, 1, 1]).outputs).tolist() == [4] * 4


def test_sound_programs_stay_compiled_or_say_so():
    assert Runner(host_module("pairs")).run([1, 2, 0, 0]).devices == ("4 virtual CPU devices",)
    result = Runner(host_module("nested")).run([1, 0, 1, 0])
    assert result.devices == ("host",)
    assert "evaluated op by op" in result.warnings[0].message


@pytest.mark.parametrize(("kind", "votes"), [("counted loop", 0), ("loop", 1)])
def test_what_all_replicas_decide_alike_needs_no_vote(kind, votes):
    assert len(find_forks(wb.trace(host_module(kind), [])["xla-legalize-tf"].module, 4)) == votes


def test_the_process_ends_cleanly(tmp_path):
    (tmp_path / "step.mlir").write_text(str(host_module("loop")))
    script = """import workbench as wb
try:
    wb.trace(wb.load("step.mlir"), []).run(1, 2, 3, 4)
except wb.WorkbenchError as error:
    print(error)"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "the replicas disagree" in done.stdout) == (0, True), done.stderr
