"""The stepper in real JupyterLab and as a saved page, and the extension."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browser.driving import PATIENCE_MS, run_cell
from tests.small_programs import STEP, chain, step_trace
from workbench.passes import FunctionPass
from workbench.widgets import assets
from workbench.widgets.saving import saved_answers
from workbench.widgets.session import Session

expect.set_options(timeout=PATIENCE_MS)

SETUP = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.debug import planted
from tests.small_programs import step_trace
trace = step_trace()
"""


def go_to(page, name):
    page.locator(".wb-stage", has=page.get_by_text(name, exact=True)).first.click()
    painted(page, name)


def painted(page, name):
    expect(page.locator(".wb-title strong")).to_have_text(name)
    expect(page.locator(".wb-pane")).to_have_attribute("aria-busy", "false")


def click_op(page, name):
    page.locator(".wb-line:not(.wb-was) .wb-op", has_text=name).first.click()
    expect(page.locator(".wb-inspector strong")).to_have_text(name.strip('"'))


def step_select_follow_and_read(page):
    """What must work with and without a kernel."""
    expect(page.locator(".wb-stage", has_text="export-hlo")).to_be_attached()
    go_to(page, "tf-tpu-cluster-formation")
    expect(page.locator(".wb-line.wb-added", has_text="tf_device.replicate")).to_be_visible()
    click_op(page, '"tf.Sub"')
    expect(page.locator(".wb-inspector")).to_contain_text("model.py:7")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".wb-title strong")).not_to_have_text("tf-tpu-cluster-formation")
    go_to(page, "xla-legalize-tf")
    expect(page.locator(".wb-line.wb-selected")).to_contain_text("stablehlo.subtract")
    go_to(page, "export-hlo")
    expect(page.locator(".wb-line.wb-selected")).to_contain_text("subtract(")

    go_to(page, "tf-tpu-cluster-formation")
    page.get_by_role("tab", name="Graph").click()
    expect(page.locator(".node.wb-selected.wb-device")).to_contain_text("Sub")
    page.get_by_role("tab", name="IR").click()
    page.keyboard.press("Escape")
    go_to(page, "tf-tpu-rewrite")
    page.get_by_label("Search the IR").fill("TPUCompileMlir")
    page.keyboard.press("Enter")
    click_op(page, '"tf._TPUCompileMlir"')
    expect(page.locator('[data-title="metadata, decoded"] tr', has_text="num_replicas")).to_contain_text("2")


def test_the_stepper(lab, page):
    cells = [
        SETUP + "stepper = trace.widget()\nstepper",
        "stepper.current_stage.name, stepper.selected_op.name, stepper.view",
        "stepper.selection = trace.first.ops('tf.Sub')[0]\nstepper.stage = 'inline'",
    ]
    notebook = lab.open_notebook(page, *cells)
    run_cell(page, 0)
    step_select_follow_and_read(page)
    assert run_cell(page, 1) == "('tf-tpu-rewrite', 'tf._TPUCompileMlir', 'ir')"
    run_cell(page, 2)
    painted(page, "inline")
    expect(page.locator(".wb-inspector strong")).to_have_text("tf.Sub")

    page.get_by_role("button", name="Run", exact=False).and_(page.locator(".wb-primary")).click()
    expect(page.locator(".wb-report")).to_contain_text("Ran inline on host")
    expect(page.locator(".wb-inspector .wb-heat-map")).to_be_attached()
    go_to(page, "tf-tpu-rewrite")
    page.locator(".wb-primary").click()
    expect(page.locator(".wb-report")).to_contain_text(re.compile("Ran tf-tpu-rewrite on 2 "))
    page.get_by_role("tab", name="Devices").click()
    expect(page.locator(".wb-lane.wb-device")).to_have_count(2)

    go_to(page, "tf-resource-op-lifting")
    page.get_by_role("button", name="Step in").click()
    expect(page.locator('.wb-stage.wb-inner[aria-selected="true"]')).to_be_visible()

    page.evaluate("window.jupyterapp.commands.execute('docmanager:save').then(() => null)")
    assert 5_000 < notebook.stat().st_size < 300_000


