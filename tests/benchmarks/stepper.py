"""The stepper on a big module, timed in the browser, in real JupyterLab."""

import statistics
import sys
import tempfile
from pathlib import Path

from tests.browser import driving

SECONDS_OF_READING = 1.5

# Each resolves, after the frame that shows the result, with the milliseconds since it began.
_UNTIL_PAINTED = """
const painted = (before, began) => new Promise(function poll(resolve) {
    const now = document.querySelector(".wb-stepper")?.dataset.painted;
    requestAnimationFrame(() => (now !== before ? resolve(performance.now() - began) : poll(resolve)));
});
"""
_SHOW = f"""() => {{ {_UNTIL_PAINTED}
    window.jupyterapp.shell.currentWidget.content.activeCellIndex = 1;
    window.jupyterapp.commands.execute("notebook:run-cell");
    return painted(undefined, performance.now());
}}"""
_STEP = f"""() => {{ {_UNTIL_PAINTED}
    const [before, began] = [document.querySelector(".wb-stepper").dataset.painted, performance.now()];
    document.querySelector('[title^="Next stage"]').click();
    return painted(before, began);
}}"""


def measure(module_path):
    """Yields what was measured, our figure and the target, each as text."""
    setup = (
        f"import workbench as wb\ntrace = wb.trace(wb.load({str(module_path)!r}))\nsum(not s.is_idle for s in trace)"
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        driving.jupyterlab(Path(folder)) as lab,
        driving.chromium() as browser,
    ):
        page = driving.new_page(browser)
        notebook = lab.open_notebook(page, setup, "trace")
        steps = int(driving.run_cell(page, 0)) - 1
        yield "first paint", f"{page.evaluate(_SHOW):.0f} ms", "1000 ms"
        for pace, pause in ("without a pause", 0), (f"after {SECONDS_OF_READING} s of reading", SECONDS_OF_READING):
            times = []
            for _ in range(steps):
                page.wait_for_timeout(1000 * pause)
                times.append(page.evaluate(_STEP))
            yield f"a step {pace}", f"median {statistics.median(times):.0f} ms, most {max(times):.0f} ms", "150 ms"
            driving.run_cell(page, 1)  # A new stepper, which has nothing cached.
            page.wait_for_selector('.wb-stepper[data-painted^="0 "]')
        page.evaluate("window.jupyterapp.commands.execute('docmanager:save').then(() => null)")
        yield "saved notebook", f"{notebook.stat().st_size / 1000:.0f} KB", "300 KB"


if __name__ == "__main__":
    for row in measure(Path(sys.argv[1]).resolve()):
        print(*row, sep="\t", flush=True)
