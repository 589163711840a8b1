import pytest

from tests.effectful_programs import UNKNOWN, assign, contents, graph, program, random_program
from tests.helpers import assert_becomes, assert_unchanged, names, transformed
from workbench.ir import WorkbenchError

PRUNE = "tf-executor-graph-pruning"
TO_GRAPH, FROM_GRAPH = "tf-functional-to-executor-conversion", "tf-executor-to-functional-conversion"
SINE = '%sine, %c0 = tf_executor.island wraps "tf.Sin"(%x) : (!f) -> !f'
LOOP = (
    "%next, %token, %c0 = tf_executor.NextIteration.Source : !f",
    "%value, %index, %c1 = tf_executor.Merge %x, %next : !f",
    '%sine, %c2 = tf_executor.island wraps "tf.Sin"(%value) : (!f) -> !f',
    "tf_executor.NextIteration.Sink[%token] %sine : !f",
)


def test_pruning_follows_data_and_control_edges():
    text = graph(
        SINE,
        f"%c1 = tf_executor.island wraps {UNKNOWN}",
        f"%c2 = tf_executor.island wraps {assign('%b')}",
        f"%c3 = tf_executor.island(%c1) wraps {assign('%a', '%sine')}",
        fetch="%c3 : !tf_executor.control",
    )
    assert contents(transformed(text, PRUNE)) == [["tf.Sin"], ["tf.PrintV2"], ["tf.AssignVariableOp"]]


def test_pruning_keeps_checks_and_preserved_ops_with_their_inputs():
    checked = graph(SINE, 'tf_executor.island wraps "tf.CheckNumerics"(%sine) {message = ""} : (!f) -> !f')
    assert_unchanged(checked, PRUNE)
    cosine = graph(SINE, 'tf_executor.island wraps "tf.Cos"(%sine) : (!f) -> !f')
    assert_unchanged(cosine, PRUNE + "{ops-to-preserve=tf.Tan,tf.Cos}")
    assert_becomes(cosine, PRUNE, graph())


def test_pruning_keeps_or_erases_a_loop_as_a_whole():
    assert_unchanged(graph(*LOOP, fetch="%c1 : !tf_executor.control"), PRUNE)
    assert_becomes(graph(*LOOP), PRUNE, graph())


def test_pruning_spares_a_main_without_fetches():
    assert_unchanged(graph(SINE).replace("@step", "@main"), PRUNE)


@pytest.mark.parametrize("seed", range(10))
def test_ops_come_back_from_a_graph_as_they_went_in(seed):
    text = random_program(seed)
    assert_becomes(text, f"{TO_GRAPH},{TO_GRAPH},{FROM_GRAPH}", text)


def test_a_function_without_results_fetches_its_island():
    expected = graph(f"%done = tf_executor.island wraps {UNKNOWN}", fetch="%done : !tf_executor.control")
    assert_becomes(program(UNKNOWN), TO_GRAPH, expected)


def test_nested_graphs_are_lifted():
    text = graph("tf_executor.island { tf_executor.graph {", SINE, "tf_executor.fetch }\n tf_executor.yield }")
    assert names(transformed(text, FROM_GRAPH).functions[0]) == ["tf.Sin", "func.return"]


def test_v1_control_flow_is_refused():
    with pytest.raises(WorkbenchError, match="Source' op is V1 control flow"):
        transformed(graph(*LOOP), FROM_GRAPH)
