"""The stepper as one HTML file, with every answer that stepping needs worked out beforehand."""

from __future__ import annotations

import base64
import gzip
import html
import json
import os
from pathlib import Path
from typing import Any

from workbench.files import write_whole
from workbench.ir import WorkbenchError
from workbench.progress import progress
from workbench.stages import BaseStage, Compilation, Stage
from workbench.stages.lineage import ancestors, descendants
from workbench.widgets import assets
from workbench.widgets.session import Session
from workbench.widgets.views import Answer

MOST_OPS_INSPECTED = 1500
"""In a bigger stage, the page has the IR and the diff but not each op's details."""
MOST_GRAPHS = 6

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
<script type="module">
{script}
const packed = Uint8Array.from(atob("{data}"), (character) => character.charCodeAt(0));
const saved = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
const [{{ render }}, {{ SavedModel }}] = await Promise.all([load("stepper.js"), load("saved_model.js")]);
render({{ model: new SavedModel(saved), el: document.body }});
document.querySelector(".wb-stepper").focus();
</script>
"""


def save_page(trace: Compilation, path: str | os.PathLike[str]) -> None:
    data = gzip.compress(json.dumps(_Saver(trace).saved(), separators=(",", ":")).encode(), mtime=0)
    title = html.escape(f"{Path(path).stem} - tpu-workbench")
    write_whole(
        path,
        _PAGE.format(title=title, style=assets.STYLE, script=assets.script(), data=base64.b64encode(data).decode()),
    )


class _Pool:
    """Stages repeat each other, so each distinct line or section is saved once and referred to by number."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self.items: list[Any] = []

    def add(self, item: Any) -> int:
        number = self._numbers.setdefault(repr(item), len(self.items))
        if number == len(self.items):
            self.items.append(item)
        return number


class _Saver:
    def __init__(self, trace: Compilation) -> None:
        self.session = Session(trace)
        self.lines, self.sections = _Pool(), _Pool()
        self.relatives: dict[int, tuple[list[int], list[int]]] = {}

    def saved(self) -> Answer:
        session, error = self.session, self.session.trace.error
        _ = session.trace.programs
        stages = [self.stage(stage) for stage in progress(session.stages, "saving", label=lambda stage: stage.name)]
        outline = {**session.outline(), "is_live": False}
        start = {"stage": len(stages) - 1, "selection": error.op_id} if error else {"stage": 0, "selection": None}
        traits = {**start, "view": "diff", "outline": outline}
        return {
            "traits": traits,
            "stages": stages,
            "lines": self.lines.items,
            "sections": self.sections.items,
            "relatives": self.relatives,
        }

    def stage(self, stage: BaseStage) -> Answer:
        session, number = self.session, self.session.number_of(stage)
        about_pass = {"null": self.inspection(number, None)}
        if stage.is_idle and stage.previous:
            return {"like": session.number_of(stage.previous), "inspections": about_pass}
        session.count(stage)
        documents = {layout: self.document(stage, layout) for layout in ("ir", "unified", "split")}
        ops = self.ops_to_inspect(stage)
        if isinstance(stage, Stage):
            later = [other for other in session.stages[number + 1 :] if stage in other.path]
            self.relatives |= {
                op: (list(ancestors(op, stage)), descendants(op, later)) for op in ops if op not in self.relatives
            }
        return {
            "documents": documents,
            "inspections": about_pass | {str(op): self.inspection(number, op) for op in ops},
            "graphs": self.graphs(number),
            "devices": list(map(self.sections.add, session.devices(number))),
        }

    def document(self, stage: BaseStage, layout: str) -> Answer:
        document = self.session.laid_out(stage, layout)
        rows = [document.row(row) for row in range(len(document))]
        packed = [[line and (line.pop("number"), self.lines.add(line)) for line in row] for row in rows]
        return {**document.describe(), "rows": packed}

    def ops_to_inspect(self, stage: BaseStage) -> list[int]:
        listing = self.session.listing(stage)
        if len(listing) > MOST_OPS_INSPECTED:
            return []
        return [op for op in dict.fromkeys(map(listing.op_at, range(len(listing)))) if op]

    def inspection(self, number: int, op: int | None) -> Answer:
        answer = self.session.inspect(number, op)
        return {**answer, "sections": list(map(self.sections.add, answer["sections"]))}

    def graphs(self, number: int) -> list[Answer]:
        try:
            first = self.session.graph(number)
        except WorkbenchError:
            return []
        others = [function for function, _ in first["functions"] if function != first["function"]]
        return [first, *(self.session.graph(number, function) for function in others[: MOST_GRAPHS - 1])]
