"""Finding the ops nested in blocks, and the values that they take from outside."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.ir.blocks import Block
    from workbench.ir.core import Op
    from workbench.ir.values import Value

_block_of = attrgetter("_block")


def names_of(kinds: Iterable[str | type[Op]]) -> frozenset[str]:
    return frozenset([kind if isinstance(kind, str) else kind.NAME for kind in kinds])


def walk_blocks(blocks: Iterable[Block], kinds: Iterable[str | type[Op]], post_order: bool) -> Iterator[Op]:
    found: list[Op] = []
    _collect(blocks, names_of(kinds), post_order, found)
    return filter(_block_of, found)  # Lazily, to skip the ops that get erased meanwhile.


def _collect(blocks: Iterable[Block], names: frozenset[str], post_order: bool, found: list[Op]) -> None:
    for block in blocks:
        op = block._first
        while op is not None:
            if post_order and op._regions:
                for region in op._regions:
                    _collect(region.blocks, names, post_order, found)
            if not names or op._name in names:
                found.append(op)
            if op._regions and not post_order:
                for region in op._regions:
                    _collect(region.blocks, names, post_order, found)
            op = op._next


def captured_by(blocks: Sequence[Block]) -> list[Value]:
    ops: list[Op] = []
    _collect(blocks, frozenset(), True, ops)
    owners = {*ops, *blocks, *[block for op in ops for region in op._regions for block in region.blocks]}
    return list(dict.fromkeys([value for op in ops for value in op._operands if value.owner not in owners]))
