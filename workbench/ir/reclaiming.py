"""Freeing erased ops by reference counts. Left to the cycle collector, they cost more time and stay much longer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.ir.core import Op

_erased: ContextVar[list[Op] | None] = ContextVar("erased", default=None)


@contextmanager
def reclaiming_erased_ops() -> Iterator[None]:
    """If the body succeeds, cut the references that lead back to the ops that it erased.

    Such an op keeps its results and regions, but they no longer know it.
    """
    erased: list[Op] = []
    token = _erased.set(erased)
    try:
        yield
    finally:
        _erased.reset(token)
    for op in dict.fromkeys(erased):
        if op._block is None:
            _cut_cycles(op)


def note_erased(ops: Iterable[Op]) -> None:
    if (erased := _erased.get()) is not None:
        erased += ops


def _cut_cycles(op: Op) -> None:
    op._previous = None
    for result in op._results:
        result.op = None
        del result.owner
    for region in op._regions:
        region.op = None
        for block in region.blocks:
            block.region = None
            for argument in block._arguments:
                del argument.owner
