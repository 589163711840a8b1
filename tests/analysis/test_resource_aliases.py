import pytest

from tests.effectful_programs import ALIASES, parsed_ops
from workbench import parse
from workbench.analysis.resource_aliases import ResourceAliases
from workbench.ir import Module

FUNCTIONS = """
func.func @first(%u: !h, %v: !h) -> !h { return %u : !h }
func.func @second(%u: !h, %v: !h) -> !h { return %v : !h }
func.func @keep(%u: !h, %v: !h) -> (!h, !h) { return %u, %v : !h, !h }
func.func @swap(%u: !h, %v: !h) -> (!h, !h) { return %v, %u : !h, !h }
func.func @test(%u: !h, %v: !h) -> tensor<i1> {
  %0 = "tf.VarIsInitializedOp"(%u) : (!h) -> tensor<i1>
  return %0 : tensor<i1>
}
func.func @forever(%u: !h) -> !h {
  %0 = func.call @forever(%u) : (!h) -> !h
  return %0 : !h
}
"""
LOOP = '"tf.While"(%a, %b) {{cond = @test, body = @{}, is_stateless = false}} : (!h, !h) -> (!h, !h)'
REGION_LOOP = """"tf.WhileRegion"(%a, %b) ({{
  ^bb0(%u: !h, %v: !h): "tf.Yield"(%p) : (tensor<i1>) -> ()
}}, {{
  ^bb0(%u: !h, %v: !h): "tf.Yield"({}) : (!h, !h) -> ()
}}) {{is_stateless = false}} : (!h, !h) -> (!h, !h)"""


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ('"tf.Identity"(%b) : (!h) -> !h', [1]),
        ('"tf.IdentityN"(%b, %a) : (!h, !h) -> (!h, !h)', [1]),
        ('"tf.TPUReplicatedInput"(%a, %b) : (!h, !h) -> !h', [0, 1]),
        ("func.call @second(%a, %b) : (!h, !h) -> !h", [1]),
        ('"tf.If"(%p, %a, %b) {then_branch = @first, else_branch = @first, is_stateless = true} : (tensor<i1>, !h, !h) -> !h', [0]),
        ('"tf.If"(%p, %a, %b) {then_branch = @first, else_branch = @second, is_stateless = true} : (tensor<i1>, !h, !h) -> !h', [0, 1]),
        (LOOP.format("keep"), [0]),
        (LOOP.format("swap"), [0, 1]),
        (REGION_LOOP.format("%u, %v"), [0]),
        (REGION_LOOP.format("%v, %u"), [0, 1]),
        ('"tf_device.cluster"() ({ tf_device.return %b : !h }) : () -> !h', [1]),
        ("tf_device.replicate([%a, %b] as %v: !h) {n = 2 : i32} { tf_device.return %v : !h }", [0, 1]),
    ],
)  # fmt: skip
def test_handles_are_followed_to_arguments(line, arguments):
    op = parsed_ops(line, functions=FUNCTIONS)[0]
    assert sorted(value.index for value in ResourceAliases(Module.around(op)).resources(op.results[0])) == arguments


@pytest.mark.parametrize("line", ['"tf.Mystery"() : () -> !h', "func.call @forever(%a) : (!h) -> !h"])
def test_a_handle_of_unknown_origin_may_be_any(line):
    op = parsed_ops(line, functions=FUNCTIONS)[0]
    aliases, (a, b) = ResourceAliases(Module.around(op)), op.block.arguments[:2]
    assert aliases.is_unknown(op.result)
    assert aliases.may_alias(op.result, b)
    assert aliases.aliases(a) == [a, op.result]


def test_variables_are_told_apart_by_container_and_name():
    handle = '"tf.VarHandleOp"() {{container = "{}", shared_name = "{}"}} : () -> !h'
    ops = parsed_ops(*(handle.format(*name) for name in ["cv", "cv", "cw", "dv"]))[:-1]
    aliases = ResourceAliases(Module.around(ops[0]))
    assert [aliases.may_alias(ops[0].result, op.result) for op in ops] == [True, True, False, False]


def test_arguments_are_distinct_unless_they_share_an_id():
    same = "!h {tf._resource_arg_unique_id = 4}"
    module = parse(f"{ALIASES}func.func @f(%a: {same}, %b: !h, %c: {same}) {{ return }}")
    a, b, c = module.functions[0].arguments
    assert [ResourceAliases(module).may_alias(a, other) for other in (b, c)] == [False, True]


def test_a_long_chain_needs_no_recursion():
    chain = [f'%{index + 1} = "tf.Identity"(%{index}) : (!h) -> !h' for index in range(3000)]
    last = parsed_ops('%0 = "tf.Identity"(%a) : (!h) -> !h', *chain)[-2]
    assert ResourceAliases(Module.around(last)).resources(last.result) == last.block.arguments[:1]
