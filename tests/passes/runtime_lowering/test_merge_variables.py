import pytest

from tests.helpers import assert_unchanged, names, only, transformed
from tests.passes.tpu_modules import F, V
from workbench.ir import WorkbenchError

PASS = "tf-tpu-merge-variables-with-execute"
ON_TPU = '{tf.device = "/device:TPU:0"}'


def step(before="", after="", placement=ON_TPU, extra=("%x", F)):
    return f"""func.func @main(%v: {V} {placement}, %w: {V} {ON_TPU}, %x: {F}, %key: tensor<3x!tf_type.string>) -> {F} {{
      %old = "tf.ReadVariableOp"(%v) : ({V}) -> {F}
      {before}
      %new:2 = "tf_device.launch"() ({{
        %0:2 = "tf.TPUExecute"({extra[0]}, %old, %key) : ({extra[1]}, {F}, tensor<3x!tf_type.string>) -> ({F}, {F})
        tf_device.return %0#0, %0#1 : {F}, {F}
      }}) {{device = "/device:TPU:0"}} : () -> ({F}, {F})
      {after}
      "tf.AssignVariableOp"(%v, %new#0) : ({V}, {F}) -> ()
      return %new#1 : {F}
    }}"""


def write(handle):
    return f'"tf.AssignAddVariableOp"({handle}, %x) : ({V}, {F}) -> ()'


def merged(text):
    op = only(transformed(text, PASS), "tf.TPUExecuteAndUpdateVariables")
    return op["device_var_reads_indices"], op["device_var_updates_indices"], len(op.results)


def test_other_variables_in_between_do_not_matter():
    assert merged(step(write("%w"), write("%w"))) == ((1,), (0,), 1)


def test_an_access_after_the_execute_op_keeps_the_write_apart():
    assert merged(step(after=write("%v"))) == ((1,), (-1,), 2)


@pytest.mark.parametrize(
    "before",
    [
        write("%v"),
        f'"tf_device.launch"() ({{\n{write("%v")}\ntf_device.return\n}}) {{device = ""}} : () -> ()',
        f'%any = "tf.Lookup"() : () -> {V}\n{write("%any")}',
    ],
)
def test_an_access_before_the_execute_op_keeps_the_read_apart(before):
    assert_unchanged(step(before), PASS)


def test_a_variable_on_another_device_stays_apart():
    assert_unchanged(step(placement='{tf.device = "/device:CPU:0"}'), PASS)


def test_a_read_stays_for_its_other_users():
    assert "tf.ReadVariableOp" in names(transformed(step(f'%log = "tf.Log"(%old) : ({F}) -> {F}'), PASS))


def test_a_variable_that_was_not_lifted_is_refused():
    with pytest.raises(WorkbenchError, match="operand 0 a variable"):
        transformed(step(extra=("%w", V)), PASS)
