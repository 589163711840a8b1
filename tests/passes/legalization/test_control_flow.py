import numpy as np
import pytest

from tests.helpers import names
from tests.passes.legalization.device import f32, i32, legalized, results, runner
from workbench import WorkbenchError, parse
from workbench.passes.legalization.pipeline import value_arguments

UNEVEN_BRANCHES = """func.func @main(%p: tensor<i1>, %row: tensor<1x64xi64>, %flat: tensor<64xi64>) -> tensor<*xi64> {
  %no = "tf.Const"() {value = dense<false> : tensor<i1>} : () -> tensor<i1>
  %0 = "tf.IfRegion"(%p) ({
    "tf.Yield"(%row) : (tensor<1x64xi64>) -> ()
  }, {
    "tf.Yield"(%flat) : (tensor<64xi64>) -> ()
  }) {is_stateless = true} : (tensor<i1>) -> tensor<*xi64>
  return %0 : tensor<*xi64>
}"""


def loop(body, first="%x", after="", result="%r#1"):
    """A program whose loop runs `body` for %i from 0 to 4, from %v to %next. It also carries %k, which is %n."""
    kind = "tensor<*x!tf_type.variant>" if "List" in first else "tensor<*xf32>"
    carried = f"tensor<i32>, {kind}, tensor<1xi32>"
    return f"""!t = {kind}
    func.func @main(%x: tensor<*xf32>, %n: tensor<1xi32>) -> tensor<*xf32> {{
      %zero = "tf.Const"() {{value = dense<0> : tensor<i32>}} : () -> tensor<i32>
      %one = "tf.Const"() {{value = dense<1> : tensor<i32>}} : () -> tensor<i32>
      %five = "tf.Const"() {{value = dense<5> : tensor<i32>}} : () -> tensor<i32>
      %any = "tf.Const"() {{value = dense<-1> : tensor<i32>}} : () -> tensor<i32>
      %first = {first if "List" in first else '"tf.Identity"(%x) : (!t) -> !t'}
      %r:3 = "tf.WhileRegion"(%zero, %first, %n) ({{
      ^bb0(%i: tensor<i32>, %v: !t, %k: tensor<1xi32>):
        %more = "tf.Less"(%i, %five) : (tensor<i32>, tensor<i32>) -> tensor<i1>
        "tf.Yield"(%more) : (tensor<i1>) -> ()
      }}, {{
      ^bb0(%i: tensor<i32>, %v: !t, %k: tensor<1xi32>):
        {body}
        %j = "tf.AddV2"(%i, %one) : (tensor<i32>, tensor<i32>) -> tensor<i32>
        %same = "tf.Identity"(%k) : (tensor<1xi32>) -> tensor<1xi32>
        "tf.Yield"(%j, %next, %same) : ({carried}) -> ()
      }}) {{is_stateless = true, shape_invariant}} : ({carried}) -> ({carried})
      {after}
      return {result} : tensor<*xf32>
    }}"""


def list_loop(creator, size, write):
    body = f"""%square = "tf.Mul"(%i, %i) : (tensor<i32>, tensor<i32>) -> tensor<i32>
      %float = "tf.Cast"(%square) : (tensor<i32>) -> tensor<f32>
      %item = "tf.AddV2"(%float, %x) : (tensor<f32>, tensor<*xf32>) -> tensor<*xf32>
      %next = {write}"""
    first = f'"tf.{creator}"(%any, {size}) : (tensor<i32>, tensor<i32>) -> !t'
    stack = '%all = "tf.TensorListStack"(%r#1, %any) : (!t, tensor<i32>) -> tensor<*xf32>'
    return loop(body, first, stack, "%all")


SET_ITEM = '"tf.TensorListSetItem"(%v, %i, %item) : (!t, tensor<i32>, tensor<*xf32>) -> !t'
GROW = SET_ITEM.replace(") :", ") {resize_if_index_out_of_bounds = true} :")
PUSH = '"tf.TensorListPushBack"(%v, %item) : (!t, tensor<*xf32>) -> !t'


