"""Values, each of which knows its uses."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, TypeVar

from workbench.ir.errors import WorkbenchError
from workbench.ir.locations import Location
from workbench.ir.records import ValueRecord, new_record
from workbench.ir.types import Type

if TYPE_CHECKING:
    from workbench.ir.blocks import Block, Region
    from workbench.ir.core import Op

Item = TypeVar("Item")
Use = tuple["Op", int]
"""An op, and the index of one of its operands."""

next_id = itertools.count(1).__next__
_record_of, _type_of, _user_of = attrgetter("_record"), attrgetter("_record.type"), itemgetter(0)


class Value:
    """An op's result or a block's argument."""

    __slots__ = ("_record", "_uses", "index", "op", "owner")

    def __init__(self, record: ValueRecord, owner: Op | Block, index: int, op: Op | None = None) -> None:
        self._record = record
        self._uses: dict[Use, None] = {}
        self.owner = owner
        self.index = index
        self.op = op
        """The op whose result this is; None for a block's argument."""

    @property
    def id(self) -> int:
        return self._record.id

    @property
    def type(self) -> Type:
        return self._record.type

    @type.setter
    def type(self, type_: Type) -> None:
        if type_ is not self._record.type:
            self._record = new_record(ValueRecord, (self._record.id, type_))
            for user, _ in self._uses:
                user._invalidate()
            if holder := self.op or self.block.parent:
                holder._edited("changed")

    @property
    def block(self) -> Block:
        """The block in which this value is defined."""
        try:
            return self.op.block if self.op else self.owner  # type: ignore[return-value]
        except AttributeError:  # See `reclaiming_erased_ops`.
            raise WorkbenchError(f"{self} is in no block, since an earlier pass erased what defined it") from None

    @property
    def location(self) -> Location:
        return self.op._location if self.op else self.block._argument_locations[self.index]

    @property
    def uses(self) -> list[Use]:
        return list(self._uses)

    @property
    def users(self) -> list[Op]:
        """The ops that use this value, each once, in no particular order."""
        return list(dict.fromkeys(map(_user_of, self._uses)))

    def dominates(self, op: Op) -> bool:
        """Whether `op` may use this value: it comes later in the value's block, or is nested in an op that does."""
        holder = self.block.ancestor_of(op)
        return holder is not None and (self.op is None or self.op.is_before(holder))

    @property
    def use_count(self) -> int:
        return len(self._uses)

    @property
    def is_used(self) -> bool:
        return bool(self._uses)

    def producer(self, *names: str) -> Op | None:
        """The op whose result this is, if it has one of `names`."""
        return self.op if self.op and self.op._name in names else None

    def is_defined_inside(self, scope: Op | Region | Block) -> bool:
        if self.op:
            return scope.contains(self.op)
        block = self.block
        if scope in (block, block.region, block.parent):
            return True
        return block.parent is not None and scope.contains(block.parent)

    def replace_uses(
        self, new: Value, *, inside: Op | Region | Block | None = None, where: Callable[[Op], bool] | None = None
    ) -> None:
        """Make users read `new` instead: all of them, those `inside` a scope, or those `where` says."""
        if new is self:
            return
        for user, index in list(self._uses):
            if (inside is None or inside.contains(user)) and (where is None or where(user)):
                user.set_operand(index, new)
        if not self._uses and self.op and new.op:
            self.op.record_replacement(new.op)

    def __repr__(self) -> str:
        if not hasattr(self, "owner"):
            return f"<erased value: {self.type}>"
        holder = f"result {self.index} of {self.op.name}" if self.op else f"argument {self.index}"
        return f"<{holder}: {self.type}>"


def types_of(values: Iterable[Value]) -> tuple[Type, ...]:
    return tuple(map(_type_of, values))


def records_of(values: Sequence[Value]) -> tuple[ValueRecord, ...]:
    """Most ops have two operands or results at most, for which a loop would double the time."""
    count = len(values)
    if count < 2:
        return (values[0]._record,) if count else ()
    return (values[0]._record, values[1]._record) if count == 2 else tuple(map(_record_of, values))


def new_values(types: Iterable[Type], owner: Op | Block, op: Op | None = None, index: int = 0) -> tuple[Value, ...]:
    values: list[Value] = []
    for type_ in types:
        values.append(Value(new_record(ValueRecord, (next_id(), type_)), owner, index, op))
        index += 1
    return tuple(values)


def omit(items: Iterable[Item], indices: Collection[int]) -> list[Item]:
    """`items` without those at `indices`."""
    omitted = set(indices)
    return [item for index, item in enumerate(items) if index not in omitted]


def renumbered(values: Sequence[Value]) -> tuple[Value, ...]:
    for index, value in enumerate(values):
        value.index = index
    return tuple(values)


def inserted(values: tuple[Value, ...], value: Value, index: int | None) -> tuple[Value, ...]:
    return (*values, value) if index is None else renumbered((*values[:index], value, *values[index:]))