def test_check_opens_on_the_bug_and_switching_the_pass_off_mends_it(lab, page):
    lab.open_notebook(page, SETUP + "trace.insert(planted.SwapOperands, after='inline')")
    run_cell(page, 0)
    page.get_by_role("button", name="Check", exact=True).click()
    painted(page, "swap-operands")
    expect(page.locator(".wb-inspector strong")).to_have_text("tf.Sub")
    expect(page.locator(".wb-stage:has(.wb-differs)")).to_contain_text("swap-operands")
    page.get_by_role("button", name="Switch off").click()
    expect(page.get_by_role("button", name="Switch on")).to_be_visible()
    page.get_by_role("button", name="Check", exact=True).click()
    expect(page.locator(".wb-report")).to_contain_text("ok: ")


def test_the_selection_outlives_the_stage_in_which_it_was_made(lab, page):
    lab.open_notebook(page, SETUP + "trace")
    run_cell(page, 0)
    go_to(page, "xla-legalize-tf")
    click_op(page, "stablehlo.subtract")
    go_to(page, "inline")
    page.get_by_role("button", name="Switch off").click()
    expect(page.get_by_role("button", name="Switch on")).to_be_visible()
    go_to(page, "input")
    expect(page.locator(".wb-line.wb-selected")).to_contain_text("tf.Sub")


def test_a_held_key_asks_only_for_the_last_stage(lab, page):
    spy = "asked = []\nstepper.on_msg(lambda widget, message, buffers: asked.append(message['question']))\nstepper"
    lab.open_notebook(page, SETUP + "stepper = trace.widget('last')\n" + spy, "asked.count('document')")
    run_cell(page, 0)
    page.wait_for_selector(".wb-stepper[data-painted]")
    page.evaluate("for (let n = 0; n < 99; n++) document.querySelector('[title^=Previous]').click()")
    painted(page, "input")
    expect(page.locator(".wb-inspector strong")).to_have_text("input")
    assert int(run_cell(page, 1)) <= 7 < page.locator(".wb-stage").count() / 3


def test_the_history_of_an_op_in_a_big_module_follows_by_itself(lab, page):
    big = "import workbench as wb\nfrom tests.small_programs import chain\ntrace = wb.trace(wb.parse(chain(2500)))\n"
    lab.open_notebook(
        page, SETUP + big + "stepper = trace.widget()\nstepper.selection = trace.first.ops('tf.Sub')[0]\nstepper"
    )
    run_cell(page, 0)
    expect(page.locator(".wb-line.wb-selected")).to_contain_text("tf.Sub")
    expect(page.locator('[data-title="History"]')).to_contain_text("moved tf.Sub")


def test_the_extension(lab, page):
    lab.open_notebook(page, "%load_ext workbench", "%%mlir --pipeline cse\n// remark\n" + chain(1))
    run_cell(page, 0)
    assert "tf.Sub" in run_cell(page, 1)
    # Python would not take these for one token each.
    expect(page.locator(".cm-line span", has_text=re.compile(r"^// remark$"))).to_be_visible()

    (lab.folder / 'a "step".mlir').write_text(STEP)
    page.evaluate(
        "window.jupyterapp.shell.expandLeft(); window.jupyterapp.commands.execute('filebrowser:refresh'); null"
    )
    item = page.locator(".jp-DirListing-item", has_text='a "step".mlir')
    item.dblclick()
    expect(page.locator(".jp-FileEditor .cm-line span", has_text=re.compile(r"^%weights$")).first).to_be_visible()
    item.click(button="right")
    page.get_by_text("Open in Workbench").click()
    expect(page.locator(".wb-stage", has_text="tf-tpu-rewrite")).to_be_attached()


def test_the_saved_page(page, tmp_path):
    step_trace().save_html(tmp_path / "trace.html")
    page.goto((tmp_path / "trace.html").as_uri())
    step_select_follow_and_read(page)
    assert page.errors == []


