"""Stacks and TensorArrays give, as local variables and on the device, what NumPy says they should."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import names, only, transformed
from tests.passes.tpu_modules import mark
from workbench.dialects.tf_device import Cluster
from workbench.ir import WorkbenchError
from workbench.ops.stores import StoreOp
from workbench.passes import run_pass
from workbench.passes.legalization.pipeline import device_passes
from workbench.runtime import Runner

PASSES = ["tf-tensor-array-ops-decomposition", "tf-stack-ops-decomposition"]
X = np.arange(6, dtype=np.float32).reshape(3, 2) + 1
PRELUDE = """
!h = tensor<*x!tf_type.resource>
!i = tensor<i32>
!f = tensor<f32>
!row = tensor<2xf32>
!rows = tensor<3x2xf32>
!any = tensor<*xf32>
"""


def constants():
    numbers = {"zero": 0, "one": 1, "three": 3}
    lines = [f'%{name} = "tf.Const"() {{value = dense<{n}> : !i}} : () -> !i' for name, n in numbers.items()]
    for name, values in {"all": [0, 1, 2], "mixed": [2, 0, 2], "back": [2, 1, 0]}.items():
        lines.append(f'%{name} = "tf.Const"() {{value = dense<{values}> : tensor<3xi32>}} : () -> tensor<3xi32>')
    return "\n".join(lines)


def program(body, functions=""):
    return f"{PRELUDE} func.func @main(%x: !rows) -> !any {{ {constants()} {body} \n return %r : !any }} {functions}"


def array(name, attributes=""):
    return f'%{name}, %{name}_flow = "tf.TensorArrayV3"(%three) {{dtype = f32 {attributes}}} : (!i) -> (!h, !f)\n'


def scatter(flow, name, indices):
    return (
        f'%{flow} = "tf.TensorArrayScatterV3"(%{name}, %{indices}, %x, %a_flow): (!h, tensor<3xi32>, !rows, !f) -> !f\n'
    )


def gather(name, indices="all", flow="a_flow"):
    return f'%r = "tf.TensorArrayGatherV3"(%{name}, %{indices}, %{flow}) : (!h, tensor<3xi32>, !f) -> !any\n'


def gradient(name):
    return f'%{name}:2 = "tf.TensorArrayGradV3"(%a, %a_flow) {{source = "g"}} : (!h, !f) -> (!h, !f)\n'


def region_loop(step):
    return f"""
    %n = "tf.WhileRegion"(%zero) ({{
    ^bb0(%i: !i):
      %go = "tf.Less"(%i, %three) : (!i, !i) -> tensor<i1>
      "tf.Yield"(%go) : (tensor<i1>) -> ()
    }}, {{
    ^bb0(%i: !i):
      {step}
      %next = "tf.AddV2"(%i, %one) : (!i, !i) -> !i
      "tf.Yield"(%next) : (!i) -> ()
    }}) {{is_stateless = false}} : (!i) -> !i
    """


def functional_loop(step):
    call = """%n:4 = "tf.While"(%zero, %a, %x, %a_flow) {cond = @cond, body = @body, is_stateless = false}
      : (!i, !h, !rows, !f) -> (!i, !h, !rows, !f)\n"""
    functions = f"""
    func.func private @cond(%i: !i, %a: !h, %x: !rows, %a_flow: !f) -> tensor<i1> {{
      {constants()}
      %go = "tf.Less"(%i, %three) : (!i, !i) -> tensor<i1>
      return %go : tensor<i1>
    }}
    func.func private @body(%i: !i, %a: !h, %x: !rows, %a_flow: !f) -> (!i, !h, !rows, !f) {{
      {constants()} {step}
      %next = "tf.AddV2"(%i, %one) : (!i, !i) -> !i
      return %next, %a, %x, %a_flow : !i, !h, !rows, !f
    }}"""
    return call, functions


ROW = '%row = "tf.GatherV2"(%x, %i, %zero) : (!rows, !i, !i) -> !row\n'
ADD_TO_GRADIENT = (
    ROW + gradient("g") + '%w = "tf.TensorArrayWriteV3"(%g#0, %one, %row, %g#1) : (!h, !i, !row, !f) -> !f'
)
SUMMED = np.stack([0 * X[0], X.sum(0), 0 * X[0]])
SHAPED = array("a", ", element_shape = #tf_type.shape<2>")
STACK = """%a = "tf.StackV2"(%three) {elem_type = f32} : (!i) -> !h
%a_flow = "tf.Const"() {value = dense<0.0> : !f} : () -> !f\n"""
PUSH = ROW + '%same = "tf.StackPushV2"(%a, %row) : (!h, !row) -> !row'
POP_TWO = """%top = "tf.StackPopV2"(%a) : (!h) -> !row
%below = "tf.StackPopV2"(%a) : (!h) -> !row
%r = "tf.Pack"(%top, %below) : (!row, !row) -> !any"""
SPLIT = """%whole, %lengths = "tf.TensorArrayConcatV3"(%a, %f) : (!h, !f) -> (!any, tensor<*xi64>)
%s = "tf.TensorArraySplitV3"(%b, %whole, %lengths, %b_flow) : (!h, !any, tensor<*xi64>, !f) -> !f\n"""
SQUARE = """%item = "tf.TensorArrayReadV3"(%a, %i, %f) : (!h, !i, !f) -> !any
%square = "tf.Square"(%item) : (!any) -> !any
%w = "tf.TensorArrayWriteV3"(%b, %i, %square, %b_flow) : (!h, !i, !any, !f) -> !f"""


def through_functions(start, step, end):
    call, functions = functional_loop(step)
    return program(start + call + end, functions)


CASES = {
    "gather": (program(array("a") + scatter("f", "a", "all") + gather("a", "mixed")), X[[2, 0, 2]]),
    "scatter": (program(array("a") + scatter("f", "a", "back") + gather("a")), X[::-1]),
    "repeated indices": (
        program(SHAPED + gradient("g") + scatter("f", "g#0", "mixed") + gather("g#0")),
        np.stack([X[1], 0 * X[0], X[0] + X[2]]),
    ),
    "concat and split": (
        program(
            array("a")
            + array("b", ", element_shape = #tf_type.shape<2>")
            + scatter("f", "a", "all")
            + SPLIT
            + gather("b")
        ),
        X,
    ),
    "gradient in regions": (program(SHAPED + region_loop(ADD_TO_GRADIENT) + gradient("h") + gather("h#0")), SUMMED),
    "gradient in functions": (through_functions(SHAPED, ADD_TO_GRADIENT, gradient("h") + gather("h#0")), SUMMED),
    "stack in regions": (program(STACK + region_loop(PUSH) + POP_TWO), X[[2, 1]]),
    "stack in functions": (through_functions(STACK, PUSH, POP_TWO), X[[2, 1]]),
}
MAPPED = program(array("a") + array("b") + scatter("f", "a", "all") + region_loop(SQUARE) + gather("b"))


@pytest.mark.parametrize(("text", "expected"), CASES.values(), ids=CASES)
def test_local_variables_give_the_same_values(text, expected):
    module = transformed(text, PASSES)
    assert not [name for name in names(module) if name.startswith(("tf.Stack", "tf.TensorArray"))]
    np.testing.assert_array_equal(Runner(module).run([X]).outputs[0], expected)


@pytest.mark.parametrize(("text", "expected"), [*CASES.values(), (MAPPED, X**2)], ids=[*CASES, "shape from another"])
def test_they_compile(text, expected):
    module = wb.parse(text)
    for pass_ in device_passes(None, module.entry().signature.inputs):
        run_pass(pass_, module)
    assert not [name for name in names(module) if name.startswith("tf.")]
    np.testing.assert_array_equal(Runner(module).run([X]).outputs[0], expected)


@pytest.mark.parametrize(("text", "expected"), [*CASES.values(), (MAPPED, X**2)], ids=[*CASES, "shape from another"])
def test_they_run_on_the_host_and_the_policy_places_them(text, expected):
    trace = wb.trace(wb.parse(text), "workbench-placement")
    result = trace.first.run(X)
    np.testing.assert_array_equal(result.outputs[0], expected)
    assert not result.tensorflow_kernels
    assert {bool(access.op.enclosing(Cluster)) for access in StoreOp.within(trace.last.module)} == {True}


def test_an_array_that_a_loop_on_the_host_is_given_stays_there():
    call, functions = functional_loop(
        ROW + SQUARE.replace("%b_flow", "%a_flow").replace("%b", "%a").replace("%f", "%a_flow")
    )
    text = program(array("a", ", dynamic_size = true") + scatter("f", "a", "all") + call + gather("a"), functions)
    placed = transformed(text, "workbench-place-by-policy")
    assert {bool(access.op.enclosing(Cluster)) for access in StoreOp.within(placed)} == {False}


def test_an_array_that_grows_stays_on_the_host():
    text = program(
        array("a", ", dynamic_size = true").replace("%three", "%one") + scatter("f", "a", "back") + gather("a")
    )
    trace = wb.trace(wb.parse(text))
    assert "may grow" in str(trace.why(trace.first.ops("tf.TensorArrayV3")[0]))
    np.testing.assert_array_equal(trace.run(X).outputs[0], X[::-1])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (array("a") + gather("a"), "no static shape"),
        (array("a", ", dynamic_size = true") + scatter("f", "a", "all") + gather("a"), "may grow"),
        (array("a", ", element_shape = #tf_type.shape<5>") + scatter("f", "a", "all") + gather("a"), "one shape"),
        ('%a = "tf.Unknown"() : () -> !h\n' + POP_TWO, "cannot be traced"),
    ],
)
def test_what_xla_cannot_allocate_is_an_error(body, message):
    with pytest.raises(WorkbenchError, match=message):
        transformed(program(body), PASSES)


def test_check_covers_a_cluster_with_tensor_arrays():
    body = array("a") + array("b") + scatter("f", "a", "all") + region_loop(SQUARE) + gather("b")
    options = 'num_cores_per_replica = 1, topology = "", device_assignment = [], step_marker_location = ""'
    text = f"""{PRELUDE} func.func @main(%x: !rows) -> !any {{
      %y = "tf_device.cluster"() ({{ {constants()} {body} tf_device.return %r : !any }})
        {{{mark()[1:-1]}, {options}, use_spmd_for_xla_partitioning = false}} : () -> !any
      return %y : !any
    }}"""
    trace = wb.trace(wb.parse(text))
    assert "tf.TensorArrayV3" in only(trace[-1].module, "tf._TPUCompileMlir")["mlir_module"]
    np.testing.assert_array_equal(trace.run(X).outputs[0], X**2)
    assert trace.check(X, every_stage=True).ok
