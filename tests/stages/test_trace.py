import re
from dataclasses import dataclass

import numpy as np
import pytest

import workbench as wb
from tests.debug import planted
from tests.small_programs import EXPECTED, INPUTS, STEP, A, W, chain, step_trace
from workbench.passes import FunctionPass, pattern, register_pass
from workbench.passes.pipelines import CLUSTERING


@pytest.fixture(scope="module")
def trace():
    return step_trace()


def test_tracing_leaves_its_argument_alone():
    module = wb.parse(STEP)
    before = str(module)
    assert str(wb.trace(module).first) == before == str(module)


def test_stages_are_found_by_name_run_pipeline_and_index(trace):
    first, second, *_ = [stage for stage in trace if stage.name == "canonicalize"]
    assert (trace["canonicalize"], trace["canonicalize:2"]) == (first, second)
    assert trace[CLUSTERING].name == "verify-clustering-pass"
    assert trace[-1] is trace["last"] and trace["0"] is trace["first"]
    assert trace[len(trace)].name == "embedded-module"
    with pytest.raises(wb.WorkbenchError, match="did you mean 'tf-tpu-rewrite'"):
        trace["tf-tpu-rewrit"]


def test_a_diff_follows_identity_and_not_numbering(trace):
    diff = trace["tf-device-cluster-outlining"].diff
    assert sorted(op.name for op in diff.added.values()) == ["func.func", "func.return", "tf_device.cluster_func"]
    assert {"tf.Sub", "tf.IfRegion"} <= {op.name for op in diff.moved.values()}
    assert "tf.Tanh" not in {op.name for op in diff.moved.values()}  # It only came along with its region.


def test_reordering_moves_only_the_op_that_moved():
    def hoist(module):
        last = module.entry().body.terminator.previous
        last.operands = module.entry().arguments
        last.block.prepend(last)

    diff = wb.trace(wb.parse(chain(6)), []).edit("first", hoist).last.diff
    assert diff.counts == {"added": 0, "removed": 0, "changed": 1, "moved": 1}


def test_an_idle_pass_costs_no_snapshot(trace):
    stage = trace["verify-clustering-pass"]
    assert stage.is_idle and stage.record is stage.previous.record and not stage.diff


def test_changing_the_pipeline_keeps_the_earlier_stages(trace):
    shorter = trace.remove("tf-tpu-merge-variables-with-execute")
    assert shorter["tf-tpu-rewrite"] is trace["tf-tpu-rewrite"] and len(shorter) == len(trace) - 1
    moved = trace.move("cse", before="inline")
    assert moved["inline"].previous.name == "cse"
    np.testing.assert_allclose(moved.run().outputs, EXPECTED, atol=1e-5)


def test_continuing_from_edited_text(trace):
    edited = trace.edit("inline", str(trace["inline"]).replace("tf.Tanh", "tf.Sin"))
    np.testing.assert_allclose(edited.run().outputs[0], np.sin(A - W), atol=1e-5)


def test_a_pass_that_raises_keeps_the_trace_the_op_and_the_line(trace):
    broken = trace.insert(planted.Crash, after="inline")
    assert broken.stages[-1] is trace["inline"]
    assert re.search(r"model.py:7:1: error: IndexError.*\n.*planted.py:\d+: _ = op.operands\[2\]", str(broken.error))
    assert "seen = true" in str(broken.error.broken)
    with pytest.raises(wb.WorkbenchError, match="IndexError"):
        broken.run()
    assert broken.remove("crash").error is None


def test_invalid_ir_is_kept_and_shown(trace):
    error = trace.insert(planted.UseBeforeDefinition, after="first").error
    assert "'tf.Sub' op uses operand #0" in error.message
    assert error.broken.ops()[1].id == error.op_id
    assert error.command == "workbench opt -pass-pipeline=use-before-definition"


def test_registering_a_name_again_replaces_the_pass():
    for label in "ab":

        @register_pass("label-functions")
        @dataclass(frozen=True)
        class Label(FunctionPass):
            def run(self, function, label=label):
                function["label"] = label

    assert wb.trace(wb.parse(chain(1)), "label-functions").last.module.entry()["label"] == "b"


DYNAMIC = chain(3).replace("tensor<4xf32>", "tensor<?xf32>")


def test_without_shapes_the_trace_ends_at_the_embedded_module_and_says_why():
    [program] = wb.trace(wb.parse(DYNAMIC)).programs
    assert "the shape of argument 0" in program.why_unfinished
    assert wb.trace(wb.parse(DYNAMIC), inputs=[A, W]).all_stages[-1].name == "export-hlo"


def test_any_stage_can_be_traced_on_from(trace):
    for name in "tf-tpu-cluster-formation", "tf-device-cluster-outlining", "tf-tpu-rewrite", "last":
        rest = wb.trace(wb.parse(str(trace[name])))
        np.testing.assert_allclose(rest.run(*INPUTS).outputs, EXPECTED, atol=1e-5)


def test_tpu_embeddings_compile_but_do_not_run():
    text = STEP.replace('"tf.Tanh"', '"tf.RecvTPUEmbeddingActivations"').replace(
        "(%x) : (!v) -> !v", '() {config = ""} : () -> !v', 1
    )
    trace = wb.trace(wb.parse(text))
    assert "tf.XlaRecvTPUEmbeddingActivations" in str(trace["tf-verify-for-export"])
    for stage in "input", "tf-verify-for-export":
        with pytest.raises(wb.WorkbenchError, match="runs only on a real TPU"):
            trace.run(*INPUTS, stage=stage)


@pytest.mark.parametrize(
    "call", [wb.parse, wb.trace, wb.to_hlo, wb.decode, lambda x: step_trace()[x], lambda x: step_trace().history(x)]
)
def test_the_wrong_kind_of_argument_is_named(call):
    with pytest.raises(wb.WorkbenchError, match="expected"):
        call(1.5)


def test_a_pattern_stands_in_a_pipeline_and_each_rewrite_is_a_step():
    @pattern("tf.Neg")
    def drop_negation(op):
        op.replace_with(op.operands)

    trace = wb.trace(wb.parse(chain(7)), [drop_negation])
    assert [step.name for step in trace.step_into("drop-negation")] == ["drop_negation on tf.Neg"] * 4


def test_inputs_come_from_an_npz_file(tmp_path):
    np.savez(path := tmp_path / "in.npz", arg0=A, arg1=W)
    expected = wb.trace(wb.parse(DYNAMIC), inputs=[A, W]).run().outputs
    for spelling in (path, str(path)):
        np.testing.assert_array_equal(wb.trace(wb.parse(DYNAMIC), inputs=spelling).run().outputs, expected)


@pytest.mark.parametrize("inputs", [{"arg0": A, "arg1": W}, 2.5])
def test_inputs_that_are_no_list_are_refused(inputs):
    with pytest.raises(wb.WorkbenchError, match=f"inputs are a list .* not a {type(inputs).__name__}"):
        wb.trace(wb.parse(DYNAMIC), inputs=inputs)
