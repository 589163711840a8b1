"""Ops, and the edits that keep their uses, records and lineage true."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, ClassVar, Protocol, Self, TypeVar, overload

from workbench.ir.attributes import EMPTY, Dictionary
from workbench.ir.blocks import Block, Region
from workbench.ir.errors import Diagnostic, Severity, WorkbenchError
from workbench.ir.journal import Edit, current_journal
from workbench.ir.locations import UNKNOWN, Location
from workbench.ir.reclaiming import note_erased
from workbench.ir.records import OpRecord, new_record
from workbench.ir.types import Type
from workbench.ir.values import Value, inserted, new_values, next_id, omit, records_of, renumbered, types_of
from workbench.ir.walking import captured_by, names_of, walk_blocks

AnyOp = TypeVar("AnyOp", bound="Op")

_uses_of = attrgetter("_uses")


class Predicate(Protocol):
    def holds_for(self, op: Op) -> bool: ...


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
        self.id = next_id()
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
        index = 0
        for operand in operands:
            operand._uses[self, index] = None
            index += 1  # noqa: SIM113  (`enumerate` costs as much as the rest of a short loop)
        self._results = new_values(types, self, self) if types else ()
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

    def has(self, trait: Predicate) -> bool:
        """Whether the op's definition declares `trait`, such as `ops.control_flow.Loop`."""
        return trait.holds_for(self)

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
        if type(operands := self._operands) is not tuple:
            self._operands = operands = tuple(operands)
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
        return any(map(_uses_of, self._results))

    @property
    def users(self) -> list[Op]:
        return list(dict.fromkeys([user for result in self._results for user, _ in result._uses]))

    def add_result(self, type_: Type, index: int | None = None) -> Value:
        """Add a result at `index`, by default the end. The op keeps its identity."""
        (result,) = new_values([type_], self, self, len(self._results))
        self._results = inserted(self._results, result, index)
        self._edited("changed")
        return result

    def add_results(self, types: Iterable[Type]) -> tuple[Value, ...]:
        """Add many results at the end, in one step."""
        added = new_values(types, self, self, len(self._results))
        self._results += added
        self._edited("changed")
        return added

    def erase_results(self, indices: Collection[int]) -> None:
        if any(self._results[index]._uses for index in indices):
            raise self.error("cannot lose a result that is still used")
        if indices:
            self._results = renumbered(omit(self._results, indices))
            self._edited("changed")

    # Attributes

    @property
    def attributes(self) -> Dictionary:
        return self._attributes

    @attributes.setter
    def attributes(self, values: Mapping[str, object]) -> None:
        old, new = self._attributes, values if type(values) is Dictionary else Dictionary(values)
        if new is not old:
            self._attributes = new
            if self._block and self._block._symbols is not None and old.get("sym_name") != new.get("sym_name"):
                self._block._symbols = None
            self._edited("changed")

    def get(self, name: str, default: Any = None) -> Any:
        return self._attributes._values.get(name, default)

    def require(self, name: str, kind: type | tuple[type, ...] = object) -> Any:
        """The attribute `name`, or a located error if it is missing or not of `kind`."""
        if (value := self._attributes._values.get(name)) is None:
            raise self.error(f"requires attribute '{name}'")
        if not isinstance(value, kind):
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
        block = self._block
        return None if block is None or block.region is None else block.region.op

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
        names, op = names_of(kinds), self.parent
        while op is not None and op._name not in names:
            op = op.parent
        return op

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
        return walk_blocks(self.blocks, kinds, post_order)

    @property
    def blocks(self) -> list[Block]:
        """The blocks of all its regions, in order."""
        return [block for region in self._regions for block in region.blocks]

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The operands, and then the values from outside that nested ops use."""
        return (*self._operands, *self.captured_values()) if self._regions else self.operands

    def captured_values(self) -> list[Value]:
        """Values from outside that nested ops use, in order of first use."""
        return captured_by(self.blocks)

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
        if self._regions:
            erase_all([self], reason)
        else:
            _erase([self], [self], reason)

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

    def error(self, message: str, kind: type[WorkbenchError] = WorkbenchError) -> WorkbenchError:
        """An error at this op, to raise: `raise op.error("needs a device")`."""
        return kind(f"'{self._name}' op {message}", self._location, self.id)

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
            regions = tuple(map(Region._snapshot, self._regions)) if self._regions else ()
            fields = (
                self.id,
                self._name,
                records_of(self._operands),
                records_of(self._results),
                self._attributes,
                self._location,
                regions,
                tuple([block.id for block in self.successors]) if self.successors else (),
                self.origins,
            )
            self._record = new_record(OpRecord, fields)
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


def erase_all(ops: Iterable[Op], reason: str | None = None) -> None:
    """Erase ops that only each other use, in any order."""
    ops = list(ops)
    blocks = [block for op in ops if op._regions for block in op.blocks]
    doomed = dict.fromkeys([*ops, *walk_blocks(blocks, (), post_order=False)])
    for op in doomed:
        for result in op._results:
            for user, _ in result._uses:
                if user not in doomed:
                    raise op.error("cannot be erased: its results are still used").note("used here", user)
    _erase(ops, doomed, reason)


def _erase(ops: Iterable[Op], with_nested: Iterable[Op], reason: str | None) -> None:
    for op in ops:
        if reason:
            op.explain(reason)
        op.detach()._edited("erased")
    journal = current_journal()
    note_erased(with_nested)
    for op in with_nested:
        op._drop_operands()
        op._block = None
        if op.origins and journal and not op._verified:
            journal.origins_of_erased[op.id] = op.origins
