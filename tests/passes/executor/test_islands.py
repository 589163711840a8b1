import pytest

from tests.effectful_programs import (
    TO_ISLANDS,
    UNKNOWN,
    assign,
    contents,
    edges,
    graph,
    labelled,
    program,
    random_program,
    read,
    send,
)
from tests.helpers import assert_becomes, assert_unchanged, transformed
from workbench.ir import WorkbenchError

TO_GRAPH, SPLIT = TO_ISLANDS.split(",")
UPDATE, BREAK_UP, COARSEN = (
    f"tf-executor-{name}" for name in ("update-control-dependencies", "break-up-islands", "island-coarsening")
)


def test_splitting_adds_no_edges():
    module = transformed(program(assign("%a"), read("%a")), TO_ISLANDS)
    assert contents(module) == [["tf.AssignVariableOp"], ["tf.ReadVariableOp"]]
    assert edges(module) == [[], [], []]


@pytest.mark.parametrize(
    ("yielded", "name"), [("", "tf.NoOp"), ("%x : !f", "tf.Identity"), ("%x, %y : !f, !f", "tf.IdentityN")]
)
def test_an_empty_island_gets_an_op(yielded, name):
    text = graph(f"tf_executor.island {{ tf_executor.yield {yielded} }}")
    assert contents(transformed(text, SPLIT)) == contents(transformed(text, BREAK_UP)) == [[name]]


@pytest.mark.parametrize(
    ("text", "pipeline", "message"),
    [
        (program(UNKNOWN), SPLIT, "must hold one tf_executor.graph"),
        (program(UNKNOWN), BREAK_UP, "must hold one tf_executor.graph"),
        (program(UNKNOWN, UNKNOWN), f"{TO_ISLANDS},{SPLIT}", "must hold one island"),
        (program(UNKNOWN, UNKNOWN), f"{TO_GRAPH},{UPDATE}", "must hold one op"),
        (program(labelled(UNKNOWN, "r0")), f"{TO_ISLANDS},{UPDATE}", "malformed _parallel_execution_ids entry 'r0'"),
    ],
)
def test_errors(text, pipeline, message):
    with pytest.raises(WorkbenchError, match=message):
        transformed(text, pipeline)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([read("%a"), assign("%a"), assign("%b")], [[], [0], [], [1, 2]]),
        ([UNKNOWN, send("k"), UNKNOWN], [[], [], [0], [1, 2]]),
        ([UNKNOWN, labelled(UNKNOWN, "r0:0"), labelled(UNKNOWN, "r0:1"), UNKNOWN], [[], [0], [0], [1, 2], [3]]),
        ([labelled(UNKNOWN, ids) for ids in ("p0:0", "p0:1", "p1:0", "p1:1")], [[], [], [0, 1], [0, 1], [2, 3]]),
        ([labelled(assign("%a"), "p0:0"), labelled(read("%a"), "p0:1"), assign("%a")], [[], [], [0, 1], [2]]),
    ],
)
def test_edges_follow_effects(lines, expected):
    assert edges(transformed(program(*lines), f"{TO_ISLANDS},{UPDATE}")) == expected


def test_needless_edges_are_dropped_except_around_v1_control_flow():
    pair = f"%0, %c0 = tf_executor.island wraps {read('%a')}", f"tf_executor.island(%c0) wraps {read('%b')}"
    assert edges(transformed(graph(*pair), UPDATE)) == [[], [], [0, 1]]
    assert_unchanged(graph(*pair, "tf_executor.ControlTrigger %c0"), UPDATE)


def test_readers_of_a_broken_up_island_wait_for_all_of_it():
    text = graph(
        f"%old, %c0 = tf_executor.island {{ {read('%a', '%0')}\n {assign('%a')}\n tf_executor.yield %0 : !f }}",
        f"tf_executor.island wraps {assign('%b', '%old')}",
    )
    assert edges(transformed(text, BREAK_UP)) == [[], [0], [1], []]


def test_coarsening_stops_at_other_nodes():
    text = graph(
        f"%c0 = tf_executor.island wraps {UNKNOWN}",
        f"%c1 = tf_executor.island(%c0) wraps {assign('%a')}",
        "%c2 = tf_executor.ControlTrigger %c1",
        f"%c3 = tf_executor.island(%c0, %c2) wraps {assign('%b')}",
        fetch="%c3 : !tf_executor.control",
    )
    module = transformed(text, COARSEN)
    assert contents(module) == [["tf.PrintV2", "tf.AssignVariableOp"], ["tf.AssignVariableOp"]]
    assert edges(module) == [[], [0], [0, 1], [2]]


@pytest.mark.parametrize("pipeline", [f"{SPLIT},{UPDATE}", BREAK_UP, f"{BREAK_UP},{COARSEN}"])
def test_random_programs_come_out_as_in_tensorflow(pipeline):
    mlir = pytest.importorskip("tensorflow").mlir.experimental
    steps = f"{TO_GRAPH},{pipeline}"
    nested = ",".join(name if name in (UPDATE, BREAK_UP) else f"func.func({name})" for name in steps.split(","))
    for text in map(random_program, range(40)):
        assert_becomes(text, steps, mlir.run_pass_pipeline(text, nested))


def test_coarsening_keeps_each_chain_together():
    chains = [("%u", "Sin", "%x"), ("%v", "Cos", "%x"), ("%w", "Abs", "%u"), ("%z", "Neg", "%v")]
    islands = [f'{new}, {new}_done = tf_executor.island wraps "tf.{op}"({old}) : (!f) -> !f' for new, op, old in chains]
    text = graph(*islands, fetch="%w_done, %z_done : !tf_executor.control, !tf_executor.control")
    assert contents(transformed(text, COARSEN)) == [["tf.Sin", "tf.Abs", "tf.Cos", "tf.Neg"]]
