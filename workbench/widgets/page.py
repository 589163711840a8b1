"""The stepper as one HTML file."""

import html
import os
from pathlib import Path

from workbench.files import require_not_an_input, write_whole
from workbench.stages import Compilation
from workbench.widgets import assets
from workbench.widgets.saving import saved_answers

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; --jp-layout-color0: light-dark(#fff, #111); }}
:root {{ --jp-ui-font-color0: light-dark(#1b1b1b, #eee); }}
body {{ --wb-height: 100vh; margin: 0; }}
{style}
.wb-stepper {{ border: 0; border-radius: 0; resize: none; }}
</style>
<body>
<p id="unstarted" style="margin: 2em; font: 15px system-ui, sans-serif">
This page needs its script to run. In JupyterLab, click <b>Trust HTML</b> above; or open the file in a browser.
</p>
<script>document.getElementById("unstarted").remove();</script>
<script type="module">
{script}
const [{{ Stepper }}, {{ SavedModel }}] = await Promise.all([load("stepper.js"), load("saved_model.js")]);
const stepper = new Stepper(new SavedModel({answers}));
document.body.append(stepper.element);
stepper.start();
stepper.element.focus();
</script>
"""


def save_page(trace: Compilation, path: str | os.PathLike[str]) -> None:
    require_not_an_input(path, trace.first.source.provenance.files)
    title, answers = html.escape(f"{Path(path).stem} - tpu-workbench"), assets.as_script(saved_answers(trace))
    write_whole(path, _PAGE.format(title=title, style=assets.STYLE, script=assets.script(), answers=answers))
