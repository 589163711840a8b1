"""Over every stage of several programs: what the stepper shows is so, and what it leaves out is counted."""

import base64
import gzip
import json
import random
import re
from collections import Counter
from functools import cache

import pytest

import workbench as wb
from tests.debug import planted
from tests.small_programs import step_trace, wide_program
from workbench import examples
from workbench.debug.explain import side_of
from workbench.stages import Stage
from workbench.stages.index import Index, defined_by
from workbench.widgets import graph_plan
from workbench.widgets.alignment import Mark
from workbench.widgets.eliding import STRING, with_cuts
from workbench.widgets.graph import Drawing
from workbench.widgets.graph_plan import GraphPlan, shown_op
from workbench.widgets.saving import saved_answers
from workbench.widgets.session import Session

EXAMPLES = ["data_parallel_sgd", "branches", "outside_compilation", "spmd_split", "while_loop"]


@cache
def trace_of(name):
    makers = {
        "step": step_trace,
        "wide": lambda: wb.trace(wb.parse(wide_program())),
        "failing": lambda: step_trace().insert(planted.UseBeforeDefinition, after="inline"),
        "dump": lambda: wb.load(examples.dump_directory()),
    }
    trace = makers[name]() if name in makers else wb.trace(examples.load(name))
    _ = trace.programs
    return trace


@pytest.fixture(params=[*EXAMPLES, "step", "wide", "failing", "dump"])
def session(request):
    return Session(trace_of(request.param))


def acting_stages(session):
    return [stage for stage in session.stages if not stage.is_idle]


def mlir_stages(session):
    return [stage for stage in acting_stages(session) if isinstance(stage, Stage)]


# The graph


def values_taken(op):
    """What `op` and the ops inside it use."""
    return {value.id for user in (op, *op.walk()) for value in user.operands}