@pytest.mark.parametrize("view", ["Diff", "Graph", "Devices"])
def test_a_modules_text_stays_text(page, tmp_path, view):
    markup = "</script><img src=x><b>&amp;\\\\N"
    text = chain(2).replace("@main", f'@"{markup}"').replace("(%0) :", f'(%0) {{device = "{markup}"}} :')
    wb.trace(wb.parse(text), "cse").save_html(tmp_path / "trace.html")
    page.goto((tmp_path / "trace.html").as_uri())
    page.get_by_role("tab", name=view).click()
    expect(page.locator(".wb-pane")).to_contain_text("</script><img src=x><b>&amp;\\")
    assert page.locator("img, b").count() == 0


def test_a_failed_trace_opens_on_the_failing_op(page, tmp_path):
    from tests.debug import planted

    wb.trace(wb.parse(chain(400)), ["cse", planted.UseBeforeDefinition]).save_html(tmp_path / "trace.html")
    page.goto((tmp_path / "trace.html").as_uri())
    expect(page.locator(".wb-report")).to_contain_text("uses operand #0")
    expect(page.locator(".wb-line.wb-selected").last).to_contain_text("tf.Sub")
    assert page.locator(".wb-row").count() < 100


def test_search_scrolls_to_a_match_far_to_the_right(page, tmp_path):
    notes = ", ".join(f"a{number} = {number}" for number in range(40))
    text = chain(2).replace("(%0) :", f'(%0) {{{notes}, z = "needle"}} :')
    wb.trace(wb.parse(text), []).save_html(tmp_path / "trace.html")
    page.goto((tmp_path / "trace.html").as_uri())
    page.get_by_role("button", name="Brief").click()
    page.get_by_label("Search the IR").fill("needle")
    page.keyboard.press("Enter")
    expect(page.locator(".wb-found")).to_be_in_viewport(ratio=1)


def test_an_edit_among_many_attributes_is_in_sight(page, tmp_path):
    class Annotate(FunctionPass):
        def run(self, function):
            next(function.walk("tf.Sub"))["m"] = "needle"

    notes = ", ".join(f"{letter}{number} = [{number}, {{x = 1, y = 2}}]" for letter in "az" for number in range(8))
    text = chain(2).replace("(%1, %y) :", f"(%1, %y) {{{notes}}} :")
    wb.trace(wb.parse(text), [Annotate]).save_html(tmp_path / "trace.html")
    page.goto((tmp_path / "trace.html").as_uri())
    go_to(page, "annotate")
    expect(page.locator(".wb-line.wb-changed")).to_contain_text('{…, m = "needle", …}')
    page.get_by_role("button", name="Brief").click()
    edit = page.locator(".wb-edited", has_text="needle")
    expect(edit).not_to_be_in_viewport()
    page.keyboard.press("n")
    expect(edit).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize(
    ("text", "edited", "brief"),
    [
        ("op {first = 1, second = [1, 2], third = 3}", "2]", "op {…, second = [1, 2], …}"),
        ("op {first = 1, second = array<i32: 1, 2>}", "first = 1,", "op {first = 1, …}"),
        ("op {first = 1, second = 2} : i32", "i32", "op {…} : i32"),
        ('op {device = "/job:a/device:CPU:0", n = 2}', "n = 2", "op {… on CPU:0, n = 2}"),
        ('op {device = "/job:a/device:CPU:0", n = 2}', "op", "op {… on CPU:0}"),
        ("f32[8,8,8]{2,1,0:T(8,128)}", ":T(8,128)", "f32[8,8,8]{2,1,0:T(8,128)}"),
    ],
)
def test_brief_keeps_what_was_edited(page, text, edited, brief):
    page.add_script_tag(content=assets.script())
    line = {"text": text, "edits": [[text.index(edited), text.index(edited) + len(edited)]]}
    draw = """async (line) => {
        const parts = (await load("highlight.js")).highlight(line, { isBrief: true });
        return parts.map((part) => part.textContent ?? part).join("");
    }"""
    assert page.evaluate(draw, line) == brief


