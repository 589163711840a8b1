import subprocess
import sys

import pytest

from tests.helpers import assert_unchanged, transformed

PASS = "workbench-prove-shapes"
ANY, INTS, INT, BOOL = "tensor<*xf32>", "tensor<*xi32>", "tensor<i32>", "tensor<i1>"
VARIANT, HANDLE = "tensor<*x!tf_type.variant>", "tensor<*x!tf_type.resource>"


def results(text, pipeline=PASS, again=PASS):
    """The entry's result types, without `tensor<>`. A second run must find nothing to add."""
    module = transformed(text, pipeline)
    assert str(transformed(text, [pipeline, again])) == str(module)
    return [type_.text[7:-1] for type_ in module.entry().signature.results]


def const(name, value, type_=INT):
    return f'%{name} = "tf.Const"() {{value = dense<{value}> : {type_}}} : () -> {type_}'


def loop(name, initial, initial_type, body, type_=ANY):
    """A loop of one value, whose `body` makes %<name>_next from %<name>_now."""
    return f"""
    %{name} = "tf.WhileRegion"(%{initial}) ({{
    ^bb0(%{name}_tested: {type_}):
      "tf.Yield"(%p) : ({BOOL}) -> ()
    }}, {{
    ^bb0(%{name}_now: {type_}):
      {body}
      "tf.Yield"(%{name}_next) : ({type_}) -> ()
    }}) {{is_stateless = true}} : ({initial_type}) -> {type_}"""


def main(body, arguments="", returns=ANY):
    return f"""
    func.func @main(%p: {BOOL}, %x: tensor<2x3xf32>{arguments}) -> {returns} {{
      {body}
      return %r : {returns}
    }}"""


def unary(symbol, op="tf.Neg", visibility="private"):
    return f"""
    func.func {visibility} @{symbol}(%a: {ANY}) -> {ANY} {{
      %b = "{op}"(%a) : ({ANY}) -> {ANY}
      return %b : {ANY}
    }}"""


def call(result, operand, type_, symbol="f"):
    return f'%{result} = "tf.PartitionedCall"(%{operand}) {{f = @{symbol}}} : ({type_}) -> {ANY}'


def test_sizes_pass_through_shape_arithmetic_around_an_unknown_one():
    body = f"""
    {const("zero", 0, "tensor<1xi32>")} {const("one", 1, "tensor<1xi32>")} {const("two", 2, "tensor<1xi32>")} {const("k", 2)}
    %shape = "tf.Shape"(%y) : (tensor<?x5xf32>) -> {INTS}
    %batch = "tf.StridedSlice"(%shape, %zero, %one, %one) {{shrink_axis_mask = 1}} : ({INTS}, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> {INTS}
    %doubled = "tf.Mul"(%shape, %k) : ({INTS}, {INT}) -> {INTS}
    %width = "tf.StridedSlice"(%doubled, %one, %two, %one) {{shrink_axis_mask = 1}} : ({INTS}, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> {INTS}
    %new = "tf.Pack"(%batch, %width, %k) : ({INTS}, {INTS}, {INT}) -> {INTS}
    %r = "tf.Reshape"(%z, %new) : ({ANY}, {INTS}) -> {ANY}"""
    assert results(main(body, f", %y: tensor<?x5xf32>, %z: {ANY}")) == ["?x10x2xf32"]


def test_an_unknown_size_is_not_read_as_all_the_rest():
    body = f"""
    {const("start", 0, "tensor<2xi32>")} {const("one", 1)}
    %sizes = "tf.Pack"(%one, %n) : ({INT}, {INT}) -> {INTS}
    %r = "tf.Slice"(%x, %start, %sizes) : (tensor<2x3xf32>, tensor<2xi32>, {INTS}) -> {ANY}"""
    assert results(main(body, f", %n: {INT}"))[0].endswith("x?xf32")


def test_a_constant_reaches_the_range_in_a_callee():
    text = main(f'{const("n", 3)} %r = "tf.PartitionedCall"(%n) {{f = @count}} : ({INT}) -> {INTS}', returns=INTS)
    text += f"""
    func.func private @count(%n: {INTS}) -> {INTS} {{
      {const("zero", 0)} {const("one", 1)}
      %r = "tf.Range"(%zero, %n, %one) : ({INT}, {INTS}, {INT}) -> {INTS}
      return %r : {INTS}
    }}"""
    assert results(text) == ["3xi32"]


def test_a_function_with_several_callers_gets_what_they_share():
    body = call("unused", "y", "tensor<2x7xf32>") + call("r", "x", "tensor<2x3xf32>")
    assert results(main(body, ", %y: tensor<2x7xf32>") + unary("f")) == ["2x?xf32"]


def test_a_public_function_may_be_called_with_anything():
    assert_unchanged(main(call("r", "x", "tensor<2x3xf32>")) + unary("f", visibility=""), PASS)


