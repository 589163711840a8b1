import numpy as np
import pytest

from tests.runtime.building import module, outputs, run
from workbench.runtime import Runner

ENTRY = 'attributes {tf.entry_function = {control_outputs = "", inputs = "v,x", outputs = "y"}}'


def graph(nodes, fetches="%y", controls=0, name="step"):
    return f"""func.func @{name}(%v: $R, %x: $F) -> $F {ENTRY if name != "main" else ""} {{
      %0 = tf_executor.graph {{
        {nodes}
        tf_executor.fetch {fetches} : $F{", !tf_executor.control" * controls}
      }}
      return %0 : $F
    }}"""


def write(edge="", value="%x"):
    return f'%w = tf_executor.island{edge} wraps "tf.AssignVariableOp"(%v, {value}) : ($R, $F) -> ()\n'


def read(edge=""):
    return f'%y, %r = tf_executor.island{edge} wraps "tf.ReadVariableOp"(%v) : ($R) -> $F\n'


@pytest.mark.parametrize(
    ("nodes", "seen"),
    [(write() + read("(%w)"), 2), (write() + read(), 1), (read() + write("(%r)"), 1), (read() + write(), 2)],
)
def test_a_dropped_control_edge_changes_the_result(nodes, seen):
    assert outputs(graph(nodes, "%y, %w", 1), 1.0, 2.0) == [seen]


def test_a_dropped_edge_shows_even_if_the_later_op_waits_for_another_variable():
    other = """%u, %c0 = tf_executor.island wraps "tf.VarHandleOp"() {container = "", shared_name = "u"} : () -> tensor<!tf_type.resource<$F>>
      %c1 = tf_executor.island wraps "tf.AssignVariableOp"(%u, %x) : (tensor<!tf_type.resource<$F>>, $F) -> ()
    """
    assert outputs(graph(other + write() + read("(%c1)"), "%y, %w", 1), 1.0, 2.0) == [1]


def test_a_write_that_leads_to_no_fetch_does_not_run():
    assert run(graph(read() + write("(%r)")), 1.0, 2.0).variables == {0: 1}


@pytest.mark.parametrize(("trust_edges", "seen"), [(False, 2), (True, 1)])
def test_until_export_adds_edges_effects_happen_in_the_order_written(trust_edges, seen):
    text = graph(write() + read()).replace('control_outputs = ""', 'control_outputs = "write"')
    assert run(text, 1.0, 2.0, trust_edges=trust_edges).outputs == [seen]


def test_a_main_without_fetch_information_runs_whole():
    assert run(graph(read() + write("(%r)"), name="main"), 1.0, 2.0).variables == {0: 2}


def test_an_unknown_op_that_leads_to_no_fetch_is_no_obstacle():
    assert outputs(graph(read() + '%c = tf_executor.island wraps "tf.Mystery"() : () -> ()'), 1.0, 2.0) == [1]


def test_a_long_chain_meets_no_recursion_limit():
    links = [f'%x{i + 1}, %c{i} = tf_executor.island wraps "tf.Neg"(%x{i}) : ($F) -> $F' for i in range(3001)]
    assert outputs(graph("\n".join(links).replace("(%x0)", "(%x)"), "%x3001"), 1.0, 2.0) == [-2]


def test_the_observer_sees_each_op_and_no_island():
    seen = []
    Runner(module(graph(write() + read("(%w)")))).run([1.0, 2.0], lambda op, *rest: seen.append((op.name, *rest)))
    assert seen == [("tf.AssignVariableOp", 0, []), ("tf.ReadVariableOp", 0, [np.float32(2)])]
