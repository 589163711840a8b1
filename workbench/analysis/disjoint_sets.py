"""Union-find, by identity."""

from collections.abc import Iterable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class DisjointSets(Generic[Item]):
    def __init__(self) -> None:
        self._parents: dict[Item, Item] = {}

    def find(self, item: Item) -> Item:
        while (parent := self._parents.get(item, item)) is not item:
            grandparent = self._parents[item] = self._parents.get(parent, parent)
            item = grandparent
        return item

    def join(self, first: Item, second: Item) -> None:
        self._parents[self.find(first)] = self.find(second)

    def groups(self, items: Iterable[Item]) -> list[list[Item]]:
        groups: dict[Item, list[Item]] = {}
        for item in items:
            groups.setdefault(self.find(item), []).append(item)
        return list(groups.values())
