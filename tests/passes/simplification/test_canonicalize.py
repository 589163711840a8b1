import random

import numpy as np
import pytest

from tests.helpers import assert_becomes, assert_unchanged, names, transformed
from workbench import parse
from workbench.dialects.tf import constant_value
from workbench.ir import WorkbenchError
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


@pytest.mark.parametrize(
    ("op", "value"), [("tf.Add", "-0.0"), ("tf.Sub", "0.0"), ("tf.Mul", "1.0"), ("tf.RealDiv", "1.0")]
)
def test_neutral_operands_go(op, value):
    assert remaining(with_constant(op, value)) == []


@pytest.mark.parametrize(("op", "value"), [("tf.AddV2", "0.0"), ("tf.Sub", "-0.0"), ("tf.Mul", "0.0")])
def test_what_would_change_a_zeros_sign_or_a_nan_stays(op, value):
    assert_unchanged(with_constant(op, value), PASS)


def test_a_neutral_operand_that_may_broadcast_stays():
    vague = "tensor<?x?xf32>"
    body = const("c", "1.0", X) + f'%r = "tf.Mul"(%y, %c) : ({vague}, {X}) -> {vague}'
    assert_unchanged(main(body, vague, f", %y: {vague}"), PASS)


@pytest.mark.parametrize(("element", "expected"), [("i32", ["tf.GreaterEqual"]), ("f32", ["tf.Less", "tf.LogicalNot"])])
def test_only_integers_are_totally_ordered(element, expected):
    t = f"tensor<{element}>"
    body = f'%less = "tf.Less"(%a, %b) : ({t}, {t}) -> {BOOL} %r = "tf.LogicalNot"(%less) : ({BOOL}) -> {BOOL}'
    assert remaining(main(body, BOOL, f", %a: {t}, %b: {t}")) == expected


def test_a_round_trip_through_a_narrower_type_stays():
    half = "tensor<2x3xbf16>"
    assert_unchanged(main(f'%h = "tf.Cast"(%x) : ({X}) -> {half} %r = "tf.Cast"(%h) : ({half}) -> {X}'), PASS)


def test_a_folded_op_leaves_its_placement_to_the_constant():
    marks = '_xla_outside_compilation = "0", device = "/CPU:0"'
    before = main(const("c", "9.0") + f'%r = "tf.Sqrt"(%c) {{{marks}}} : ({F}) -> {F}', F)
    assert_becomes(before, PASS, main(const("r", "3.0", F, f", {marks}"), F))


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


@pytest.mark.parametrize(("axis", "size"), [(0, None), (1, 5)])
def test_a_static_size_is_picked_from_a_dynamic_shape(axis, size):
    body = const("i", axis, INT) + const("zero", 0, INT) + '%s = "tf.Shape"(%y) : (tensor<?x5xf32>) -> tensor<2xi32>'
    body += f'%r = "tf.GatherV2"(%s, %i, %zero) : (tensor<2xi32>, {INT}, {INT}) -> {INT}'
    assert returned_constant(main(body, INT, ", %y: tensor<?x5xf32>")) == size


def test_constants_leave_clusters_but_not_their_device():
    def scaled(c, operand, result):
        return f'%{result} = "tf.Mul"(%{operand}, %{c}) : ({X}, {F}) -> {X}\n'

    def region(op, body, attributes=""):
        return f'"tf_device.{op}"() ({{ {body} tf_device.return %inner : {X} }}) {attributes} : () -> {X}\n'

    launch = "%r = " + region("launch", const("e", "2.0") + scaled("e", "b", "inner"), '{device = "/CPU:0"}')
    before = (
        "%a = "
        + region("cluster", const("c", "2.0") + scaled("c", "x", "inner"))
        + const("d", "2.0")
        + scaled("d", "a", "b")
    )
    after = const("c", "2.0") + "%a = " + region("cluster", scaled("c", "x", "inner")) + scaled("c", "a", "b")
    assert_becomes(main(before + launch), PASS, main(after + launch))


def branch(op):
    return f'{{ %b = "tf.{op}"(%x) : ({X}) -> {X} "tf.Yield"(%b) : ({X}) -> () }}'