def test_branches_of_different_shapes_show_both_yields():
    with pytest.raises(WorkbenchError) as caught:
        legalized(UNEVEN_BRANCHES)
    assert [(note.location.line, note.message) for note in caught.value.notes] == [
        (4, "this branch yields a tensor<1x64xi64>"),
        (6, "this branch yields a tensor<64xi64>"),
    ]


def test_a_known_branch_takes_the_place_of_its_if():
    main = legalized(UNEVEN_BRANCHES.replace('IfRegion"(%p)', 'IfRegion"(%no)')).entry()
    assert names(main) == ["func.return"]
    assert main.returned == (main.arguments[2],)


def test_a_case_index_out_of_range_takes_the_last_branch():
    text = """func.func @main(%i: tensor<i32>, %x: tensor<f32>) -> tensor<f32> {
      %0 = "tf.Case"(%i, %x) {branches = [@negate, @square], is_stateless = true} : (tensor<i32>, tensor<f32>) -> tensor<f32>
      return %0 : tensor<f32>
    }
    func.func private @negate(%x: tensor<f32>) -> tensor<f32> {
      %0 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
      return %0 : tensor<f32>
    }
    func.func private @square(%x: tensor<f32>) -> tensor<f32> {
      %0 = "tf.Square"(%x) : (tensor<f32>) -> tensor<f32>
      return %0 : tensor<f32>
    }"""
    step = runner(text, i32(0), f32(3))
    assert [step([i32(index), f32(3)])[0][0] for index in (0, 1, 7, -1)] == [-3, 9, 9, 9]


def test_optionals_carry_a_tensor_and_a_shape_to_the_gradient_s_branch():
    text = """!o = tensor<!tf_type.variant>
    func.func @main(%p: tensor<i1>, %x: tensor<*xf32>) -> tensor<*xf32> {
      %kept:2 = "tf.IfRegion"(%p) ({
        %shape = "tf.Shape"(%x) : (tensor<*xf32>) -> tensor<?xi32>
        %square = "tf.Square"(%x) : (tensor<*xf32>) -> tensor<*xf32>
        %0 = "tf.OptionalFromValue"(%square) : (tensor<*xf32>) -> !o
        %1 = "tf.OptionalFromValue"(%shape) : (tensor<?xi32>) -> !o
        "tf.Yield"(%0, %1) : (!o, !o) -> ()
      }, {
        %none = "tf.OptionalNone"() : () -> !o
        "tf.Yield"(%none, %none) : (!o, !o) -> ()
      }) {is_stateless = true} : (tensor<i1>) -> (!o, !o)
      %result = "tf.IfRegion"(%p) ({
        %0 = "tf.OptionalGetValue"(%kept#0) : (!o) -> tensor<*xf32>
        %shape = "tf.OptionalGetValue"(%kept#1) : (!o) -> tensor<?xi32>
        %1 = "tf.Reshape"(%0, %shape) : (tensor<*xf32>, tensor<?xi32>) -> tensor<*xf32>
        "tf.Yield"(%1) : (tensor<*xf32>) -> ()
      }, {
        "tf.Yield"(%x) : (tensor<*xf32>) -> ()
      }) {is_stateless = true} : (tensor<i1>) -> tensor<*xf32>
      return %result : tensor<*xf32>
    }"""
    step = runner(text, np.array(True), f32([2, 3]))
    assert [step([np.array(choice), f32([2, 3])])[0][0] for choice in (True, False)] == [[4, 9], [2, 3]]


def test_a_value_that_a_loop_hands_on_is_known_inside_it():
    text = loop("""%ones = "tf.Fill"(%k, %one) : (tensor<1xi32>, tensor<i32>) -> tensor<?xi32>
      %count = "tf.Sum"(%ones, %zero) : (tensor<?xi32>, tensor<i32>) -> tensor<i32>
      %step = "tf.Cast"(%count) : (tensor<i32>) -> tensor<f32>
      %next = "tf.AddV2"(%v, %step) : (!t, tensor<f32>) -> !t""")
    assert value_arguments(parse(text)) == [1]
    assert results(text, f32([1, 2]), i32([3])) == [[16, 17]]


