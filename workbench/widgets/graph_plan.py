"""Which ops, arguments and uses of a function its graph shows, and how many of each it leaves out."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from workbench.dialects.tf_executor import CONTROL, Graph, Island
from workbench.ir import OpRecord, ValueRecord
from workbench.stages import Diff
from workbench.stages.index import Index, defined_by

MOST_NODES = 160
"""Graphviz lays this many out at once; a few times as many take it many seconds."""
MOST_INPUTS = 24
"""Of one op. The selected op gets twice as many."""
MOST_NEIGHBOURS = 12
"""An op with more, such as a constant that hundreds share, brings none of them nearer."""


class Use(NamedTuple):
    value: ValueRecord
    user: OpRecord
    """The op that takes the value, or the closed box in which some op does."""


def shown_op(op: OpRecord) -> OpRecord:
    """Return the op that `op` is drawn as: for an island around one op, that op."""
    inner = op.body.ops if op.name == Island.NAME and op.regions and op.regions[0] else ()
    return inner[0] if len(inner) == 2 and inner[0].results == inner[1].operands else op


def holder_of(op: OpRecord, index: Index) -> OpRecord:
    """Return the island that `op` is drawn together with, or else `op`."""
    parent = index.parents.get(op.id)
    return parent if parent and shown_op(parent) is not parent else op


class GraphPlan:
    """The part of `function` to draw: all of it if that fits, or else what is near `focus`.

    `toggled` has the boxes that the user opened or closed, and each step of `expansion` doubles the limits.
    """

    def __init__(
        self,
        index: Index,
        diff: Diff,
        function: OpRecord,
        focus: OpRecord | None = None,
        toggled: Collection[int] = (),
        expansion: int = 0,
    ) -> None:
        self.index, self.diff, self.function = index, diff, function
        self.focus = focus and holder_of(focus, index)
        self.ops: dict[int, OpRecord] = {}
        """By id, the ops that are drawn. An island stands here for the op that it wraps."""
        self.open: set[int] = set()
        """The ids of the boxes whose insides are drawn."""
        self.arguments: dict[int, ValueRecord] = {}
        """By id, the block arguments that are drawn."""
        self.uses: list[Use] = []
        self.hidden_inputs: dict[int, int] = {}
        """For the id of a drawn op, how many of its inputs have no edge."""
        self.centre: OpRecord | None = None
        """If some box is drawn only in part, the op that the part is around."""
        self._most_nodes, self._most_inputs = MOST_NODES << expansion, MOST_INPUTS << expansion
        self._free_values: dict[int, Sequence[ValueRecord]] = {}
        self._open_boxes(toggled)
        self._add_sources()
        sources = {*self.arguments, *(value.id for op in self.ops.values() for value in op.results)}
        for op in self.ops.values():
            inputs = self.inputs(op)
            drawn = [value for value in inputs if value.id in sources][: self._limit(op)]
            self.uses += [Use(value, op) for value in drawn]
            self.hidden_inputs[op.id] = len(inputs) - len(drawn)
        self._used = {(value.id, user.id) for value, user in self.uses}
        self.is_whole = self.centre is None and not any(self.hidden_inputs.values())

    def inputs(self, op: OpRecord) -> Sequence[ValueRecord]:
        """Return the distinct values that edges may bring to `op`. A closed box takes those of the ops inside too."""
        if shown_op(op).id in self.open:
            return _distinct((*shown_op(op).operands, *op.operands))
        return self._taken_from_outside(op)

    def hidden_users(self, values: Iterable[ValueRecord]) -> int:
        """Return how many ops use one of `values` with no edge to show it."""
        if self.is_whole:
            return 0
        uses = ((value, user) for value in values for user in self.index.users.get(value.id, ()))
        return len({user.id for value, user in uses if (value.id, self._drawn_as(user)) not in self._used})

    def _drawn_as(self, op: OpRecord) -> int | None:
        """Return the id of the drawn op that is `op` or is closed around it."""
        around: OpRecord | None = op
        while around and around.id not in self.ops:
            around = self.index.parents.get(around.id)
        if around is None or (shown_op(around).id in self.open and around is not holder_of(op, self.index)):
            return None
        return around.id

    def _limit(self, op: OpRecord) -> int:
        return self._most_inputs * (2 if op is self.focus else 1)

    def _open_boxes(self, toggled: Collection[int]) -> None:
        """Open boxes, outermost first, while they fit. One that must open but is too big shows a part."""
        path = [self.focus, *self.index.ancestors(self.focus)] if self.focus else []
        on_path, around_focus = {op.id for op in path}, {op.id for op in path[1:]}
        room, boxes = self._most_nodes, deque([self.function])
        while boxes:
            box = boxes.popleft()
            children = box.children
            fits = len(children) <= room or box.id in around_focus
            if not children or (box is not self.function and box.name != Graph.NAME and fits == (box.id in toggled)):
                continue
            centre = next((op for op in children if op.id in on_path), None)
            # What stands beside a box that is too big to draw has little to do with one op inside it.
            if centre and shown_op(centre).id in around_focus - {*toggled} and self._is_too_big(centre, on_path):
                self.centre, children = shown_op(centre), [centre]
            elif len(children) > room:
                centre = centre or self._most_telling(children)
                self.centre = shown_op(centre)
                children = self._neighbourhood(centre, max(room, self._most_nodes // 3) // 3)
            self.open.add(box.id)
            self.ops |= {op.id: op for op in children}
            room -= len(children)
            boxes += [shown for shown in map(shown_op, children) if shown.regions]

    def _is_too_big(self, box: OpRecord, on_path: Collection[int]) -> bool:
        """Return whether the blocks between `box` and the focus have more ops than can be drawn."""
        count = 0
        while box is not self.focus:
            count += len(box.children)
            box = next(op for op in box.children if op.id in on_path)
        return count > self._most_nodes

    def _most_telling(self, ops: Sequence[OpRecord]) -> OpRecord:
        """Return the biggest box, or else the first op that the pass touched, or else the last but the terminator."""
        shown = list(map(shown_op, ops))
        if boxes := [op for op in shown if op.regions]:
            return holder_of(max(boxes, key=lambda op: len(op.children)), self.index)
        touched = (op for op in shown if op.operands and mark_of(op, self.diff))
        return holder_of(next(touched, shown[max(0, len(ops) - 2)]), self.index)

    def _neighbourhood(self, centre: OpRecord, size: int) -> list[OpRecord]:
        """Return about `size` of the ops beside `centre`, the nearest along data edges first."""
        box, nearest = self.index.parents[centre.id], {centre.id: centre}
        pending = deque([centre])
        while pending and len(nearest) < size:
            op = pending.popleft()
            inputs, results = (
                [value for value in values if op is centre or value.type is not CONTROL]
                for values in (self._taken_from_outside(op), op.results)
            )
            definers = [definer for value in inputs if (definer := self.index.definitions.get(value.id))]
            users = [user for value in results for user in self.index.users.get(value.id, ())]
            if op is not centre and len(definers) + len(users) > MOST_NEIGHBOURS:
                continue
            most = self._most_inputs if op is self.focus else self._most_inputs // 2
            for other in (*definers[:most], *users[:most]):
                beside = next((one for one in (other, *self.index.ancestors(other)) if self._is_in(one, box)), None)
                if beside and beside.id not in nearest:
                    nearest[beside.id] = beside
                    pending.append(beside)
        return list(nearest.values())

    def _is_in(self, op: OpRecord, box: OpRecord) -> bool:
        return self.index.parents.get(op.id) is box

    def _add_sources(self) -> None:
        """Add where the inputs of the drawn ops come from: arguments, and ops of the enclosing blocks."""
        most = len(self.ops) + self._most_nodes // 2
        for op in sorted(self.ops.values(), key=lambda op: op is not self.focus):
            if self.centre and op is not self.focus and shown_op(op).id in self.open:
                continue
            for value in self.inputs(op)[: self._limit(op)]:
                if len(self.ops) + len(self.arguments) >= most:
                    return
                if value.id in self.index.arguments and self.index.definitions[value.id].id in self.open:
                    self.arguments[value.id] = value
                elif self.centre and (definer := self.index.definitions.get(value.id)):
                    box = self.index.parents.get(definer.id)
                    if box and box.id in self.open and (op is self.focus or not self._is_in(op, box)):
                        self.ops.setdefault(definer.id, definer)

    def _taken_from_outside(self, op: OpRecord) -> Sequence[ValueRecord]:
        if op.id not in self._free_values:
            inside = (*op.walk(), op)
            own = {value.id for holder in inside for value in defined_by(holder)}
            taken = (value for user in inside for value in user.operands if value.id not in own)
            self._free_values[op.id] = _distinct(taken)
        return self._free_values[op.id]


def mark_of(op: OpRecord, diff: Diff) -> str:
    """Return "added", "changed" or "moved" for what the pass did to `op`, or else nothing."""
    return "added" if op.id in diff.added else "changed" if op.id in diff.changed else "moved" * (op.id in diff.moved)


def _distinct(values: Iterable[ValueRecord]) -> list[ValueRecord]:
    return list({value.id: value for value in values}.values())
