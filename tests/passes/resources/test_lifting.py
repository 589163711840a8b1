import numpy as np
import pytest

from tests.helpers import names, transformed
from tests.passes.resources.variable_programs import HANDLE, Program, T, assert_same_values, in_cluster
from workbench import parse
from workbench.dialects.tf import is_resource
from workbench.ir import WorkbenchError, reachable_functions

LIFT = "tf-resource-op-lifting"
PREPARE = "tf-device-decompose-resource-ops-in-cluster,workbench-expose-variable-updates"
OUTLINE = "tf-region-control-flow-to-functional"
PAIR = [np.float32([1, 2]), np.float32([10, 20])]


def handle_users(module):
    """The names of the ops in device code that still take a handle."""
    clusters = list(module.walk("tf_device.cluster"))
    ops = [op for scope in (*clusters, *reachable_functions(clusters)) for op in scope.walk()]
    return [op.name for op in ops if any(map(is_resource, op.operand_types))]


def with_functions(text, functions):
    return f"{text.rstrip('}')}{functions}}}"


@pytest.mark.parametrize("seed", range(24))
def test_lifting_keeps_values_and_leaves_no_handle(seed):
    program = Program(seed)
    lifted = transformed(program.text, f"{PREPARE},{OUTLINE},{LIFT}" if seed % 2 else f"{PREPARE},{LIFT}")
    assert handle_users(lifted) == []
    assert_same_values(parse(program.text), lifted, program.inputs)


@pytest.mark.parametrize("seed", range(12))
def test_ops_that_need_a_handle_still_see_the_right_values(seed):
    program = Program(seed)
    lifted = transformed(program.text, f"{OUTLINE},{LIFT}" if seed % 2 else LIFT)
    assert_same_values(parse(program.text), lifted, program.inputs)


ASSIGN_THEN_READ = f"""
    "tf.AssignVariableOp"(%a, %x) : ({HANDLE}, {T}) -> ()
    %out = "tf.ReadVariableOp"(%b) : ({HANDLE}) -> {T}"""


def test_a_variable_passed_twice_is_one_variable():
    call = f'%out = "tf.StatefulPartitionedCall"(%v, %v, %x) {{f = @f}} : ({HANDLE}, {HANDLE}, {T}) -> {T}'
    function = f"func.func @f(%a: {HANDLE}, %b: {HANDLE}, %x: {T}) -> {T} {{ {ASSIGN_THEN_READ} return %out : {T} }}"
    text = with_functions(in_cluster(f"%v: {HANDLE}, %x: {T}", call, T), function)
    lifted = transformed(text, LIFT)
    assert handle_users(lifted) == []
    assert_same_values(parse(text), lifted, PAIR)


def test_a_handle_and_its_identity_are_one_variable():
    alias = f'%b = "tf.Identity"(%a) : ({HANDLE}) -> {HANDLE}\n%cluster ='
    text = in_cluster(f"%a: {HANDLE}, %x: {T}", ASSIGN_THEN_READ, T).replace("%cluster =", alias)
    assert_same_values(parse(text), transformed(text, LIFT), PAIR)


def test_a_branch_that_the_host_uses_too_is_copied():
    branch = f'"tf.If"(%p, %a, %x) {{then_branch = @set, else_branch = @set, is_stateless = false}} : (tensor<i1>, {HANDLE}, {T}) -> ()'
    function = (
        f'func.func @set(%a: {HANDLE}, %x: {T}) {{ "tf.AssignVariableOp"(%a, %x) : ({HANDLE}, {T}) -> () return }}'
    )
    text = in_cluster(f"%p: tensor<i1>, %a: {HANDLE}, %x: {T}", branch)
    text = with_functions(text.replace('"tf_device.cluster"', f'{branch}\n"tf_device.cluster"'), function)
    lifted = transformed(text, LIFT)
    assert names(lifted.lookup("set")) == ["tf.AssignVariableOp", "func.return"]
    assert handle_users(lifted) == []
    assert_same_values(parse(text), lifted, [np.True_, *PAIR])


def test_a_local_variable_disappears():
    body = f'%a = "tf.MlirLocalVarOp"() : () -> {HANDLE}{ASSIGN_THEN_READ.replace("%b", "%a")}'
    lifted = transformed(in_cluster(f"%x: {T}", body, T), LIFT)
    assert names(lifted.entry()) == ["tf_device.cluster", "tf_device.return", "func.return"]


def test_branches_have_to_agree_on_a_variable():
    branch = f"""%chosen = "tf.IfRegion"(%p) ({{ "tf.Yield"(%a) : ({HANDLE}) -> () }}, {{ "tf.Yield"(%b) : ({HANDLE}) -> () }})
        {{is_stateless = false}} : (tensor<i1>) -> {HANDLE}"""
    with pytest.raises(WorkbenchError, match="yields different variables"):
        transformed(in_cluster(f"%a: {HANDLE}, %b: {HANDLE}, %p: tensor<i1>", branch), LIFT)


def test_recursion_is_refused():
    call = f'"tf.StatefulPartitionedCall"(%v) {{f = @f}} : ({HANDLE}) -> ()'
    text = with_functions(in_cluster(f"%v: {HANDLE}", call), f"func.func @f(%v: {HANDLE}) {{ {call} return }}")
    with pytest.raises(WorkbenchError, match="calls @f recursively"):
        transformed(text, LIFT)


def test_lifting_into_main_reaches_through_calls_and_needs_no_cluster():
    text = f"""
    func.func @main(%v: {HANDLE}, %x: {T}) -> {T} {{
      %0 = "tf.StatefulPartitionedCall"(%v, %x) {{f = @f}} : ({HANDLE}, {T}) -> {T}
      return %0 : {T}
    }}
    func.func private @f(%a: {HANDLE}, %x: {T}) -> {T} {{ {ASSIGN_THEN_READ.replace("%b", "%a")} return %out : {T} }}"""
    lifted = transformed(text, f"{LIFT}-for-main-function")
    assert names(lifted.entry())[:3] == ["tf.ReadVariableOp", "tf.StatefulPartitionedCall", "tf.AssignVariableOp"]
    assert_same_values(parse(text), lifted, PAIR)
