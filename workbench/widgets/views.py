"""Answers to the browser's questions about a trace. None of them changes it."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.debug.explain import History
from workbench.debug.observing import Execution
from workbench.ir import OpRecord, WorkbenchError
from workbench.stages import Compilation, Stage
from workbench.stages.index import Index
from workbench.stages.lineage import history, relatives
from workbench.widgets.alignment import Alignment, align
from workbench.widgets.documents import DiffDocument, Document
from workbench.widgets.inspector import Inspection
from workbench.widgets.listing import Listing
from workbench.widgets.parts import Part, action, link
from workbench.widgets.stage_facts import describe_stage
from workbench.widgets.values import Observed
from workbench.widgets.whereabouts import compile_op_holding

if TYPE_CHECKING:
    from workbench.runtime import Result

Answer = dict[str, Any]

FIRST_INNER_STAGE = 100_000
"""The steps inside a pass are numbered from here, so that the trace's own stages keep their indices."""


class Run(NamedTuple):
    result: Result
    executions: dict[int, list[Execution]]
    """By the id of the op."""


class Views:
    def __init__(self, trace: Compilation) -> None:
        self.trace = trace
        self.inner: list[Stage] = []
        self.runs: dict[Stage, Run] = {}
        """The latest run, or the two that are being compared."""
        self._sighting: tuple[int, Stage] | None = None
        """The op that was followed last, and a stage that has it."""
        self.forget()

    def forget(self) -> None:
        """Empty the caches. Each entry is as big as a stage, so only those around the one on show are kept."""
        self.listing = lru_cache(6)(self._listing)
        self.listing_before = lru_cache(1)(self._listing_before)
        self.index = lru_cache(3)(self._index)
        self.alignment = lru_cache(4)(self._alignment)
        self.laid_out = lru_cache(4)(self._laid_out)

    @property
    def stages(self) -> list[Stage]:
        trace = self.trace
        if trace.error:
            return [*trace.stages, trace.error.broken]
        return trace.all_stages if trace.has_traced_programs else list(trace.stages)

    def stage(self, number: int) -> Stage:
        stages, position = (
            (self.inner, number - FIRST_INNER_STAGE) if number >= FIRST_INNER_STAGE else (self.stages, number)
        )
        if not 0 <= position < len(stages):
            raise WorkbenchError(f"there is no stage {number}")
        return stages[position]

    def number_of(self, stage: Stage) -> int:
        return FIRST_INNER_STAGE + self.inner.index(stage) if stage in self.inner else self.stages.index(stage)

    def _listing(self, stage: Stage) -> Listing:
        return self.listing(stage.previous) if stage.is_idle and stage.previous else listing_of(stage)

    def _listing_before(self, stage: Stage) -> Listing:
        """What a failing pass left prints in generic form, and must be compared with the same form."""
        if stage.before and not stage.is_valid:
            return Listing(stage.before.record, is_generic=True)
        return self.listing(stage.previous)

    def _index(self, stage: Stage) -> Index:
        return self.index(stage.before) if stage.is_idle and stage.before else Index(stage.record)

    def _alignment(self, stage: Stage) -> Alignment | None:
        before = stage.previous
        if stage.is_idle or type(before) is not type(stage) or before is None or before.site is not stage.site:
            return None
        return align(self.listing_before(stage), self.listing(stage))

    def _laid_out(self, stage: Stage, layout: str) -> Document:
        if layout == "ir" or (alignment := self.alignment(stage)) is None:
            return Document(self.listing(stage))
        return DiffDocument(self.listing_before(stage), self.listing(stage), alignment, is_split=layout == "split")

    def history(self, op: OpRecord, stage: Stage) -> History | None:
        return History(op, history(op.id, stage, stage.path if stage in self.inner else self.stages))

    def _relatives(self, op: int, start: Stage, goal: Stage) -> list[int]:
        """While an op lasts and is not copied, nothing is made from it, so those stages need not be compared."""
        if self._sighting and self._sighting[0] == op and self._sighting[1] in goal.path:
            for stage in self._sighting[1].path:
                if stage.before is start and op not in stage.journal.copied:
                    start = stage
        return relatives(op, start, goal)

    # The questions

    def document(self, stage: int, layout: str, selection: int | None = None) -> Answer:
        """The document's shape, with the pages that will be on screen first: a step takes one round trip."""
        document = self.laid_out(self.stage(stage), layout)
        row = None if selection is None else document.locate(selection)
        pages = {str(page): document.page(page) for page in document.pages_around(row)}
        return {**document.describe(), "selected_row": row, "pages": pages}

    def rows(self, stage: int, layout: str, page: int) -> list[Any]:
        return self.laid_out(self.stage(stage), layout).page(page)

    def locate(self, stage: int, layout: str, op: int) -> int | None:
        return self.laid_out(self.stage(stage), layout).locate(op)

    def search(self, stage: int, layout: str, query: str) -> list[tuple[int, int | None]]:
        return self.laid_out(self.stage(stage), layout).search(query)

    def excerpt(self, stage: int, layout: str, row: int, column: int, start: int = 0, query: str = "") -> object:
        return self.laid_out(self.stage(stage), layout).excerpt(row, column, start, query)

    def follow(self, op: int, start: int, goal: int) -> int | None:
        """What the op of one stage is in another. In the stage that erases it for good, it is still itself."""
        target = self.stage(goal)
        listing = self.listing(target)
        if listing.row_of(op) is not None:
            self._sighting = op, target
            return op
        family = self._relatives(op, self.stage(start), target)
        shown = (one for one in family if listing.row_of(one) is not None)
        return next(chain(shown, (one for one in family if one in target.diff.removed)), None)

    def whereabouts(self, op: int, start: int, goal: int) -> list[str | Part]:
        """Return words and links that say where the op of the stage `start` is, if the stage `goal` lacks it."""
        origin, target = self.stage(start), self.stage(goal)
        followed = self.follow(op, start, goal)
        is_there = followed is not None and followed not in target.diff.removed
        if is_there or (record := origin.diff.removed.get(op) or self.index(origin).ops.get(op)) is None:
            return []
        if compile_op := compile_op_holding(self._relatives(op, origin, target), target):
            way_in = action("Go into the device program", "lower", op=op, start=start)
            return [f"Here {record.name} is inside", link(compile_op.name, op=compile_op.id), way_in]
        way_back = link(f"Back to {origin.name}", op=op, stage=start)
        return [] if followed else [f"This stage has no {record.name}.", way_back]

    def inspect(self, stage: int, op: int | None = None, value: int | None = None) -> Answer:
        shown = self.stage(stage)
        holder = shown
        if op in holder.diff.removed and holder.before:
            holder = holder.before
        if op is None or (record := self.index(holder).ops.get(op)) is None:
            error = self.trace.error
            return describe_stage(shown, self.listing(shown), str(error) if error and shown is error.broken else "")
        story = self.history(record, holder)
        executions = self.runs[holder].executions.get(op, []) if holder in self.runs else None
        counterpart = self._counterpart(op, holder) if executions else None
        inspection = Inspection(holder, self.index(holder), record, story, executions, self.number_of, counterpart)
        return inspection.describe(value)

    def _counterpart(self, op: int, stage: Stage) -> Observed | str | None:
        """Return what stands for `op` in the other stage that was run, or why nothing does; None if no other was."""
        if (other := next((other for other in self.runs if other is not stage), None)) is None:
            return None
        here, there = self.number_of(stage), self.number_of(other)
        found = self.follow(op, here, there)
        # Of the ops that one op became, only the one that took its place has its value.
        executions = self.runs[other].executions.get(found) if found and self.follow(found, there, here) == op else None
        if not executions:
            return f"No op that ran in {other.name} stands for this one."
        return Observed(f"{other.name} ({there})" if other.name == stage.name else other.name, executions)

    def graph(
        self,
        stage: int,
        function: int | None = None,
        selection: int | None = None,
        toggled: Collection[int] = (),
        expansion: int = 0,
    ) -> Answer:
        from workbench.widgets.graph import Drawing, layout
        from workbench.widgets.graph_plan import GraphPlan, shown_op

        shown = self.stage(stage)
        index = self.index(shown)
        functions = [op for op in shown.record.children if op.name == "func.func" and op.regions[0]]
        if not functions:
            raise WorkbenchError("This stage has no function to draw.")
        focus = index.ops.get(selection or 0)
        candidates = [op.id for op in (focus, *index.ancestors(focus))] if focus else []
        chosen = min(functions, key=lambda op: (op.id not in candidates, op.id != function, not _is_entry(op)))
        focus = focus if chosen.id in candidates[1:] else None
        plan = GraphPlan(index, shown.diff, chosen, focus, toggled, expansion)
        drawing = Drawing(plan, shown)
        return {
            "svg": layout(drawing.dot),
            "function": chosen.id,
            "functions": [(op.id, f"@{op.attributes['sym_name']}") for op in functions],
            "selected_node": plan.focus and shown_op(plan.focus).id,
            "centre": plan.centre and plan.centre.id,
            "remark": drawing.remark,
            "is_whole": plan.is_whole,
        }

    def devices(self, stage: int) -> list[Answer]:
        from workbench.widgets.devices import describe_devices

        shown = self.stage(stage)
        result = self.runs[shown].result if shown in self.runs else None
        final = self.trace.stages[-1]
        return describe_devices(shown, self.index(shown), final, self.number_of(final), result)

    def cost(self, stage: int) -> Answer:
        """The cost on the target that the stage was compiled for, or else on the CPU."""
        from workbench.debug.cost import cost_of
        from workbench.widgets.cost import describe_cost

        shown = self.stage(stage)
        return describe_cost(cost_of(self.trace, shown.target or "cpu"), shown)


def listing_of(stage: Stage) -> Listing:
    return Listing(stage.record, is_generic=not stage.is_valid)


def _is_entry(function: OpRecord) -> bool:
    return "tf.entry_function" in function.attributes or function.attributes["sym_name"] == "main"
