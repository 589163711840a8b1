"""Edits keep uses, snapshots and the journal true."""

import pytest

from tests.helpers import names
from workbench import WorkbenchError, parse
from workbench.ir import F32, Builder, Journal, TensorType, erase_all, restore, verify
from workbench.ir.reclaiming import reclaiming_erased_ops

TEXT = """
func.func @main(%x: tensor<f32> {tf.a}, %unused: tensor<f32> {tf.b}) -> tensor<f32> {
  %0 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
  %1 = "tf_device.cluster"() ({
    %2 = "tf.Mul"(%0, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    tf_device.return %2 : tensor<f32>
  }) : () -> tensor<f32>
  %3 = "tf.AddV2"(%0, %1) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %3 : tensor<f32>
}
func.func private @other() {
  return
}
"""


@pytest.fixture
def module():
    return parse(TEXT)


def op(module, name):
    return next(module.walk(name))


def test_uses_can_be_replaced_in_one_scope(module):
    neg, cluster, x = op(module, "tf.Neg"), op(module, "tf_device.cluster"), module.entry().arguments[0]
    assert cluster.captured_values() == [neg.result, x]
    neg.result.replace_uses(x, inside=cluster)
    assert cluster.captured_values() == [x]
    assert neg.users == [op(module, "tf.AddV2")]


def test_a_used_op_cannot_be_erased_and_nothing_is_lost(module):
    before = str(module)
    with pytest.raises(WorkbenchError, match="still used"):
        op(module, "tf.Neg").erase()
    assert str(module) == before


def test_erasing_a_region_frees_what_it_captured(module):
    add, cluster, neg = (op(module, name) for name in ("tf.AddV2", "tf_device.cluster", "tf.Neg"))
    add.result.replace_uses(module.entry().arguments[0])
    erase_all([neg, cluster, add])
    verify(module)
    assert [user.name for user in module.entry().arguments[0].users] == ["func.return"]


def test_a_value_that_is_kept_from_the_pass_that_erased_it_says_so(module):
    add = op(module, "tf.AddV2")
    with reclaiming_erased_ops():
        add.replace_with(module.entry().arguments[:1])
    with pytest.raises(WorkbenchError, match=r"<erased value: tensor<f32>> is in no block"):
        _ = add.result.location


def test_a_walk_skips_what_was_erased_meanwhile(module):
    seen = []
    for current in module.entry().walk():
        seen.append(current.name)
        if current.name == "tf_device.cluster":
            current.replace_with(op(module, "tf.Neg"))
    assert "tf.Mul" not in seen


def test_order_follows_insertions(module):
    add = op(module, "tf.AddV2")
    made = [Builder.before(add).op("tf.NoOp") for _ in range(100) if op(module, "tf.Neg").is_before(add)]
    assert all(first.is_before(second) for first, second in zip(made, [*made[1:], add], strict=True))
    add.move_before(made[0])
    assert add.is_before(made[0]) and not made[50].is_before(add)


def test_a_snapshot_shares_all_that_an_edit_left_alone(module):
    before = module.snapshot()
    op(module, "tf.Mul")["device"] = "CPU"
    after = module.snapshot()
    rebuilt = [new.name for old, new in zip(before.walk(), after.walk(), strict=True) if old is not new]
    assert rebuilt == ["func.func", "tf_device.cluster", "tf.Mul"]
    assert "CPU" not in str(restore(before))


def test_retyping_a_value_shows_in_its_users(module):
    module.snapshot()
    op(module, "tf.Neg").result.type = TensorType(None, F32)
    assert "(tensor<*xf32>, tensor<f32>)" in str(op(module, "tf.Mul"))


def test_a_restored_module_is_independent_but_keeps_ids(module):
    copy = restore(module.snapshot())
    assert [o.id for o in copy.walk()] == [o.id for o in module.walk()]
    op(copy, "tf.AddV2").replace_with(op(copy, "tf.Neg"))
    assert "tf.AddV2" in names(module) and "tf.AddV2" not in names(copy)


def test_the_journal_records_replacements_and_reasons(module):
    neg = op(module, "tf.Neg")
    with Journal().recording() as journal:
        new = Builder.before(neg).op("tf.Abs", neg.operands, neg.result_types)
        neg.replace_with(new, "it reads better")
    assert (new.origins, new.location) == ((neg.id,), neg.location)
    assert (journal.replaced_by, journal.reasons) == ({neg.id: (new.id,)}, {neg.id: ("it reads better",)})


def test_the_verifier_sees_a_move_that_changed_no_op(module):
    op(module, "tf.Neg").move_after(op(module, "tf.AddV2"))
    with pytest.raises(WorkbenchError, match=r"'tf.Mul' op uses operand #0"):
        verify(module)


def test_the_verifier_sees_an_untouched_call_to_a_changed_function():
    module = parse("func.func @main() {\n call @f() : () -> ()\n return\n}\nfunc.func private @f() {\n return\n}")
    module.lookup("f").add_argument(F32)
    with pytest.raises(WorkbenchError, match=r"'func.call' op has the type"):
        verify(module)


def test_argument_attributes_follow_their_arguments(module):
    function = module.entry()
    function.add_argument(F32, {"tf.c": 1})
    function.erase_arguments([1])
    verify(module)
    assert [list(attributes) for attributes in function.argument_attributes] == [["tf.a"], ["tf.c"]]


def test_added_functions_get_free_names(module):
    added = [module.add(module.lookup("other").clone()).symbol for _ in range(4)]
    assert added == ["other_0", "other_1", "other_2", "other_3"]


def test_a_long_chain_meets_no_recursion_limit():
    lines = [f'%{n + 1} = "tf.Neg"(%{n}) : (tensor<f32>) -> tensor<f32>' for n in range(20_000)]
    module = parse("\n".join(["func.func @main(%0: tensor<f32>) {", *lines, "return }"]))
    assert str(restore(module.clone().snapshot())).count("tf.Neg") == 20_000
