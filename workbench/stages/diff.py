"""What changed between two snapshots, by op identity: renumbered values are no change."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, count
from operator import attrgetter, is_not

from workbench.ir import OpRecord, collector_paused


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
    shown = [f"{number} {name}" for name, number in counts[:most]]
    return ", ".join(shown + [f"{sum(number for _, number in counts[most:])} more"] * (len(counts) > most))


_arguments = attrgetter("arguments")
_Ops = tuple[OpRecord, ...]
_Pair = tuple[OpRecord, OpRecord]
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


def _pair_children(old: OpRecord, new: OpRecord, left: _Places, arrived: _Places, diff: Diff) -> list[_Pair]:
    """The children that stayed in their block but were edited. Those that left or arrived are noted."""
    old_blocks = {block.id: block.ops for block in old.blocks}
    edited: list[_Pair] = []
    for block in new.blocks:
        old_ops, new_ops = _without_shared_ends(old_blocks.pop(block.id, ()), block.ops)
        positions = {op.id: position for position, op in enumerate(old_ops)}
        stayed = []
        for op in new_ops:
            if (position := positions.pop(op.id, None)) is None:
                _note(op, block.id, new, arrived)
                continue
            stayed.append(position)
            if old_ops[position] is not op:
                edited.append((old_ops[position], op))
        for position in positions.values():
            _note(old_ops[position], block.id, old, left)
        if stayed != sorted(stayed):
            strays = {old_ops[position].id for position in {*stayed}.difference(longest_increasing(stayed))}
            diff.moved.update({op.id: op for op in new_ops if op.id in strays})
    for block_id, ops in old_blocks.items():
        for op in ops:
            _note(op, block_id, old, left)
    return edited


def _without_shared_ends(old: _Ops, new: _Ops) -> tuple[_Ops, _Ops]:
    def shared(ours: Iterable[OpRecord], theirs: Iterable[OpRecord], most: int) -> int:
        return min(most, next(compress(count(), map(is_not, ours, theirs)), most))

    most = min(len(old), len(new))
    head = shared(old, new, most)
    tail = shared(reversed(old), reversed(new), most - head)
    return old[head : len(old) - tail], new[head : len(new) - tail]


def _edited_in_place(old: OpRecord, new: OpRecord) -> list[_Pair] | None:
    """A short cut for thousands of islands: the edited children, if one block still has the same ops in order."""
    old_blocks, new_blocks = old.blocks, new.blocks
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


def _note(op: OpRecord, block_id: int, parent: OpRecord, table: _Places) -> None:
    table[op.id] = op, block_id, parent
    for region in op.regions:
        for block in region:
            for child in block.ops:
                _note(child, block.id, op, table)


def _differs(old: OpRecord, new: OpRecord) -> bool:
    if old.attributes is not new.attributes or old.operands != new.operands or old.results != new.results:
        return True
    return bool(new.regions) and list(map(_arguments, old.blocks)) != list(map(_arguments, new.blocks))


def longest_increasing(numbers: Sequence[int]) -> Collection[int]:
    """The most of the distinct natural `numbers` that are in increasing order: the rest are what moved."""
    if list(numbers) == sorted(numbers):
        return set(numbers)
    tails = [-1]
    previous: dict[int, int] = {}
    for number in numbers:
        if number > (last := tails[-1]):
            previous[number] = last
            tails.append(number)
        else:
            length = bisect_left(tails, number)
            previous[number], tails[length] = tails[length - 1], number
    kept: set[int] = set()
    link = tails[-1]
    while link >= 0:
        kept.add(link)
        link = previous[link]
    return kept