@pytest.mark.parametrize("width", [900, 1500])
def test_the_inspector_is_readable_and_makes_room(page, tmp_path, width):
    step_trace().save_html(tmp_path / "trace.html")
    page.set_viewport_size({"width": width, "height": 700})
    page.goto((tmp_path / "trace.html").as_uri())
    click_op(page, '"tf.ReadVariableOp"')
    assert page.locator('[data-title="Operands"] .wb-link').bounding_box()["height"] < 40
    before = page.locator(".wb-code").bounding_box()
    page.keyboard.press("i")
    expect(page.locator(".wb-inspector")).to_be_hidden()
    after = page.locator(".wb-code").bounding_box()
    assert after["width"] * after["height"] > 1.3 * before["width"] * before["height"]
    page.keyboard.press("f")
    expect(page.locator(".wb-stepper:fullscreen")).to_be_visible()


def test_keys_go_through_the_views_and_reach_each(page, tmp_path):
    step_trace().save_html(tmp_path / "trace.html")
    page.goto((tmp_path / "trace.html").as_uri())
    click_op(page, '"tf.Sub"')
    for key, view in [("3", ".wb-graph"), ("4", ".wb-devices"), ("1", ".wb-code")]:
        page.keyboard.press(key)
        expect(page.locator(view)).to_be_focused()


@pytest.mark.parametrize(
    ("part", "key"),
    [
        (".wb-inspector", "i"),
        (".wb-inspector", "Escape"),
        (".wb-inspector button[title^=Clear]", "Enter"),
        (".wb-report button[title=Dismiss]", "Enter"),
        (".wb-controls button", "2"),
    ],
)
def test_the_keyboard_stays_when_what_had_the_focus_goes(lab, page, part, key):
    page.set_viewport_size({"width": 1000, "height": 900})
    lab.open_notebook(page, SETUP + "trace")
    run_cell(page, 0)
    page.locator(".wb-primary").click()
    expect(page.locator(".wb-report")).to_contain_text("Ran ")
    click_op(page, '"tf.Sub"')
    page.locator(part).first.press(key)
    expect(page.locator(".wb-code")).to_be_focused()


def test_a_saved_page_has_the_rows_that_the_kernel_gives(page):
    trace = step_trace()
    saved, session = saved_answers(trace), Session(trace)
    questions = [
        {"stage": number, "layout": layout, "page": 1, "query": "SUB", "op": trace.first.ops("tf.Sub")[0].id}
        for number in range(len(session.stages))
        for layout in ("ir", "unified", "split")
    ]
    page.add_script_tag(content=assets.script())
    ask = """async ([saved, questions]) => {
        const model = new (await load("saved_model.js")).SavedModel(saved), answers = [];
        for (const asked of questions) answers.push([await model.rows(asked), await model.search(asked), await model.locate(asked)]);
        return JSON.stringify(answers);
    }"""
    answers = json.loads(page.evaluate(ask, json.loads(json.dumps([saved, questions]))))
    for question, answer in zip(questions, answers, strict=True):
        document = session.laid_out(session.stage(question["stage"]), question["layout"])
        expected = [document.page(1), document.search("SUB"), document.locate(question["op"])]
        assert answer == json.loads(json.dumps(expected)), question


def test_an_op_chosen_while_a_view_loads_is_selected_in_it(page, tmp_path):
    wb.trace(wb.parse(chain(2)), []).save_html(tmp_path / "trace.html")
    page.goto((tmp_path / "trace.html").as_uri())
    expect(page.locator(".wb-op", has_text="tf.Sub")).to_be_visible()
    # Rows are made anew at each paint, so the op must be found in the same task that clicks it.
    page.evaluate(
        """() => {
            document.querySelector('[title="Key 3"]').click();
            [...document.querySelectorAll(".wb-op")].find((op) => op.textContent.includes("tf.Sub")).click();
        }"""
    )
    expect(page.locator(".node.wb-selected")).to_contain_text("Sub")
    expect(page.locator(".wb-report")).to_be_hidden()
