"""Tensor lists and optionals, whose item types follow from what is put into them.

A read can come before the write that decides its type: in a loop, or in the other branch of a condition. So
inference guesses the items of each container, walks the module, and revises the guesses until the writes bear them out.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import pairwise

from workbench.analysis.disjoint_sets import DisjointSets
from workbench.dialects.tf import is_variant, most_refined
from workbench.ir import Op, Type
from workbench.ops.containers import Container, holding
from workbench.ops.infer import infer
from workbench.ops.partial import Partial, either, only_type

Item = tuple[Partial, ...]
"""What a container holds: one tensor for a list, any number for an optional."""


class Guesses:
    def __init__(self) -> None:
        self.items: dict[Op, Item] = {}
        """By the op that makes the container."""
        self._refuted: set[Op] = set()

    def revise(self, containers: "Containers", everything: Iterable[Partial]) -> bool:
        """Follow the writes of the last walk. False if nothing changes, and then all guesses are proven."""
        families = DisjointSets[Op]()
        for sources in {item.sources for item in everything}:
            for first, second in pairwise(sources):
                families.join(first, second)
        writes: dict[Op, list[Item]] = {}
        for sources, item in containers.writes.values():
            if sources:
                writes.setdefault(families.find(next(iter(sources))), []).append(item)
        before = dict(self.items)
        for family in families.groups(containers.made):
            if written := writes.get(families.find(family[0])):
                guess = self._next_guess(family, written)
                for maker in family:
                    if maker in self.items or not _is_implied(guess, containers.made[maker]):
                        self.items[maker] = guess
        return self.items != before

    def _next_guess(self, family: Sequence[Op], written: list[Item]) -> Item:
        current = [self.items[maker] for maker in family if maker in self.items]
        general = _combined(written, either)
        if any(_combined([guess, general], either) != guess for guess in current):
            self._refuted.update(family)
        if self._refuted.isdisjoint(family):
            # A write whose type is vague may only be so because it was computed from a read.
            return _combined(written, _both)
        return _combined([general, *current], either)


def _combined(items: Sequence[Item], combine: Callable[[Partial, Partial], Partial]) -> Item:
    if len({tuple([part.type.dtype for part in item]) for item in items}) > 1:
        return ()
    return tuple([reduce(combine, parts) for parts in zip(*items, strict=True)])


def _both(first: Partial, second: Partial) -> Partial:
    general = either(first, second)
    return Partial.of(most_refined(first.type, second.type) or general.type, None, None, general.sources)


def _is_implied(guess: Item, container: Type) -> bool:
    return holding(container, [part.type for part in guess]) is container and not any(part.sources for part in guess)


class Containers:
    """Applies the guesses to the container ops of one walk, and notes what those make and write."""

    def __init__(self, guesses: Guesses) -> None:
        self.guesses = guesses
        self.made: dict[Op, Type] = {}
        self.writes: dict[Op, tuple[frozenset[Op], Item]] = {}

    def infer(self, access: Container, operands: Sequence[Partial]) -> list[Partial]:
        op = access.op
        results = infer(op, operands) or list(map(only_type, op.result_types))
        sources = frozenset([op]) if access.makes else operands[0].sources
        if access.makes:
            self.made[op] = holding(results[0].type, [part.type for part in self.guesses.items.get(op, ())])
            results = [Partial.of(self.made[op], None, results[0].count, sources)]
        if access.writes:
            written = [Partial.of(part.type, sources=part.sources) for part in access.writes(*operands)]
            self.writes[op] = sources, tuple(written)
        first_read = int(access.makes or access.updates)
        for index, read in enumerate(results[first_read:]):
            if is_variant(read.type):  # A container in a container has the sources of those that were put in.
                guesses = [self.guesses.items.get(source, ()) for source in sources]
                inner = frozenset[Op]().union(*[guess[index].sources for guess in guesses if index < len(guess)])
                results[first_read + index] = Partial.of(read.type, sources=inner)
        return results
