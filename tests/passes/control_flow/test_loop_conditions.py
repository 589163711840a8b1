"""Loops whose conditions change the loop's values or assign variables, through every pass that handles loops."""

import pytest

import workbench as wb
from tests.helpers import only, transformed
from tests.passes.legalization.device import f32
from workbench.analysis.resource_aliases import ResourceAliases
from workbench.kernels import Variable

PRELUDE = "!f = tensor<f32>\n!v = tensor<!tf_type.resource<tensor<f32>>>\n!list = tensor<!tf_type.variant<tensor<f32>>>"
CONSTANTS = """
  %one = "tf.Const"() {value = dense<1.0> : !f} : () -> !f
  %limit = "tf.Const"() {value = dense<20.0> : !f} : () -> !f"""


def loop(tested, stepped):
    """While %a is below 20, the condition yields `tested` and the body `stepped`."""
    return f"""{PRELUDE}
    func.func @main(%x: !f, %y: !f) -> (!f, !f) {{ {CONSTANTS}
      %r:2 = "tf.WhileRegion"(%x, %y) ({{
      ^bb0(%a: !f, %b: !f):
        %below = "tf.Less"(%a, %limit) : (!f, !f) -> tensor<i1>
        %twice = "tf.AddV2"(%a, %a) : (!f, !f) -> !f
        "tf.Yield"(%below, {tested}) : (tensor<i1>, !f, !f) -> ()
      }}, {{
      ^bb0(%a: !f, %b: !f):
        %next = "tf.AddV2"(%a, %one) : (!f, !f) -> !f
        "tf.Yield"({stepped}) : (!f, !f) -> ()
      }}) {{is_stateless = true}} : (!f, !f) -> (!f, !f)
      %sum = "tf.AddV2"(%r#1, %one) : (!f, !f) -> !f
      return %r#0, %sum : !f, !f
    }}"""


PIPELINES = [None, "xla-legalize-tf", "tf-region-control-flow-to-functional", "tf-shape-inference,canonicalize"]


@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize(
    ("tested", "stepped", "x", "expected"),
    [
        ("%twice, %b", "%next, %b", 1, [62, 6]),
        ("%twice, %b", "%next, %b", 30, [60, 6]),
        ("%twice, %a", "%a, %b", 1, [64, 33]),
        ("%b, %twice", "%next, %b", 1, [14, 55]),
        ("%a, %limit", "%next, %b", 1, [20, 21]),
    ],
)
def test_the_values_that_a_condition_yields_go_to_the_body_and_the_results(tested, stepped, x, expected, pipeline):
    trace = wb.trace(wb.parse(loop(tested, stepped)), pipeline, inputs=[f32(x), f32(5)])
    for stage in trace.first, trace.last:
        assert [output.tolist() for output in stage.run().outputs] == expected


def test_a_condition_may_write_to_a_list():
    text = f"""{PRELUDE}
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{ {CONSTANTS}
      %i = "tf.Const"() {{value = dense<0> : tensor<i32>}} : () -> tensor<i32>
      %shape = "tf.Const"() {{value = dense<> : tensor<0xi32>}} : () -> tensor<0xi32>
      %list = "tf.TensorListFromTensor"(%x, %shape) : (tensor<2xf32>, tensor<0xi32>) -> !list
      %r:2 = "tf.WhileRegion"(%one, %list) ({{
      ^bb0(%a: !f, %l: !list):
        %below = "tf.Less"(%a, %limit) : (!f, !f) -> tensor<i1>
        %set = "tf.TensorListSetItem"(%l, %i, %a) : (!list, tensor<i32>, !f) -> !list
        "tf.Yield"(%below, %a, %set) : (tensor<i1>, !f, !list) -> ()
      }}, {{
      ^bb0(%a: !f, %l: !list):
        %twice = "tf.AddV2"(%a, %a) : (!f, !f) -> !f
        "tf.Yield"(%twice, %l) : (!f, !list) -> ()
      }}) {{is_stateless = true}} : (!f, !list) -> (!f, !list)
      %all = "tf.TensorListStack"(%r#1, %shape) : (!list, tensor<0xi32>) -> tensor<2xf32>
      return %all : tensor<2xf32>
    }}"""
    for pipeline in None, "tf-tensor-list-ops-decomposition", "xla-legalize-tf":
        assert wb.trace(wb.parse(text), pipeline).run(f32([7, 8])).outputs[0].tolist() == [32, 8]


@pytest.mark.parametrize("is_called", [False, True])
def test_a_condition_that_assigns_is_compiled(is_called):
    count = '"tf.AssignAddVariableOp"(%v, %one) : (!v, !f) -> ()'
    call = '"tf.StatefulPartitionedCall"(%v, %one) {f = @count} : (!v, !f) -> ()'
    text = f"""{PRELUDE}
    func.func private @count(%v: !v, %one: !f) attributes {{tf._noinline = true}} {{ {count} return }}
    func.func @main(%v: !v) -> !f {{ {CONSTANTS}
      %r = "tf.WhileRegion"(%one) ({{
      ^bb0(%a: !f):
        {call if is_called else count}
        %now = "tf.ReadVariableOp"(%v) : (!v) -> !f
        %below = "tf.Less"(%now, %limit) : (!f, !f) -> tensor<i1>
        "tf.Yield"(%below) : (tensor<i1>) -> ()
      }}, {{
      ^bb0(%a: !f):
        %now = "tf.ReadVariableOp"(%v) : (!v) -> !f
        %sum = "tf.AddV2"(%a, %now) : (!f, !f) -> !f
        {count}
        "tf.Yield"(%sum) : (!f) -> ()
      }}) {{is_stateless = false}} : (!f) -> !f
      return %r : !f
    }}"""
    trace, variable = wb.trace(wb.parse(text)), Variable(f32(16))
    assert only(trace["workbench-place-by-policy"].module, "tf.WhileRegion").enclosing("tf_device.cluster")
    assert trace.run(variable).outputs[0] == 1 + 17 + 19
    assert variable.value == 21


def test_a_handle_that_the_condition_yields_is_an_alias_of_the_result():
    text = f"""{PRELUDE}
    func.func @main(%v: !v, %w: !v, %p: tensor<i1>) -> !v {{
      %r = "tf.WhileRegion"(%v) ({{
      ^bb0(%a: !v):
        "tf.Yield"(%p, %w) : (tensor<i1>, !v) -> ()
      }}, {{
      ^bb0(%a: !v):
        "tf.Yield"(%a) : (!v) -> ()
      }}) {{is_stateless = true}} : (!v) -> !v
      return %r : !v
    }}"""
    module = transformed(text, [])
    assert module.entry().arguments[1] in ResourceAliases(module).resources(module.entry().returned[0])