@pytest.mark.parametrize(("index", "op"), [(0, "tf.Sin"), (1, "tf.Cos"), (-2, "tf.Tan"), (9, "tf.Tan")])
def test_a_constant_index_picks_a_branch(index, op):
    branches = ", ".join(map(branch, ["Sin", "Cos", "Tan"]))
    text = main(
        const("i", index, INT) + f'%r = "tf.CaseRegion"(%i) ({branches}) {{is_stateless = true}} : ({INT}) -> {X}'
    )
    assert remaining(text) == [op]
    assert names(transformed(text, ["tf-region-control-flow-to-functional", PASS, "inline"]).entry())[:-1] == [op]


def test_results_that_pass_through_or_are_unused_go():
    def body(op):
        return f'{{ %b = "tf.{op}"(%x) : ({X}) -> {X} "tf.Yield"(%x, %b) : ({X}, {X}) -> () }}'

    text = main(
        f'%r, %unused = "tf.IfRegion"(%p) ({body("Sin")}, {body("Cos")}) {{is_stateless = true}} : ({BOOL}) -> ({X}, {X})'
    )
    assert remaining(text) == []


def test_a_loop_carries_only_what_changes_and_matters():
    four = ", ".join([X] * 4)
    text = main(f"""
    %r, %feeds, %same, %idle = "tf.WhileRegion"(%x, %x, %x, %x) ({{
    ^bb0(%a: {X}, %b: {X}, %c: {X}, %d: {X}):
      "tf.Yield"(%p, %a, %b, %c, %d) : ({BOOL}, {four}) -> ()
    }}, {{
    ^bb0(%a: {X}, %b: {X}, %c: {X}, %d: {X}):
      %a1 = "tf.Mul"(%b, %c) : ({X}, {X}) -> {X}
      %b1 = "tf.Sin"(%b) : ({X}) -> {X}
      %c1 = "tf.Identity"(%c) : ({X}) -> {X}
      %d1 = "tf.Cos"(%d) : ({X}) -> {X}
      "tf.Yield"(%a1, %b1, %c1, %d1) : ({four}) -> ()
    }}) {{is_stateless = true}} : ({four}) -> ({four})""")
    loop = transformed(text, PASS).entry().body.first
    assert (len(loop.results), names(loop.regions[1])) == (2, ["tf.Mul", "tf.Sin", "tf.Yield"])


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
    assert returned_constant(text) == expected


def test_patterns_can_be_turned_off_by_name():
    assert_unchanged(with_constant("tf.Mul", "1.0"), PASS + "{disable-patterns=drop_neutral_operand}")
    with pytest.raises(WorkbenchError, match="did you mean 'fold_constants'"):
        transformed(with_constant("tf.Mul", "1.0"), PASS + "{enable-patterns=fold_constant}")


def random_program(rng):
    cube, order = "tensor<2x2x2xf32>", "tensor<3xi32>"
    lines, values = [], ["x"]
    for step in range(12):
        operand, other = rng.choice(values[-2:]), rng.choice(values)
        lines.append(const(f"c{step}", rng.choice(["0.0", "-0.0", "1.0", "-1.0"])))
        lines.append(const(f"o{step}", rng.sample(range(3), 3), order))
        binary = rng.choice(["Add", "Sub", "Mul", "RealDiv"])
        choices = [
            f'"tf.{rng.choice(["Neg", "Neg", "Abs", "Relu", "Floor"])}"(%{operand}) : ({cube})',
            f'"tf.{binary}"(%{operand}, %c{step}) : ({cube}, {F})',
            f'"tf.{binary}"(%c{step}, %{operand}) : ({F}, {cube})',
            f'"tf.{binary}"(%{other}, %{operand}) : ({cube}, {cube})',
            f'"tf.Transpose"(%{operand}, %o{step}) : ({cube}, {order})',
        ]
        lines.append(f"%v{step} = {rng.choice(choices)} -> {cube}\n")
        values.append(f"v{step}")
    returned, types = ", ".join(f"%{value}" for value in values), ", ".join([cube] * len(values))
    return f"func.func @main(%x: {cube}) -> ({types}) {{ {''.join(lines)} return {returned} : {types} }}"


@pytest.mark.parametrize("seed", range(40))
def test_random_arithmetic_keeps_its_bits(seed):
    text = random_program(random.Random(seed))
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1.5, -2.25, 1e30], np.float32).reshape(2, 2, 2)
    before, after = (Runner(module).run([x]).outputs for module in (parse(text), transformed(text, [PASS, "cse"])))
    assert repr(np.array(after).tolist()) == repr(np.array(before).tolist())
