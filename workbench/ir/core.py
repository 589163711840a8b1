"""Values, ops, blocks and regions, and the edits that keep their uses, records and lineage true."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar, overload

from workbench.ir.attributes import EMPTY, Dictionary
from workbench.ir.errors import Diagnostic, Severity, WorkbenchError
from workbench.ir.journal import Edit, current_journal
from workbench.ir.locations import UNKNOWN, Location
from workbench.ir.records import BlockRecord, OpRecord, RegionRecord, ValueRecord
from workbench.ir.types import Type

AnyOp = TypeVar("AnyOp", bound="Op")
Use = tuple["Op", int]
"""An op, and the index of one of its operands."""

_next_id = itertools.count(1).__next__
_MOVED = OpRecord(0, "", (), (), EMPTY, UNKNOWN, (), (), ())
_new_record = tuple.__new__  # Half the cost of calling a NamedTuple class.


class Value:
    """An op's result or a block's argument."""

    __slots__ = ("_record", "_uses", "index", "owner")

    def __init__(self, type_: Type, owner: Op | Block, index: int) -> None:
        self._record = _new_record(ValueRecord, (_next_id(), type_))
        self._uses: dict[Use, None] = {}
        self.owner = owner
        self.index = index

    @property
    def id(self) -> int:
        return self._record.id

    @property
    def type(self) -> Type:
        return self._record.type

    @type.setter
    def type(self, type_: Type) -> None:
        if type_ is not self._record.type:
            self._record = ValueRecord(self._record.id, type_)
            for user, _ in self._uses:
                user._invalidate()
            if holder := self.op or self.block.parent:
                holder._edited("changed")

    @property
    def op(self) -> Op | None:
        """The op whose result this is; None for a block's argument."""
        return self.owner if isinstance(self.owner, Op) else None

    @property
    def block(self) -> Block:
        """The block in which this value is defined."""
        return self.owner.block if isinstance(self.owner, Op) else self.owner

    @property
    def location(self) -> Location:
        owner = self.owner
        return owner.location if isinstance(owner, Op) else owner._argument_locations[self.index]

    @property
    def uses(self) -> list[Use]:
        return list(self._uses)

    @property
    def users(self) -> list[Op]:
        """The ops that use this value, each once, in no particular order."""
        return list(dict.fromkeys([user for user, _ in self._uses]))

    @property
    def use_count(self) -> int:
        return len(self._uses)

    @property
    def is_used(self) -> bool:
        return bool(self._uses)

    def producer(self, *names: str) -> Op | None:
        """The op whose result this is, if it has one of `names`."""
        return self.owner if isinstance(self.owner, Op) and self.owner._name in names else None

    def is_defined_inside(self, scope: Op | Region | Block) -> bool:
        owner = self.owner
        if isinstance(owner, Op):
            return scope.contains(owner)
        if scope in (owner, owner.region, owner.parent):
            return True
        return owner.parent is not None and scope.contains(owner.parent)

    def replace_uses(
        self, new: Value, *, inside: Op | Region | Block | None = None, where: Callable[[Op], bool] | None = None
    ) -> None:
        """Make users read `new` instead: all of them, those `inside` a scope, or those `where` says."""
        if new is self:
            return
        for user, index in list(self._uses):
            if (inside is None or inside.contains(user)) and (where is None or where(user)):
                user.set_operand(index, new)
        old_op, new_op = self.owner, new.owner
        if not self._uses and isinstance(old_op, Op) and isinstance(new_op, Op):
            old_op.record_replacement(new_op)

    def __repr__(self) -> str:
        holder = f"result {self.index} of {self.op.name}" if self.op else f"argument {self.index}"
        return f"<{holder}: {self.type}>"


