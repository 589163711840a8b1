"""Blocks and regions: where ops are, and how they get there."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from workbench.ir.attributes import EMPTY
from workbench.ir.errors import WorkbenchError
from workbench.ir.journal import Edit, current_journal
from workbench.ir.locations import UNKNOWN, Location
from workbench.ir.records import BlockRecord, OpRecord, RegionRecord, new_record
from workbench.ir.types import Type
from workbench.ir.values import Value, inserted, new_values, next_id, omit, records_of, renumbered, types_of
from workbench.ir.walking import captured_by, walk_blocks

if TYPE_CHECKING:
    from workbench.ir.core import AnyOp, Op

_MOVED = OpRecord(0, "", (), (), EMPTY, UNKNOWN, (), (), ())


class Block:
    """Arguments, and a linked list of ops."""

    __slots__ = ("_argument_locations", "_arguments", "_first", "_last", "_symbols", "id", "region")

    def __init__(self, types: Iterable[Type] = (), locations: Iterable[Location] = ()) -> None:
        self.id = next_id()
        self.region: Region | None = None
        self._first: Op | None = None
        self._last: Op | None = None
        self._symbols: dict[str, Op] | None = None
        self._arguments: tuple[Value, ...] = ()
        self._argument_locations: tuple[Location, ...] = ()
        if types:
            self.add_arguments(types)
            self._argument_locations = tuple(locations) or self._argument_locations

    @property
    def parent(self) -> Op | None:
        return None if self.region is None else self.region.op

    @property
    def arguments(self) -> tuple[Value, ...]:
        return self._arguments

    def add_argument(self, type_: Type, location: Location = UNKNOWN, index: int | None = None) -> Value:
        (argument,) = new_values([type_], self, index=len(self._arguments))
        self._arguments = inserted(self._arguments, argument, index)
        locations = self._argument_locations
        self._argument_locations = (*locations[: argument.index], location, *locations[argument.index :])
        self._edited()
        return argument

    def add_arguments(self, types: Iterable[Type], location: Location = UNKNOWN) -> tuple[Value, ...]:
        """Add many arguments at the end, in one step."""
        added = new_values(types, self, index=len(self._arguments))
        self._arguments += added
        self._argument_locations += (location,) * len(added)
        self._edited()
        return added

    def erase_arguments(self, indices: Collection[int]) -> None:
        for index in indices:
            if users := self._arguments[index].users:
                raise users[0].error(f"still uses argument {index}, which was to be erased")
        if indices:
            self._arguments = renumbered(omit(self._arguments, indices))
            self._argument_locations = tuple(omit(self._argument_locations, indices))
            self._edited()

    @property
    def ops(self) -> list[Op]:
        """The ops, as a new list: the block may be edited while it is iterated."""
        ops = []
        op = self._first
        while op is not None:
            ops.append(op)
            op = op._next
        return ops

    @property
    def ops_without_terminator(self) -> list[Op]:
        return self.ops[:-1]

    @property
    def first(self) -> Op | None:
        return self._first

    @property
    def last(self) -> Op | None:
        return self._last

    @property
    def terminator(self) -> Op:
        if self._last is None:
            raise self.parent.error("has an empty block") if self.parent else WorkbenchError("the block is empty")
        return self._last

    @property
    def symbols(self) -> Mapping[str, Op]:
        """The ops here that have a `sym_name`, by that name."""
        if self._symbols is None:
            self._symbols = {op.get("sym_name"): op for op in self.ops if "sym_name" in op}
        return self._symbols

    def ancestor_of(self, op: Op) -> Op | None:
        """The op of this block that is `op` or holds it."""
        ancestor: Op | None = op
        while ancestor is not None and ancestor._block is not self:
            ancestor = ancestor.parent
        return ancestor

    def contains(self, op: Op) -> bool:
        return self.ancestor_of(op) is not None

    def walk(self, *kinds: str | type[Op], post_order: bool = False) -> Iterator[Op]:
        return walk_blocks([self], kinds, post_order)

    def captured_values(self) -> list[Value]:
        return captured_by([self])

    def insert(self, op: AnyOp, *, before: Op | None) -> AnyOp:
        """Put `op` before another op of this block, or at the end; if it is elsewhere, it moves."""
        if op is before or (op._block is self and op._next is before):
            return op
        if before is not None and before._block is not self:
            raise before.error("is not in the block that is being inserted into")
        parent = self.parent
        if op._regions and parent is not None and (op is parent or op.contains(parent)):
            raise op.error("cannot be moved into itself")
        edit: Edit = "inserted"
        if op._block is not None:
            edit = "moved"
            op._block._unlink(op)
        self._link(op, before)
        if parent is not None and parent._record is not None:
            parent._invalidate()
        if (journal := current_journal()) and journal.on_edit:
            journal.on_edit(edit, op)
        return op

    def append(self, op: AnyOp) -> AnyOp:
        return self.insert(op, before=None)

    def prepend(self, op: AnyOp) -> AnyOp:
        return self.insert(op, before=self._first)

    def extend(self, ops: Iterable[Op], *, before: Op | None = None) -> None:
        """Insert each of `ops`, in order."""
        for op in ops:
            self.insert(op, before=before)

    def _link(self, op: Op, before: Op | None) -> None:
        previous = self._last if before is None else before._previous
        op._block, op._previous, op._next = self, previous, before
        if previous is None:
            self._first = op
        else:
            previous._next = op
        if before is None:
            self._last = op
        else:
            before._previous = op
        if self._symbols is not None and "sym_name" in op:
            self._symbols[op.get("sym_name")] = op

    def _unlink(self, op: Op) -> None:
        previous, following = op._previous, op._next
        if previous is None:
            self._first = following
        else:
            previous._next = following
        if following is None:
            self._last = previous
        else:
            following._previous = previous
        op._block = op._previous = op._next = op._order = None
        op._verified = op._verified and _MOVED  # Its new place may not suit it.
        if self._symbols is not None and self._symbols.get(op.get("sym_name")) is op:
            del self._symbols[op.get("sym_name")]
        if (parent := self.parent) is not None and parent._record is not None:
            parent._invalidate()

    def _edited(self) -> None:
        if parent := self.parent:
            parent._edited("changed")

    def _snapshot(self) -> BlockRecord:
        records = []
        op = self._first
        while op is not None:
            records.append(op._record or op.snapshot())
            op = op._next
        arguments = records_of(self._arguments) if self._arguments else ()
        return new_record(BlockRecord, (self.id, arguments, self._argument_locations, tuple(records)))


class Region:
    """The blocks of one of an op's bodies; nearly always one."""

    __slots__ = ("blocks", "op")

    def __init__(self, blocks: Iterable[Block] = ()) -> None:
        self.op: Op | None = None
        self.blocks = tuple(blocks)
        for block in self.blocks:
            if block.region is not None:
                block.region._release(block)
            block.region = self

    @property
    def block(self) -> Block:
        """The entry block."""
        if not self.blocks:
            raise self.op.error("has an empty region") if self.op else WorkbenchError("the region is empty")
        return self.blocks[0]

    def append(self, block: Block) -> Block:
        if block.region is not None:
            block.region._release(block)
        block.region = self
        self.blocks = (*self.blocks, block)
        block._edited()
        return block

    def contains(self, op: Op) -> bool:
        return any(block.contains(op) for block in self.blocks)

    def walk(self, *kinds: str | type[Op], post_order: bool = False) -> Iterator[Op]:
        return walk_blocks(self.blocks, kinds, post_order)

    def captured_values(self) -> list[Value]:
        return captured_by(self.blocks)

    def clone(self, mapping: dict[Value, Value] | None = None) -> Region:
        mapping = {} if mapping is None else mapping
        copies = {block: Block(types_of(block._arguments), block._argument_locations) for block in self.blocks}
        for block, copy in copies.items():
            mapping.update(zip(block._arguments, copy._arguments, strict=True))
            for op in block.ops:
                copy._link(op.clone(mapping), None)
        region = Region(copies.values())
        if len(copies) > 1:  # A later block may define what an earlier one uses or jumps to.
            for op in region.walk():
                op.operands = [mapping.get(operand, operand) for operand in op.operands]
                op.successors = tuple(copies.get(block, block) for block in op.successors)
        return region

    def _snapshot(self) -> RegionRecord:
        blocks = self.blocks
        return (blocks[0]._snapshot(),) if len(blocks) == 1 else tuple(map(Block._snapshot, blocks))

    def _release(self, block: Block) -> None:
        self.blocks = tuple(other for other in self.blocks if other is not block)
        if self.op is not None:
            self.op._invalidate()
