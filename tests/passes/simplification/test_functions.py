"""The passes that work on whole functions: inlining, copying and erasing them."""

import pytest

from tests.helpers import assert_becomes, assert_unchanged, names, transformed
from workbench.ir import WorkbenchError
from workbench.ir.locations import FileLocation, walk_location

INLINE, ONE_USE = "inline{default-pipeline=}", "tf-guarantee-all-funcs-one-use"
UNARY = "(tensor<f32>) -> tensor<f32>"


def program(inner="tf.Sqrt", calls=1, call="tf.PartitionedCall", call_attributes="", function_attributes=""):
    lines = [f'%{i + 1} = "{call}"(%{i}) {{f = @inner{call_attributes}}} : {UNARY}' for i in range(calls)]
    return f"""
    func.func @main(%0: tensor<f32>) -> tensor<f32> {{
      {" ".join(lines)}
      return %{calls} : tensor<f32>
    }}
    func.func private @inner(%x: tensor<f32>) -> tensor<f32> attributes {{{function_attributes}}} {{
      %y = "{inner}"(%x) : {UNARY}
      return %y : tensor<f32>
    }}"""


def chain(*callees):
    """Function i calls those at callees[i]; the first is public."""
    bodies = [" ".join(f"call @f{j}() : () -> ()" for j in called) for called in callees]
    return "\n".join(f"func.func {'private' if i else ''} @f{i}() {{ {body} return }}" for i, body in enumerate(bodies))


@pytest.mark.parametrize("call", ["tf.PartitionedCall", "tf.StatefulPartitionedCall", "tf.LegacyCall"])
def test_each_kind_of_call_is_inlined(call):
    assert names(transformed(program(calls=2, call=call), INLINE)) == ["func.func", "tf.Sqrt", "tf.Sqrt", "func.return"]


def test_inlined_ops_keep_both_locations_and_run_where_the_call_did():
    text = program(call_attributes=', device = "/CPU:0", _xla_outside_compilation = "0"')
    root = next(transformed(text, INLINE).walk("tf.Sqrt"))
    assert [part.line for part in walk_location(root.location) if isinstance(part, FileLocation)] == [7, 3]
    assert dict(root.attributes) == {"device": "/CPU:0", "_xla_outside_compilation": "0"}


def test_casts_bridge_the_types_of_a_call_and_its_function():
    text = (
        program()
        .replace("%x: tensor<f32>", "%x: tensor<*xf32>")
        .replace(f"(%x) : {UNARY}", "(%x) : (tensor<*xf32>) -> tensor<f32>")
    )
    assert names(transformed(text, INLINE).entry()) == ["tf.Cast", "tf.Sqrt", "func.return"]


def test_noinline_holds_unless_the_function_is_to_be_compiled():
    assert_unchanged(program(function_attributes="tf._noinline = true"), INLINE)
    text = program(function_attributes="tf._noinline = true, tf._XlaMustCompile = true")
    assert "tf.PartitionedCall" not in names(transformed(text, INLINE))


def test_an_unknown_op_is_moved_but_never_duplicated():
    assert names(transformed(program("tf.Mystery"), INLINE).entry()) == ["tf.Mystery", "func.return"]
    assert_unchanged(program("tf.Mystery", calls=2), INLINE)


def test_recursive_functions_stay_while_their_callees_go():
    module = transformed(chain([1], [2, 3], [1], []), INLINE)
    assert list(module.body.symbols) == ["f0", "f1", "f2"]


def test_the_default_pipeline_cleans_up():
    assert names(transformed(program("tf.Neg", calls=2), "inline").entry()) == ["func.return"]


def test_a_diamond_becomes_a_tree():
    module = transformed(chain([1, 1], [2, 2], []), ONE_USE)
    called = [op["callee"].name for op in module.walk("func.call")]
    assert sorted(called) == sorted(set(module.body.symbols) - {"f0"})
    assert len(called) == 6


@pytest.mark.parametrize("callees", [([0],), ([1], [2], [1])])
def test_recursion_cannot_have_one_use(callees):
    with pytest.raises(WorkbenchError, match="is recursive"):
        transformed(chain(*callees), ONE_USE)


def test_an_explosion_of_copies_is_refused_before_it_starts():
    with pytest.raises(WorkbenchError, match="copies"):
        transformed(chain(*[[i + 1, i + 1] for i in range(40)], []), ONE_USE)


def test_a_cycle_that_nothing_reaches_is_dead():
    assert_becomes(chain([1], [], [3], [2]), "symbol-dce", chain([1], []))


def test_a_function_named_deep_in_an_attribute_is_alive():
    text = """
    func.func @main() { "tf.Mystery"() {config = {hooks = [#tf_type.func<@hook, {}>]}} : () -> () return }
    func.func private @hook()"""
    assert_unchanged(text, "symbol-dce")


def test_inlining_stops_copying_before_it_fills_the_memory(monkeypatch):
    monkeypatch.setattr("workbench.passes.simplification.inline._MAX_COPIED_OPS", 100)
    text = chain(*[[i + 1, i + 1] for i in range(40)]) + 'func.func private @f40() { "tf.NoOp"() : () -> () return }'
    found = names(transformed(text, INLINE))
    assert "func.call" in found
    assert len(found) < 1000


def test_copies_of_different_functions_are_numbered_in_one_sequence():
    module = transformed(chain([1, 1], [2], []), ONE_USE)
    assert list(module.body.symbols) == ["f0", "f1", "f2", "f1_0", "f2_1"]


@pytest.mark.parametrize(
    ("outer", "own", "expected"),
    [
        ("", None, ""),
        ("/CPU:0", "", "/CPU:0"),
        ("/job:worker/task:1/CPU:0", "/GPU:2", "/job:worker/task:1/device:GPU:2"),
    ],
)
def test_an_inlined_op_completes_its_device_from_the_call(outer, own, expected):
    device = "" if own is None else f'{{device = "{own}"}}'
    text = f"""
    func.func @main() {{
      "tf.StatefulPartitionedCall"() {{f = @f, device = "{outer}"}} : () -> ()
      return
    }}
    func.func private @f() {{
      "tf.Inner"() {device} : () -> ()
      return
    }}"""
    assert transformed(text, "inline").entry().body.first["device"] == expected
