"""Sequenced and pipelined loops are run, with arithmetic in the place of the embedding ops."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import names, transformed
from workbench.ops.handles import Variable

TPU = '_replication_info = "c", _xla_compile_device_type = "TPU"'
LOOP = """
!f = tensor<f32>
!r = tensor<!tf_type.resource<tensor<f32>>>
func.func @main(%n: !f, %table: !r) -> (!f, !f) {
  %zero = "tf.Const"() {value = dense<0.0> : !f} : () -> !f
  %0:3 = "tf.While"(%n, %zero, %table) {body = @step, cond = @more, is_stateless = false} : (!f, !f, !r) -> (!f, !f, !r)
  %1 = "tf.ReadVariableOp"(%table) : (!r) -> !f
  return %0#1, %1 : !f, !f
}
func.func private @more(%n: !f, %sum: !f, %table: !r) -> tensor<i1> {
  %zero = "tf.Const"() {value = dense<0.0> : !f} : () -> !f
  %0 = "tf.Greater"(%n, %zero) : (!f, !f) -> tensor<i1>
  return %0 : tensor<i1>
}
func.func private @step(%n: !f, %sum: !f, %table: !r) -> (!f, !f, !r) {
  "tf.TPUReplicateMetadata"() {TPU, num_replicas = 1, num_cores_per_replica = 1, topology = "", device_assignment = [], step_marker_location = "", use_spmd_for_xla_partitioning = false} : () -> ()
  %status = "tf.TPUCompilationResult"() {_tpu_compilation_status = "c"} : () -> tensor<!tf_type.string>
  %id = "tf.TPUReplicatedInput"(%n) : (!f) -> !f
  %handle = "tf.TPUReplicatedInput"(%table) {is_packed = true, is_mirrored_variable = true} : (!r) -> !r
  %row = "tf.ReadVariableOp"(%handle) {TPU} : (!r) -> !f
  %found = "tf.AddV2"(%row, %id) {TPU, _embedding_pipelining = "forward"} : (!f, !f) -> !f
  %loss = "tf.Mul"(%found, %id) {TPU} : (!f, !f) -> !f
  "tf.AssignAddVariableOp"(%handle, %loss) {TPU, _embedding_pipelining = "backward"} : (!r, !f) -> ()
  %out = "tf.TPUReplicatedOutput"(%loss) : (!f) -> !f
  %total = "tf.Sub"(%out, %sum) : (!f, !f) -> !f
  %one = "tf.Const"() {value = dense<1.0> : !f} : () -> !f
  %next = "tf.Sub"(%n, %one) : (!f, !f) -> !f
  return %next, %total, %table : !f, !f, !r
}
""".replace("{TPU", "{" + TPU)


def expected(steps, lag):
    """Each lookup misses the last `lag` updates."""
    tables, total = [1.0], 0.0
    for n in range(steps, 0, -1):
        loss = (tables[max(len(tables) - 1 - lag, 0)] + n) * n
        tables.append(tables[-1] + loss)
        total = loss - total
    return [total, tables[-1]]


def outputs(trace, steps):
    return trace.run(np.float32(steps), Variable(np.float32(1))).outputs


def test_sequencing_keeps_the_results():
    module = transformed(LOOP, "tf-embedding-sequencing")
    assert names(module.lookup("step")) == ["tf.StatefulPartitionedCall"] * 4 + ["func.return"]
    trace = wb.trace(module)
    for steps in 0, 1, 4:
        np.testing.assert_array_equal(outputs(trace, steps), expected(steps, lag=0))


def test_pipelining_makes_each_lookup_miss_one_update():
    trace = wb.trace(wb.parse(LOOP))
    for steps in 2, 3, 5:
        np.testing.assert_array_equal(outputs(trace, steps), expected(steps, lag=1))
    with pytest.raises(wb.WorkbenchError, match="at least two steps"):
        outputs(trace, 1)


def test_each_replica_gets_its_own_values_back():
    edits = {
        "num_replicas = 1": "num_replicas = 2",
        'Input"(%n) : (!f)': 'Input"(%n, %sum) : (!f, !f)',
        '%out = "tf.TPUReplicatedOutput"(%loss) : (!f) -> !f': '%a, %out = "tf.TPUReplicatedOutput"(%loss) : (!f) -> (!f, !f)',
        '"tf.Sub"(%out, %sum)': '"tf.Sub"(%a, %out)',
        '"tf.ReadVariableOp"(%handle)': '"tf.Square"(%id)',
        '"TPU"} : (!r) -> !f': '"TPU"} : (!f) -> !f',
        '"tf.AssignAddVariableOp"(%handle, %loss)': '%unused = "tf.Neg"(%loss)',
        ": (!r, !f) -> ()": ": (!f) -> !f",
    }
    text = LOOP
    for old, new in edits.items():
        text = text.replace(old, new)
    first = (4 + 2) * 2
    second = (1 + 1) * 1 - (first**2 + first) * first
    assert outputs(wb.trace(transformed(text, "tf-embedding-sequencing")), 2)[0] == second


def test_a_host_op_stays_after_the_update_that_it_reads():
    text = LOOP.replace('"tf.Sub"(%out, %sum) : (!f, !f)', '"tf.ReadVariableOp"(%table) : (!r)')
    assert "tf.ReadVariableOp" in names(transformed(text, "tf-embedding-sequencing").lookup("_func_sc_backward"))


def test_a_condition_on_the_loss_cannot_be_pipelined():
    with pytest.raises(wb.WorkbenchError, match="needs loop variable 1 before"):
        transformed(LOOP.replace('"tf.Greater"(%n', '"tf.Greater"(%sum'), "tf-embedding-pipelining")
