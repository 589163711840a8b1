"""What changed between two snapshots, by op identity: renumbered values are no change."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from workbench.ir import BlockRecord, OpRecord, collector_paused


@dataclass(frozen=True)
class Diff:
    """Each table is keyed by op id. An op may be both changed and moved."""

    added: dict[int, OpRecord] = field(default_factory=dict)
    removed: dict[int, OpRecord] = field(default_factory=dict)
    changed: dict[int, tuple[OpRecord, OpRecord]] = field(default_factory=dict)
    """Before and after, where the op's own operands, types or attributes differ."""
    moved: dict[int, OpRecord] = field(default_factory=dict)
    """Ops in another block than before, or out of their former order."""
    new_parents: dict[int, OpRecord] = field(default_factory=dict)
    """For an op that moved to another block, the op that holds it now."""

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed or self.moved)

    @property
    def counts(self) -> dict[str, int]:
        return {kind: len(getattr(self, kind)) for kind in ("added", "removed", "changed", "moved")}

    def __repr__(self) -> str:
        tables: dict[str, Iterable[OpRecord]] = {
            "added": self.added.values(),
            "removed": self.removed.values(),
            "changed": [after for _, after in self.changed.values()],
            "moved": self.moved.values(),
        }
        lines = [f"{kind}: {tally}" for kind, ops in tables.items() if (tally := _tally(ops))]
        return "\n".join(lines) or "no change"


def _tally(ops: Iterable[OpRecord], most: int = 8) -> str:
    counts = Counter(op.name for op in ops).most_common()
    shown = [f"{count} {name}" for name, count in counts[:most]]
    return ", ".join(shown + [f"{sum(count for _, count in counts[most:])} more"] * (len(counts) > most))


_Places = dict[int, tuple[OpRecord, int, OpRecord]]
"""By id: an op, the id of its block, and its parent."""


def diff_of(before: OpRecord, after: OpRecord) -> Diff:
    """Costs what changed: a record that both snapshots share is not entered."""
    diff = Diff()
    with collector_paused():
        left: _Places = {}
        arrived: _Places = {}
        pairs = [(before, after)]
        for old, new in pairs:
            if _differs(old, new):
                diff.changed[new.id] = old, new
            if not (old.regions or new.regions):
                continue
            if (edited := _edited_in_place(old, new)) is not None:
                pairs += edited
            else:
                pairs += _pair_children(old, new, left, arrived, diff)
        for op_id, (new, block_id, parent) in arrived.items():
            if op_id not in left:
                diff.added[op_id] = new
                continue
            old, old_block_id, _ = left.pop(op_id)
            if block_id != old_block_id:
                diff.moved[op_id], diff.new_parents[op_id] = new, parent
            if old is not new and _differs(old, new):
                diff.changed[op_id] = old, new
        diff.removed.update({op_id: old for op_id, (old, _, _) in left.items()})
    return diff


def _edited_in_place(old: OpRecord, new: OpRecord) -> list[tuple[OpRecord, OpRecord]] | None:
    """A short cut for thousands of islands: the edited children, if one block still has the same ops in order."""
    old_blocks, new_blocks = _blocks(old), _blocks(new)
    if not len(old_blocks) == len(new_blocks) == 1 or old_blocks[0].id != new_blocks[0].id:
        return None
    old_ops, new_ops, edited = old_blocks[0].ops, new_blocks[0].ops, []
    if len(old_ops) != len(new_ops):
        return None
    for position, op in enumerate(new_ops):
        if (former := old_ops[position]) is not op:
            if former.id != op.id:
                return None
            edited.append((former, op))
    return edited


def _pair_children(
    old: OpRecord,
    new: OpRecord,
    left: _Places,
    arrived: _Places,
    diff: Diff,
) -> Iterator[tuple[OpRecord, OpRecord]]:
    """Yield the children that stayed in their block but were edited, and note those that left or arrived."""
    old_blocks = {block.id: block for block in _blocks(old)}
    for block in _blocks(new):
        old_ops = old_blocks.pop(block.id).ops if block.id in old_blocks else ()
        positions = {op.id: position for position, op in enumerate(old_ops)}
        stayed = []
        for op in block.ops:
            if (position := positions.pop(op.id, None)) is None:
                _note(op, block.id, new, arrived)
                continue
            stayed.append((position, op))
            if old_ops[position] is not op:
                yield old_ops[position], op
        for position in positions.values():
            _note(old_ops[position], block.id, old, left)
        in_order = longest_increasing([position for position, _ in stayed])
        if len(in_order) < len(stayed):
            diff.moved.update({op.id: op for position, op in stayed if position not in in_order})
    for block in old_blocks.values():
        for op in block.ops:
            _note(op, block.id, old, left)


def _note(op: OpRecord, block_id: int, parent: OpRecord, table: _Places) -> None:
    table[op.id] = op, block_id, parent
    for region in op.regions:
        for block in region:
            for child in block.ops:
                _note(child, block.id, op, table)


def _blocks(op: OpRecord) -> Sequence[BlockRecord]:
    return op.regions[0] if len(op.regions) == 1 else [block for region in op.regions for block in region]


def _differs(old: OpRecord, new: OpRecord) -> bool:
    if old.attributes is not new.attributes or old.operands != new.operands or old.results != new.results:
        return True
    return bool(new.regions) and [b.arguments for b in _blocks(old)] != [b.arguments for b in _blocks(new)]


def longest_increasing(numbers: Sequence[int]) -> Collection[int]:
    """The most of the distinct `numbers` that are in increasing order: the rest are what moved."""
    if list(numbers) == sorted(numbers):
        return set(numbers)
    tails: list[int] = []
    previous: dict[int, int | None] = {}
    for number in numbers:
        length = bisect_left(tails, number)
        previous[number] = tails[length - 1] if length else None
        tails[length : length + 1] = [number]
    kept: set[int] = set()
    link: int | None = tails[-1]
    while link is not None:
        kept.add(link)
        link = previous[link]
    return kept
