import random

import numpy as np
import pytest

import workbench as wb
from tests.helpers import assert_becomes, assert_unchanged, names, transformed
from workbench import parse
from workbench.dialects.tf import constant_value
from workbench.ir import WorkbenchError
from workbench.kernels import kernel
from workbench.ops.control_flow import If
from workbench.passes import find_pass
from workbench.runtime import Runner

PASS = "canonicalize"
X, F, INT, BOOL = "tensor<2x3xf32>", "tensor<f32>", "tensor<i32>", "tensor<i1>"


def const(name, value, type_=F, attributes=""):
    return f'%{name} = "tf.Const"() {{value = dense<{value}> : {type_}{attributes}}} : () -> {type_}\n'


def main(body, returns=X, arguments=""):
    return f"func.func @main(%x: {X}, %p: {BOOL}{arguments}) -> {returns} {{ {body}\n return %r : {returns} }}"


def remaining(text):
    return names(transformed(text, PASS).entry())[:-1]


def returned_constant(text):
    return constant_value(transformed(text, PASS).entry().returned[0])


def with_constant(op, value, type_=F):
    return main(const("c", value, type_) + f'%r = "{op}"(%x, %c) : ({X}, {type_}) -> {X}')


def test_a_neutral_operand_that_may_broadcast_stays():
    vague = "tensor<?x?xf32>"
    body = const("c", "1.0", X) + f'%r = "tf.Mul"(%y, %c) : ({vague}, {X}) -> {vague}'
    assert_unchanged(main(body, vague, f", %y: {vague}"), PASS)


def test_a_rewrite_gives_its_reason():
    trace = wb.trace(parse(with_constant("tf.RealDiv", "4.0")), PASS)
    (division,) = trace.first.module.walk("tf.RealDiv")
    assert "reciprocal of a constant" in " ".join(trace.last.journal.reasons[division.id])


def test_huge_splats_are_never_expanded():
    huge = "tensor<100000x100000xf32>"
    filled = const("shape", 100000, "tensor<2xi32>") + const("v", "2.0")
    filled += f'%s = "tf.Fill"(%shape, %v) : (tensor<2xi32>, {F}) -> {huge} %r = "tf.Exp"(%s) : ({huge}) -> {huge}'
    assert remaining(main(filled, huge)) == ["tf.Const", "tf.Exp"]


@pytest.mark.parametrize(
    "op",
    [
        f'"tf.CrossReplicaSum"(%c, %c) : ({INT}, {INT})',
        f'"tf.Identity"(%c) : ({INT})',
        f'"tf.FloorDiv"(%c, %c) : ({INT}, {INT})',
    ],
)
def test_collectives_identities_and_failures_are_not_folded(op):
    assert_unchanged(main(const("c", 0, INT) + f"%r = {op} -> {INT}", INT), PASS)


def test_gradient_axes_follow_from_static_shapes():
    axes = "tensor<?xi32>"
    body = f"""
    %shapes:2 = "tf.ShapeN"(%x, %y) : ({X}, tensor<3xf32>) -> (tensor<2xi32>, tensor<1xi32>)
    %unused, %r = "tf.BroadcastGradientArgs"(%shapes#0, %shapes#1) : (tensor<2xi32>, tensor<1xi32>) -> ({axes}, {axes})"""
    assert returned_constant(main(body, axes, ", %y: tensor<3xf32>")).tolist() == [0]


def test_constants_leave_clusters_and_launches():
    def scaled(c, operand, result):
        return f'%{result} = "tf.Mul"(%{operand}, %{c}) : ({X}, {F}) -> {X}\n'

    def region(result, op, body, attributes=""):
        return f'%{result} = "tf_device.{op}"() ({{ {body} tf_device.return %inner : {X} }}) {attributes} : () -> {X}\n'

    host = '{device = "/CPU:0"}'
    before = region("a", "cluster", const("c", "2.0") + scaled("c", "x", "inner"))
    before += region("r", "launch", const("d", "2.0") + scaled("d", "a", "inner"), host)
    after = const("c", "2.0") + region("a", "cluster", scaled("c", "x", "inner"))
    after += region("r", "launch", scaled("c", "a", "inner"), host)
    assert_becomes(main(before), PASS, main(after))


def branch(op):
    return f'{{ %b = "tf.{op}"(%x) : ({X}) -> {X} "tf.Yield"(%b) : ({X}) -> () }}'


