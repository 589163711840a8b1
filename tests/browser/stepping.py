"""What a user does in the stepper. `page` may also be a locator of one stepper among several."""

from pathlib import Path

from playwright.sync_api import expect

from tests.browser.driving import PATIENCE_MS

expect.set_options(timeout=PATIENCE_MS)

SETUP = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.debug import planted
from tests.small_programs import step_trace
trace = step_trace()
"""


def open_saved(page, trace, folder):
    trace.save_html(folder / "trace.html")
    page.goto((folder / "trace.html").as_uri())


def go_to(page, name):
    page.locator(".wb-stage").get_by_text(name, exact=True).first.click()
    painted(page, name)


def painted(page, name):
    expect(page.locator(".wb-title strong")).to_have_text(name)
    expect(page.locator(".wb-pane")).to_have_attribute("aria-busy", "false")


def click_op(page, name):
    page.locator(".wb-line:not(.wb-was) .wb-op", has_text=name).first.click()
    expect(page.locator(".wb-inspector strong")).to_have_text(name.strip('"'))


def search(page, query):
    expect(page.locator(".wb-pane")).to_have_attribute("aria-busy", "false")
    page.get_by_label("Search the IR").fill(query)
    page.get_by_label("Search the IR").press("Enter")
