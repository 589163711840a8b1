"""Every answer that stepping needs, worked out beforehand for js/saved_model.js.

Listings and stages are compressed one by one, so that the page of a big program unpacks only those on show.
"""

from __future__ import annotations

import base64
import gzip
import json
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from workbench.ir import WorkbenchError, collector_paused
from workbench.progress import progress
from workbench.stages import BaseStage, Compilation, Stage
from workbench.stages.lineage import ancestors, descendants, following
from workbench.widgets.alignment import Mark
from workbench.widgets.documents import DiffDocument, Document, edits
from workbench.widgets.listing import Listing
from workbench.widgets.session import Session
from workbench.widgets.views import Answer

MOST_OPS_INSPECTED = 1500
"""A bigger stage has its IR, diff and graph, but not the details of each op and value."""
MOST_GRAPHS = 6


def saved_answers(trace: Compilation) -> Answer:
    _ = trace.programs
    saver, error = _Saver(trace), trace.error
    stages = [saver.stage(stage) for stage in progress(saver.session.stages, "saving", label=lambda stage: stage.name)]
    start = {"stage": len(stages) - 1, "selection": error.op_id} if error else {"stage": 0, "selection": None}
    return {
        "traits": {**start, "view": "diff", "outline": {**saver.session.outline(), "is_live": False}},
        "marks": [mark.label for mark in Mark],
        "stages": stages,
        "listings": saver.listings,
        "sections": _packed(saver.sections),
        "relatives": _packed(saver.relatives),
    }


class _Saver:
    def __init__(self, trace: Compilation) -> None:
        self.session = Session(trace)
        for stage in self.session.stages:
            if not stage.is_idle:
                self.session.count(stage)
        self.listings: list[str] = []
        self.sections: list[Answer] = []
        """Stages repeat each other's, so each distinct one is saved once and referred to by number."""
        self.relatives: dict[int, tuple[list[int], list[int]]] = {}
        self._listing_numbers: WeakKeyDictionary[Listing, int] = WeakKeyDictionary()
        self._section_numbers: dict[str, int] = {}

    def stage(self, stage: BaseStage) -> str:
        session, number = self.session, self.session.number_of(stage)
        about_stage = {"null": self._inspection(number, None)}
        if stage.is_idle and stage.previous:
            return _packed({"like": session.number_of(stage.previous), "inspections": about_stage})
        with collector_paused():
            ops = self._ops_to_inspect(stage)
            self._relate(ops, stage)
            documents = {layout: session.laid_out(stage, layout) for layout in ("ir", "unified", "split")}
            saved = {
                "documents": {layout: self._document(document) for layout, document in documents.items()},
                "edits": _edits_by_row(documents["split"]),
                "inspections": about_stage | {str(op): self._inspection(number, op) for op in ops},
                "graphs": self._graphs(number),
                "devices": list(map(self._section, session.devices(number))),
            }
            return _packed(saved)

    def _document(self, document: Document) -> Answer:
        saved = {**document.describe(), "listing": self._listing(document.listing)}
        if isinstance(document, DiffDocument):
            # Row numbers mostly count up, so their differences compress to almost nothing.
            steps = [np.diff(side, prepend=0).tolist() for side in document.pairs]
            saved |= {"old_listing": self._listing(document.old), "steps": steps}
        return saved

    def _listing(self, listing: Listing) -> int:
        if listing not in self._listing_numbers:
            rows = range(len(listing))
            values = [listing.line(row).values for row in rows] if len(listing) <= MOST_OPS_INSPECTED else []
            lines = {"texts": list(map(listing.text, rows)), "ops": list(map(listing.op_at, rows)), "values": values}
            self._listing_numbers[listing] = len(self.listings)
            self.listings.append(_packed(lines))
        return self._listing_numbers[listing]

    def _ops_to_inspect(self, stage: BaseStage) -> list[int]:
        listing = self.session.listing(stage)
        if len(listing) > MOST_OPS_INSPECTED:
            return []
        return [op for op in dict.fromkeys(map(listing.op_at, range(len(listing)))) if op]

    def _relate(self, ops: list[int], stage: BaseStage) -> None:
        if isinstance(stage, Stage):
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


def _edits_by_row(document: Document) -> Answer:
    """For each changed row of the new listing, the spans that differ in its old line and in its new."""
    if not isinstance(document, DiffDocument):
        return {}
    is_changed = document.pairs.new_marks == Mark.CHANGED
    changed = zip(document.pairs.old[is_changed].tolist(), document.pairs.new[is_changed].tolist(), strict=True)
    return {str(new): edits(document.old.line(old), document.listing.line(new)) for old, new in changed}


def _packed(value: Any) -> str:
    data = json.dumps(value, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode()