def plans(stage):
    """Each function as it first opens, and around some of its ops, with some of its boxes toggled."""
    index, draw = Index(stage.record), random.Random(stage.name)
    for function in (op for op in stage.record.children if op.name == "func.func" and op.regions[0]):
        ops = list(function.walk())
        boxes = [op.id for op in ops if op.regions]
        yield GraphPlan(index, stage.diff, function)
        for focus in draw.sample(ops, min(2, len(ops))):
            yield GraphPlan(index, stage.diff, function, focus)
        yield GraphPlan(index, stage.diff, function, None, draw.sample(boxes, len(boxes) // 2))


def edges_of(plan, dot):
    """Read from the drawing: for each edge, the values that its tail stands for, and the op at its head."""
    index = plan.index
    for tail, head, look in re.findall(r"^\s*(\w+) -> (\w+) \[(.*)\]$", dot, re.M):
        if "style=invis" in look:
            continue
        (tail_kind, source), (head_kind, target) = ((k, int(n)) for k, n in (end.split("_") for end in (tail, head)))
        source = int(border[1]) if (border := re.search(r"ltail=cluster_(\d+)", look)) else source
        definer = None if tail_kind == "v" else graph_plan.holder_of(index.ops[source], index)
        user = index.definitions[target] if head_kind == "v" else index.ops[target]
        yield {value.id for value in definer.results} if definer else {source}, graph_plan.holder_of(user, index)


@pytest.mark.parametrize("most_nodes", [12, graph_plan.MOST_NODES])
def test_each_edge_is_a_use_and_each_input_is_drawn_or_counted(session, most_nodes, monkeypatch):
    monkeypatch.setattr(graph_plan, "MOST_NODES", most_nodes)
    for stage in mlir_stages(session):
        for plan in plans(stage):
            dot, arriving = Drawing(plan, stage).dot, {}
            for values, user in edges_of(plan, dot):
                is_open = shown_op(user).id in plan.open
                used = {v.id for v in (*user.operands, *shown_op(user).operands)} if is_open else values_taken(user)
                assert values & used, (stage, user)
                arriving.setdefault(user.id, set()).update(values & used)
            nodes = dict(re.findall(r'^\s*op_(\d+) \[label=("(?:[^"\\]|\\.)*"|\w+)', dot, re.M))
            assert {int(end) for end in re.findall(r"\bop_(\d+)", dot)} == set(map(int, nodes))
            for op_id, label in nodes.items():
                op = graph_plan.holder_of(plan.index.ops[int(op_id)], plan.index)
                inputs = values_taken(op) - {value.id for one in (op, *op.walk()) for value in defined_by(one)}
                counted = int(found[1]) if (found := re.search(r"\+(\d+) input", label)) else 0
                drawn = {value.id for value, user in plan.uses if user is op}
                assert drawn <= arriving.get(op.id, set()) and len(drawn) + counted == len(inputs), (stage, op)
            if plan.focus:
                assert f"id=op{shown_op(plan.focus).id} " in dot or f"id=op{shown_op(plan.focus).id}]" in dot


def test_an_op_deep_in_a_big_function_has_its_inputs_from_the_enclosing_block(monkeypatch):
    monkeypatch.setattr(graph_plan, "MOST_NODES", 30)
    stage = trace_of("wide")["tf-resource-op-lifting"]
    index = Index(stage.record)
    for product in stage.record.walk("tf.Mul"):
        plan = GraphPlan(index, stage.diff, stage.record.children[0], product)
        assert plan.centre is product
        assert {value for value, user in plan.uses if user is product} == set(product.operands)


# The diff


def lines_of(document):
    return [
        (row, column, line) for row in range(len(document)) for column, line in enumerate(document.row(row)) if line
    ]


@pytest.mark.parametrize("layout", ["unified", "split"])
def test_the_rails_counts_are_the_diffs_marks(session, layout):
    while session.advance():
        pass
    for entry in session.outline()["stages"]:
        marks = Counter(line["mark"] for *_, line in lines_of(session.laid_out(session.stage(entry["index"]), layout)))
        for mark in "added", "removed", "changed", "moved":
            assert (entry["counts"] or {}).get(mark, 0) == marks[mark], (entry["name"], mark)


def test_the_marks_agree_with_the_stages_diff(session):
    for stage in mlir_stages(session):
        if alignment := session.alignment(stage):
            listing, (_, rows, _, marks), diff = session.listing(stage), alignment.pairs, stage.diff
            for row, mark in zip(rows.tolist(), marks.tolist(), strict=True):
                if mark != Mark.HIDDEN and not listing.shown[row].regions:
                    op = listing.op_at(row)
                    assert (mark == Mark.ADDED) == (op in diff.added), (stage, op)
                    assert mark != Mark.SAME or not (op in diff.moved or op in diff.changed), (stage, op)


def meaning(line):
    """A line with ids for its values' names, and without its indentation."""
    return re.sub(rf"({STRING})|%[\w#.$-]+", lambda found: found[1] or f"%{line.values[found[0]]}", line.text.strip())


def without(text, spans):
    return re.sub(r"%[\w#.$-]+|[\s,…]", "", with_cuts(text, spans))


def test_a_row_has_edits_just_where_it_differs_from_what_it_was(session):
    for stage in mlir_stages(session):
        if session.alignment(stage) is None:
            continue
        document = session.laid_out(stage, "split")
        old, new = document.old, document.listing
        former = {key: row for row, key in enumerate(old.keys.tolist())}
        for _, column, line in lines_of(document):
            if column == 1 and line["mark"] != "added":
                was, now = old.line(former[new.keys[line["number"] - 1]]), new.line(line["number"] - 1)
                went, came = document.edits(line["number"] - 1)
                assert line["edits"] == came
                assert bool(went or came) == (meaning(was) != meaning(now)), (stage, was.text, now.text)
                assert without(was.text, went) == without(now.text, came)
                assert line["mark"] in (("changed", "moved") if went or came else ("", "moved")), (stage, now.text)


def test_what_is_cut_from_a_line_is_known_and_can_be_opened_and_found(session):
    for stage in acting_stages(session):
        document = session.laid_out(stage, "unified")
        for row, column, line in lines_of(document):
            listing, at = document.source(row, column)
            whole = listing.text(at)
            assert line["text"] == with_cuts(whole, line["cuts"])
            for start, end in line["cuts"][-1:]:
                offset, piece = document.excerpt(row, column, start)
                assert offset == start and piece and whole.startswith(piece, start)
                hidden = whole[max(start, end - 30) : end]
                assert row in dict(document.search(hidden)) and hidden in document.excerpt(row, column, query=hidden)[1]


# The inspector


def links_in(content):
    if isinstance(content, dict) and "op" in content:
        return [content["op"]]
    cells = [cell for row in content.get("rows", ()) for cell in row] if isinstance(content, dict) else ()
    return [op for cell in cells for op in links_in(cell)]


def test_a_saved_page_inspects_as_the_kernel_does():
    def unpacked(text):
        return json.loads(gzip.decompress(base64.b64decode(text)))

    saved, session = saved_answers(trace_of("branches")), Session(trace_of("branches"))
    sections = unpacked(saved["sections"])
    for number, stage in enumerate(map(unpacked, saved["stages"])):
        for op, answer in list(stage["inspections"].items())[1:]:
            expected = json.loads(json.dumps(session.inspect(number, int(op))["sections"]))
            assert [sections[section] for section in answer["sections"]] == expected, (number, op)


def test_an_op_is_followed_alike_step_by_step_and_in_one_jump():
    stepping, jumping = Session(trace_of("branches")), Session(trace_of("branches"))
    for op in stepping.trace.first.record.walk():
        for number in map(stepping.number_of, acting_stages(stepping)):
            jumping._sighting = None
            assert stepping.follow(op.id, 0, number) == jumping.follow(op.id, 0, number), (op, number)


def test_the_inspector_lists_every_operand_and_every_user():
    session = Session(trace_of("wide"))
    number = session.trace.index("tf-device-cluster-outlining")
    index = Index(session.stage(number).record)
    for op in session.stage(number).record.walk():
        sections = {section["title"]: section["parts"] for section in session.inspect(number, op.id)["sections"]}
        operands, results = (sections.get(title, [{"rows": []}])[0] for title in ("Operands", "Results"))
        assert links_in(operands) == [index.definitions[value.id].id for value in op.operands]
        users = (dict.fromkeys(user.id for user in index.users.get(value.id, ())) for value in op.results)
        assert links_in(results) == [user for of_result in users for user in of_result]


@pytest.mark.parametrize("name", ["branches", "step", "data_parallel_sgd"])
def test_an_op_that_runs_on_the_device_is_never_shown_on_the_host(name):
    trace = trace_of(name)
    sides = {}
    for stage in mlir_stages(Session(trace)):
        index = Index(stage.record)
        for op in stage.record.walk("tf.Tanh", "tf.Exp", "tf.MatMul", "tf.Mul", "tf.Neg"):
            sides[op.id] = sides.get(op.id) or trace.why(op).side
            assert sides[op.id] != "device" or side_of(op, index, stage) == "device", (stage, op)
    assert "device" in sides.values()
