"""Lines that are read straight to records give the module, or the error, that the parser alone gives."""

import gc
import weakref

import pytest

from tests.ir.mutations import ANY_DAMAGE, REPETITIVE_GRAPH, ROUNDS, mutant
from workbench import WorkbenchError, parse
from workbench.dialects.tf_executor import graph_syntax, island_lines
from workbench.ir import verify


def outcome(text):
    try:
        return parse(text).text(locations=True, generic=True)
    except WorkbenchError as error:
        return str(error)


def outcome_without_the_short_cut(text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph_syntax, "read_islands", lambda parser: [])
        return outcome(text)


def test_every_line_that_ends_like_an_earlier_one_takes_the_short_cut(monkeypatch):
    read = []

    def recorded(parser):
        read.extend(islands := island_lines.read_islands(parser))
        return islands

    monkeypatch.setattr(graph_syntax, "read_islands", recorded)
    assert outcome(REPETITIVE_GRAPH) == outcome_without_the_short_cut(REPETITIVE_GRAPH)
    assert [island.body.ops[0].name for island in read] == ["tf.AddV2", "tf.NoOp", "tf.Unpack", "tf.Neg", "tf.AddV2"]


def test_damaged_lines_read_alike_either_way():
    for seed in range(ROUNDS // 10):
        text = mutant(seed, REPETITIVE_GRAPH, ANY_DAMAGE)
        assert outcome(text) == outcome_without_the_short_cut(text), text


def test_a_constant_from_outside_the_graph_is_held_against_every_line():
    reshape = 'tf_executor.island wraps "tf.Reshape"(%x, %{}) : (tensor<4xf32>, tensor<1xi32>) -> tensor<4xf32>'
    with pytest.raises(WorkbenchError, match=r"-:5:\d+: error: 'tf.Reshape' op"):
        parse(f"""func.func @main(%x: tensor<4xf32>, %any: tensor<1xi32>) {{
          %three = "tf.Const"() {{value = dense<3> : tensor<1xi32>}} : () -> tensor<1xi32>
          tf_executor.graph {{
            %a, %after_a = {reshape.format("any")}
            %b, %after_b = {reshape.format("three")}
          }}
          return
        }}""")


def test_the_module_is_editable_and_verified_again():
    module = parse(REPETITIVE_GRAPH)
    module["note"] = "set before its ops were made"
    first, *_, last = module.walk("tf.AddV2")
    assert first in module.entry().arguments[0].users
    first.set_operand(0, last.parent.results[0])
    with pytest.raises(WorkbenchError, match="where its definition does not reach"):
        verify(module)


def test_a_module_that_is_only_printed_is_freed_without_the_collector():
    gc.disable()
    try:
        module = parse(REPETITIVE_GRAPH)
        reference, text = weakref.ref(module), str(module)
        del module
        assert reference() is None and "tf.Unpack" in text
    finally:
        gc.enable()
