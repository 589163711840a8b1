"""What the stepper's buttons do."""

import json

import numpy as np
import pytest

import workbench as wb
from tests.debug import planted
from tests.small_programs import INPUTS, STEP, chain, step_trace
from workbench import examples
from workbench.widgets.session import Session
from workbench.widgets.views import FIRST_INNER_STAGE


def section_text(answer, title):
    [parts] = [section["parts"] for section in answer["sections"] if section["title"] == title]
    return json.dumps(parts, ensure_ascii=False)


def test_a_run_shows_what_was_printed_and_what_compiling_warned_of(capsys):
    extra = """
      %words = "tf.Const"() {value = dense<"hello"> : tensor<!tf_type.string>} : () -> tensor<!tf_type.string>
      "tf.PrintV2"(%words) {output_stream = "stderr", end = "!"} : (tensor<!tf_type.string>) -> ()
      "tf.Assert"(%flag, %error) {_tpu_replicate = "step", summarize = 3 : i64} : (tensor<i1>, !v) -> ()
      %groups ="""
    text = STEP.replace("%groups =", extra).replace("allow_soft_placement = true", "allow_soft_placement = false")
    text = "\n".join(line for line in text.splitlines() if "String" not in line).replace("(%read)", "(%bent)")
    session = Session(wb.trace(wb.parse(text), inputs=INPUTS))
    outcome = session.run(len(session.trace) - 1)["outcome"]
    assert outcome["tone"] == "warning" and outcome["headline"].endswith("; 1 warning")
    assert "Assert" in section_text(outcome, "Warnings") and "hello!" in section_text(outcome, "Printed")
    assert capsys.readouterr().err == ""


def test_a_replica_that_is_all_nan_is_not_hidden_behind_the_first():
    trace = wb.trace(wb.parse(STEP), inputs=[INPUTS[0], np.full(4, np.nan, np.float32), *INPUTS[2:]])
    session, number = Session(trace), trace.index("tf-tpu-cluster-formation")
    outcome = session.run(number)["outcome"]
    assert outcome["tone"] == "warning" and outcome["headline"].endswith("NaN or infinity in 3 results")
    value = section_text(session.inspect(number, trace.first.ops("tf.Sub")[0].id), "Value")
    assert "1 of 2 are not finite, first replica 1" in value and "replica 0: tensor<4xf32>: -0.127" in value


def test_the_values_of_two_stages_are_compared_across_legalization():
    trace = step_trace()
    session, start, end = Session(trace), trace.index("embedded-module"), trace.index("xla-legalize-tf")
    session.compare(end, start)
    [subtract] = trace[end].ops("stablehlo.subtract")
    assert "It equals tf.Sub in embedded-module" in section_text(session.inspect(end, subtract.id), "Compared")


def test_check_shows_both_values_of_the_blamed_op_as_pictures():
    text = chain(3).replace("4xf32", "8x8xf32")
    session = Session(wb.trace(wb.parse(text), [planted.SwapOperands]))
    answer = session.check()
    compared = section_text(session.inspect(answer["stage"], answer["op"]), "Compared")
    assert "64 of 64 elements differ" in compared
    assert compared.count('"heat_map"') == 3 and compared.count('"histogram"') == 1


def test_a_comparison_says_when_chance_may_be_the_cause():
    text = """func.func @main(%shape: tensor<1xi32>) -> tensor<?xf32> {
      %0 = "tf.RandomUniform"(%shape) : (tensor<1xi32>) -> tensor<?xf32>
      return %0 : tensor<?xf32>
    }"""
    session = Session(wb.trace(wb.parse(text), ["cse"], inputs=[np.int32([9])]))
    number = len(session.trace) - 1
    session.compare(number, 0)
    [op] = session.trace.first.ops("tf.RandomUniform")
    assert "has random ops" in section_text(session.inspect(number, op.id), "Compared")


def test_a_pass_that_is_switched_off_keeps_its_name_and_its_place():
    session = Session(step_trace())
    first, second = session.trace.index("canonicalize"), session.trace.index("canonicalize:2")
    for _ in range(2):
        session.switch(first, is_on=False)
    trace = session.trace
    assert (trace.index("canonicalize"), trace.index("canonicalize:2")) == (first, second)
    assert trace[first].is_idle and trace[first].command is None
    assert (session.inspect(first)["title"], session.inspect(first)["subtitle"]) == ("canonicalize", "Switched off")
    session.switch(first, is_on=True)
    assert not session.trace[first].is_switched_off


def test_switching_a_pass_off_runs_as_removing_it_does():
    name, session = "tf-executor-update-control-dependencies", Session(step_trace())
    removed = session.trace.remove(name).run()
    session.switch(session.trace.index(name), is_on=False)
    np.testing.assert_array_equal(session.trace.run().outputs, removed.outputs)


@pytest.mark.parametrize(("bug", "has_steps"), [(planted.Crash, True), (planted.UseBeforeDefinition, False)])
def test_stepping_into_a_failed_pass_and_out_keeps_its_error(bug, has_steps):
    session = Session(wb.trace(wb.parse(chain(9)), [bug]))
    answer, error = session.enter(1), str(session.trace.error)
    assert answer["stage"] == (FIRST_INNER_STAGE if has_steps else 1) and error in answer["outcome"]["headline"]
    if has_steps:
        answer = session.leave()
        assert (answer["stage"], answer["outcome"]["headline"], len(answer["outline"]["stages"])) == (1, error, 2)


def test_an_op_inside_a_compile_op_is_found_in_its_own_program():
    trace = wb.trace(examples.load("two_clusters"))
    session, last = Session(trace), len(trace) - 1
    start = trace.index("tf-device-cluster-outlining")
    sites = set()
    for function in trace[start].record.children[1:]:
        op = next(op for op in function.walk() if op.operands and op.results)
        _, holder, way_in = session.whereabouts(op.id, start, last)
        answer = session.lower(**way_in["details"])
        assert session.stage(answer["stage"]).site.compile_op_id == holder["op"]
        assert session.inspect(answer["stage"], answer["op"])["title"] == op.name
        sites.add(holder["op"])
    assert len(sites) == 2
