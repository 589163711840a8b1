"""The stepper in real JupyterLab and as a saved page, and the extension."""

import gzip
import json
import re

import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browser.driving import run_cell
from tests.browser.stepping import SETUP, click_op, go_to, open_saved, painted, search
from tests.debug import planted
from tests.small_programs import STEP, chain, step_trace, wide_program
from workbench.passes import FunctionPass
from workbench.widgets import assets
from workbench.widgets.saving import MOST_GRAPHS, saved_answers
from workbench.widgets.session import Session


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
    expect(page.locator(".wb-line.wb-selected")).to_contain_text("hlo.subtract")
    go_to(page, "tf-replicate-to-island")
    expect(page.locator(".wb-whereabouts")).to_contain_text(re.compile("tf.Sub is inside.*tf._TPUCompileMlir"))
    page.get_by_role("button", name="Go into the device program").click()
    painted(page, "embedded-module")
    expect(page.locator(".wb-line.wb-selected")).to_contain_text("tf.Sub")

    go_to(page, "tf-tpu-cluster-formation")
    page.get_by_role("tab", name="Graph").click()
    expect(page.locator(".node.wb-selected.wb-device")).to_contain_text("Sub")
    page.get_by_role("tab", name="IR").click()
    page.keyboard.press("Escape")
    go_to(page, "tf-tpu-rewrite")
    search(page, "TPUCompileMlir")
    expect(page.locator(".wb-inspector strong")).to_have_text("tf._TPUCompileMlir")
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
    expect(page.locator(".wb-inspector .wb-heat-map")).to_have_count(2)
    go_to(page, "tf-tpu-rewrite")
    page.locator(".wb-primary").click()
    expect(page.locator(".wb-report")).to_contain_text(re.compile("Ran tf-tpu-rewrite on 2 "))
    page.get_by_role("tab", name="Devices").click()
    expect(page.locator(".wb-lane.wb-device")).to_have_count(2)

    go_to(page, "tf-resource-op-lifting")
    page.get_by_role("button", name="Step in").click()
    expect(page.locator('.wb-stage.wb-inner[aria-selected="true"]')).to_be_visible()
    page.get_by_role("button", name="Step out").click()
    painted(page, "tf-resource-op-lifting")
    expect(page.locator(".wb-stage.wb-inner")).to_have_count(0)

    page.evaluate("window.jupyterapp.commands.execute('docmanager:save').then(() => null)")
    assert 5_000 < notebook.stat().st_size < 300_000


def test_check_opens_on_the_bug_and_switching_the_pass_off_mends_it_in_every_view(lab, page):
    buggy = "stepper = trace.insert(planted.SwapOperands, before='tf-tpu-rewrite').widget()\n"
    lab.open_notebook(page, SETUP + buggy + "display(stepper, stepper)")
    run_cell(page, 0)
    first, second = page.locator(".wb-stepper").first, page.locator(".wb-stepper").nth(1)
    first.get_by_role("button", name="Check", exact=True).click()
    expect(first.get_by_role("button", name="Compile")).to_be_disabled()
    painted(first, "swap-operands")
    expect(first.locator(".wb-inspector strong")).to_have_text("tf.Sub")
    expect(first.locator('[data-title="Compared"]')).to_contain_text("It differs from tf.Sub in ")
    expect(first.locator(".wb-stage:has(.wb-differs)", has_text="swap-operands")).to_be_in_viewport(ratio=1)
    expect(second.locator(".wb-line.wb-changed")).to_have_count(1)

    first.get_by_role("button", name="Switch off").dblclick()
    for view in first, second:
        expect(view.get_by_role("button", name="Switch on")).to_be_enabled()
        expect(view.locator(".wb-line.wb-changed")).to_have_count(0)
        painted(view, "swap-operands")
    first.get_by_role("button", name="Check", exact=True).click()
    expect(first.locator(".wb-report")).to_contain_text("ok: ")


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

    (lab.folder / 'a "step".mlir').write_text(chain(1).replace("%y", "%weights"))
    (lab.folder / 'z "step".mlir.gz').write_bytes(gzip.compress(STEP.encode()))
    page.evaluate(
        "window.jupyterapp.shell.expandLeft(); window.jupyterapp.commands.execute('filebrowser:refresh'); null"
    )
    item = page.locator(".jp-DirListing-item", has_text='a "step".mlir')
    item.dblclick()
    expect(page.locator(".jp-FileEditor .cm-line span", has_text=re.compile(r"^%weights$")).first).to_be_visible()
    item.click()
    compressed = page.locator(".jp-DirListing-item", has_text='z "step".mlir.gz')
    compressed.click(modifiers=["Control"])
    compressed.click(button="right")
    page.get_by_text("Open in Workbench").click()
    expect(page.locator(".cm-line", has_text="wb.load")).to_contain_text(".mlir.gz")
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


