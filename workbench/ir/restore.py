"""From a snapshot back to editable IR."""

from workbench.ir.blocks import Block, Region
from workbench.ir.collector import collector_paused
from workbench.ir.core import Op
from workbench.ir.locations import UNKNOWN
from workbench.ir.module import Module
from workbench.ir.records import BlockRecord, OpRecord, RegionRecord, ValueRecord
from workbench.ir.values import Value


def restore(record: OpRecord, *, is_verified: bool = False) -> Module:
    """A fresh module equal to `record`. Ops keep their ids, so later snapshots compare with earlier ones.

    If the record `is_verified`, later verification looks only at what changes.
    """
    with collector_paused(makes_room=True):
        restorer = _Restorer(is_verified)
        module = restorer.op(record)
        restorer.connect()
    if not isinstance(module, Module):
        raise module.error("is not a module")
    return module


class _Restorer:
    def __init__(self, is_verified: bool) -> None:
        self.is_verified = is_verified
        self.values: dict[int, Value] = {}
        self.blocks: dict[int, Block] = {}
        self.ops: list[Op] = []

    def op(self, record: OpRecord) -> Op:
        name = record.name
        regions = tuple(map(self.region, record.regions)) if record.regions else ()
        op = Op.classes.get(name, Op)(name, (), (), record.attributes, regions, record.location)
        op.id, op.origins, op._record = record.id, record.origins, record
        if self.is_verified:
            op._verified = record
        if record.results:
            op._results = self.define(record.results, op, op)
        self.ops.append(op)
        return op

    def region(self, record: RegionRecord) -> Region:
        return Region(map(self.block, record))

    def block(self, record: BlockRecord) -> Block:
        block = self.blocks[record.id] = Block()
        block.id = record.id
        if record.arguments:
            block._arguments = self.define(record.arguments, block)
            block._argument_locations = record.argument_locations
        for op in record.ops:
            block._link(self.op(op), None)
        return block

    def define(self, records: tuple[ValueRecord, ...], owner: Op | Block, op: Op | None = None) -> tuple[Value, ...]:
        values: list[Value] = []
        for record in records:
            value = self.values[record.id] = Value(record, owner, len(values), op)
            values.append(value)
        return tuple(values)

    def connect(self) -> None:
        """Operands come last, so that IR which a pass left invalid can be restored and looked at."""
        for op in self.ops:
            record = op._record or op.snapshot()
            operands: list[Value] = []
            for value in record.operands:
                operand = self.values.get(value.id) or self.dangling(value)
                operand._uses[op, len(operands)] = None
                operands.append(operand)
            op._operands = tuple(operands)
            if record.successors:
                op.successors = tuple(self.blocks[block] for block in record.successors)

    def dangling(self, record: ValueRecord) -> Value:
        block = Block()
        block._arguments, block._argument_locations = self.define((record,), block), (UNKNOWN,)
        return block.arguments[0]