def test_calls_may_nest_deeply():
    links = [
        f"func.func private @f{i}(%a: {ANY}) -> {ANY} {{ {call('b', 'a', ANY, f'f{i + 1}')} return %b : {ANY} }}"
        for i in range(99)
    ]
    assert results(main(call("r", "x", "tensor<2x3xf32>", "f0")) + "\n".join(links) + unary("f99")) == ["2x3xf32"]


def test_a_recursive_function_keeps_its_signature():
    recursive = f"func.func private @f(%a: {ANY}) -> {ANY} {{ %b = call @f(%a) : ({ANY}) -> {ANY} return %b : {ANY} }}"
    assert_unchanged(main(call("r", "x", "tensor<2x3xf32>")) + recursive, PASS)


@pytest.mark.parametrize(("other", "expected"), [("2x3", "2x3"), ("4x3", "?x3"), ("6", "*")])
def test_branches_give_what_they_share(other, expected):
    body = f"""%r = "tf.IfRegion"(%p) ({{ "tf.Yield"(%x) : (tensor<2x3xf32>) -> () }}, {{ "tf.Yield"(%y) : (tensor<{other}xf32>) -> () }}) {{is_stateless = true}} : ({BOOL}) -> {ANY}"""
    assert results(main(body, f", %y: tensor<{other}xf32>")) == [f"{expected}xf32"]


@pytest.mark.parametrize("form", [PASS, ["tf-region-control-flow-to-functional", PASS]])
@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (f'"tf.Neg"(%r_now) : ({ANY})', "2x3xf32"),
        (f'"tf.ConcatV2"(%r_now, %r_now, %zero) : ({ANY}, {ANY}, {INT})', "?x3xf32"),
        (f'"tf.ExpandDims"(%r_now, %zero) : ({ANY}, {INT})', "*xf32"),
        (f'"tf.Mystery"(%r_now) : ({ANY})', "*xf32"),
    ],
)
def test_a_loop_keeps_only_what_no_iteration_changes(form, step, expected):
    assert results(main(const("zero", 0) + loop("r", "x", "tensor<2x3xf32>", f"%r_next = {step} -> {ANY}")), form) == [
        expected
    ]


@pytest.mark.parametrize(("op", "expected"), [("tf.Maximum", "2xi32"), ("tf.AddV2", "?xi32")])
def test_a_counter_is_a_constant_only_if_it_never_moves(op, expected):
    body = const("zero", 0) + const("one", 1) + const("two", 2)
    body += loop("n", "two", INT, f'%n_next = "{op}"(%n_now, %one) : ({INTS}, {INT}) -> {INTS}', INTS)
    body += f'%r = "tf.Range"(%zero, %n, %one) : ({INT}, {INTS}, {INT}) -> {INTS}'
    assert results(main(body, returns=INTS)) == [expected]


def test_nested_loops_do_not_multiply_the_work():
    body = f'%l30_next = "tf.ConcatV2"(%l30_now, %x, %zero) : ({ANY}, tensor<2x3xf32>, {INT}) -> {ANY}'
    for depth in range(30, 0, -1):
        body = (
            loop(f"l{depth}", "x", "tensor<2x3xf32>", body)
            + f' %l{depth - 1}_next = "tf.Neg"(%l{depth}) : ({ANY}) -> {ANY}'
        )
    assert results(main(f'{const("zero", 0)} {body} %r = "tf.Neg"(%l0_next) : ({ANY}) -> {ANY}')) == ["?x3xf32"]


def test_a_handle_carries_its_variables_type_into_a_callee():
    typed = "tensor<!tf_type.resource<tensor<4xf32>>>"
    text = main(call("r", "v", typed), f", %v: {typed}")
    text += f"""
    func.func private @f(%v: {HANDLE}) -> {ANY} {{
      %same = "tf.Identity"(%v) : ({HANDLE}) -> {HANDLE}
      %r = "tf.ReadVariableOp"(%same) : ({HANDLE}) -> {ANY}
      return %r : {ANY}
    }}"""
    assert results(text) == ["4xf32"]


def list_program(written):
    """A list with no stated item shape: a loop reads an item, and writes `written`, which may use it."""
    step = f"""
    %item = "tf.TensorListGetItem"(%l_now, %zero, %any) : ({VARIANT}, {INT}, {INT}) -> {ANY}
    %new = {written} -> {ANY}
    %l_next = "tf.TensorListSetItem"(%l_now, %zero, %new) : ({VARIANT}, {INT}, {ANY}) -> {VARIANT}"""
    return main(f"""
    {const("any", -1)} {const("zero", 0)} {const("five", 5)}
    %empty = "tf.TensorListReserve"(%any, %five) : ({INT}, {INT}) -> tensor<!tf_type.variant<{ANY}>>
    %first = "tf.TensorListSetItem"(%empty, %zero, %x) : (tensor<!tf_type.variant<{ANY}>>, {INT}, tensor<2x3xf32>) -> {VARIANT}
    {loop("l", "first", VARIANT, step, VARIANT)}
    %r = "tf.TensorListStack"(%l, %any) : ({VARIANT}, {INT}) -> {ANY}""")


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (f'"tf.Neg"(%item) : ({ANY})', "5x2x3xf32"),
        (f'"tf.ConcatV2"(%item, %item, %zero) : ({ANY}, {ANY}, {INT})', "5x?x3xf32"),
        (f'"tf.Mystery"(%item) : ({ANY})', "*xf32"),
    ],
)
def test_a_list_holds_what_all_its_writes_prove(written, expected):
    assert results(list_program(written)) == [expected]