@pytest.mark.parametrize(("index", "op"), [(0, "tf.Sin"), (1, "tf.Cos"), (-2, "tf.Tan"), (9, "tf.Tan")])
def test_a_constant_index_picks_a_function(index, op):
    branches = ", ".join(map(branch, ["Sin", "Cos", "Tan"]))
    text = main(
        const("i", index, INT) + f'%r = "tf.CaseRegion"(%i) ({branches}) {{is_stateless = true}} : ({INT}) -> {X}'
    )
    assert names(transformed(text, ["tf-region-control-flow-to-functional", "inline"]).entry())[:-1] == [op]


@pytest.mark.parametrize(("choice", "op"), [("true", "tf.Sin"), ("false", "tf.Cos")])
def test_a_constant_condition_picks_a_region(choice, op):
    choose = f'%r = "tf.IfRegion"(%c) ({branch("Sin")}, {branch("Cos")}) {{is_stateless = true}} : ({BOOL}) -> {X}'
    assert remaining(main(const("c", choice, BOOL) + choose)) == [op]


def test_a_chosen_branch_keeps_its_effects():
    handle = f"tensor<!tf_type.resource<{X}>>"
    body = (
        const("i", 0, INT)
        + f'"tf.Case"(%i, %r, %x) {{branches = [@set], is_stateless = false}} : ({INT}, {handle}, {X}) -> ()'
    )
    text = (
        main(body, handle, f", %r: {handle}")
        + f"""
    func.func private @set(%v: {handle}, %x: {X}) {{
      "tf.AssignVariableOp"(%v, %x) : ({handle}, {X}) -> ()
      return
    }}"""
    )
    assert remaining(text) == ["tf.StatefulPartitionedCall"]


def test_a_value_that_every_branch_yields_is_used_directly():
    def body(op):
        return f'{{ %b = "tf.{op}"(%x) : ({X}) -> {X} "tf.Yield"(%x, %b) : ({X}, {X}) -> () }}'

    text = main(
        f'%r, %other = "tf.IfRegion"(%p) ({body("Sin")}, {body("Cos")}) {{is_stateless = true}} : ({BOOL}) -> ({X}, {X})'
    )
    function = transformed(text, PASS).entry()
    assert function.returned[0] is function.body.arguments[0] and len(function.body.first.results) == 1


def test_a_loop_carries_only_what_changes_and_is_used():
    four = ", ".join([X] * 4)
    text = main(f"""
    %r, %feeds, %same, %idle = "tf.WhileRegion"(%x, %x, %x, %x) ({{
    ^bb0(%a: {X}, %b: {X}, %c: {X}, %d: {X}):
      "tf.Yield"(%p, %a, %b, %c, %d) : ({BOOL}, {four}) -> ()
    }}, {{
    ^bb0(%a: {X}, %b: {X}, %c: {X}, %d: {X}):
      %a1 = "tf.Mul"(%b, %c) : ({X}, {X}) -> {X}
      %b1 = "tf.Sin"(%b) : ({X}) -> {X}
      %d1 = "tf.Cos"(%b) : ({X}) -> {X}
      "tf.Yield"(%a1, %b1, %c, %d1) : ({four}) -> ()
    }}) {{is_stateless = true}} : ({four}) -> ({four})""")
    loop = transformed(text, PASS).entry().body.first
    assert (len(loop.results), names(loop.regions[1])) == (2, ["tf.Mul", "tf.Sin", "tf.Yield"])


def test_a_value_that_serves_only_itself_is_left_to_our_own_pass():
    text = main(f"""
    %r, %idle = "tf.WhileRegion"(%x, %x) ({{
    ^bb0(%a: {X}, %b: {X}):
      "tf.Yield"(%p) : ({BOOL}) -> ()
    }}, {{
    ^bb0(%a: {X}, %b: {X}):
      %a1 = "tf.Sin"(%a) : ({X}) -> {X}
      %b1 = "tf.Cos"(%b) : ({X}) -> {X}
      "tf.Yield"(%a1, %b1) : ({X}, {X}) -> ()
    }}) {{is_stateless = true}} : ({X}, {X}) -> ({X}, {X})""")
    assert_unchanged(text, PASS)
    loop = transformed(text, "workbench-simplify-control-flow").entry().body.first
    assert names(loop.regions[1]) == ["tf.Sin", "tf.Yield"]


def test_a_branch_that_is_defined_later_loses_its_unused_results(no_added_kernels):
    simplify = find_pass("workbench-simplify-control-flow").name
    kernel("tf.Choose", traits=[If()])(lambda selector: selector)
    arm = f'{{ "tf_device.return"(%x, %x) : ({X}, {X}) -> () }}'
    text = main(f'%r, %idle = "tf.Choose"(%p) ({arm}, {arm}) : ({BOOL}) -> ({X}, {X})')
    assert len(transformed(text, simplify).entry().body.first.results) == 1


