"""The rows of the code view."""

import random
from itertools import islice

import pytest

import workbench as wb
from tests.debug import planted
from tests.small_programs import chain, step_trace
from workbench.ir import Builder, Integer
from workbench.stages import Stage
from workbench.stages.hlo import hlo_stages
from workbench.widgets.documents import PAGE_SIZE, ROWS_ON_SCREEN
from workbench.widgets.eliding import elided
from workbench.widgets.session import Session
from workbench.widgets.views import listing_of
from workbench.xla.hlo.reading import Series, Text

OLD_MARKS = ("was", "left", "removed")


@pytest.fixture(scope="module")
def trace():
    return step_trace()


def rows(trace, layout, stage=None):
    document = Session(trace).laid_out(stage or trace.last, layout)
    return [document.row(row) for row in range(len(document))]


def edited(edit, length=30):
    return wb.trace(wb.parse(chain(length)), []).edit("first", lambda module: edit(list(module.entry().body.ops)))


def assert_listed_as_printed(stage, order=list):
    listing, printed = listing_of(stage), Stage.text(stage).splitlines()
    for row in order(range(len(printed))):
        assert listing.line(row).text == printed[row], stage
    assert len(listing) == len(printed) and listing.all_texts() == printed


def test_a_line_break_in_an_unknown_attribute_ends_no_row():
    listing = listing_of(wb.trace(wb.parse('"a.b"() {x = #a.b<1,\n2>} : () -> ()\n"a.c"() : () -> ()'), []).first)
    assert listing.text(1) == '  "a.b"() {x = #a.b<1, 2>} : () -> ()' and listing.rows_with("a.c") == [2]


def test_an_edit_in_place_keeps_the_names_unless_it_changes_one_that_an_op_suggests():
    trace = wb.trace(wb.parse("%a = arith.constant 1 : i32"), [])
    for name, is_alike in ("note", True), ("value", False):
        edited = trace.edit("first", lambda module, name=name: next(module.walk()).__setitem__(name, Integer(2)))
        assert listing_of(edited.last).is_named_like(listing_of(trace.first)) == is_alike


def test_a_listing_is_the_printed_module(trace):
    for stage in trace.all_stages:
        assert_listed_as_printed(stage)


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize(
    "before", ["", '%c = "a.value"() : () -> i1', f'"a.b"() <{{blob = "{"x" * 5000}"}}> : () -> ()']
)
def test_names_are_the_same_whichever_line_is_read_first(before, order):
    other = chain(300).split("\n", 1)[1].replace("@main", "@other")
    text = chain(700).replace("func.func", f"{before}\n{other}\nfunc.func")
    assert_listed_as_printed(wb.trace(wb.parse(text), []).first, order)


@pytest.mark.parametrize("layout", ["unified", "split"])
def test_a_diff_has_each_line_of_the_new_stage_once_and_in_order(trace, layout):
    for stage in trace.all_stages:
        new = [row[-1] for row in rows(trace, layout, stage)]
        numbers = [line["number"] for line in new if line and line["mark"] not in OLD_MARKS]
        assert numbers == list(range(1, len(str(stage).splitlines()) + 1)), stage


def test_only_the_edit_is_marked_although_values_are_renumbered():
    trace = edited(lambda ops: ops[0].replace_with(ops[0].operands[0]))
    marked = [line for [line] in rows(trace, "unified") if line["mark"]]
    assert [line["mark"] for line in marked] == ["removed", "was", "changed"]
    assert [marked[2]["text"][start:end] for start, end in marked[2]["edits"]] == ["%arg0"]


def replace(op):
    op.replace_with(Builder.before(op).op("tf.Identity", op.operands[:1], op.result_types))


def test_an_op_that_went_stands_with_what_was_made_from_it():
    trace = edited(lambda ops: [replace(op) for op in ops[3:6]])
    marks = [line["mark"] for [line] in rows(trace, "unified") if line["mark"]]
    assert marks == [*["removed", "added"] * 3, "was", "changed"]
    beside = [(left["mark"], right["mark"]) for left, right in rows(trace, "split") if left["mark"]]
    assert beside == [*[("removed", "added")] * 3, ("was", "changed")]


def test_what_came_stands_beside_its_origin_although_more_went():
    trace = edited(lambda ops: (ops[3].replace_with(ops[3].operands[0]), replace(ops[4])))
    first, second = [row for row in rows(trace, "split") if row[0]["mark"] == "removed"]
    assert first[1] is None and "tf.Neg" in second[0]["text"] and "tf.Identity" in second[1]["text"]


