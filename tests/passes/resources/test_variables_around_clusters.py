import pytest

from tests.effectful_programs import ALIASES, assign, program, read
from tests.helpers import assert_becomes, assert_unchanged, transformed
from workbench.ir import WorkbenchError

HOIST, PROMOTE = "tf-hoist-replicate-invariant-resource-writes", "tf-promote-resources-to-args{functions=step}"
DEVICE = "func.func private @device(%0: !f, %1: !f) -> (!f, !f) { return %0, %1 : !f, !f }"


def cluster(operands):
    return f'%new:2 = "tf_device.cluster_func"({operands}) {{func = @device}} : (!f, !f) -> (!f, !f)'


def handle(name, device=""):
    return f'%{name} = "tf.VarHandleOp"() {{shared_name = "{name}", device = "{device}"}} : () -> !h'


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([assign("%b", "%new#0"), assign("%a", "%new#1")], [1, 0]),
        ([assign("%a", "%new#0"), assign("%b", "%new#1"), '"tf.Sin"(%new#1) : (!f) -> !f'], [0, None]),
        ([assign("%a", "%new#0"), assign("%a", "%new#1")], [None, None]),
    ],
)
def test_old_and_new_values_alias_if_nothing_else_uses_them(writes, expected):
    text = program(read("%a", "%0"), read("%b", "%1"), cluster("%0, %1"), *writes, functions=DEVICE)
    device = transformed(text, "tf-device-mark-input-output-aliases").lookup("device")
    assert [own.get("tf.aliasing_output") for own in device.argument_attributes] == expected


def test_only_a_variable_that_is_not_read_yet_gets_a_read():
    writes = assign("%a", "%new#0"), assign("%b", "%new#1")
    module = transformed(
        program(read("%a", "%0"), cluster("%0, %x"), *writes, functions=DEVICE), "tf-tpu-resource-read-for-write"
    )
    (call,) = module.walk("tf_device.cluster_func")
    assert [value.op and value.op.operands[0].index for value in call.operands] == [0, None, 1]
    assert len(module.lookup("device").signature.inputs) == 3


def test_a_variable_is_not_read_before_its_handle_exists():
    text = program(cluster("%x, %y"), handle("late"), assign("%late", "%new#0"), functions=DEVICE)
    assert_unchanged(text, "tf-tpu-resource-read-for-write")


@pytest.mark.parametrize(
    "lines",
    [
        [assign("%own")],
        [assign("%a"), read("%a")],
        ['%same = "tf.Identity"(%a) : (!h) -> !h', assign("%a"), read("%same")],
        [assign("%a"), f'"tf_device.cluster"() ({{ {read("%a")}\n tf_device.return }}) : () -> ()'],
    ],
)
def test_a_write_that_a_replica_owns_or_may_see_is_not_hoisted(lines):
    assert_unchanged(
        program("tf_device.replicate(%b as %own: !h) {n = 2 : i32} {", *lines, "tf_device.return }"), HOIST
    )


def test_devices_reach_through_calls_in_any_order_of_functions():
    functions = """
    func.func @inner(%v: !h) { return }
    func.func @outer(%v: !h) { func.call @inner(%v) : (!h) -> ()
      return }"""
    text = program(handle("v", "/TPU:1"), "func.call @outer(%v) : (!h) -> ()", functions=functions)
    module = transformed(text, "tf-resource-device-inference")
    assert module.lookup("inner").argument_attributes[0]["tf.device"] == "/TPU:1"


def test_an_argument_cannot_be_on_two_devices():
    calls = [f"func.call @use({name}) : (!h) -> ()" for name in ("%u", "%v")]
    text = program(handle("u", "/TPU:0"), handle("v", "/TPU:1"), *calls, functions="func.func @use(%v: !h) { return }")
    with pytest.raises(WorkbenchError, match="on '/TPU:1' that is already on '/TPU:0'"):
        transformed(text, "tf-resource-device-inference")


def test_promoted_variables_become_arguments_and_results():
    body = "\n".join([handle("u"), handle("v"), read("%v", "%0"), assign("%u", "%0"), assign("%a", "%x")])
    after = """func.func @step(%a: !f {tf.aliasing_output = 0}, %x: !f, %v: !f {tf.resource_name = "v"})
        -> (!f, !f {tf.resource_name = "u"}) { return %x, %v : !f, !f }"""
    assert_becomes(f"{ALIASES}func.func @step(%a: !h, %x: !f) {{ {body}\n return }}", PROMOTE, ALIASES + after)


def test_a_variable_whose_handle_is_needed_cannot_be_promoted():
    with pytest.raises(WorkbenchError, match=r"argument 1 promoted: tf\.Mystery needs the variable itself"):
        transformed(program('"tf.Mystery"(%b) : (!h) -> ()'), PROMOTE)
