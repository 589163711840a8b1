"""Runs of ops that the parser keeps only as records. One editable op takes the place of each run, for the verifier."""

from bisect import bisect
from operator import attrgetter

from workbench.ir.blocks import Block
from workbench.ir.core import Op
from workbench.ir.records import BlockRecord, OpRecord, ValueRecord
from workbench.ir.values import Value


class Elisions:
    def __init__(self) -> None:
        self._placeholders: list[Op] = []
        self._runs: dict[int, list[OpRecord]] = {}
        self._used: dict[Op, list[Value]] = {}

    def __bool__(self) -> bool:
        return bool(self._runs)

    def add(self, run: list[OpRecord], block: Block) -> None:
        """Append a placeholder for `run`, whose ops are new, of one name and well formed, to `block`."""
        last = run[-1]
        placeholder = Op.classes.get(last.name, Op)(last.name, (), (), last.attributes, (), last.location)
        placeholder._verified = placeholder.snapshot()
        block._link(placeholder, None)
        self._placeholders.append(placeholder)
        self._runs[placeholder.id] = run

    def value(self, record: ValueRecord) -> Value:
        """Return a result of the placeholder whose run defines `record`."""
        # Ids only grow, and a placeholder is made right after its run.
        placeholder = self._placeholders[bisect(self._placeholders, record.id, key=attrgetter("id"))]
        results = self._used.setdefault(placeholder, [])
        results.append(Value(record, placeholder, len(results), placeholder))
        return results[-1]

    def close(self) -> None:
        """Give each placeholder the results that were asked for."""
        for placeholder, results in self._used.items():
            placeholder._results = tuple(results)

    def filled(self, op: OpRecord) -> OpRecord:
        """Return `op` with each placeholder in it replaced by its run."""
        return op._replace(regions=tuple(tuple(map(self._filled_block, region)) for region in op.regions))

    def _filled_block(self, block: BlockRecord) -> BlockRecord:
        ops: list[OpRecord] = []
        for op in block.ops:
            ops += self._runs.get(op.id) or [self.filled(op) if op.regions else op]
        return block._replace(ops=tuple(ops))
