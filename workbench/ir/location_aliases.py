"""The `#locN` aliases of a printed module, numbered and placed as MLIR does."""

from workbench.ir.locations import Location, walk_location
from workbench.ir.records import OpRecord
from workbench.ir.registry import SPECS


class LocationAliases:
    def __init__(self, root: OpRecord, *, generic: bool = False) -> None:
        self._generic = generic
        self._depths: dict[Location, int] = {}
        self._needed_early: set[Location] = set()
        self._visit_op(root)
        by_depth = sorted(self._depths, key=self._depths.__getitem__)
        self.names = {location: f"#loc{number or ''}" for number, location in enumerate(by_depth)}

    def spell(self, location: Location) -> str:
        """The location itself, with aliases for its parts."""
        return f"loc({location.spell(self.names.__getitem__)})"

    def definitions(self, *, early: bool) -> str:
        """Those that block arguments need come before the module, and the rest after it."""
        chosen = (location for location in self.names if (location in self._needed_early) == early)
        return "".join(f"{self.names[location]} = {self.spell(location)}\n" for location in chosen)

    def _visit_op(self, op: OpRecord) -> None:
        self._visit(op.location)
        # Of the ops with custom syntax, only a function prints its arguments' locations.
        locates_arguments = self._generic or op.name == "func.func" or not SPECS[op.name].print
        for region in op.regions:
            for block in region:
                for location in block.argument_locations if locates_arguments else ():
                    self._visit(location)
                    if location not in self._needed_early:
                        self._needed_early.update(walk_location(location))
                for child in block.ops:
                    self._visit_op(child)

    def _visit(self, location: Location) -> None:
        pending = [(location, False)]
        while pending:
            part, has_been_entered = pending.pop()
            if has_been_entered:
                self._depths[part] = 1 + max(map(self._depths.__getitem__, part.children))
            elif part not in self._depths:
                self._depths[part] = 1
                if part.children:
                    pending.append((part, True))
                    pending += [(child, False) for child in reversed(part.children)]