@pytest.mark.parametrize("seed", range(25))
def test_each_side_of_a_split_diff_is_its_whole_stage(seed):
    draw = random.Random(seed)

    def edit(ops):
        for op in draw.sample(ops[:-1], 12):
            match draw.randrange(3):
                case 0:
                    op.replace_with(op.operands[0])
                case 1:
                    replace(op)
                case 2:
                    Builder.before(op).op("tf.NoOp", [], [])

    def shuffle(module):
        for op in module.walk("tf.NoOp"):
            op.move_before(draw.choice([other for other in op.block.ops if other is not op]))

    trace = edited(edit).edit("last", shuffle)
    for stage in trace.stages[1:]:
        table = rows(trace, "split", stage)
        for side, shown in (0, stage.previous), (-1, stage):
            assert [row[side]["text"] for row in table if row[side]] == str(shown).splitlines()
        marks = [line["mark"] for row in table for line in row if line]
        counts = [marks.count(mark) for mark in ("added", "removed", "changed", "moved")]
        assert counts == list(stage.diff.counts.values())


@pytest.mark.parametrize("selected", [None, 0, 450])
def test_a_step_brings_every_row_that_will_be_on_screen(selected):
    trace = edited(lambda ops: [replace(op) for op in ops[100::100]], 999)
    selection = None if selected is None else trace.last.record.children[0].children[selected].id
    answer = Session(trace).document(1, "unified", selection)
    focus = answer["selected_row"]
    closed = [range(start, end) for start, end, _ in answer["folds"] if focus not in range(start, end)]
    onward = (row for row in range(focus or 0, answer["total"]) if not any(row in fold for fold in closed))
    assert {str(row // PAGE_SIZE) for row in islice(onward, ROWS_ON_SCREEN)} <= answer["pages"].keys()


def test_long_blobs_and_constants_are_elided():
    text = '"a.b"() {blob = "' + "\\0A" * 900 + '", v = dense<[' + "1, " * 90 + '2]> : tensor<91xi8>, last = "kept"}'
    assert len(elided(text)) < 220 and elided(text).endswith('tensor<91xi8>, last = "kept"}')


def test_what_stands_between_strings_is_never_taken_for_one():
    arguments = ", ".join(f'%arg{number}: tensor<f32> {{name = "x"}}' for number in range(99))
    tail = f' -> ({", ".join(["tensor<f32>"] * 9)}) attributes {{last = "kept"}} {{'
    trace = wb.trace(
        wb.parse(
            f"func.func @main({arguments}){tail} return {', '.join(['%arg0'] * 9)} : {', '.join(['tensor<f32>'] * 9)} }}"
        ),
        [],
    )
    assert elided(listing_of(trace.first).text(1)).endswith(tail)


def test_what_a_failing_pass_left_differs_only_where_it_was_edited():
    trace = wb.trace(wb.parse(chain(9)), [planted.UseBeforeDefinition])
    marked = [line for [line] in rows(trace, "unified", trace.error.broken) if line["mark"]]
    assert [(line["mark"], "tf.Sub" in line["text"]) for line in marked] == [("moved", True), ("left", True)]


def test_an_instruction_that_keeps_its_name_has_changed(trace):
    texts = [
        "ENTRY main {\n a = f32[2] parameter(0)\n b = f32[2] negate(a)\n c = f32[2] abs(b)\n}",
        "ENTRY main {\n a = f32[2] parameter(0)\n c = f32[2] abs(a)\n}",
    ]
    _, new = hlo_stages(["old", "new"], Series([Text(text) for text in texts]), None)
    marked = [line for [line] in rows(trace, "unified", new) if line["mark"]]
    assert [line["mark"] for line in marked] == ["removed", "was", "changed"]
    assert [marked[2]["text"][start:end] for start, end in marked[2]["edits"]] == ["%a"]
    assert Session(trace).alignment(new).counts == {"added": 0, "removed": 1, "changed": 1, "moved": 0}


@pytest.mark.parametrize(
    "spell",
    [
        lambda odd: f"[{', '.join(odd if n == 700 else str(n) for n in range(999))}]",
        lambda odd: f'"{"x" * 3000}{odd}{"y" * 3000}"',
        lambda odd: f"dense<[{', '.join(odd if n == 70 else '1' for n in range(99))}]> : tensor<99xi32>",
    ],
    ids=["list", "string", "constant"],
)
def test_an_edit_in_the_middle_of_a_long_line_is_in_sight(spell):
    def annotated(odd):
        return wb.parse(chain(1).replace("%y) :", f"%y) {{note = {spell(odd)}}} :"))

    def edit(module):
        next(module.walk("tf.Sub"))["note"] = next(annotated("88888").walk("tf.Sub"))["note"]

    was, now = [
        line for [line] in rows(wb.trace(annotated("77777"), []).edit("first", edit), "unified") if line["mark"]
    ]
    assert "77777" in was["text"] and "88888" in now["text"] and len(now["text"]) < 400
