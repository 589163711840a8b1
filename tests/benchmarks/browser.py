"""The stepper on a big module, timed in the browser, in real JupyterLab."""

import statistics
import sys
import tempfile
from pathlib import Path

from tests.browser import driving

SECONDS_OF_READING = 1.5

# Each resolves with the milliseconds until the frame that shows the result, with no row still blank, has been drawn.
_UNTIL_PAINTED = """
const painted = (before, began) => new Promise((resolve) => {
    const check = () => {
        const now = document.querySelector(".wb-stepper")?.dataset.painted;
        if (now === before || document.querySelector(".wb-row:empty")) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - began)));
    };
    const observer = new MutationObserver(check);
    observer.observe(document.body, { subtree: true, childList: true, attributeFilter: ["data-painted"] });
    check();
});
"""
_SHOW = f"""() => {{ {_UNTIL_PAINTED}
    const began = performance.now();
    window.jupyterapp.shell.currentWidget.content.activeCellIndex = 1;
    window.jupyterapp.commands.execute("notebook:run-cell");
    return painted(undefined, began);
}}"""
_STEP = f"""() => {{ {_UNTIL_PAINTED}
    const [before, began] = [document.querySelector(".wb-stepper").dataset.painted, performance.now()];
    document.querySelector('[title^="Next stage"]').click();
    return painted(before, began);
}}"""
_SELECT = "stepper = trace.widget()\nstepper.selection = list(trace.first.record.walk('tf.MatMul'))[-1]\nstepper"

PACES = {
    "with no pause": ("trace", 0),
    "with no pause, following an op": (_SELECT, 0),
    f"after {SECONDS_OF_READING} s of reading": ("trace", SECONDS_OF_READING),
}


def measure(module_path):
    """Yields what was measured, our figure and the target, each as text. Each pace has a new kernel and page."""
    setup = (
        f"import workbench as wb\ntrace = wb.trace(wb.load({str(module_path)!r}))\nsum(not s.is_idle for s in trace)"
    )
    first_paints = []
    with tempfile.TemporaryDirectory() as folder, driving.chromium() as browser:
        for pace, (cell, pause) in PACES.items():
            with driving.jupyterlab(Path(folder)) as lab, driving.new_page(browser) as page:
                notebook = lab.open_notebook(page, setup, cell)
                steps, times = int(driving.run_cell(page, 0)) - 1, []
                first_paint = page.evaluate(_SHOW)
                first_paints += [first_paint] * (cell == "trace")
                for _ in range(steps):
                    page.wait_for_timeout(1000 * pause)
                    times.append(page.evaluate(_STEP))
                yield f"a step {pace}", _spread(times), "150 ms"
                page.evaluate("window.jupyterapp.commands.execute('docmanager:save').then(() => null)")
        yield "first paint", _spread(first_paints), "1000 ms"
        yield "saved notebook", f"{notebook.stat().st_size / 1000:.0f} KB", "300 KB"


def _spread(times):
    return f"median {statistics.median(times):.0f} ms, most {max(times):.0f} ms"


if __name__ == "__main__":
    for row in measure(Path(sys.argv[1]).resolve()):
        print(*row, sep="\t", flush=True)