def test_keys_go_through_the_views_and_reach_each(page, tmp_path):
    step_trace().save_html(tmp_path / "trace.html")
    page.goto((tmp_path / "trace.html").as_uri())
    click_op(page, '"tf.Sub"')
    for key, view in [("3", ".wb-graph"), ("4", ".wb-devices"), ("1", ".wb-code")]:
        page.keyboard.press(key)
        expect(page.locator(view)).to_be_focused()


def test_the_keyboard_stays_when_what_had_the_focus_goes(lab, page):
    page.set_viewport_size({"width": 1000, "height": 900})
    lab.open_notebook(page, SETUP + "trace")
    run_cell(page, 0)
    page.locator(".wb-primary").click()
    expect(page.locator(".wb-report")).to_contain_text("Ran ")
    for part, key in [
        (".wb-inspector button[title^=Clear]", "Enter"),
        (".wb-report button[title=Dismiss]", "Enter"),
        (".wb-controls button", "2"),
        (".wb-search input", "Escape"),
        (".wb-rail input", "Escape"),
        (".wb-stages", "r"),
        (".wb-inspector", "i"),
    ]:
        click_op(page, '"tf.Sub"')
        page.locator(part).first.press(key)
        expect(page.locator(".wb-code")).to_be_focused()


ODD_LINES = """
func.func @main(%arg0: tensor<f32>, %arg1: tensor<f32>) -> tensor<f32> {
  %huge = arith.constant 9007199254740993 : index
  %dead = "tf.Neg"(%arg0) : (tensor<f32>) -> tensor<f32>
  %0 = "tf.Mul"(%arg0, %arg0) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %1 = "tf.Mul"(%0, %arg1) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %2 = "tf.Mul"(%0, %arg1) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %3:2 = "a.b"(%2, %huge) {note = "%0 %arg1", raw = #a.b<\x01 %1,\n more>} : (tensor<f32>, index) -> (tensor<f32>, i1)
  cf.br ^next(%3#0 : tensor<f32>)
^next(%4: tensor<f32>):
  return %4 : tensor<f32>
}
"""


