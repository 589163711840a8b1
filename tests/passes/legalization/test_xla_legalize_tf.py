from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import names, transformed
from tests.passes.legalization.device import f32, i32, legalized, results, runner
from workbench import WorkbenchError, parse
from workbench.dialects.tf import resource_of
from workbench.ir import Journal, from_bytes, type_of
from workbench.ops.definition import kernel
from workbench.passes import expand, run_pass
from workbench.passes.legalization import templates
from workbench.passes.legalization.pipeline import device_passes, value_arguments
from workbench.runtime import Runner
from workbench.xla import choose_devices, jaxlib
from workbench.xla.executable import Executable

RANGE_OF_MAX = """
func.func @main(%sizes: tensor<3xi32>, %x: tensor<2xf32>) -> (tensor<?xi32>, tensor<2xf32>) {
  %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
  %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
  %most = "tf.Max"(%sizes, %zero) : (tensor<3xi32>, tensor<i32>) -> tensor<i32>
  %limit = "tf.AddV2"(%most, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
  %0 = "tf.Range"(%zero, %limit, %one) : (tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<?xi32>
  return %0, %x : tensor<?xi32>, tensor<2xf32>
}"""


def test_each_op_comes_from_its_tf_op():
    module = parse("""func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
      %0 = "tf.Softmax"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>
      %1 = "tf.Softmax"(%0) : (tensor<2x3xf32>) -> tensor<2x3xf32>
      return %1 : tensor<2x3xf32>
    }""")
    sources = {(op.id,): op.location for op in module.walk("tf.Softmax")}
    run_pass(expand("xla-legalize-tf")[0].pass_, module)
    made = [op for op in module.entry().walk() if op.name != "func.return"]
    assert {op.dialect for op in made} == {"stablehlo"}
    assert {op.origins: op.location for op in made} == sources


def test_kernels_are_lowered_together_into_what_each_gives_alone(monkeypatch):
    text = """func.func @main(%x: tensor<2x3xf32>, %i: tensor<2xi32>) -> (tensor<2x3xf32>, tensor<2x2xf32>) {
      %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
      %0 = "tf.Softmax"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>
      %1:2 = "tf.SparseSoftmaxCrossEntropyWithLogits"(%0, %i)
        : (tensor<2x3xf32>, tensor<2xi32>) -> (tensor<2xf32>, tensor<2x3xf32>)
      %2 = "tf.GatherV2"(%0, %i, %one) : (tensor<2x3xf32>, tensor<2xi32>, tensor<i32>) -> tensor<2x2xf32>
      return %1#1, %2 : tensor<2x3xf32>, tensor<2x2xf32>
    }"""
    lower, calls = jaxlib.lower, []
    monkeypatch.setattr(jaxlib, "lower", lambda *given, **named: calls.append(given) or lower(*given, **named))
    monkeypatch.setattr(templates, "_kept", OrderedDict())
    together = str(transformed(text, "xla-legalize-tf"))
    assert len(calls) == 1
    templates._kept.clear()
    monkeypatch.setattr(templates, "_is_plain", lambda op: False)
    assert str(transformed(text, "xla-legalize-tf")) == together
    assert len(calls) == 4


