"""The stepper when the kernel goes, the notebook is reopened, the machine is slow or the screen is small."""

from playwright.sync_api import expect

import workbench as wb
from tests.browser.driving import in_notebook, run_cell
from tests.browser.stepping import SETUP, click_op, go_to, painted
from tests.small_programs import chain

# The check takes for ever, and the first interrupt is lost, as one that arrives in a finalizer is.
ENDLESS_CHECK = """
import contextlib, time
import workbench.debug.check
from workbench.progress import progress

def endless_check(*arguments, **options):
    for _ in progress(range(10**6), "waiting"):
        with contextlib.suppress(KeyboardInterrupt):
            time.sleep(0.2)

workbench.debug.check.check = endless_check
"""


def start_endless_check(page):
    page.get_by_role("button", name="Check", exact=True).click()
    expect(page.locator(".wb-report")).to_contain_text("waiting: ")


def test_an_interrupt_ends_an_action_and_a_restart_ends_the_stepper(lab, page):
    lab.open_notebook(page, SETUP + ENDLESS_CHECK + "trace")
    run_cell(page, 0)
    start_endless_check(page)
    in_notebook(page, "panel.sessionContext.session.kernel.interrupt()")
    expect(page.locator(".wb-report")).to_contain_text("Interrupted.")

    start_endless_check(page)
    in_notebook(page, "panel.sessionContext.restartKernel()")
    expect(page.locator(".wb-report")).to_contain_text("Run the cell again")
    expect(page.locator(".wb-primary")).to_be_disabled()
    go_to(page, "tf-tpu-rewrite")
    expect(page.locator(".wb-pane")).to_contain_text("Run the cell again")


def test_a_reopened_notebook_has_the_stepper_while_its_kernel_lives_and_then_the_table(lab, page):
    notebook = lab.open_notebook(page, SETUP + "trace")
    run_cell(page, 0)
    go_to(page, "inline")
    in_notebook(page, "panel.context.save()")
    lab.reopen_notebook(page, notebook.name)
    painted(page, "inline")
    go_to(page, "tf-tpu-rewrite")

    in_notebook(page, "panel.sessionContext.shutdown()")
    expect(page.locator(".wb-report")).to_contain_text("Run the cell again")
    lab.reopen_notebook(page, notebook.name)
    expect(page.locator(".jp-OutputArea-output table")).to_contain_text("tf-tpu-rewrite")
    assert "model not found" not in page.locator(".jp-OutputArea").inner_text()


def test_a_script_that_loads_slowly_still_gives_a_live_stepper(lab, page):
    slow = """
from workbench.widgets import stepper as module
module._Screen._esm = "await new Promise((resolve) => setTimeout(resolve, 2500));" + module._Screen._esm
stepper = trace.widget()
stepper"""
    lab.open_notebook(page, SETUP + slow, "stepper.stage = 'inline'")
    run_cell(page, 0)
    painted(page, "input")
    run_cell(page, 1)
    painted(page, "inline")
    expect(page.locator(".wb-line").first).to_be_visible()
    page.errors[:] = [error for error in page.errors if "Failed to initialize model" not in error]


CUT_OFF = """(stepper) => [...stepper.querySelectorAll(":is(.wb-top, .wb-bar-row) :is(button, select, input)")]
    .filter((control) => control.checkVisibility())
    .filter((control) => {
        const [own, room] = [control, control.closest(".wb-top, .wb-bar-row")].map((e) => e.getBoundingClientRect());
        return own.left < room.left || own.right > room.right || own.right > stepper.getBoundingClientRect().right;
    })
    .map((control) => control.title || control.textContent)"""


def test_on_a_laptop_every_control_is_in_sight_and_each_panel_makes_room(lab, page):
    lab.open_notebook(page, SETUP + "trace.widget('tf-tpu-cluster-formation')")
    run_cell(page, 0)
    stepper, inspector, rail, code = (page.locator(f".wb-{part}") for part in ("stepper", "inspector", "rail", "code"))
    for width, sidebar in (1280, "collapse"), (1280, "expand"), (1024, "expand"), (800, "collapse"), (800, "expand"):
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate(f"window.jupyterapp.shell.{sidebar}Left()")
        for view in "Graph", "Diff":
            page.get_by_role("tab", name=view).click()
            painted(page, "tf-tpu-cluster-formation")
            assert stepper.evaluate(CUT_OFF) == [], (width, sidebar, view)
        expect(inspector.get_by_text("What it does")).to_be_visible()

        code.evaluate("(code) => code.scrollTo(0, 0)")
        before = code.bounding_box()
        click_op(page, '"tf.ReadVariableOp"')
        assert code.bounding_box()["height"] == before["height"] > 120
        page.keyboard.press("Escape")
        page.get_by_title("Inspector (i)").click()
        expect(inspector).to_be_hidden()
        after = code.bounding_box()
        assert after["width"] * after["height"] > 1.3 * before["width"] * before["height"]
        page.keyboard.press("i")

    expect(rail).to_be_hidden()
    page.keyboard.press("r")
    expect(rail.locator('[aria-selected="true"]')).to_be_visible()
    page.keyboard.press("f")
    expect(page.locator(".wb-stepper:fullscreen")).to_be_visible()


def test_a_saved_page_in_jupyterlab_asks_to_be_trusted(lab, page):
    wb.trace(wb.parse(chain(2)), []).save_html(lab.folder / "page.html")
    lab.open(page, "page.html")
    frame = page.frame_locator(".jp-HTMLViewer iframe")
    expect(frame.get_by_text("This page needs its script")).to_be_visible()
    page.get_by_text("Trust HTML").click()
    expect(frame.locator(".wb-line").first).to_be_visible()
    expect(frame.get_by_text("This page needs its script")).to_have_count(0)


def test_a_progress_bar_leaves_nothing_behind(lab, page):
    work = """
from workbench import progress
progress.SECONDS_BEFORE_SHOWING = 0
for _ in progress.progress(["<b>one</b>"], "working"):
    input()
"""
    lab.open_notebook(page, SETUP.partition("from tests")[0] + work)
    page.evaluate("void window.jupyterapp.commands.execute('notebook:run-cell')")
    expect(page.locator(".jp-OutputArea-output:has(progress)")).to_contain_text("working: <b>one</b>")
    page.locator(".jp-Stdin-input").press("Enter")
    expect(page.locator("progress")).to_have_count(0)
    assert page.locator(".jp-RenderedHTMLCommon").bounding_box()["height"] == 0
    assert page.locator('[data-mime-type="application/vnd.jupyter.stderr"]').count() == 0
