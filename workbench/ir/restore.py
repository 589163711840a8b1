"""From records back to editable IR."""

from workbench.ir.blocks import Block, Region
from workbench.ir.collector import collector_paused
from workbench.ir.core import Op
from workbench.ir.locations import UNKNOWN
from workbench.ir.records import BlockRecord, OpRecord, RegionRecord, ValueRecord
from workbench.ir.values import Value

_allocate = object.__new__
"""The constructors would draw new ids and make new records, only to have them overwritten."""


def restore_regions(record: OpRecord, owner: Op, *, is_verified: bool) -> tuple[Region, ...]:
    """Return editable copies of the regions of `record`, as those of `owner`. Ops, blocks and values keep their ids."""
    with collector_paused(makes_room=True):
        restorer = _Restorer(is_verified)
        regions = restorer.regions(record.regions, owner)
        restorer.connect_the_rest()
    return regions


class _Restorer:
    def __init__(self, is_verified: bool) -> None:
        self.is_verified = is_verified
        self.values: dict[int, Value] = {}
        self.blocks: dict[int, Block] = {}
        self.unconnected: list[tuple[Op, OpRecord]] = []
        """The ops that name a block, or a value that was not yet defined when they were made."""

    def regions(self, records: tuple[RegionRecord, ...], owner: Op) -> tuple[Region, ...]:
        regions = []
        for record in records:
            region = _allocate(Region)
            region.op = owner
            if len(record) == 1:
                region.blocks = (self.block(record[0], region),)
            else:
                region.blocks = tuple([self.block(block, region) for block in record])
                self.blocks.update((block.id, block) for block in region.blocks)
            regions.append(region)
        return tuple(regions)

    def block(self, record: BlockRecord, region: Region) -> Block:
        block, previous = _allocate(Block), None
        block.id, arguments, block._argument_locations, ops = record
        block.region = region
        block._first = block._symbols = None
        block._arguments = self.define(arguments, block, None) if arguments else ()
        for source in ops:
            op = _allocate(Op.classes.get(source.name, Op))
            op.id, op._name, operands, results, op._attributes, op._location, regions, successors, op.origins = source
            op._record, op._verified = source, source if self.is_verified else None
            op._block, op._previous = block, previous
            op._next = op._order = None
            op.successors = op._operands = ()
            op._regions = self.regions(regions, op) if regions else ()
            if successors or (operands and not self.connect(op, operands)):
                self.unconnected.append((op, source))
            op._results = self.define(results, op, op) if results else ()
            if previous is None:
                block._first = op
            else:
                previous._next = op
            previous = op
        block._last = previous
        return block

    def define(self, records: tuple[ValueRecord, ...], owner: Op | Block, op: Op | None) -> tuple[Value, ...]:
        defined: list[Value] = []
        for record in records:
            self.values[record.id] = value = _allocate(Value)
            value._record, value._uses, value.index = record, {}, len(defined)
            value.owner, value.op = owner, op
            defined.append(value)
        return tuple(defined)

    def connect(self, op: Op, records: tuple[ValueRecord, ...]) -> bool:
        """Give `op` its operands, and return whether all of them exist yet. It may be tried again."""
        operands: list[Value] = []
        for record in records:
            if (operand := self.values.get(record.id)) is None:
                return False
            operand._uses[op, len(operands)] = None
            operands.append(operand)
        op._operands = tuple(operands)
        return True

    def connect_the_rest(self) -> None:
        """Connect the ops that had to wait. A value that a failed pass left undefined gets a block of its own."""
        for op, record in self.unconnected:
            for operand in record.operands:
                if operand.id not in self.values:
                    holder = Block()
                    holder._arguments, holder._argument_locations = self.define((operand,), holder, None), (UNKNOWN,)
            self.connect(op, record.operands)
            op.successors = tuple(self.blocks.get(block) or Block() for block in record.successors)
