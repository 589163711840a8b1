"""Guessing which op of one printed module is which op of the one before it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

from rapidfuzz.distance import Indel

from workbench.ir import OpRecord, ValueRecord, node_name
from workbench.stages.index import Index

_TERMINATORS = ("return", "yield", "Yield", "fetch")
_WRAPPERS = ("tf_executor.graph", "tf_executor.island", "tf_device.launch")

Key = Callable[["Side", OpRecord], Hashable]


class Side(Index):
    """One of the two modules."""

    def __init__(self, root: OpRecord) -> None:
        super().__init__(root)
        self.order = list(root.walk())
        self.leaves = [op for op in self.order if not op.regions and not op.name.endswith(_TERMINATORS)]

    def producer(self, value: ValueRecord) -> OpRecord | None:
        """The op that computes `value`, inside any islands and launches; None for a block's argument."""
        while (op := self.definitions.get(value.id)) is not None and value in op.results:
            inner = op.body.ops[-1].operands if op.name in _WRAPPERS and op.children else ()
            if (index := op.results.index(value)) >= len(inner):
                return op
            value = inner[index]
        return None


def by_name(side: Side, op: OpRecord) -> Hashable:
    return op.name


def by_attributes(side: Side, op: OpRecord) -> Hashable:
    """Devices, and marks such as `_tpu_replicate`, come and go as passes run."""
    lasting = tuple(pair for pair in op.attributes.keyed if pair[0] != "device" and not pair[0].startswith("_"))
    return op.name, lasting, node_name(op.location)


def by_producers(side: Side, op: OpRecord) -> Hashable:
    return by_attributes(side, op), tuple(made.name if (made := side.producer(v)) else "" for v in op.operands)


class Pairing:
    """Which ops of two modules are the same. At first only the roots are."""

    def __init__(self, old: OpRecord, new: OpRecord) -> None:
        self.old, self.new = Side(old), Side(new)
        self.earlier: dict[int, OpRecord] = {}
        """For the id of a new op, the old op that it is."""
        self.kept: set[int] = set()
        """The ids of those old ops."""
        self.pair(old, new)

    def pair(self, old: OpRecord, new: OpRecord) -> None:
        """Pair two ops, unless their names differ or one has a partner already."""
        if old.name == new.name and old.id not in self.kept and new.id not in self.earlier:
            self.earlier[new.id] = old
            self.kept.add(old.id)

    def pair_alike(
        self, olds: Sequence[OpRecord], news: Sequence[OpRecord], key: Key, only_unique: bool = False
    ) -> None:
        """Pair, in order, those of equal `key`. With `only_unique`, only where each side has just one."""
        alike: dict[Hashable, tuple[list[OpRecord], list[OpRecord]]] = defaultdict(lambda: ([], []))
        for which, (side, ops) in enumerate(zip((self.old, self.new), self.unpaired(olds, news), strict=True)):
            for op in ops:
                alike[key(side, op)][which].append(op)
        for left, right in alike.values():
            if not only_unique or len(left) == len(right) == 1:
                for pair in zip(left, right, strict=False):
                    self.pair(*pair)

    def unpaired(self, olds: Sequence[OpRecord], news: Sequence[OpRecord]) -> tuple[list[OpRecord], list[OpRecord]]:
        return [op for op in olds if op.id not in self.kept], [op for op in news if op.id not in self.earlier]


class Matching(Pairing):
    """Ops pair up by the strictest likeness first: in their order where that is possible, else as moved."""

    def __init__(self, old: OpRecord, new: OpRecord) -> None:
        super().__init__(old, new)
        self.pair_alike(old.children, new.children, lambda side, op: (op.name, op.attributes.get("sym_name", op.id)))
        gaps = [(self.old.leaves, self.new.leaves)]
        for key in (by_producers, by_attributes):
            gaps = [narrower for gap in gaps for narrower in self._align(*gap, key)]
            self.pair_alike(self.old.leaves, self.new.leaves, key, only_unique=key is by_attributes)
        for gap in gaps:
            self._align(*gap, by_name)
        self._pair_containers()

    def _align(
        self, olds: Sequence[OpRecord], news: Sequence[OpRecord], key: Key
    ) -> list[tuple[list[OpRecord], list[OpRecord]]]:
        """Pair the longest common subsequence, and return the stretches between its runs."""
        olds, news = self.unpaired(olds, news)
        codes: dict[Hashable, int] = {}
        left = [codes.setdefault(key(self.old, op), len(codes)) for op in olds]
        right = [codes.setdefault(key(self.new, op), len(codes)) for op in news]
        gaps, old_end, new_end = [], 0, 0
        for run in Indel.editops(left, right).as_matching_blocks():
            gaps.append((olds[old_end : run.a], news[new_end : run.b]))
            old_end, new_end = run.a + run.size, run.b + run.size
            for pair in zip(olds[run.a : old_end], news[run.b : new_end], strict=True):
                self.pair(*pair)
        return [gap for gap in gaps if all(gap)]

    def _pair_containers(self) -> None:
        """An op with regions goes where most of its children went, and a terminator where its parent did."""
        for op in reversed(self.new.order):
            if op.regions:
                homes = (self.old.parents[self.earlier[c.id].id] for c in op.children if c.id in self.earlier)
                for home, _ in Counter(home.id for home in homes).most_common():
                    self.pair(self.old.ops[home], op)
        for op in self.new.ops.values():
            if op.regions and (old := self.earlier.get(op.id)):
                for old_region, region in zip(old.regions, op.regions, strict=False):
                    for old_block, block in zip(old_region, region, strict=False):
                        self._align(_structure(old_block.ops), _structure(block.ops), by_name)


def _structure(ops: Sequence[OpRecord]) -> list[OpRecord]:
    """What a block holds besides its leaves. An island of one op is known by that op alone."""
    return [op for op in ops if op.name.endswith(_TERMINATORS) or (op.regions and not _wraps_one_op(op))]


def _wraps_one_op(op: OpRecord) -> bool:
    return op.name == "tf_executor.island" and len(op.children) == 2
