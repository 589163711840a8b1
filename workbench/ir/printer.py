"""Writing IR as TensorFlow does. The printer reads records, so a stage prints without being restored."""

from collections.abc import Sequence
from functools import lru_cache

from workbench.ir.attributes import Dictionary
from workbench.ir.collector import collector_paused
from workbench.ir.location_aliases import LocationAliases
from workbench.ir.locations import Location
from workbench.ir.naming import Names
from workbench.ir.records import BlockRecord, OpRecord, RegionRecord, ValueRecord
from workbench.ir.registry import SPECS
from workbench.ir.strings import quote
from workbench.ir.types import FunctionType

_UNPREFIXED_DIALECT = {None: "builtin.", "builtin.module": "builtin.", "func.func": "func."}


def print_op(op: OpRecord, *, within: OpRecord | None = None, locations: bool = False, generic: bool = False) -> str:
    """The text of `op`, with the value names that it has `within` an enclosing op."""
    with collector_paused():
        aliases = LocationAliases(op, generic=generic) if locations else None
        root = op if within is None else within
        printer = Printer(Names(root, generic=generic, only_shown=root is op), aliases, generic=generic)
        printer.op(op)
        printer.write("\n")
        text = "".join(printer.pieces)
    return aliases.definitions(early=True) + text + aliases.definitions(early=False) if aliases else text


class Printer:
    """Custom syntax is written with the public methods."""

    def __init__(self, names: Names, aliases: LocationAliases | None = None, *, generic: bool = False) -> None:
        self.names = names
        self.pieces: list[str] = []
        self.write = self.pieces.append
        self.newline = "\n"
        """A line break, and the current indentation."""
        self.parent_name: str | None = None
        self._aliases = aliases
        self._generic = generic

    def op(self, op: OpRecord) -> None:
        if op.results:
            self.write(f"{self.names.definitions[op.id]} = ")
        outer_name = self.parent_name
        name = self.parent_name = op.name
        if (print_custom := SPECS[name].print) and not self._generic:
            self.write(name.removeprefix(_UNPREFIXED_DIALECT.get(outer_name, "")))
            print_custom(self, op)
        else:
            self.generic_op(op)
        self.parent_name = outer_name
        if self._aliases:
            self.write(f" loc({self._aliases.names[op.location]})")

    def generic_op(self, op: OpRecord) -> None:
        name, properties, attributes = _generic_parts(op.name, op.attributes)
        if not (op.regions or op.successors):  # Nearly every op, so this spends no call on `values` and `signature`.
            names, uses, types, results = self.names.values, [], [], op.results
            for operand in op.operands:
                uses.append(names[operand.id])
                types.append(operand.type.text)
            is_bare = len(results) == 1 and type(results[0].type) is not FunctionType
            given = results[0].type.text if is_bare else f"({self.types(results)})"
            self.write(f"{name}({', '.join(uses)}){properties}{attributes} : ({', '.join(types)}) -> {given}")
            return
        successors = f"[{', '.join(self.names.blocks[block] for block in op.successors)}]" if op.successors else ""
        self.write(f"{name}({self.values(op.operands)}){successors}{properties}")
        for number, region in enumerate(op.regions):
            self.write(", " if number else " (")
            self.region(region, shows_arguments=True)
        self.write(f"{')' if op.regions else ''}{attributes} : {self.signature(op)}")

    def region(self, region: RegionRecord, *, shows_arguments: bool = False) -> None:
        outer = self.newline
        self.write("{")
        for number, block in enumerate(region):
            if number or (shows_arguments and (block.arguments or not block.ops)):
                self.write(outer + self._label(block, region))
            self.newline = outer + "  "
            self.block(block)
        self.newline = outer
        self.write(outer + "}")

    def block(self, block: BlockRecord) -> None:
        for op in block.ops:
            self.write(self.newline)
            self.op(op)

    def _label(self, block: BlockRecord, region: RegionRecord) -> str:
        arguments = ", ".join(map(self.argument, block.arguments, block.argument_locations))
        label = self.names.blocks[block.id] + (f"({arguments}):" if arguments else ":")
        if block is region[0]:
            return label
        jumps = (other for other in region for op in other.ops[-1:] for target in op.successors if target == block.id)
        match [self.names.blocks[other.id] for other in jumps]:
            case []:
                return f"{label}  // no predecessors"
            case [only]:
                return f"{label}  // pred: {only}"
            case several:
                return f"{label}  // {len(several)} preds: {', '.join(several)}"

    def argument(self, argument: ValueRecord, location: Location, attributes: str = "") -> str:
        suffix = f" {self._aliases.spell(location)}" if self._aliases else ""
        return f"{self.names.values[argument.id]}: {argument.type.text}{attributes}{suffix}"

    def values(self, values: Sequence[ValueRecord]) -> str:
        names = self.names.values
        return names[values[0].id] if len(values) == 1 else ", ".join([names[value.id] for value in values])

    def typed_values(self, values: tuple[ValueRecord, ...]) -> str:
        """` %a, %b : type, type`, or nothing."""
        return f" {self.values(values)} : {self.types(values)}" if values else ""

    @staticmethod
    def types(values: Sequence[ValueRecord]) -> str:
        return ", ".join([value.type.text for value in values])

    def signature(self, op: OpRecord) -> str:
        results = op.results
        if len(results) == 1 and type(only := results[0].type) is not FunctionType:
            return f"({self.types(op.operands)}) -> {only.text}"
        return f"({self.types(op.operands)}) -> ({self.types(results)})"

    @staticmethod
    def attributes(attributes: Dictionary, *omitted: str, keyword: str = "") -> str:
        """` {...}`, or nothing."""
        shown = attributes.without(*omitted)
        return f"{keyword and ' '}{keyword} {shown.text}" if shown else ""


@lru_cache(maxsize=4096)
def _generic_parts(name: str, attributes: Dictionary) -> tuple[str, str, str]:
    properties = attributes.only(SPECS[name].inherent | attributes.properties)
    return quote(name), f" <{properties.text}>" if properties else "", Printer.attributes(attributes, *properties)