class Op:
    """An operation. Make one with `Builder` or `Op.create`, which pick the subclass for its name."""

    __slots__ = (
        "_attributes", "_block", "_location", "_name", "_next", "_operands", "_order", "_previous", "_record",
        "_regions", "_results", "_verified", "id", "origins", "successors",
    )  # fmt: skip

    classes: ClassVar[dict[str, type[Op]]] = {}
    NAME: ClassVar[str]

    def __init_subclass__(cls, name: str) -> None:
        cls.NAME = name
        Op.classes[name] = cls

    def __init__(
        self,
        name: str,
        operands: Sequence[Value],
        types: Iterable[Type],
        attributes: Dictionary,
        regions: tuple[Region, ...],
        location: Location,
    ) -> None:
        self.id = _next_id()
        self.origins: tuple[int, ...] = ()
        self.successors: tuple[Block, ...] = ()
        self._name = name
        self._attributes = attributes
        self._location = location
        self._block: Block | None = None
        self._previous: Op | None = None
        self._next: Op | None = None
        self._order: float | None = None
        self._record: OpRecord | None = None
        self._verified: OpRecord | None = None
        self._operands: Sequence[Value] = tuple(operands)
        for index, operand in enumerate(operands):
            operand._uses[self, index] = None
        self._results = tuple([Value(type_, self, index) for index, type_ in enumerate(types)]) if types else ()
        self._regions = regions
        for region in regions:
            region.op = self

    @staticmethod
    def create(
        name: str,
        operands: Iterable[Value] = (),
        types: Iterable[Type] = (),
        attributes: Mapping[str, object] = EMPTY,
        regions: Iterable[Region | Block] = (),
        *,
        origin: Op | Sequence[Op] = (),
        location: Location | None = None,
    ) -> Op:
        """A new op in no block, made from `origin` and by default at its location.

        A region or block that belongs to another op is taken from it.
        """
        origins = (origin,) if isinstance(origin, Op) else origin
        if location is None:
            location = origins[0]._location if origins else UNKNOWN
        bodies = tuple([Region([body] if isinstance(body, Block) else body.blocks) for body in regions])
        op = Op.classes.get(name, Op)(name, tuple(operands), tuple(types), Dictionary(attributes), bodies, location)
        op.origins = tuple([source.id for source in origins])
        return op

    # What it is

    @property
    def name(self) -> str:
        return self._name

    @property
    def dialect(self) -> str:
        return self._name.partition(".")[0]

    @property
    def location(self) -> Location:
        return self._location

    @location.setter
    def location(self, location: Location) -> None:
        if location != self._location:
            self._location = location
            self._edited("changed")

    @property
    def regions(self) -> tuple[Region, ...]:
        return self._regions

    @property
    def body(self) -> Block:
        """The first block of the first region."""
        if not self._regions:
            raise self.error("has no region")
        return self._regions[0].block

    # Operands and results

    @property
    def operands(self) -> tuple[Value, ...]:
        self._operands = operands = tuple(self._operands)
        return operands

    @operands.setter
    def operands(self, values: Iterable[Value]) -> None:
        values = tuple(values)
        if values != self.operands:
            self._drop_operands()
            self._operands = values
            for index, operand in enumerate(values):
                operand._uses[self, index] = None
            self._edited("changed")

    def set_operand(self, index: int, value: Value) -> None:
        # A list while edits go on: a tuple would be copied for each of a fetch's thousands of operands.
        operands = self._operands if isinstance(self._operands, list) else list(self._operands)
        if operands[index] is not value:
            use = (self, index % len(operands))
            del operands[index]._uses[use]
            value._uses[use] = None
            operands[index] = value
            self._operands = operands
            self._edited("changed")

    @property
    def results(self) -> tuple[Value, ...]:
        return self._results

    @property
    def result(self) -> Value:
        if len(self._results) != 1:
            raise self.error(f"has {len(self._results)} results where one is expected")
        return self._results[0]

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return types_of(self._operands)

    @property
    def result_types(self) -> tuple[Type, ...]:
        return types_of(self._results)

    @property
    def is_used(self) -> bool:
        return any(result._uses for result in self._results)

    @property
    def users(self) -> list[Op]:
        return list(dict.fromkeys([user for result in self._results for user, _ in result._uses]))

    def add_result(self, type_: Type, index: int | None = None) -> Value:
        """Add a result at `index`, by default the end. The op keeps its identity."""
        result = Value(type_, self, len(self._results))
        self._results = _inserted(self._results, result, index)
        self._edited("changed")
        return result

    def add_results(self, types: Iterable[Type]) -> tuple[Value, ...]:
        """Add many results at the end, in one step."""
        added = tuple([Value(type_, self, index) for index, type_ in enumerate(types, len(self._results))])
        self._results += added
        self._edited("changed")
        return added

    def erase_results(self, indices: Collection[int]) -> None:
        if any(self._results[index]._uses for index in indices):
            raise self.error("cannot lose a result that is still used")
        if indices:
            self._results = _renumbered(omit(self._results, indices))
            self._edited("changed")

    # Attributes

    @property
    def attributes(self) -> Dictionary:
        return self._attributes

    @attributes.setter
    def attributes(self, values: Mapping[str, object]) -> None:
        old, new = self._attributes, Dictionary(values)
        if new is not old:
            self._attributes = new
            if self._block and self._block._symbols is not None and old.get("sym_name") != new.get("sym_name"):
                self._block._symbols = None
            self._edited("changed")

    def get(self, name: str, default: Any = None) -> Any:
        return self._attributes._values.get(name, default)

    def require(self, name: str, kind: type | tuple[type, ...] = object) -> Any:
        """The attribute `name`, or a located error if it is missing or not of `kind`."""
        if name not in self:
            raise self.error(f"requires attribute '{name}'")
        if not isinstance(value := self.get(name), kind):
            raise self.error(f"has the wrong kind of value for attribute '{name}': {value!r}")
        return value

    def discard(self, *names: str) -> None:
        """Remove those of the attributes `names` that the op has."""
        self.attributes = self._attributes.without(*names)

    def update(self, values: Mapping[str, object]) -> None:
        self.attributes = self._attributes.updated(values)

    def __getitem__(self, name: str) -> Any:
        return self.require(name)

    def __setitem__(self, name: str, value: object) -> None:
        self.update({name: value})

    def __contains__(self, name: str) -> bool:
        return name in self._attributes._values

    __iter__ = None  # Indexing is by attribute name, so Python's fallback to op[0] makes no sense.

    # Where it is

    @property
    def block(self) -> Block:
        if self._block is None:
            raise self.error("is in no block")
        return self._block

    @property
    def is_attached(self) -> bool:
        """False once erased or detached, and before insertion."""
        return self._block is not None

    @property
    def parent(self) -> Op | None:
        return None if self._block is None else self._block.parent

    @property
    def previous(self) -> Op | None:
        return self._previous

    @property
    def next(self) -> Op | None:
        return self._next

    def ancestors(self) -> Iterator[Op]:
        """The ops around this one, innermost first."""
        op = self.parent
        while op is not None:
            yield op
            op = op.parent

    @overload
    def enclosing(self, kind: type[AnyOp], /) -> AnyOp | None: ...
    @overload
    def enclosing(self, *kinds: str | type[Op]) -> Op | None: ...
    def enclosing(self, *kinds: str | type[Op]) -> Op | None:
        """The innermost op around this one with one of the given names or classes."""
        names = _names(kinds)
        return next((op for op in self.ancestors() if op._name in names), None)

    def contains(self, op: Op) -> bool:
        """Whether `op` is nested in this one, at any depth."""
        ancestor = op.parent
        while ancestor is not None and ancestor is not self:
            ancestor = ancestor.parent
        return ancestor is self

    def is_before(self, other: Op) -> bool:
        """Whether this op precedes `other`, which is in the same block."""
        if self.block is not other.block:
            raise self.error(f"is not in the same block as {other.name}")
        self._position()  # Renumbering must come before either position is compared.
        return other._position() > self._position()

    def _position(self) -> float:
        if self._order is None:
            low = self._previous._order if self._previous else 0.0
            high = self._next._order if self._next else (low or 0.0) + 2
            if low is not None and high is not None and low < (middle := (low + high) / 2) < high:
                self._order = middle
            else:
                for order, op in enumerate(self.block.ops, 1):
                    op._order = order
        return self._order or 0.0

    @overload
    def walk(self, kind: type[AnyOp], /, *, post_order: bool = False) -> Iterator[AnyOp]: ...
    @overload
    def walk(self, *kinds: str | type[Op], post_order: bool = False) -> Iterator[Op]: ...
    def walk(self, *kinds: str | type[Op], post_order: bool = False) -> Iterator[Op]:
        """The ops nested in this one, or those with the given names or classes.

        The IR may be edited meanwhile: ops that get erased are skipped, and new ones are not visited.
        """
        return _walk([block for region in self._regions for block in region.blocks], kinds, post_order)

    def captured_values(self) -> list[Value]:
        """Values from outside that nested ops use, in order of first use."""
        return _captured([block for region in self._regions for block in region.blocks])

    # Editing

    def move_before(self, other: Op) -> None:
        other.block.insert(self, before=other)

    def move_after(self, other: Op) -> None:
        other.block.insert(self, before=other._next)

    def detach(self) -> Self:
        """Take the op out of its block, keeping its operands and uses."""
        if self._block is not None:
            self._block._unlink(self)
        return self

    def erase(self, reason: str | None = None) -> None:
        if self.is_used:
            raise self.error("cannot be erased: its results are still used").note("used here", self.users[0])
        erase_all([self], reason)

    def replace_with(self, new: Op | Value | Sequence[Value], reason: str | None = None) -> None:
        """Give this op's uses to `new`, or to its results, and erase this op."""
        values = new._results if isinstance(new, Op) else [new] if isinstance(new, Value) else new
        if len(values) != len(self._results):
            raise self.error(f"has {len(self._results)} results, and cannot be replaced by {len(values)}")
        for result, value in zip(self._results, values, strict=True):
            result.replace_uses(value)
        if isinstance(new, Op):
            self.record_replacement(new)
        self.erase(reason)

    def clone(self, mapping: dict[Value, Value] | None = None) -> Self:
        """A deep copy in no block. It reads `mapping[v]` for `v`, and adds its own values to `mapping`."""
        mapping = {} if mapping is None else mapping
        operands = [mapping.get(operand, operand) for operand in self._operands]
        regions = tuple([region.clone(mapping) for region in self._regions])
        copy = type(self)(self._name, operands, self.result_types, self._attributes, regions, self._location)
        copy.origins = (self.id,)
        copy.successors = self.successors
        if journal := current_journal():
            journal.copied.add(self.id)
        mapping.update(zip(self._results, copy._results, strict=True))
        return copy

    def _drop_operands(self) -> None:
        for index, operand in enumerate(self._operands):
            del operand._uses[self, index]
        self._operands = ()

    def _invalidate(self) -> None:
        op: Op | None = self
        while op is not None and op._record is not None:
            op._record = None
            op = op.parent

    def _edited(self, edit: Edit) -> None:
        if self._record is not None:
            self._invalidate()
        if (journal := current_journal()) and journal.on_edit:
            journal.on_edit(edit, self)

    # Reporting

    def error(self, message: str) -> WorkbenchError:
        """An error at this op, to raise: `raise op.error("needs a device")`."""
        return WorkbenchError(f"'{self._name}' op {message}", self._location, self.id)

    def report(self, severity: Severity, message: str) -> None:
        """Emit a remark or a warning, which stops nothing."""
        if journal := current_journal():
            journal.diagnostics.append(Diagnostic(severity, message, self._location))

    def explain(self, reason: str) -> None:
        """Record why the running pass treats this op as it does, for whoever asks later."""
        if journal := current_journal():
            journal.reasons[self.id] = (*journal.reasons.get(self.id, ()), reason)

    def record_replacement(self, new: Op) -> None:
        """Record that `new` does this op's work now. Replacing uses records this by itself."""
        if (journal := current_journal()) and new is not self:
            known = journal.replaced_by.get(self.id, ())
            if new.id not in known[-8:]:
                journal.replaced_by[self.id] = (*known, new.id)

    def snapshot(self) -> OpRecord:
        """The immutable record of this op and all inside it. Only what was edited is recorded anew."""
        if self._record is None:
            regions = tuple([region._snapshot() for region in self._regions]) if self._regions else ()
            fields = (
                self.id,
                self._name,
                tuple([operand._record for operand in self._operands]),
                tuple([result._record for result in self._results]),
                self._attributes,
                self._location,
                regions,
                tuple([block.id for block in self.successors]) if self.successors else (),
                self.origins,
            )
            self._record = _new_record(OpRecord, fields)
        return self._record

    def text(self, *, locations: bool = False, generic: bool = False) -> str:
        """The op as MLIR, with values named as they are in its function."""
        from workbench.ir.printer import print_op

        *_, root = self, *self.ancestors()
        return print_op(self.snapshot(), within=root.snapshot(), locations=locations, generic=generic)

    def __str__(self) -> str:
        return self.text().rstrip("\n")

    def __repr__(self) -> str:
        return f"<{self._name} #{self.id}>"


