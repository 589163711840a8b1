import pytest

from tests.helpers import assert_unchanged, names, transformed

F, HANDLE = "tensor<f32>", "tensor<!tf_type.resource<tensor<f32>>>"
SIN, READ = f'"tf.Sin"(%x) : ({F}) -> {F}', f'"tf.ReadVariableOp"(%v) : ({HANDLE}) -> {F}'


def twice(first, second, between=""):
    return f"""
    func.func @main(%x: {F}, %y: {F}, %v: {HANDLE}, %p: tensor<i1>, %shape: tensor<0xi32>) -> ({F}, {F}) {{
      %a = {first}
      {between}
      %b = {second}
      return %a, %b : {F}, {F}
    }}"""


@pytest.mark.parametrize("op", [SIN, READ])
def test_the_same_is_computed_once(op):
    first, second = transformed(twice(op, op, f"%c = {READ}"), "cse").entry().returned
    assert first is second


@pytest.mark.parametrize(
    "text",
    [
        twice(READ, READ, f'"tf.AssignVariableOp"(%v, %x) : ({HANDLE}, {F}) -> ()'),
        twice(READ, READ, '"tf.Mystery"() : () -> ()'),
        twice(*[f'"tf.RandomUniform"(%shape) : (tensor<0xi32>) -> {F}'] * 2),
        twice(f'"tf.Sub"(%x, %y) : ({F}, {F}) -> {F}', f'"tf.Sub"(%y, %x) : ({F}, {F}) -> {F}'),
        twice(SIN, SIN.replace(" :", ' {_xla_outside_compilation = "0"} :')),
        twice(SIN, f'"tf_device.cluster"() ({{ %c = {SIN} tf_device.return %c : {F} }}) : () -> {F}'),
    ],
)
def test_what_may_differ_stays(text):
    assert_unchanged(text, "cse")


def test_a_branch_sees_what_came_before_it_but_not_its_sibling():
    branch = f'{{ %c = {SIN} "tf.Yield"(%c) : ({F}) -> () }}'
    choice = f'"tf.IfRegion"(%p) ({branch}, {branch}) {{is_stateless = true}} : (tensor<i1>) -> {F}'
    assert names(transformed(twice(SIN, choice), "cse")).count("tf.Sin") == 1
    assert names(transformed(twice(choice, SIN), "cse")).count("tf.Sin") == 3