def test_effects_stay_and_unused_reads_go():
    handle = f"tensor<!tf_type.resource<{X}>>"
    body = f"""
    %unused = "tf.ReadVariableOp"(%v) : ({handle}) -> {X}
    "tf.AssignVariableOp"(%v, %x) : ({handle}, {X}) -> ()
    "tf.Assert"(%p, %x) : ({BOOL}, {X}) -> ()
    %other = "tf.Mystery"() : () -> {X}
    %r = "tf.Neg"(%x) : ({X}) -> {X}"""
    assert remaining(main(body, X, f", %v: {handle}")) == ["tf.AssignVariableOp", "tf.Assert", "tf.Mystery", "tf.Neg"]


def test_a_graph_of_one_working_island_dissolves():
    text = main(f"""
    %r = tf_executor.graph {{
      %start = tf_executor.island wraps "tf.NoOp"() : () -> ()
      %out, %done = tf_executor.island(%start) wraps "tf.Neg"(%x) : ({X}) -> {X}
      tf_executor.fetch %out, %done : {X}, !tf_executor.control
    }}""")
    assert remaining(text) == ["tf.Neg"]


@pytest.mark.parametrize(("second", "expected"), [("length", 2), ("one", None)])
def test_a_length_that_is_stored_in_a_list_is_still_a_constant(second, expected):
    rows, counts = "tensor<!tf_type.variant<tensor<3xf32>>>", f"tensor<!tf_type.variant<{INT}>>"
    text = main(
        f"""{const("any", -1, INT)} {const("one", 1, INT)}
        %rows = "tf.TensorListFromTensor"(%x, %any) : ({X}, {INT}) -> {rows}
        %length = "tf.TensorListLength"(%rows) : ({rows}) -> {INT}
        %0 = "tf.EmptyTensorList"(%any, %any) : ({INT}, {INT}) -> {counts}
        %1 = "tf.TensorListPushBack"(%0, %length) : ({counts}, {INT}) -> {counts}
        %2 = "tf.TensorListPushBack"(%1, %{second}) : ({counts}, {INT}) -> {counts}
        %3, %r = "tf.TensorListPopBack"(%2, %any) : ({counts}, {INT}) -> ({counts}, {INT})""",
        INT,
    )
    assert constant_value(transformed(text, "workbench-simplify-control-flow").entry().returned[0]) == expected


def test_patterns_can_be_turned_off_by_name():
    assert_unchanged(with_constant("tf.Mul", "1.0"), PASS + "{disable-patterns=drop_neutral_operand}")
    with pytest.raises(WorkbenchError, match="did you mean 'fold_constants'"):
        transformed(with_constant("tf.Mul", "1.0"), PASS + "{enable-patterns=fold_constant}")


def random_program(rng):
    cube, order = "tensor<2x2x2xf32>", "tensor<3xi32>"
    lines, values = [], ["x"]
    for step in range(12):
        operand, other = rng.choice(values[-2:]), rng.choice(values)
        lines.append(const(f"c{step}", rng.choice(["0.0", "-0.0", "1.0", "-1.0", "2.0"])))
        lines.append(const(f"o{step}", rng.sample(range(3), 3), order))
        binary = rng.choice(["Add", "Sub", "Mul"])
        choices = [
            f'"tf.{rng.choice(["Neg", "Neg", "Abs", "Relu", "Floor"])}"(%{operand}) : ({cube})',
            f'"tf.{binary}"(%{operand}, %c{step}) : ({cube}, {F})',
            f'"tf.{binary}"(%c{step}, %{operand}) : ({F}, {cube})',
            f'"tf.{binary}"(%{other}, %{operand}) : ({cube}, {cube})',
            f'"tf.RealDiv"(%{operand}, %c{step}) : ({cube}, {F})',
            f'"tf.Transpose"(%{operand}, %o{step}) : ({cube}, {order})',
        ]
        lines.append(f"%v{step} = {rng.choice(choices)} -> {cube}\n")
        values.append(f"v{step}")
    returned, types = ", ".join(f"%{value}" for value in values), ", ".join([cube] * len(values))
    return f"func.func @main(%x: {cube}) -> ({types}) {{ {''.join(lines)} return {returned} : {types} }}"


@pytest.mark.parametrize("seed", range(40))
def test_random_arithmetic_keeps_its_values(seed):
    text = random_program(random.Random(seed))
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1.5, -2.25, 1e30], np.float32).reshape(2, 2, 2)
    before, after = (Runner(module).run([x]).outputs for module in (parse(text), transformed(text, [PASS, "cse"])))
    np.testing.assert_array_equal(after, before)  # Only the sign of a zero may change, so only constants divide.
