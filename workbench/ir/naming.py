"""The names that MLIR gives to values and blocks when it prints them."""

from workbench.ir.records import BlockRecord, OpRecord, RegionRecord, ValueRecord
from workbench.ir.registry import SPECS, OpSpec, ResultGroups


class _ValueNames(dict[int, str]):
    def __missing__(self, value_id: int) -> str:
        return "<<UNKNOWN SSA VALUE>>"


class Names:
    """A region's values are named before those of the regions in it, and siblings reuse names.

    In generic form, ops suggest no names and none is reused.
    With `only_shown`, what the text of `root` does not mention may stay unnamed.
    """

    def __init__(self, root: OpRecord, *, generic: bool = False, only_shown: bool = False) -> None:
        self.values: dict[int, str] = _ValueNames()
        """By a value's id, how a use of it prints."""
        self.definitions: dict[int, str] = {}
        """By an op's id, what stands before its `=`."""
        self.blocks: dict[int, str] = {}
        self._generic = generic
        self._only_shown = only_shown and not generic
        self._taken: dict[str, None] = {}
        self._next_value = self._next_argument = self._next_conflict = 0
        self._name_regions([(BlockRecord(0, (), (), (root,)),)])

    def _name_regions(self, regions: list[RegionRecord]) -> None:
        counters, taken_outside = (self._next_value, self._next_argument, self._next_conflict), len(self._taken)
        for region in reversed(regions):
            nested: list[RegionRecord] = []
            for block in region:
                self.blocks[block.id] = "^bb0"
                if block.arguments or block is not region[0]:
                    self._name_block(block, region)
                for op in block.ops:
                    spec = SPECS[op.name]
                    if op.results:
                        self._name_results(op, spec)
                    if op.regions and not (self._only_shown and spec.hides_regions and spec.hides_regions(op)):
                        nested += op.regions
            if nested:
                self._name_regions(nested)
            if not self._generic:
                self._next_value, self._next_argument, self._next_conflict = counters
                if not taken_outside:
                    self._taken.clear()
                while len(self._taken) > taken_outside:
                    self._taken.popitem()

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

    def _name_results(self, op: OpRecord, spec: OpSpec) -> None:
        results, suggest = op.results, spec.result_groups
        if suggest and not self._generic and (groups := suggest(op)):
            self.definitions[op.id] = self._name_groups(groups, results)
            return
        name = f"%{self._next_value}"
        self._next_value += 1
        if len(results) == 1:
            self.definitions[op.id] = self.values[results[0].id] = name
        else:
            self.definitions[op.id] = self._name_several(name, results)

    def _name_groups(self, groups: ResultGroups, results: tuple[ValueRecord, ...]) -> str:
        spelled, start, taken = [], 0, self._taken
        for stem, count in groups:
            if count:
                name = f"%{stem}"
                while name in taken:
                    name = f"%{stem}_{self._next_conflict}"
                    self._next_conflict += 1
                taken[name] = None
                if count == 1:
                    self.values[results[start].id] = name
                spelled.append(name if count == 1 else self._name_several(name, results[start : start + count]))
                start += count
        return ", ".join(spelled)

    def _name_several(self, name: str, results: tuple[ValueRecord, ...]) -> str:
        for index, result in enumerate(results):
            self.values[result.id] = f"{name}#{index}"
        return f"{name}:{len(results)}"