@pytest.mark.parametrize(
    "traced",
    [
        lambda: wb.trace(wb.parse(wide_program(16))),
        lambda: wb.trace(wb.parse(ODD_LINES), "cse"),
        lambda: step_trace().insert(planted.UseBeforeDefinition, after="inline"),
    ],
    ids=["wide", "odd", "failing"],
)
def test_a_saved_page_has_the_rows_that_the_kernel_gives(page, traced):
    trace = traced()
    saved, session = saved_answers(trace), Session(trace)
    op = trace.first.ops("tf.Mul", "tf.Sub")[0].id
    questions = [
        {"stage": number, "layout": layout, "query": query, "op": op}
        for number, stage in enumerate(session.stages)
        for layout, query in [("ir", "MUL"), ("unified", "layer_1/"), ("split", "%arg16")][: 1 if stage.is_idle else 3]
    ]
    page.add_script_tag(content=assets.script())
    ask = """async ([saved, questions]) => {
        const model = new (await load("saved_model.js")).SavedModel(saved), answers = [];
        for (const asked of questions) {
            const { total, page_size: size, changes } = await model.document(asked), lines = [];
            for (let page = 0; page * size < total; page++) {
                for (const [n, row] of (await model.rows({ ...asked, page })).entries()) {
                    for (const [column, line] of row.entries()) {
                        const excerpt = line && await model.excerpt({ ...asked, query: "", row: page * size + n, column });
                        lines.push(line && [excerpt[1], line.op, line.number, line.mark, line.edits]);
                    }
                }
            }
            answers.push([lines, changes, await model.search(asked), await model.locate(asked)]);
        }
        return JSON.stringify(answers);
    }"""
    answers = json.loads(page.evaluate(ask, json.loads(json.dumps([saved, questions]))))
    for question, answer in zip(questions, answers, strict=True):
        document = session.laid_out(session.stage(question["stage"]), question["layout"])
        lines = [
            line and [document.excerpt(row, column)[1], *map(line.get, ("op", "number", "mark", "edits"))]
            for row in range(len(document))
            for column, line in enumerate(document.row(row))
        ]
        expected = [lines, document.changes, document.search(question["query"]), document.locate(op)]
        assert answer == json.loads(json.dumps(expected)), question


def test_what_is_cut_short_is_counted_and_opens(page, tmp_path):
    open_saved(page, wb.trace(wb.parse(wide_program(70))), tmp_path)
    go_to(page, "tf-tpu-sharding-identification")
    changed = page.locator(".wb-line.wb-changed", has_text="cluster_func")
    expect(changed.locator(".wb-edited").first).to_contain_text("input_sharding_configuration")
    search(page, "input_sharding_configuration")
    expect(changed.locator(".wb-found.wb-edited")).to_be_in_viewport()
    expect(changed.locator(".wb-edited", has_text="output_sharding_configuration")).to_be_attached()

    operands = page.locator('[data-title="Operands"]')
    expect(operands.locator("tr")).to_have_count(20)
    operands.get_by_role("button", name="51 more").click()
    expect(operands.locator("tr")).to_have_count(71)

    page.keyboard.press("Escape")
    page.get_by_role("tab", name="IR").click()
    signature = page.locator(".wb-line", has_text="func.func @main")
    expect(signature).not_to_contain_text("%arg55")
    search(page, "%arg55")
    expect(signature.locator(".wb-found")).to_be_in_viewport()
    expect(signature).not_to_contain_text("%arg20")
    signature.locator(".wb-cut").first.dispatch_event("click")
    expect(signature).to_contain_text("%arg20")

    page.get_by_role("tab", name="Graph").click()
    search(page, "layer_3/scale")
    expect(page.locator(".wb-inspector > header")).to_contain_text("layer_3/scale")


def test_a_long_timeline_counts_the_spans_that_it_has_not_drawn(page):
    session = Session(wb.trace(wb.parse(chain(200)), []))
    session.run(0)
    events = len(session.runs[session.stage(0)].result.timeline)
    page.add_script_tag(content=assets.script())
    draw = "async (sections) => document.body.append(...(await load('sections.js')).drawSections(sections))"
    page.evaluate(draw, json.loads(json.dumps(session.devices(0)[:1])))
    page.get_by_role("button", name=f"{events - 150} shorter").click()
    expect(page.locator(".wb-bar")).to_have_count(events)


def test_a_saved_page_draws_the_chosen_function_or_says_that_it_lacks_it(page, tmp_path):
    count = MOST_GRAPHS + 1
    text = "".join(f'func.func @f{n}() {{ "a.op{n}"() : () -> ()\nreturn }}\n' for n in range(count))
    open_saved(page, wb.trace(wb.parse(text), []), tmp_path)
    page.get_by_role("tab", name="Graph").click()
    for number, shown in (6, "op6"), (count - 1, "and not this one"), (0, "op0"):
        page.get_by_label("Function").select_option(label=f"@f{number}")
        expect(page.locator(".wb-graph")).to_contain_text(shown)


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
