"""Every answer that stepping needs, worked out beforehand for js/saved_model.js.

Stages share one table of lines. Listings and stages are compressed one by one, and the page unpacks those on show.
"""

from __future__ import annotations

import base64
import gc
import gzip
import json
from typing import Any

import numpy as np

from workbench.debug.explain import History
from workbench.ir import OpRecord, WorkbenchError, collector_paused
from workbench.progress import progress
from workbench.stages import Compilation, Stage
from workbench.stages.lineage import ancestors, births, descendants, following
from workbench.widgets.alignment import Mark
from workbench.widgets.documents import DiffDocument, Document
from workbench.widgets.graph import start_graphviz
from workbench.widgets.listing import Listing
from workbench.widgets.saved_lines import SavedLines, steps
from workbench.widgets.session import Session
from workbench.widgets.views import Answer, Views
from workbench.widgets.whereabouts import compile_op_holding

MOST_OPS_INSPECTED = 1500
"""A bigger stage has its IR, diff and graph, but not the details of each op and value."""
MOST_GRAPHS = 12
"""In one stage."""


def saved_answers(trace: Compilation) -> Answer:
    start_graphviz()
    with collector_paused():
        if not trace.has_traced_programs:
            # Passes leave the modules that they worked on to the collector, and a big one takes 100 MB.
            gc.collect()
            _ = trace.programs
            gc.collect(0)
        return _Saver(trace).answers()


class _SavingSession(Session):
    """Is asked about the stages in their order. An op has the same history in each, until ops are made from it."""

    def __init__(self, trace: Compilation) -> None:
        super().__init__(trace)
        self._histories: dict[int, History | None] = {}

    def count(self, stage: Stage) -> None:
        super().count(stage)
        kept = self._histories.items() if stage.before else ()
        self._histories = {op: story for op, story in kept if op not in births(stage).children}

    def history(self, op: OpRecord, stage: Stage) -> History | None:
        if op.id not in self._histories:
            self._histories[op.id] = Views.history(self, op, stage)  # It need not wait for the rail's counts.
        return self._histories[op.id]


class _Saver:
    def __init__(self, trace: Compilation) -> None:
        self.session, self.lines = _SavingSession(trace), SavedLines()
        self.listings: list[str] = []
        self.sections: list[Answer] = []
        """Stages repeat each other's, so each distinct one is saved once and referred to by number."""
        self.relatives: dict[int, tuple[list[int], list[int]]] = {}
        self._latest: dict[Listing, tuple[int, list[int]]] = {}
        """The listings that the next stage may be compared with, each with its number and its lines."""
        self._section_numbers: dict[str, int] = {}

    def answers(self) -> Answer:
        session, error = self.session, self.session.trace.error
        stages = list(map(self._stage, progress(session.stages, "saving", label=lambda stage: stage.name)))
        session.forget()
        start = {"stage": len(stages) - 1, "selection": error.op_id} if error else {"stage": 0, "selection": None}
        return {
            "traits": {**start, "view": "diff", "outline": {**session.outline(), "is_live": False}},
            "marks": [mark.label for mark in Mark],
            "stages": stages,
            "listings": self.listings,
            "lines": _packed(self.lines.describe()),
            "sections": _packed(self.sections),
            "relatives": _packed(self.relatives),
            "nodes": _packed(self.lines.describe_nodes()),
        }

    def _stage(self, stage: Stage) -> str:
        session, number = self.session, self.session.number_of(stage)
        if not stage.before:
            session.forget()  # No view of an earlier module is needed again.
        about_stage = {"null": self._inspection(number, None)}
        if stage.is_idle and stage.previous:
            return _packed({"like": session.number_of(stage.previous), "inspections": about_stage})
        session.count(stage)
        ops = self._ops_to_inspect(stage)
        self._relate(ops, stage)
        documents = {layout: session.laid_out(stage, layout) for layout in ("ir", "unified", "split")}
        saved = {
            "documents": {layout: self._document(document) for layout, document in documents.items()},
            "edits": self._edits(documents["split"]),
            "programs": self._programs(stage),
            "inspections": about_stage | {str(op): self._inspection(number, op) for op in ops},
            "graphs": self._graphs(number),
            "devices": list(map(self._section, session.devices(number))),
        }
        return _packed(saved)

    def _document(self, document: Document) -> Answer:
        """Each side of a diff has all its listing's rows, in order, so the marks say which row is where."""
        saved = {**document.describe(), "changes": steps(document.changes)}
        if isinstance(document, DiffDocument):
            marks = [(side + ord("0")).astype(np.uint8).tobytes().decode() for side in document.pairs[2:]]
            saved |= {"old_listing": self._listing(document.old)[0], "marks": marks}
        return {**saved, "listing": self._listing(document.listing)[0]}

    def _edits(self, document: Document) -> Answer:
        if not isinstance(document, DiffDocument):
            return {}
        return self.lines.edits(self._listing(document.old)[1], self._listing(document.listing)[1], document.edited)

    def _listing(self, listing: Listing) -> tuple[int, list[int]]:
        if listing not in self._latest:
            lines, saved = self.lines.add(listing)
            self._latest = {**dict(list(self._latest.items())[-1:]), listing: (len(self.listings), lines)}
            self.listings.append(_packed(saved))
        return self._latest[listing]

    def _programs(self, stage: Stage) -> list[tuple[int, str, int]]:
        """Return the id and the name of each compile op of `stage`, with the number of its program's first stage."""
        starts = [program.start for program in self.session.trace.programs if program.start.site]
        held = [(compile_op_holding([start.record.children[0].id], stage), start) for start in starts]
        return [(op.id, op.name, self.session.number_of(start)) for op, start in held if op]

    def _ops_to_inspect(self, stage: Stage) -> list[int]:
        listing = self.session.listing(stage)
        if len(listing) > MOST_OPS_INSPECTED:
            return []
        return [op for op in dict.fromkeys(map(listing.op_at, range(len(listing)))) if op]

    def _relate(self, ops: list[int], stage: Stage) -> None:
        later = following(stage, self.session.stages)
        unrelated = (op for op in ops if op not in self.relatives)
        self.relatives |= {op: (list(ancestors(op, stage)), descendants(op, later)) for op in unrelated}

    def _inspection(self, number: int, op: int | None) -> Answer:
        answer = self.session.inspect(number, op)
        return {**answer, "sections": list(map(self._section, answer["sections"]))}

    def _section(self, section: Answer) -> int:
        number = self._section_numbers.setdefault(repr(section), len(self.sections))
        if number == len(self.sections):
            self.sections.append(section)
        return number

    def _graphs(self, number: int) -> list[Answer]:
        try:
            first = self.session.graph(number)
        except WorkbenchError:
            return []
        others = [function for function, _ in first["functions"] if function != first["function"]]
        return [first, *(self.session.graph(number, function) for function in others[: MOST_GRAPHS - 1])]


def _packed(value: Any) -> str:
    data = json.dumps(value, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode()
