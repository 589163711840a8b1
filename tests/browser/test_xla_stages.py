"""Following an op through XLA's passes."""

from playwright.sync_api import expect

from tests.browser.driving import run_cell
from tests.browser.stepping import click_op, go_to


def test_an_op_is_followed_to_its_fusion(lab, page):
    lab.open_notebook(page, "import workbench as wb\nfrom workbench import examples\nwb.trace(examples.load('dense'))")
    run_cell(page, 0)
    click_op(page, '"tf.Relu"')
    page.get_by_role("button", name="Compile", exact=True).click()
    expect(page.locator(".wb-stage", has_text="optimized-hlo")).to_be_attached(timeout=120_000)
    go_to(page, "optimized-hlo")
    expect(page.locator(".wb-line.wb-selected")).to_contain_text("hlo.maximum")
    expect(page.locator(".wb-inspector")).to_contain_text("programs.py")
    page.get_by_role("tab", name="Graph").click()
    expect(page.locator(".node.wb-selected")).to_contain_text("maximum")
    expect(page.locator(".cluster", has_text="maximum_fusion")).to_be_visible()
