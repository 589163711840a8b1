"""History, placement, blobs, values, and stepping inside a pass."""

import numpy as np
import pytest

import workbench as wb
from tests.debug import planted
from tests.small_programs import A, B, W, chain, step_trace
from workbench.stages import Stage
from workbench.stages.lineage import ancestors


@pytest.fixture(scope="module")
def trace():
    return step_trace()


def test_history_goes_from_the_python_line_to_hlo(trace):
    text = repr(trace.history("error"))
    landmarks = [
        "model.py:7",
        "moved tf.Sub into tf_device.cluster",
        "embedded-module",
        "made stablehlo.subtract",
        "exported as sub",
    ]
    assert [text.index(landmark) for landmark in landmarks] == sorted(text.index(landmark) for landmark in landmarks)
    assert "Tanh" not in text


def test_history_goes_backward_too(trace):
    [tanh] = trace["xla-legalize-tf"].ops("stablehlo.tanh")
    first = trace.history(tanh).events[0]
    assert (first.stage, first.op_name) == (trace.first, "tf.Tanh")


def test_every_op_of_every_stage_comes_from_the_input(trace):
    original = {op.id for op in trace.first.record.walk()} | {trace.first.record.id}
    for stage in trace.all_stages:
        if isinstance(stage, Stage) and not stage.is_idle:
            orphans = [op for op in stage.record.walk() if original.isdisjoint(ancestors(op.id, stage))]
            assert orphans == [], stage


def test_why_gives_the_recorded_reason(trace):
    placement = trace.why("tf.AsString")
    assert placement.side == "host"
    assert "tf-mark-ops-for-outside-compilation" in dict(placement.reasons)
    assert trace.why("tf.Tanh").side == "device"


def test_an_unknown_op_is_an_error(trace):
    with pytest.raises(wb.WorkbenchError, match=r"has no op 'tf\.Nothing'"):
        trace.history("tf.Nothing")


def test_blobs_are_decoded(trace):
    [op] = trace.last.ops("tf._TPUCompileMlir")
    blobs = wb.decode(op)
    assert blobs["metadata"].value.num_replicas == 2
    assert blobs["mlir_module"].value.entry().symbol == "main"
    assert "tensor<4xf32>" in repr(blobs["metadata"])
    op["metadata"] = b"\xff\xff"
    assert "not a TPUCompileMetadataProto" in repr(wb.decode(op))


@pytest.mark.parametrize("stage", ["first", "embedded-module", "xla-legalize-tf"])
def test_an_ops_value_in_each_replica(trace, stage):
    [sub] = trace.first.ops("tf.Sub")
    executions = sorted(trace.values(sub, stage=stage).executions, key=lambda execution: execution.replica)
    np.testing.assert_allclose([execution.values[0] for execution in executions], [A - W, B - W])


def test_the_first_nan_is_found():
    trace = wb.trace(wb.parse(chain(9, "tf.RealDiv")), [])
    assert trace.first_non_finite(A, W) is None
    assert trace.first_non_finite(A, W * 0).op.name == "tf.RealDiv"


def test_stepping_into_a_pass_ends_where_the_pass_does(trace):
    stage = trace["tf-resource-op-lifting"]
    steps = trace.step_into(stage)
    assert len(steps) > 1 and all(step.diff for step in steps)
    assert str(steps[-1]) == str(stage)


def test_stepping_names_patterns_and_stops_at_a_matching_op():
    trace = wb.trace(wb.parse(chain(40).replace("tf.AddV2", "tf.Sub")), [planted.SwapOperands])
    tenth = trace.first.ops("tf.Sub")[9]
    lead_up, hit = trace.step_into(1, until=lambda op: op.id == tenth.id)
    assert (len(lead_up.diff.changed), list(hit.diff.changed)) == (9, [tenth.id])
    assert trace.step_into(1, until=lambda op: False) == []


def test_comparing_finds_the_first_stage_that_differs(trace):
    assert trace.compare(step_trace()).first_difference is None
    comparison = trace.compare(trace.insert(planted.WrongRewrite, after="inline"))
    assert comparison.first_difference.ours.name == "tf-drop-while-shape-invariant-in-device-cluster"
    assert "wrong-rewrite" in repr(comparison) and "+ %" in repr(comparison)
