"""The Cost view and the graph's heat share the stepper's selection."""

from playwright.sync_api import expect

from tests.browser.driving import run_cell

LAYERS = """
import jax, numpy as np, workbench as wb
def layers(x, small, big):
    hidden = jax.numpy.tanh(x @ small)
    return hidden @ big
shapes = (64, 32), (32, 128), (128, 512)
stepper = wb.trace(wb.load(jax.jit(layers), *(np.ones(shape, "f") for shape in shapes))).widget(view="cost")
stepper
"""


def test_the_table_the_plot_and_the_heat_share_the_selection(lab, page):
    lab.open_notebook(page, LAYERS)
    run_cell(page, 0)
    rows, selected = page.locator(".wb-cost tbody tr"), page.locator(".wb-cost tr[aria-selected=true]")
    expect(rows.first).to_contain_text("8.39 M", timeout=120_000)
    expect(page.locator(".wb-cost-heading")).to_contain_text("for cpu")

    page.get_by_role("button", name="Live at peak").click()
    expect(rows.first).to_contain_text("func.func")
    rows.filter(has_text="stablehlo.tanh").click()
    expect(page.locator(".wb-inspector strong")).to_have_text("stablehlo.tanh")
    expect(page.locator(".wb-own-caption")).to_contain_text("32.00 KiB")

    plot = page.locator(".wb-memory")
    plot.click(position={"x": plot.bounding_box()["width"] - 3, "y": 40})
    expect(selected).to_contain_text("8.39 M")

    page.get_by_role("tab", name="Graph").click()
    page.get_by_label("Heat", exact=True).select_option("flops")
    expect(page.locator(".node.wb-hot")).to_have_count(2)
    expect(page.locator(".node.wb-hot.wb-selected")).to_have_css("--wb-heat", "70%")
    page.locator(".node.wb-hot:not(.wb-selected)").click()
    page.get_by_role("tab", name="Cost").click()
    expect(selected).to_contain_text("524.29 k")
