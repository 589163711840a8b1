"""A decomposed program has no list left, and gives what the program with lists gives."""

import numpy as np
import pytest

from tests.helpers import transformed
from workbench import parse
from workbench.ir import WorkbenchError
from workbench.runtime import Runner

PASS = "tf-tensor-list-ops-decomposition"
X = np.arange(6, dtype=np.float32).reshape(3, 2)
TYPES = {
    "LIST": "tensor<!tf_type.variant<ROW>>",
    "ROW": "tensor<2xf32>",
    "ROWS": "tensor<?x2xf32>",
    "INT": "tensor<i32>",
}
EMPTY = '"tf.EmptyTensorList"(%any, %five) : (INT, INT) -> LIST'
FULL = '"tf.TensorListFromTensor"(%x, %any) : (tensor<3x2xf32>, INT) -> LIST'


def program(body, functions=""):
    """`body` makes the list %list, which is returned as a tensor."""
    constants = {"any": -1, "zero": 0, "one": 1, "two": 2, "five": 5}
    lines = [f'%{name} = "tf.Const"() {{value = dense<{n}> : INT}} : () -> INT' for name, n in constants.items()]
    text = f"""
    func.func @main(%x: tensor<3x2xf32>, %n: INT) -> ROWS {{
      {" ".join(lines)}
      %row = "tf.Sum"(%x, %zero) : (tensor<3x2xf32>, INT) -> ROW
      {body}
      %shape = "tf.Shape"(%row) : (ROW) -> tensor<1xi32>
      %r = "tf.TensorListStack"(%list, %shape) : (LIST, tensor<1xi32>) -> ROWS
      return %r : ROWS
    }} {functions}"""
    for name in ("LIST", "ROWS", "ROW", "INT"):
        text = text.replace(name, TYPES[name])
    return text


def loop(start, step):
    """Run `step`, from %now to %next, for %i from 0 to %n."""
    return f"""
    %start = {start}
    %count, %list = "tf.WhileRegion"(%zero, %start) ({{
    ^bb0(%i: INT, %now: LIST):
      %go = "tf.Less"(%i, %n) : (INT, INT) -> tensor<i1>
      "tf.Yield"(%go, %i, %now) : (tensor<i1>, INT, LIST) -> ()
    }}, {{
    ^bb0(%i: INT, %now: LIST):
      %j = "tf.AddV2"(%i, %one) : (INT, INT) -> INT
      %next = {step}
      "tf.Yield"(%j, %next) : (INT, LIST) -> ()
    }}) {{is_stateless = true}} : (INT, LIST) -> (INT, LIST)"""


PUSH = '"tf.TensorListPushBack"(%now, %row) : (LIST, ROW) -> LIST'
SET = '"tf.TensorListSetItem"(%now, %i, %row) : (LIST, INT, ROW) -> LIST'
GROW = SET.replace(" :", " {resize_if_index_out_of_bounds = true} :")
POP_OR_PUSH = f"""
    %none = {EMPTY}
    %now = "tf.TensorListPushBack"(%none, %row) : (LIST, ROW) -> LIST
    %list = "tf.CaseRegion"(%n) ({{
      %rest, %item = "tf.TensorListPopBack"(%now, %any) : (LIST, INT) -> (LIST, ROW)
      "tf.Yield"(%rest) : (LIST) -> ()
    }}, {{
      %more = {PUSH}
      "tf.Yield"(%more) : (LIST) -> ()
    }}) {{is_stateless = true}} : (INT) -> LIST"""
BODIES = {
    "pushes in a loop": loop(EMPTY, PUSH),
    "writes in a loop": loop(FULL, SET),
    "pop or push": POP_OR_PUSH,
    "sum": f'%a = {FULL} %b = "tf.ZerosLike"(%a) : (LIST) -> LIST %list = "tf.AddN"(%a, %b, %a) : (LIST, LIST, LIST) -> LIST',
    "longer": f'%a = {FULL} %list = "tf.TensorListResize"(%a, %five) : (LIST, INT) -> LIST',
    "shorter": f'%a = {FULL} %list = "tf.TensorListResize"(%a, %two) : (LIST, INT) -> LIST',
    "scatter": """
        %at = "tf.Const"() {value = dense<[3, 0, 1]> : tensor<3xi32>} : () -> tensor<3xi32>
        %list = "tf.TensorListScatterV2"(%x, %at, %any, %five) : (tensor<3x2xf32>, tensor<3xi32>, INT, INT) -> LIST""",
    "a stacked list is a plain tensor": f"""
        %a = {FULL}
        %t = "tf.TensorListStack"(%a, %any) : (LIST, INT) -> tensor<3x2xf32>
        %u = "tf.Neg"(%t) : (tensor<3x2xf32>) -> tensor<3x2xf32>
        %list = {FULL.replace("%x", "%u")}""",
}


def assert_same_values(text, pipeline):
    module = transformed(text, pipeline)
    assert "variant" not in str(module)
    for n in (0, 2):
        (expected,), (actual,) = (Runner(m).run([X, np.int32(n)]).outputs for m in (parse(text), module))
        assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("before", [[], "tf-region-control-flow-to-functional"])
@pytest.mark.parametrize("name", BODIES)
def test_values(name, before):
    assert_same_values(program(BODIES[name]), [before, PASS])


def test_a_function_is_copied_for_each_size_of_list():
    body = f"""
    %small = {FULL}
    %large = "tf.TensorListResize"(%small, %five) : (LIST, INT) -> LIST
    %unused = call @first(%small, %zero, %row) : (LIST, INT, ROW) -> LIST
    %list = call @first(%large, %n, %row) : (LIST, INT, ROW) -> LIST"""
    first = f"func.func private @first(%now: LIST, %i: INT, %row: ROW) -> LIST {{ %next = {SET} return %next : LIST }}"
    assert_same_values(program(body, first), PASS)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (loop('"tf.TensorListReserve"(%any, %zero) : (INT, INT) -> LIST', GROW), "may grow a list of size 0"),
        (loop('"tf.TensorListReserve"(%any, %zero) : (INT, INT) -> LIST', SET), "has room for none"),
        (loop(FULL, GROW), "may grow a list of size 3"),
        (loop(FULL, PUSH), "whose size is fixed"),
        (loop(FULL, '"tf.TensorListResize"(%now, %five) : (LIST, INT) -> LIST'), "changes its lists"),
        (loop(EMPTY.replace("%five", "%any"), PUSH), "maximum_iterations"),
        (loop(EMPTY.replace("%five", "%n"), PUSH), "needs a constant max_num_elements"),
        (
            loop(EMPTY.replace("LIST", "tensor<!tf_type.variant>"), PUSH).replace(
                "(INT, LIST) -> (INT,", "(INT, tensor<!tf_type.variant>) -> (INT,"
            ),
            "needs a static shape",
        ),
        (f'%a = {FULL} %list = "tf.Mystery"(%a) : (LIST) -> LIST', "has no form that works on a buffer"),
        ('%list = "tf.Mystery"() : () -> LIST', "not made in the compiled program"),
    ],
)
def test_what_no_buffer_can_do_is_an_error(body, problem):
    with pytest.raises(WorkbenchError, match=problem):
        transformed(program(body), PASS)