def test_a_counter_can_pick_a_row():
    text = loop("""%begin = "tf.Pack"(%i) : (tensor<i32>) -> tensor<1xi32>
      %end = "tf.AddV2"(%begin, %one) : (tensor<1xi32>, tensor<i32>) -> tensor<1xi32>
      %stride = "tf.Pack"(%one) : (tensor<i32>) -> tensor<1xi32>
      %row = "tf.StridedSlice"(%x, %begin, %end, %stride) {shrink_axis_mask = 1} : (!t, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> !t
      %next = "tf.AddV2"(%v, %row) : (!t, !t) -> !t""")
    assert results(text, f32([1, 2, 3, 4, 5]), i32([0])) == [[16, 17, 18, 19, 20]]


def test_a_counter_gives_a_shape_only_if_the_loop_bounds_it():
    text = loop("""%shape = "tf.Pack"(%i) : (tensor<i32>) -> tensor<1xi32>
      %filled = "tf.Fill"(%shape, %x) : (tensor<1xi32>, !t) -> !t
      %sum = "tf.Sum"(%filled, %zero) : (!t, tensor<i32>) -> !t
      %next = "tf.AddV2"(%v, %sum) : (!t, !t) -> !t""")
    assert results(text, f32(2), i32([0])) == [22]
    with pytest.raises(WorkbenchError, match=r"(?s)'tf.Fill'.*'tf.Pack'.*value #0 of 'tf.WhileRegion', which changes"):
        legalized(text.replace('"tf.Less"', '"tf.NotEqual"'), f32(1), i32([0]))


def test_branches_of_two_sizes_are_padded_and_the_true_size_is_returned():
    text = """func.func @main(%p: tensor<i1>, %short: tensor<1xf32>, %long: tensor<3xf32>) -> tensor<?xf32> {
      %0 = "tf.IfRegion"(%p) ({
        "tf.Yield"(%short) : (tensor<1xf32>) -> ()
      }, {
        "tf.Yield"(%long) : (tensor<3xf32>) -> ()
      }) {is_stateless = true} : (tensor<i1>) -> tensor<?xf32>
      %1 = "tf.Identity"(%0) : (tensor<?xf32>) -> tensor<?xf32>
      return %1 : tensor<?xf32>
    }"""
    assert results(text, np.array(True), f32([7]), f32([1, 2, 3])) == [[7, 0, 0], [[0, 0, 1]]]


def test_a_loop_value_keeps_its_shape():
    text = loop('%next = "tf.ConcatV2"(%v, %v, %zero) : (!t, !t, tensor<i32>) -> !t')
    with pytest.raises(WorkbenchError, match="enters as a tensor<2xf32> and leaves the body as a tensor<4xf32>"):
        legalized(text, f32([1, 2]), i32([0]))


def test_a_list_gets_its_item_shape_from_a_write_in_a_loop():
    assert results(list_loop("TensorListReserve", "%five", SET_ITEM), f32(1), i32([0])) == [[1, 2, 5, 10, 17]]


@pytest.mark.parametrize(
    ("creator", "size", "write", "problem"),
    [
        ("TensorListReserve", "%zero", GROW, "may grow its list"),
        ("TensorListReserve", "%zero", SET_ITEM, "a list of size 0"),
        ("TensorListReserve", "%zero", PUSH, "grows a list"),
        ("EmptyTensorList", "%five", PUSH, "length is known only at run time"),
    ],
)
def test_a_list_that_grows_is_an_error_and_never_empty(creator, size, write, problem):
    with pytest.raises(WorkbenchError, match=problem):
        legalized(list_loop(creator, size, write), f32(1), i32([0]))


