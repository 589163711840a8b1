"""Which op before a pass each op after it should agree with: by lineage, or else by location, or else by order."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from difflib import SequenceMatcher

from workbench.debug.versions import Version
from workbench.dialects.tf.execution import COMPILE
from workbench.ir import OpRecord, node_name
from workbench.runtime import device_programs

_UNPAIRED = ("tf_executor.", "tf_device.", "func.", COMPILE)
"""Ops that only pass values on, and the one whose results name a program."""


def counterparts(before: Version, after: Version) -> dict[int, Sequence[int]]:
    """Return, for each op of `after`, the ops of `before` whose value it should have."""
    old_ops, new_ops = _ops_of(before), _ops_of(after)
    names = {op.id: op.name for op in old_ops}
    journal = after.stage.journal.replaced_by
    replaced = {new[0]: old for old, new in reversed(journal.items()) if len(new) == 1 and old in names}
    paired: dict[int, Sequence[int]] = {}
    for op in new_ops:
        copied = [origin for origin in (op.id, *op.origins) if names.get(origin) == op.name]
        if op.id in names or copied or op.id in replaced:
            paired[op.id] = [op.id] if op.id in names else copied or [replaced[op.id]]
    # An edit by hand keeps no journal. There, an op's only heir stands for it.
    present, heirs = {op.id for op in new_ops}, Counter(origin for op in new_ops for origin in op.origins)
    for op in new_ops:
        gone = [origin for origin in op.origins if origin in names and origin not in present and origin not in journal]
        if op.id not in paired and len(gone) == 1 and heirs[gone[0]] == 1:
            paired[op.id] = gone
    # What follows is for ops that were read from text, and so have no lineage.
    if strangers := [op for op in new_ops if op.id not in paired and names.keys().isdisjoint(op.origins)]:
        kept = {old for olds in paired.values() for old in olds}
        vanished = [op for op in old_ops if op.id not in kept]
        paired |= _by_location(vanished, strangers, lambda op: node_name(op.location))
        paired |= _by_location(vanished, strangers, lambda op: node_name(op.location) and op.location)
        kept = {old for olds in paired.values() for old in olds}
        unnamed = [op for op in strangers if op.id not in paired and not op.origins and not node_name(op.location)]
        paired |= _by_order([op for op in vanished if op.id not in kept], unnamed)
    return paired


def _by_order(old_ops: Sequence[OpRecord], new_ops: Sequence[OpRecord]) -> dict[int, Sequence[int]]:
    """Line the two up by the ops' names, as a diff does. A run that was replaced by one as long is paired too."""
    olds, news = [op.name for op in old_ops], [op.name for op in new_ops]
    # An edit leaves most ops alone, and the matcher takes quadratic time.
    head = _common_length(olds, news)
    tail = _common_length(olds[head:][::-1], news[head:][::-1])
    pairs = [(index, index) for index in (*range(head), *range(-tail, 0))]
    matcher = SequenceMatcher(None, olds[head : len(olds) - tail], news[head : len(news) - tail])
    for _, old, old_end, new, new_end in matcher.get_opcodes():
        if old_end - old == new_end - new:
            pairs += [(head + old + offset, head + new + offset) for offset in range(old_end - old)]
    return {new_ops[new].id: [old_ops[old].id] for old, new in pairs}


def _common_length(olds: Sequence[str], news: Sequence[str]) -> int:
    differing = (index for index, (old, new) in enumerate(zip(olds, news, strict=False)) if old != new)
    return next(differing, min(len(olds), len(news)))


def _by_location(
    old_ops: Sequence[OpRecord], new_ops: Sequence[OpRecord], key: Callable[[OpRecord], Hashable]
) -> dict[int, Sequence[int]]:
    """Pair the ops at one place: those of the same name, or else in order if there are as many as before."""
    olds: defaultdict[Hashable, list[OpRecord]] = defaultdict(list)
    news: defaultdict[Hashable, list[OpRecord]] = defaultdict(list)
    for ops, by_key in ((old_ops, olds), (new_ops, news)):
        for op in ops:
            by_key[key(op)].append(op)
    paired: dict[int, Sequence[int]] = {}
    for place in olds.keys() & news.keys() - {None}:
        for index, op in enumerate(news[place]):
            namesakes = [old.id for old in olds[place] if old.name == op.name]
            if namesakes or len(olds[place]) == len(news[place]):
                paired[op.id] = namesakes or [olds[place][index].id]
    return paired


def _ops_of(version: Version) -> list[OpRecord]:
    stages = [stage for stage in (version.host, *version.programs.values()) if stage]
    records = [stage.record for stage in stages]
    if stages and any(stages[0].record.walk(COMPILE)):
        lowered = {compile_op for compile_op, _ in version.programs}
        programs = [program for program in device_programs(stages[0].module) if program.op.id not in lowered]
        records += [version.host.embedded(program) for program in programs]
    return [op for record in records for op in record.walk() if op.results and not op.name.startswith(_UNPAIRED)]
