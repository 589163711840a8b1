"""Rewrite patterns, and the driver that applies them until none matches."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable

from workbench.ir import Journal, Op, current_journal
from workbench.ir.journal import Edit
from workbench.ops.patterns.rules import Pattern, Rewrite

_REWRITES_PER_OP = 100


def pattern(*op_names: str) -> Callable[[Rewrite], Pattern]:
    """Make a function a pattern for the ops of these names; without names, for every op."""
    return lambda rule: Pattern(op_names, rule)


def apply_patterns(scope: Op, patterns: Iterable[Pattern], *, sparing: Collection[Op] = ()) -> bool:
    """Rewrite the ops in `scope`, first to last, and return whether any changed.

    The neighbours of a rewritten op come next, and the ops around it again at the end.
    Those of `sparing` are left alone.
    """
    journal = current_journal() or Journal()
    with journal.recording():
        return _Driver(scope, list(patterns), journal, sparing).run()


class _Driver:
    def __init__(self, scope: Op, patterns: list[Pattern], journal: Journal, sparing: Collection[Op]) -> None:
        self.scope = scope
        self.patterns = patterns
        self.journal = journal
        self.patterns_by_name: dict[str, list[Pattern]] = {}
        self.queue = deque(op for op in scope.walk() if op not in sparing)
        self.queued = {*self.queue, *sparing}  # What counts as queued is never added.
        self.rewrites_left = _REWRITES_PER_OP * (len(self.queue) + 10)
        self.touched: list[Op] = []
        self.outer_on_edit = journal.on_edit

    def run(self) -> bool:
        allowed = self.rewrites_left
        self.journal.on_edit = self.on_edit
        try:
            while self.queue:
                op = self.queue.popleft()
                self.queued.remove(op)
                if op.is_attached:
                    self.rewrite(op)
        finally:
            self.journal.on_edit = self.outer_on_edit
        return self.rewrites_left < allowed

    def rewrite(self, op: Op) -> None:
        name = op.name
        if name not in self.patterns_by_name:
            self.patterns_by_name[name] = [p for p in self.patterns if not p.op_names or name in p.op_names]
        operands, block = op.operands, op.block
        for candidate in self.patterns_by_name[name]:
            candidate.rule(op)
            if self.touched:
                self.rewrites_left -= 1
                if self.rewrites_left < 0:
                    raise op.error(f"is rewritten without end; the last pattern was {candidate.name}")
                if self.journal.on_rewrite:
                    self.journal.on_rewrite(candidate.name, op)
                self.enqueue([*self.touched, op, *op.users, *(value.op for value in operands if value.op)])
                self.enqueue_last(block.parent)
                self.touched.clear()
                return

    def on_edit(self, edit: Edit, op: Op) -> None:
        self.touched.append(op)
        if edit == "inserted" and op.regions:
            self.touched += op.walk()
        elif edit == "erased":
            self.touched += [value.op for value in op.inputs if value.op]
        if self.outer_on_edit:
            self.outer_on_edit(edit, op)

    def enqueue(self, ops: Iterable[Op]) -> None:
        new = [op for op in dict.fromkeys(ops) if op not in self.queued and self.scope.contains(op)]
        self.queued.update(new)
        self.queue.extendleft(reversed(new))

    def enqueue_last(self, holder: Op | None) -> None:
        while holder is not None and holder is not self.scope and holder not in self.queued:
            self.queued.add(holder)
            self.queue.append(holder)
            holder = holder.parent