def test_one_new_list_and_one_blank_can_serve_lists_of_different_shapes():
    text = """!t = tensor<!tf_type.variant>
    func.func @main(%p: tensor<i1>, %x: tensor<f32>, %y: tensor<2xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
      %zero = "tf.Const"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
      %one = "tf.Const"() {value = dense<1> : tensor<i32>} : () -> tensor<i32>
      %any = "tf.Const"() {value = dense<-1> : tensor<i32>} : () -> tensor<i32>
      %new = "tf.TensorListReserve"(%any, %one) : (tensor<i32>, tensor<i32>) -> !t
      %lists:2 = "tf.IfRegion"(%p) ({
        %0 = "tf.TensorListSetItem"(%new, %zero, %x) : (!t, tensor<i32>, tensor<f32>) -> !t
        %1 = "tf.TensorListSetItem"(%new, %zero, %y) : (!t, tensor<i32>, tensor<2xf32>) -> !t
        "tf.Yield"(%0, %1) : (!t, !t) -> ()
      }, {
        %blank = "tf.FakeParam"() {shape = #tf_type.shape<>} : () -> !t
        "tf.Yield"(%blank, %blank) : (!t, !t) -> ()
      }) {is_stateless = true} : (tensor<i1>) -> (!t, !t)
      %xs = "tf.TensorListStack"(%lists#0, %any) : (!t, tensor<i32>) -> tensor<*xf32>
      %ys = "tf.TensorListStack"(%lists#1, %any) : (!t, tensor<i32>) -> tensor<*xf32>
      return %xs, %ys : tensor<*xf32>, tensor<*xf32>
    }"""
    assert results(text, np.array(True), f32(1), f32([2, 3])) == [[1], [[2, 3]]]


def test_lists_with_items_of_different_shapes_cannot_be_added():
    text = """!scalars = tensor<!tf_type.variant<tensor<f32>>>
    !vectors = tensor<!tf_type.variant<tensor<?xf32>>>
    !list = tensor<!tf_type.variant>
    func.func @main(%none: tensor<0xi32>, %one: tensor<1xi32>) -> tensor<*xf32> {
      %size = "tf.Const"() {value = dense<3> : tensor<i32>} : () -> tensor<i32>
      %a = "tf.TensorListReserve"(%none, %size) : (tensor<0xi32>, tensor<i32>) -> !scalars
      %b = "tf.TensorListReserve"(%one, %size) : (tensor<1xi32>, tensor<i32>) -> !vectors
      %sum = "tf.AddN"(%a, %b) : (!scalars, !vectors) -> !list
      %r = "tf.TensorListStack"(%sum, %none) : (!list, tensor<0xi32>) -> tensor<*xf32>
      return %r : tensor<*xf32>
    }"""
    with pytest.raises(WorkbenchError, match="adds lists whose items have different shapes"):
        results(text, i32([]), i32([2]))


def test_xlas_own_loop_and_branch():
    text = """!i = tensor<i32>
    func.func @main(%n: !i) -> !i {
      %r = "tf.XlaWhile"(%n) {cond = @is_odd, body = @step} : (!i) -> !i
      return %r : !i
    }
    func.func private @is_odd(%n: !i) -> tensor<i1> {
      %one = "tf.Const"() {value = dense<1> : !i} : () -> !i
      %bit = "tf.BitwiseAnd"(%n, %one) : (!i, !i) -> !i
      %r = "tf.Equal"(%bit, %one) : (!i, !i) -> tensor<i1>
      return %r : tensor<i1>
    }
    func.func private @step(%n: !i) -> !i {
      %ten = "tf.Const"() {value = dense<10> : !i} : () -> !i
      %big = "tf.Greater"(%n, %ten) : (!i, !i) -> tensor<i1>
      %r = "tf.XlaIf"(%big, %n) {then_branch = @doubled, else_branch = @squared} : (tensor<i1>, !i) -> !i
      return %r : !i
    }
    func.func private @doubled(%n: !i) -> !i { %r = "tf.AddV2"(%n, %n) : (!i, !i) -> !i return %r : !i }
    func.func private @squared(%n: !i) -> !i { %r = "tf.Square"(%n) : (!i) -> !i return %r : !i }"""
    assert results(text, i32(3)) == [162]