class Block:
    """Arguments, and a linked list of ops."""

    __slots__ = ("_argument_locations", "_arguments", "_first", "_last", "_symbols", "id", "region")

    def __init__(self, types: Iterable[Type] = (), locations: Iterable[Location] = ()) -> None:
        self.id = _next_id()
        self.region: Region | None = None
        self._first: Op | None = None
        self._last: Op | None = None
        self._symbols: dict[str, Op] | None = None
        self._arguments = tuple([Value(type_, self, index) for index, type_ in enumerate(types)]) if types else ()
        self._argument_locations = tuple(locations) or (UNKNOWN,) * len(self._arguments)

    @property
    def parent(self) -> Op | None:
        return None if self.region is None else self.region.op

    @property
    def arguments(self) -> tuple[Value, ...]:
        return self._arguments

    def add_argument(self, type_: Type, location: Location = UNKNOWN, index: int | None = None) -> Value:
        argument = Value(type_, self, len(self._arguments))
        self._arguments = _inserted(self._arguments, argument, index)
        locations = self._argument_locations
        self._argument_locations = (*locations[: argument.index], location, *locations[argument.index :])
        self._edited()
        return argument

    def add_arguments(self, types: Iterable[Type], location: Location = UNKNOWN) -> tuple[Value, ...]:
        """Add many arguments at the end, in one step."""
        added = tuple([Value(type_, self, index) for index, type_ in enumerate(types, len(self._arguments))])
        self._arguments += added
        self._argument_locations += (location,) * len(added)
        self._edited()
        return added

    def erase_arguments(self, indices: Collection[int]) -> None:
        for index in indices:
            if users := self._arguments[index].users:
                raise users[0].error(f"still uses argument {index}, which was to be erased")
        if indices:
            self._arguments = _renumbered(omit(self._arguments, indices))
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
        return _walk([self], kinds, post_order)

    def captured_values(self) -> list[Value]:
        return _captured([self])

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
        arguments = tuple([argument._record for argument in self._arguments]) if self._arguments else ()
        return _new_record(BlockRecord, (self.id, arguments, self._argument_locations, tuple(records)))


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
        return _walk(self.blocks, kinds, post_order)

    def captured_values(self) -> list[Value]:
        return _captured(self.blocks)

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
        return tuple([block._snapshot() for block in self.blocks])

    def _release(self, block: Block) -> None:
        self.blocks = tuple(other for other in self.blocks if other is not block)
        if self.op is not None:
            self.op._invalidate()