def test_a_kernel_is_traced_once_for_each_signature_and_again_when_it_is_replaced():
    text = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %0 = "tf.TestScale"(%x) : (tensor<2xf32>) -> tensor<2xf32>
      %1 = "tf.TestScale"(%0) {device = "other"} : (tensor<2xf32>) -> tensor<2xf32>
      return %1 : tensor<2xf32>
    }"""
    for factor in 2, 3:
        calls = []
        kernel("tf.TestScale", shape=lambda x: x.shape)(lambda x, *, f=factor, log=calls: log.append(1) or x * f)
        assert results(text, f32([1, 2])) == [[factor**2, 2 * factor**2]]
        assert len(calls) == 1


def test_a_constant_reaches_the_range_in_a_callee():
    text = """func.func @main() -> tensor<?xi32> {
      %three = "tf.Const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
      %0 = "tf.PartitionedCall"(%three) {f = @count} : (tensor<i32>) -> tensor<?xi32>
      return %0 : tensor<?xi32>
    }
    func.func private @count(%n: tensor<i32>) -> tensor<?xi32> attributes {tf._noinline = true} {
      %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
      %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
      %0 = "tf.Range"(%zero, %n, %one) : (tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<?xi32>
      return %0 : tensor<?xi32>
    }"""
    assert results(text) == [[0, 1, 2]]


def test_a_program_is_specialized_on_the_argument_that_a_limit_comes_from():
    assert value_arguments(parse(RANGE_OF_MAX)) == [0]
    assert results(RANGE_OF_MAX, i32([1, 3, 2]), f32([5, 6])) == [[0, 1, 2, 3], [5, 6]]


def test_without_its_value_the_error_leads_back_to_the_argument():
    with pytest.raises(WorkbenchError) as caught:
        legalized(RANGE_OF_MAX, i32([1, 3, 2]), f32([5, 6]), specialize=False)
    lines = [(line.location.line, line.message) for line in caught.value.diagnostics]
    assert [line for line, _ in lines] == [7, 6, 5, 2]
    assert "operand 'limit'" in lines[0][1]
    assert "tf.Max" in lines[2][1]
    assert "argument 0 of @main" in lines[3][1]


def test_a_shape_needs_no_specialization():
    text = """func.func @main(%x: tensor<?x?xf32>, %y: tensor<*xf32>) -> tensor<*xf32> {
      %shape = "tf.Shape"(%x) : (tensor<?x?xf32>) -> tensor<2xi32>
      %0 = "tf.Reshape"(%y, %shape) : (tensor<*xf32>, tensor<2xi32>) -> tensor<*xf32>
      return %0 : tensor<*xf32>
    }"""
    assert value_arguments(parse(text)) == []
    assert results(text, f32([[0], [0]]), f32([1, 2])) == [[[1], [2]]]


def test_unsupported_ops_are_reported_together():
    text = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %0 = "tf.Frobnicate"(%x) : (tensor<2xf32>) -> tensor<2xf32>
      %1 = "tf.Frobnicate"(%0) : (tensor<2xf32>) -> tensor<2xf32>
      %2 = "tf.AsString"(%1) : (tensor<2xf32>) -> tensor<2x!tf_type.string>
      %3 = "tf.StringToNumber"(%2) : (tensor<2x!tf_type.string>) -> tensor<2xf32>
      return %3 : tensor<2xf32>
    }"""
    with pytest.raises(
        WorkbenchError, match=r"(?s)Frobnicate, tf.AsString, tf.StringToNumber.*2 times.*strings"
    ) as caught:
        legalized(text)
    assert [line.location.line for line in caught.value.diagnostics] == [2, 2, 4, 5]


def test_a_host_op_on_constants_runs_at_compile_time():
    text = """func.func @main() -> tensor<?xi32> {
      %x = "tf.Const"() {value = dense<[4, 4, 7]> : tensor<3xi32>} : () -> tensor<3xi32>
      %0:2 = "tf.Unique"(%x) : (tensor<3xi32>) -> (tensor<?xi32>, tensor<3xi32>)
      return %0#0 : tensor<?xi32>
    }"""
    assert results(text) == [[4, 7]]


def test_operands_that_do_not_fit_are_an_error_at_the_op():
    text = """func.func @main(%x: tensor<*xf32>, %y: tensor<*xf32>) -> tensor<*xf32> {
      %0 = "tf.AddV2"(%x, %y) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
      return %0 : tensor<*xf32>
    }"""
    with pytest.raises(WorkbenchError, match=r":2:\d+: error: 'tf.AddV2'.*tensor<2xf32>, tensor<3xf32>"):
        legalized(text, f32([1, 2]), f32([1, 2, 3]))
    with pytest.raises(WorkbenchError, match="argument 0, but a device takes numbers of a static shape"):
        transformed(text, "xla-legalize-tf")


def test_max_keeps_nan():
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<f32> {
      %axis = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
      %0 = "tf.Max"(%x, %axis) : (tensor<4xf32>, tensor<i32>) -> tensor<f32>
      return %0 : tensor<f32>
    }"""
    assert np.isnan(results(text, f32([7, np.nan, -2.5, 11]))[0])


def test_a_variable_argument_is_passed_by_value_and_a_scatter_adds_repeated_rows():
    module = parse("""!handle = tensor<!tf_type.resource<tensor<4x2xf32>>>
    func.func @main(%table: !handle, %rows: tensor<3xi32>, %ones: tensor<3x2xf32>) {
      "tf.ResourceScatterAdd"(%table, %rows, %ones) : (!handle, tensor<3xi32>, tensor<3x2xf32>) -> ()
      return
    }""")
    inputs = np.zeros((4, 2), np.float32), i32([1, 1, 3]), np.ones((3, 2), np.float32)
    for pass_ in device_passes(None, [resource_of(type_of(inputs[0])), *map(type_of, inputs[1:])]):
        run_pass(pass_, module)
    assert module.entry().argument_attributes[0]["tf.aliasing_output"] == 0
    assert results(str(module), *inputs) == [[[0, 0], [2, 2], [0, 0], [1, 1]]]


def test_an_alias_between_different_types_is_dropped():
    text = """func.func @main(%x: tensor<*xf32> {tf.aliasing_output = 0}, %y: tensor<*xf32> {tf.aliasing_output = 1}) -> (tensor<*xf32>, tensor<*xf32>) {
      return %y, %y : tensor<*xf32>, tensor<*xf32>
    }"""
    assert legalized(text, f32([1]), f32([1, 2])).entry().argument_attributes == ({}, {"tf.aliasing_output": 1})


def test_random_numbers_differ_between_steps_and_replicas():
    text = """func.func @main() -> tensor<4xf32> {
      %shape = "tf.Const"() {value = dense<4> : tensor<1xi32>} : () -> tensor<1xi32>
      %0 = "tf.RandomUniform"(%shape) : (tensor<1xi32>) -> tensor<4xf32>
      return %0 : tensor<4xf32>
    }"""
    step = runner(text, replicas=2)
    drawn = np.array([step([], []), step([], [])])
    assert len(np.unique(drawn)) == 16
    assert ((drawn >= 0) & (drawn < 1)).all()


def test_an_assert_is_dropped_with_a_warning():
    text = """func.func @main(%ok: tensor<i1>) {
      %text = "tf.Const"() {value = dense<"bad"> : tensor<!tf_type.string>} : () -> tensor<!tf_type.string>
      "tf.Assert"(%ok, %text) : (tensor<i1>, tensor<!tf_type.string>) -> ()
      return
    }"""
    journal = Journal()
    assert names(legalized(text, journal=journal).entry()) == ["func.return"]
    assert [(line.severity, line.location.line) for line in journal.diagnostics] == [("warning", 3)]


def test_recursion_is_refused():
    text = """func.func @main(%x: tensor<f32>) -> tensor<f32> {
      %0 = func.call @again(%x) : (tensor<f32>) -> tensor<f32>
      return %0 : tensor<f32>
    }
    func.func private @again(%x: tensor<f32>) -> tensor<f32> {
      %0 = func.call @again(%x) : (tensor<f32>) -> tensor<f32>
      return %0 : tensor<f32>
    }"""
    with pytest.raises(WorkbenchError, match="is recursive"):
        legalized(text)


@pytest.mark.parametrize(("shape", "platforms"), [("3", ["cpu"]), ("n", ["tpu", "cpu"])])
def test_a_called_module_is_spliced_in(shape, platforms):
    argument = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32)
    function = jax.jit(lambda x: jnp.concatenate([jnp.cumsum(x), x]) * x.shape[0])
    exported = jax.export.export(function, platforms=platforms)(argument)
    module = parse("""func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %0 = "tf.XlaCallModule"(%x) {version = 9 : i64, Sout = [], module = ""} : (tensor<?xf32>) -> tensor<?xf32>
      return %0 : tensor<?xf32>
    }""")
    held = {"module": from_bytes(exported.mlir_module_serialized), "platforms": [name.upper() for name in platforms]}
    module.entry().body.first.update(held)
    assert results(str(module), f32([1, 2, 3])) == [[3, 9, 18, 3, 6, 9]]


def test_a_host_transfer_gets_its_shape_from_the_host_s_computation():
    module = parse("""func.func @main(%x: tensor<2x3xf32>) -> tensor<*xf32> {
      %0 = "tf._XlaHostComputeMlir"(%x) {recv_key = "in", send_key = "out"} : (tensor<2x3xf32>) -> tensor<*xf32>
      return %0 : tensor<*xf32>
    }""")
    with pytest.raises(WorkbenchError, match="a device needs its static shape"):
        transformed(str(module), "xla-legalize-tf")
    module.entry().body.first["host_mlir_module"] = """func.func @host_func(%x: tensor<*xf32>) -> tensor<*xf32> {
      %0 = "tf.Neg"(%x) : (tensor<*xf32>) -> tensor<*xf32>
      return %0 : tensor<*xf32>
    }"""
    done = transformed(str(module), "xla-legalize-tf")
    assert str(done.entry().signature) == "(tensor<2x3xf32>) -> tensor<2x3xf32>"
    jaxlib.verify(done)


def test_64_bit_arguments_keep_their_precision():
    text = """func.func @main(%x: tensor<f64>, %n: tensor<i64>) -> (tensor<f64>, tensor<i64>) {
      %0 = "tf.Neg"(%x) : (tensor<f64>) -> tensor<f64>
      %1 = "tf.Neg"(%n) : (tensor<i64>) -> tensor<i64>
      return %0, %1 : tensor<f64>, tensor<i64>
    }"""
    assert results(text, np.array(1 + 2.0**-40), np.array(2**40)) == [-1 - 2.0**-40, -(2**40)]


def test_a_needed_value_may_come_from_an_op_that_needs_values_itself():
    text = """func.func @main(%x: tensor<*xf32>, %y: tensor<*xf32>) -> tensor<*xf32> {
      %shapes:2 = "tf.ShapeN"(%x, %y) : (tensor<*xf32>, tensor<*xf32>) -> (tensor<?xi32>, tensor<?xi32>)
      %axes:2 = "tf.BroadcastGradientArgs"(%shapes#0, %shapes#1) : (tensor<?xi32>, tensor<?xi32>) -> (tensor<?xi32>, tensor<?xi32>)
      %0 = "tf.Sum"(%x, %axes#1) : (tensor<*xf32>, tensor<?xi32>) -> tensor<*xf32>
      return %0 : tensor<*xf32>
    }"""
    assert results(text, f32([[1, 2], [3, 4]]), f32([0, 0])) == [[4, 6]]


@pytest.mark.parametrize("stride", [1, 2])
def test_an_image_smaller_than_the_window_is_padded_for_a_cpu_alone(stride):
    y = f"tensor<1x{2 // stride}x{2 // stride}x4xf32>"
    attributes = f'{{strides = [1, {stride}, {stride}, 1], padding = "SAME"}}'
    text = f"""func.func @main(%x: tensor<1x2x2x4xf32>, %w: tensor<3x3x4x4xf32>) -> tensor<1x2x2x4xf32> {{
      %sizes = "tf.Const"() {{value = dense<[1, 2, 2, 4]> : tensor<4xi32>}} : () -> tensor<4xi32>
      %y = "tf.Conv2D"(%x, %w) {attributes} : (tensor<1x2x2x4xf32>, tensor<3x3x4x4xf32>) -> {y}
      %0 = "tf.Conv2DBackpropInput"(%sizes, %w, %y) {attributes}
        : (tensor<4xi32>, tensor<3x3x4x4xf32>, {y}) -> tensor<1x2x2x4xf32>
      return %0 : tensor<1x2x2x4xf32>
    }}"""
    inputs = f32(np.arange(16).reshape(1, 2, 2, 4) % 5), f32(np.arange(144).reshape(3, 3, 4, 4) % 7)
    executable = Executable(legalized(text, *inputs), choose_devices(1, "cpu"))
    assert "reversal" not in jaxlib.optimized_text(executable._loaded)
    np.testing.assert_array_equal(executable.run([inputs])[0][0], Runner(parse(text)).run(inputs).outputs[0])
    assert "barrier" not in str(transformed(text, "xla-legalize-tf{platform=tpu}"))