def test_an_optional_has_the_type_of_the_branch_that_fills_it():
    body = f"""
    %maybe = "tf.IfRegion"(%p) ({{
      %none = "tf.OptionalNone"() : () -> {VARIANT}
      "tf.Yield"(%none) : ({VARIANT}) -> ()
    }}, {{
      %some = "tf.OptionalFromValue"(%x) : (tensor<2x3xf32>) -> {VARIANT}
      "tf.Yield"(%some) : ({VARIANT}) -> ()
    }}) {{is_stateless = true}} : ({BOOL}) -> {VARIANT}
    %r = "tf.OptionalGetValue"(%maybe) : ({VARIANT}) -> {ANY}"""
    assert results(main(body)) == ["2x3xf32"]


HOST = f"func.func @host_func(%a: {ANY}) -> {ANY} {{ %b = \\22tf.Neg\\22(%a) : ({ANY}) -> {ANY} return %b : {ANY} }}"
X = "tensor<2x3xf32>"


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (f'"tf.TPUReplicatedInput"(%x, %y) : ({X}, tensor<1x3xf32>)', "?x3"),
        (f'"tf.TPUPartitionedInput"(%x, %x) {{partition_dim = 1}} : ({X}, {X})', "2x6"),
        (f'"tf.TPUPartitionedInput"(%x, %x) {{partition_dim = -1}} : ({X}, {X})', "2x3"),
        (f'"tf.TPUPartitionedInputV2"(%x) {{partition_dims = [2, 2], is_packed = true}} : ({X})', "4x6"),
        (f'"tf.CrossReplicaSum"(%x, %g) : ({X}, tensor<1x2xi32>)', "2x3"),
        (
            f'"tf.AllToAll"(%x, %g) {{split_dimension = 0, concat_dimension = -1, split_count = 2}} : ({X}, tensor<1x2xi32>)',
            "1x6",
        ),
        ('"tf.XlaRecvFromHost"() {key = "k", shape = #tf_type.shape<7>} : ()', "7"),
        (
            f'"tf._XlaHostComputeMlir"(%x) {{send_key = "s", recv_key = "r", host_mlir_module = "{HOST}"}} : ({X})',
            "2x3",
        ),
    ],
)
def test_tpu_ops(op, expected):
    assert results(main(f"%r = {op} -> {ANY}", ", %y: tensor<1x3xf32>, %g: tensor<1x2xi32>")) == [f"{expected}xf32"]


def test_graphs_replicas_and_clusters_pass_types_on():
    body = f"""
    %r = tf_executor.graph {{
      %out, %done = tf_executor.island {{
        %both:2 = tf_device.replicate([%x, %x] as %one: {X}) {{n = 2 : i32}} {{
          %c = "tf_device.cluster"() ({{
            %n = "tf.Neg"(%one) : ({X}) -> {ANY}
            tf_device.return %n : {ANY}
          }}) : () -> {ANY}
          tf_device.return %c : {ANY}
        }}
        tf_executor.yield %both#1 : {ANY}
      }}
      tf_executor.fetch %out, %done : {ANY}, !tf_executor.control
    }}"""
    assert results(main(body)) == ["2x3xf32"]


@pytest.mark.parametrize(
    "user",
    [
        f'"other.op"(%n) : ({ANY}) -> ()',
        f"%u = call @open(%n) : ({ANY}) -> {ANY}",
        f'%u = "tf.If"(%p, %n) {{then_branch = @narrow, else_branch = @narrow, is_stateless = true}} : ({BOOL}, {ANY}) -> tensor<9xf32>',
    ],
)
def test_a_value_keeps_the_type_that_a_user_insists_on(user):
    text = main(f'%n = "tf.Neg"(%x) : ({X}) -> {ANY} {user} %r = "tf.Abs"(%n) : ({ANY}) -> {ANY}')
    text += (
        unary("open", visibility="")
        + "func.func private @narrow(%a: tensor<9xf32>) -> tensor<9xf32> { return %a : tensor<9xf32> }"
    )
    function = transformed(text, PASS).entry()
    assert [function.body.first.result.type.text, function.returned[0].type.text] == [ANY, X]


def test_plain_rules_and_folds_need_no_jax():
    text = list_program(f'"tf.Neg"(%item) : ({ANY})')
    code = f"import sys, tests.helpers as h; h.transformed({text!r}, '{PASS},canonicalize'); sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
