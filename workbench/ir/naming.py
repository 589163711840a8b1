"""The names that MLIR gives to values and blocks when it prints them."""

from dataclasses import dataclass, replace

from workbench.ir.records import OpRecord, RegionRecord, ValueRecord
from workbench.ir.registry import SPECS, ResultGroups


@dataclass
class _Counters:
    value: int = 0
    argument: int = 0
    conflict: int = 0


class _ValueNames(dict[int, str]):
    def __missing__(self, value_id: int) -> str:
        return "<<UNKNOWN SSA VALUE>>"


class Names:
    """A region's values are named before those of the regions in it, and siblings reuse names.

    In generic form, ops suggest no names and none is reused.
    """

    def __init__(self, root: OpRecord, *, generic: bool = False) -> None:
        self.values: dict[int, str] = _ValueNames()
        """By a value's id, how a use of it prints."""
        self.definitions: dict[int, str] = {}
        """By an op's id, what stands before its `=`."""
        self.blocks: dict[int, str] = {}
        self._generic = generic
        self._taken: set[str] = set()
        counters = _Counters()
        if root.results:
            self._name_results(root, counters, [])
        self._name_regions(list(root.regions), counters)

    def _name_regions(self, regions: list[RegionRecord], counters: _Counters) -> None:
        for region in reversed(regions):
            self._name_region(region, counters if self._generic else replace(counters))

    def _name_region(self, region: RegionRecord, counters: _Counters) -> None:
        nested: list[RegionRecord] = []
        taken_here: list[str] = []
        for number, block in enumerate(region):
            self.blocks[block.id] = f"^bb{number}"
            for argument in block.arguments:
                self.values[argument.id] = self._numbered(counters) if number else self._argument(counters)
            for op in block.ops:
                if op.results:
                    self._name_results(op, counters, taken_here)
                nested += op.regions
        self._name_regions(nested, counters)
        self._taken.difference_update(taken_here)

    def _name_results(self, op: OpRecord, counters: _Counters, taken_here: list[str]) -> None:
        suggest = None if self._generic else SPECS[op.name].result_groups
        groups: ResultGroups = suggest(op) if suggest else ()
        if not groups:
            self.definitions[op.id] = self._name_group(self._numbered(counters), op.results)
            return
        spelled, start = [], 0
        for stem, count in groups:
            if count:
                name = f"%{stem}"
                while name in self._taken:
                    name = f"%{stem}_{counters.conflict}"
                    counters.conflict += 1
                self._taken.add(name)
                taken_here.append(name)
                spelled.append(self._name_group(name, op.results[start : start + count]))
                start += count
        self.definitions[op.id] = ", ".join(spelled)

    def _name_group(self, name: str, results: tuple[ValueRecord, ...]) -> str:
        if len(results) == 1:
            self.values[results[0].id] = name
            return name
        for index, result in enumerate(results):
            self.values[result.id] = f"{name}#{index}"
        return f"{name}:{len(results)}"

    @staticmethod
    def _numbered(counters: _Counters) -> str:
        counters.value += 1
        return f"%{counters.value - 1}"

    @staticmethod
    def _argument(counters: _Counters) -> str:
        counters.argument += 1
        return f"%arg{counters.argument - 1}"