def types_of(values: Iterable[Value]) -> tuple[Type, ...]:
    return tuple([value._record.type for value in values])


Item = TypeVar("Item")


def omit(items: Iterable[Item], indices: Collection[int]) -> list[Item]:
    """`items` without those at `indices`."""
    omitted = set(indices)
    return [item for index, item in enumerate(items) if index not in omitted]


def erase_all(ops: Iterable[Op], reason: str | None = None) -> None:
    """Erase ops that only each other use, in any order."""
    ops = list(ops)
    doomed = dict.fromkeys(ops)
    doomed.update(dict.fromkeys([nested for op in ops if op._regions for nested in op.walk()]))
    for op in doomed:
        for result in op._results:
            for user, _ in result._uses:
                if user not in doomed:
                    raise op.error("cannot be erased: its results are still used").note("used here", user)
    for op in ops:
        if reason:
            op.explain(reason)
        op.detach()._edited("erased")
    for op in doomed:
        op._drop_operands()
        op._block = None
    if journal := current_journal():
        journal.origins_of_erased.update({op.id: op.origins for op in doomed if op.origins and not op._verified})


def _renumbered(values: Sequence[Value]) -> tuple[Value, ...]:
    for index, value in enumerate(values):
        value.index = index
    return tuple(values)


def _inserted(values: tuple[Value, ...], value: Value, index: int | None) -> tuple[Value, ...]:
    return (*values, value) if index is None else _renumbered((*values[:index], value, *values[index:]))


def _names(kinds: Iterable[str | type[Op]]) -> frozenset[str]:
    return frozenset([kind if isinstance(kind, str) else kind.NAME for kind in kinds])


def _walk(blocks: Iterable[Block], kinds: Iterable[str | type[Op]], post_order: bool) -> Iterator[Op]:
    found: list[Op] = []
    _collect(blocks, _names(kinds), post_order, found)
    return (op for op in found if op._block is not None)


def _collect(blocks: Iterable[Block], names: frozenset[str], post_order: bool, found: list[Op]) -> None:
    for block in blocks:
        op = block._first
        while op is not None:
            is_wanted = not names or op._name in names
            if is_wanted and not post_order:
                found.append(op)
            for region in op._regions:
                _collect(region.blocks, names, post_order, found)
            if is_wanted and post_order:
                found.append(op)
            op = op._next


def _captured(blocks: Sequence[Block]) -> list[Value]:
    ops: list[Op] = []
    _collect(blocks, frozenset(), True, ops)
    owners = {*ops, *blocks, *[block for op in ops for region in op._regions for block in region.blocks]}
    return list(dict.fromkeys([value for op in ops for value in op._operands if value.owner not in owners]))
