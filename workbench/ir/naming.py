"""The names that MLIR gives to values and blocks when it prints them."""

from collections import deque
from collections.abc import Iterator

from workbench.ir.records import BlockRecord, OpRecord, RegionRecord, ValueRecord
from workbench.ir.registry import SPECS, ResultGroups

_UNKNOWN = "<<UNKNOWN SSA VALUE>>"
_OPS_PER_STEP = 256


class Names:
    """A region's values are named before those of the regions in it, and siblings reuse names.

    In generic form, ops suggest no names and none is reused.
    With `only_shown`, what the text of `root` does not mention may stay unnamed.
    With `lazily`, naming goes only as far as the names that are asked for: the first lines of a big module are quick.
    """

    def __init__(
        self, root: OpRecord, *, generic: bool = False, only_shown: bool = False, lazily: bool = False
    ) -> None:
        namer = _Namer(generic, only_shown and not generic)
        steps = namer.name_regions([(BlockRecord(0, (), (), (root,)),)])
        if not lazily:
            deque(steps, maxlen=0)
        self.values = _OnDemand(namer.values, steps) if lazily else namer.values
        """By a value's id, how a use of it prints."""
        self.definitions = _OnDemand(namer.definitions, steps) if lazily else namer.definitions
        """By an op's id, what stands before its `=`."""
        self.blocks = _OnDemand(namer.blocks, steps) if lazily else namer.blocks


def part_in_naming(op: OpRecord) -> object:
    """Return all that names depend on in `op`, besides its place and the ops inside it."""
    groups = SPECS[op.name].result_groups
    arguments = [[argument.id for argument in block.arguments] for block in op.blocks] if op.regions else None
    return groups and groups(op), [result.id for result in op.results], arguments


class _ValueNames(dict[int, str]):
    def __missing__(self, value_id: int) -> str:
        return _UNKNOWN


class _OnDemand(dict[int, str]):
    def __init__(self, table: dict[int, str], steps: Iterator[bool]) -> None:
        self._table, self._steps = table, steps

    def __missing__(self, key: int) -> str:
        while key not in self._table and next(self._steps, False):
            pass
        return self._table[key]


class _Namer:
    def __init__(self, generic: bool, only_shown: bool) -> None:
        self.values: dict[int, str] = _ValueNames()
        self.definitions: dict[int, str] = {}
        self.blocks: dict[int, str] = {}
        self._generic = generic
        self._only_shown = only_shown
        self._taken: dict[str, None] = {}
        self._next_value = self._next_argument = self._next_conflict = 0

    def name_regions(self, regions: list[RegionRecord]) -> Iterator[bool]:
        """Fill the tables, a few ops at each step."""
        counters, taken_outside = (self._next_value, self._next_argument, self._next_conflict), len(self._taken)
        for region in reversed(regions):
            holders: list[OpRecord] = []
            for block in region:
                self.blocks[block.id] = "^bb0"
                if block.arguments or block is not region[0]:
                    self._name_block(block, region)
                for start in range(0, len(block.ops), _OPS_PER_STEP):
                    self._name_ops(block.ops[start : start + _OPS_PER_STEP], holders)
                    yield True
            if nested := [inner for op in holders if self._shows_regions(op) for inner in op.regions]:
                yield from self.name_regions(nested)
            if not self._generic:
                self._next_value, self._next_argument, self._next_conflict = counters
                if not taken_outside:
                    self._taken.clear()
                while len(self._taken) > taken_outside:
                    self._taken.popitem()

    def _name_ops(self, ops: tuple[OpRecord, ...], holders: list[OpRecord]) -> None:
        values, definitions = self.values, self.definitions
        for op in ops:
            spec = SPECS[op.name]
            if results := op.results:
                if spec.result_groups and not self._generic and (groups := spec.result_groups(op)):
                    definitions[op.id] = self._name_groups(groups, results)
                elif len(results) == 1:
                    definitions[op.id] = values[results[0].id] = f"%{self._next_value}"
                    self._next_value += 1
                else:
                    definitions[op.id] = self._name_several(f"%{self._next_value}", results)
                    self._next_value += 1
            if op.regions:
                holders.append(op)

    def _shows_regions(self, op: OpRecord) -> bool:
        return not (self._only_shown and (hides := SPECS[op.name].hides_regions) and hides(op))

    def _name_block(self, block: BlockRecord, region: RegionRecord) -> None:
        number = [other.id for other in region].index(block.id)
        self.blocks[block.id] = f"^bb{number}"
        for argument in block.arguments:
            if number:
                self.values[argument.id] = f"%{self._next_value}"
                self._next_value += 1
            else:
                self.values[argument.id] = f"%arg{self._next_argument}"
                self._next_argument += 1

    def _name_groups(self, groups: ResultGroups, results: tuple[ValueRecord, ...]) -> str:
        spelled, start, taken = "", 0, self._taken
        for stem, count in groups:
            if count:
                name = stem = "%" + stem
                while name in taken:
                    name = f"{stem}_{self._next_conflict}"
                    self._next_conflict += 1
                taken[name] = None
                if count == 1:
                    self.values[results[start].id] = name
                else:
                    name = self._name_several(name, results[start : start + count])
                spelled = f"{spelled}, {name}" if start else name
                start += count
        return spelled

    def _name_several(self, name: str, results: tuple[ValueRecord, ...]) -> str:
        for index, result in enumerate(results):
            self.values[result.id] = f"{name}#{index}"
        return f"{name}:{len(results)}"
