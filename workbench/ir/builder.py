"""Making ops at a place."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from workbench.ir.attributes import EMPTY
from workbench.ir.blocks import Block, Region
from workbench.ir.core import AnyOp, Op
from workbench.ir.types import Type
from workbench.ir.values import Value


@dataclass(frozen=True)
class Builder:
    """Makes ops one after another in a block. They get the location and lineage of `origin`."""

    block: Block
    anchor: Op | None
    """New ops go before this one, or at the end."""
    origin: Op | Sequence[Op]

    @staticmethod
    def before(op: Op, origin: Op | Sequence[Op] | None = None) -> Builder:
        return Builder(op.block, op, origin or op)

    @staticmethod
    def after(op: Op, origin: Op | Sequence[Op] | None = None) -> Builder:
        return Builder(op.block, op.next, origin or op)

    @staticmethod
    def at_start(block: Block, origin: Op | Sequence[Op]) -> Builder:
        return Builder(block, block.first, origin)

    @staticmethod
    def at_end(block: Block, origin: Op | Sequence[Op]) -> Builder:
        return Builder(block, None, origin)

    def insert(self, op: AnyOp) -> AnyOp:
        return self.block.insert(op, before=self.anchor)

    def op(
        self,
        name: str,
        operands: Iterable[Value] = (),
        types: Iterable[Type] = (),
        attributes: Mapping[str, object] = EMPTY,
        regions: Iterable[Region | Block] = (),
    ) -> Op:
        return self.insert(Op.create(name, operands, types, attributes, regions, origin=self.origin))

    def value(
        self, name: str, operands: Iterable[Value], type_: Type, attributes: Mapping[str, object] = EMPTY
    ) -> Value:
        """Make an op with one result, and return that."""
        return self.op(name, operands, [type_], attributes).result

    def typed(
        self,
        kind: type[AnyOp],
        operands: Iterable[Value] = (),
        types: Iterable[Type] = (),
        attributes: Mapping[str, object] = EMPTY,
        regions: Iterable[Region | Block] = (),
    ) -> AnyOp:
        """As `op`, for an op that has a class of its own."""
        op = self.op(kind.NAME, operands, types, attributes, regions)
        assert isinstance(op, kind)
        return op
