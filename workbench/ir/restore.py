"""From a snapshot back to editable IR."""

from workbench.ir.collector import collector_paused
from workbench.ir.core import Block, Op, Region, Value
from workbench.ir.module import Module
from workbench.ir.records import BlockRecord, OpRecord, ValueRecord


def restore(record: OpRecord) -> Module:
    """A fresh module equal to `record`. Ops keep their ids, so later snapshots compare with earlier ones."""
    with collector_paused():
        restorer = _Restorer()
        module = restorer.op(record)
        restorer.connect()
    if not isinstance(module, Module):
        raise module.error("is not a module")
    return module


class _Restorer:
    def __init__(self) -> None:
        self.values: dict[int, Value] = {}
        self.blocks: dict[int, Block] = {}
        self.ops: list[tuple[Op, OpRecord]] = []

    def op(self, record: OpRecord) -> Op:
        regions = tuple([Region([self.block(block) for block in region]) for region in record.regions])
        types = [result.type for result in record.results]
        op = Op.classes.get(record.name, Op)(record.name, (), types, record.attributes, regions, record.location)
        op.id, op.origins, op._record = record.id, record.origins, record
        self.define(op.results, record.results)
        self.ops.append((op, record))
        return op

    def block(self, record: BlockRecord) -> Block:
        block = Block([argument.type for argument in record.arguments], record.argument_locations)
        block.id = record.id
        self.blocks[record.id] = block
        self.define(block.arguments, record.arguments)
        for op in record.ops:
            block._link(self.op(op), None)
        return block

    def define(self, values: tuple[Value, ...], records: tuple[ValueRecord, ...]) -> None:
        for value, record in zip(values, records, strict=True):
            value._record = record
            self.values[record.id] = value

    def connect(self) -> None:
        """Operands come last, so that IR which a pass left invalid can be restored and looked at."""
        for op, record in self.ops:
            op._operands = tuple([self.values.get(value.id) or self.dangling(value) for value in record.operands])
            for index, operand in enumerate(op._operands):
                operand._uses[op, index] = None
            if record.successors:
                op.successors = tuple(self.blocks[block] for block in record.successors)

    def dangling(self, record: ValueRecord) -> Value:
        self.define(Block([record.type]).arguments, (record,))
        return self.values[record.id]
