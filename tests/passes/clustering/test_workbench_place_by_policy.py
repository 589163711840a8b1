import numpy as np
import pytest

import workbench as wb
from tests.helpers import assert_unchanged, names, transformed
from tests.passes.legalization.device import f32, i32
from tests.passes.legalization.test_control_flow import GROW, PUSH, SET_ITEM, UNEVEN_BRANCHES, list_loop, loop
from tests.passes.legalization.test_xla_legalize_tf import RANGE_OF_MAX

PLACE = "workbench-place-by-policy"


def clusters(text):
    return [names(op)[:-1] for op in transformed(text, PLACE).walk("tf_device.cluster")]


def run(text, *inputs):
    """The outputs of the compiled program, and the ops that its host runs."""
    trace = wb.trace(wb.parse(text), inputs=inputs)
    placed = trace[PLACE].module
    on_host = {op.name for op in placed.walk() if not op.enclosing("tf_device.cluster")}
    return [output.tolist() for output in trace.run(*inputs).outputs], on_host


def test_a_step_with_independent_updates_is_one_cluster():
    text = """!v = tensor<!tf_type.resource<tensor<f32>>>
    func.func @main(%weight: !v, %steps: !v, %x: tensor<f32>) {
      %same = "tf.Identity"(%weight) : (!v) -> !v
      "tf.AssignSubVariableOp"(%same, %x) : (!v, tensor<f32>) -> ()
      %one = "tf.Const"() {value = dense<1.0> : tensor<f32>} : () -> tensor<f32>
      "tf.AssignAddVariableOp"(%steps, %one) : (!v, tensor<f32>) -> ()
      return
    }"""
    assert clusters(text) == [["tf.AssignSubVariableOp", "tf.Const", "tf.AssignAddVariableOp"]]


def test_an_annotated_program_is_left_alone():
    assert_unchanged(
        RANGE_OF_MAX.replace('"tf.Max"(%sizes, %zero)', '"tf.Max"(%sizes, %zero) {_tpu_replicate = "a"}'), PLACE
    )


def test_an_input_that_is_needed_by_value_specializes_the_program():
    trace = wb.trace(wb.parse(RANGE_OF_MAX))
    assert [trace.run(i32([0, most, 1]), f32([0, 0])).outputs[0].tolist() for most in (1, 2)] == [[0, 1], [0, 1, 2]]
    assert trace["tf-tpu-rewrite"].ops("tf.TPUExecute")


def test_a_list_of_a_fixed_size_is_compiled_with_its_loop():
    outputs, on_host = run(list_loop("TensorListReserve", "%five", SET_ITEM), f32(1), i32([0]))
    assert outputs == [[1, 2, 5, 10, 17]]
    assert "tf.WhileRegion" not in on_host


@pytest.mark.parametrize(
    ("creator", "size", "write"), [("TensorListReserve", "%zero", GROW), ("EmptyTensorList", "%any", PUSH)]
)
def test_a_list_that_grows_stays_on_the_host_while_the_body_computes_on_the_device(creator, size, write):
    outputs, on_host = run(list_loop(creator, size, write), f32(1), i32([0]))
    assert outputs == [[1, 2, 5, 10, 17]]
    assert {"tf.WhileRegion", "tf.Less"} <= on_host
    assert "tf.Cast" not in on_host


def test_a_loop_whose_value_grows_stays_on_the_host():
    outputs, on_host = run(
        loop('%next = "tf.ConcatV2"(%v, %x, %zero) : (!t, !t, tensor<i32>) -> !t'), f32([7]), i32([0])
    )
    assert outputs == [[7] * 6]
    assert "tf.WhileRegion" in on_host


def test_branches_of_different_shapes_stay_on_the_host():
    assert clusters(UNEVEN_BRANCHES) == []


def test_a_variable_gets_its_first_value_on_the_host():
    text = """!v = tensor<!tf_type.resource<tensor<f32>>>
    func.func @main(%x: tensor<f32>) -> tensor<f32> {
      %v = "tf.VarHandleOp"() {shared_name = "v"} : () -> !v
      "tf.AssignVariableOp"(%v, %x) : (!v, tensor<f32>) -> ()
      "tf.AssignAddVariableOp"(%v, %x) : (!v, tensor<f32>) -> ()
      %0 = "tf.ReadVariableOp"(%v) : (!v) -> tensor<f32>
      return %0 : tensor<f32>
    }"""
    assert clusters(text) == [["tf.AssignAddVariableOp", "tf.ReadVariableOp"]]
    assert run(text, f32(2))[0] == [4]


def test_a_handle_that_is_chosen_at_run_time_is_used_on_the_host():
    text = """!v = tensor<!tf_type.resource<tensor<f32>>>
    func.func @main(%a: !v, %b: !v, %p: tensor<i1>) -> tensor<f32> {
      %either = "tf.IfRegion"(%p) ({ "tf.Yield"(%a) : (!v) -> () }, { "tf.Yield"(%b) : (!v) -> () }) {is_stateless = true} : (tensor<i1>) -> !v
      %old = "tf.ReadVariableOp"(%a) : (!v) -> tensor<f32>
      %square = "tf.Square"(%old) : (tensor<f32>) -> tensor<f32>
      "tf.AssignAddVariableOp"(%either, %square) : (!v, tensor<f32>) -> ()
      %new = "tf.ReadVariableOp"(%a) : (!v) -> tensor<f32>
      %0 = "tf.Neg"(%new) : (tensor<f32>) -> tensor<f32>
      return %0 : tensor<f32>
    }"""
    assert run(text, f32(3), f32(0), np.array(True))[0] == [-12]


def test_the_result_of_a_cluster_gives_a_variable_its_first_value():
    text = """!v = tensor<!tf_type.resource<tensor<2xf32>>>
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %v = "tf.VarHandleOp"() {container = "", shared_name = "v"} : () -> !v
      %first = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>
      "tf.AssignVariableOp"(%v, %first) : (!v, tensor<2xf32>) -> ()
      %read = "tf.ReadVariableOp"(%v) : (!v) -> tensor<2xf32>
      return %read : tensor<2xf32>
    }"""
    assert run(text, f32([1, 2]))[0] == [[-1, -2]]


def test_the_result_of_a_cluster_gives_a_variable_another_shape():
    text = """!v = tensor<*x!tf_type.resource>
    func.func @main(%x: tensor<2xf32>, %v: !v) {
      %new = "tf.Neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>
      "tf.AssignVariableOp"(%v, %new) : (!v, tensor<2xf32>) -> ()
      return
    }"""
    for inputs in None, [f32([1, 2]), f32([0, 0, 0])]:
        result = wb.trace(wb.parse(text), inputs=inputs).run(f32([1, 2]), f32([0, 0, 0]))
        assert result.variables[1].tolist() == [-1, -2]
