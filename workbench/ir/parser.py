"""Reading ops, regions and modules. Dialects add their custom syntax through the registry."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from workbench.ir.attributes import EMPTY, Dictionary
from workbench.ir.blocks import Block, Region
from workbench.ir.collector import collector_paused
from workbench.ir.core import Op
from workbench.ir.elision import Elisions
from workbench.ir.errors import UnknownSyntaxError, WorkbenchError
from workbench.ir.limits import MAX_BLOCKS, MAX_RESULTS, MAX_TEXT_BYTES
from workbench.ir.location_parser import LocationParser
from workbench.ir.locations import FileLocation, Location
from workbench.ir.module import Module, restore
from workbench.ir.records import OpRecord, ValueRecord
from workbench.ir.registry import OLD_NAMES, SPECS
from workbench.ir.scanner import BLANK
from workbench.ir.types import Type
from workbench.ir.values import Value
from workbench.ir.verifier import verify

_VALUE = r"%[0-9A-Za-z_$.\w-]++"  # `\w` alone would do, but ranges are tested faster.
_USE = rf"{_VALUE}(?:#[0-9]++)?"
_RESULT = rf"{_VALUE}(?:\s*+:\s*+[0-9]{{1,9}})?"

VALUE_NAME = re.compile(_VALUE)
_VALUE_USE = re.compile(_USE)
_RUN_OF_USES = re.compile(rf"{_USE}(?:, {_USE})*+")
_RESULTS = rf"(?:({_VALUE}(?:, {_VALUE})*+) = |({_RESULT}(?:\s*+,\s*+{_RESULT})*+)\s*+=)"
_OP_START = re.compile(rf'{BLANK}(?:{_RESULTS}{BLANK})?([A-Za-z_][0-9A-Za-z_$.]*+|(?="))')
LONGEST_ENDING = 2048
_USES = rf"\(((?:{_RUN_OF_USES.pattern})?)\)"
_GENERIC = rf'"([0-9A-Za-z_$.]++)"{_USES}(.{{0,{LONGEST_ENDING}}})'
_GENERIC_LINE = re.compile(rf"\s*+{_GENERIC}")
_COMMON_LINE = re.compile(rf"\s*+({_VALUE}(?:, {_VALUE})*+) = {_GENERIC}")
_PLAIN_OPERANDS = re.compile(_USES)
_LABEL = re.compile(r"\^[\w$.-]+")
_ALIAS_DEFINITION = re.compile(r"([#!][\w$.]+)\s*=")
_TRAILER = re.compile(r"\{-#.*?#-\}", re.DOTALL)
_NO_CHARACTER = re.compile("[\ud800-\udc7f\udd00-\udfff]")


def parse_module(text: str, file: str = "-", *, first_line: int = 1, verified: bool = True) -> Module:
    """The module that `text` spells. Ops outside any `module` get one."""
    if len(text) > MAX_TEXT_BYTES:
        raise WorkbenchError(f"the text is over the limit of {MAX_TEXT_BYTES} bytes", FileLocation(file, 1, 1))
    with collector_paused(makes_room=True):
        parser = Parser(text, file, first_line)
        module = parser.module()
        try:
            if verified:
                verify(module)
        except WorkbenchError as error:
            # The fault is in this text, wherever the op says that it came from.
            error.location = parser.written_at.get(error.op_id or 0, error.location)
            raise
        return restore(parser.elisions.filled(module.snapshot()), is_verified=verified) if parser.elisions else module


class Argument(NamedTuple):
    """A block argument that custom syntax declares ahead of its region."""

    name: str
    type: Type
    location: Location


class Ending(NamedTuple):
    """An op's name, and what follows its operands in the generic form."""

    name: str
    attributes: Dictionary
    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]
    length: int
    """Of its text, without a location."""


RunReader = Callable[["Parser"], list[OpRecord]]
"""Reads ops at the cursor that it knows to be well formed, as records, and puts their results in the parser's scope."""


class Parser(LocationParser):
    def __init__(self, text: str, file: str, first_line: int = 1) -> None:
        super().__init__(text, file, first_line)
        self.written_at: dict[int, Location] = {}
        """Where in the text the ops with a `loc(...)` of their own are."""
        self.scope: dict[str, ValueRecord] = {}
        """By name, the values that are visible at the cursor."""
        self.awaited: dict[str, tuple[Value, Location]] = {}
        """For a name that is used ahead of its definition, a placeholder and the place of that use."""
        self.endings: dict[tuple[str, str], Ending] = {}
        """By an op's name as written and the rest of its line. A big module repeats a few hundred."""
        self.elisions = Elisions()
        self._values: dict[int, Value] = {}
        self._labels: dict[str, Block] = {}

    def module(self) -> Module:
        if not self.text.isascii() and (half := _NO_CHARACTER.search(self.text)):
            raise self.error("this is half of a surrogate pair, not a character", half.start())
        module = Module.empty(location=FileLocation(self.file, 0, 0))
        while not self.at_end():
            if self.skip_location_definitions():
                continue
            if definition := self.accept_pattern(_ALIAS_DEFINITION):
                self._alias_definition(definition[1])
            elif not self.accept_pattern(_TRAILER) and not self._op_into(module.body):
                raise self.expected("an op")
        self._require_all_defined()
        self._require_all_blocks()
        self.elisions.close()
        only = module.body.first
        return only.detach() if isinstance(only, Module) and only is module.body.last else module

    def _alias_definition(self, alias: str) -> None:
        if alias in self.aliases:
            raise self.error(f"the alias {alias} is defined twice")
        if alias.startswith("!"):
            self.accept_keyword("type")
            self.define_alias(alias, self.type)
        elif self.optional_location() is None:
            self.define_alias(alias, self.attribute)

    # Ops

    def _familiar_lines_into(self, block: Block) -> None:
        """A short cut for what `_op_into` does with nearly every line of a big module."""
        while line := _COMMON_LINE.match(self.text, self.position):
            results, written, uses, rest = line.groups()
            ending = self.endings.get((written, rest.partition(" loc(")[0] if self.has_locations else rest))
            if ending is None:
                return
            location = self.location(line.start(2) - 1)
            op = self._familiar_op(ending, line.start(4), uses.split(", ") if uses else (), location)
            self._define(results.split(", "), op._results, line.start(1))
            block._link(op, None)

    def _op_into(self, block: Block) -> bool:
        start = _OP_START.match(self.text, self.position)
        if start is None:
            return False
        plain_results, grouped_results, keyword = start.groups()
        self.position = start.end()
        if keyword:
            name, location = OLD_NAMES.get(keyword, keyword), self.location(start.start(3))
            if (parse := SPECS[name].parse) is None:
                raise UnknownSyntaxError(name, location)
            op = parse(self, name, location)
            self._relocate(op)
        else:
            op = self.generic_op()
        if plain_results:
            self._define(plain_results.split(", "), op._results, start.start(1))
        elif grouped_results:
            self._define(self._ungrouped(grouped_results, op, start.start(2)), op._results, start.start(2))
        block._link(op, None)
        return True

    def _relocate(self, op: Op) -> None:
        if (given := self.optional_location()) is not None:
            self.written_at[op.id], op._location = op._location, given

    def generic_op(self) -> Op:
        """`"name"(operands) [successors] <{properties}> (regions) {attributes} : signature loc(...)`."""
        if line := _GENERIC_LINE.match(self.text, self.position):
            written, uses, rest = line.groups()
            location, start = self.location(line.start(1) - 1), line.start(3)
            operands = uses.split(", ") if uses else []
            rest = rest.partition(" loc(")[0] if self.has_locations else rest
        else:
            location, written, operands = self.location(), self.string(), self.parenthesized_uses()
            start, rest = self.position, ""

        if ending := self.endings.get((written, rest)):
            return self._familiar_op(ending, start, operands, location)
        self.position = start
        op = self._unfamiliar_op(OLD_NAMES.get(written, written), operands, location)
        length, is_plain = self.position - start, SPECS[op.name].is_self_contained and not (op.regions or op.successors)
        if is_plain and length == len(rest.rstrip()) < LONGEST_ENDING:
            self.endings[written, rest] = Ending(op.name, op.attributes, op.operand_types, op.result_types, length)
        self._relocate(op)
        return op

    def _familiar_op(self, ending: Ending, start: int, operands: Sequence[str], location: Location) -> Op:
        name, attributes, inputs, outputs, length = ending
        self.position = start + length
        values = self.values(operands, inputs, location) if operands or inputs else ()
        op = Op.classes.get(name, Op)(name, values, outputs, attributes, (), location)
        if self.has_locations:
            self._relocate(op)
        if not SPECS[name].reads_constants:
            op._verified = op.snapshot()  # It is well formed if the first op with this ending is.
        return op

    def _unfamiliar_op(self, name: str, operands: list[str], location: Location) -> Op:
        spec = SPECS[name]
        successors = self.enclosed("[]", self.successor) if self.peek("[") else []
        properties = EMPTY
        if self.accept("<"):
            properties = self.dictionary()
            self.expect(">")
        regions: list[Region] = []
        if self.accept("("):  # Not with `enclosed`, whose frames would bring deep nesting to Python's recursion limit.
            while self.accept(",") if regions else not self.peek(")"):
                regions.append(self.region(is_isolated=spec.is_isolated))
            self.expect(")")
        given = {OLD_NAMES.get(f"{name} {key}", key): value for key, value in self.optional_dictionary().items()}
        unknown_properties = frozenset(() if spec.print else properties) - spec.inherent
        attributes = Dictionary({**spec.defaults, **given, **properties}, unknown_properties)
        self.expect(":")
        inputs, outputs = self.signature()
        op = self.op(name, self.values(operands, inputs, location), outputs, attributes, location, regions)
        op.successors = tuple(successors)
        for side in ("arg_attrs", "res_attrs") if name == "func.func" else ():
            # A list that says nothing has no custom form, so it must not tell two functions apart.
            if isinstance(listed := op.get(side), tuple) and all(item is EMPTY for item in listed):
                op.discard(side)
        return op

    @staticmethod
    def op(
        name: str,
        operands: Sequence[Value],
        types: Sequence[Type],
        attributes: Mapping[str, object],
        location: Location,
        regions: Sequence[Region] = (),
    ) -> Op:
        dictionary = attributes if type(attributes) is Dictionary else Dictionary(attributes)
        return Op.classes.get(name, Op)(name, operands, types, dictionary, tuple(regions), location)

    def implied_results(self, types: Sequence[Type], copies: int, location: Location) -> list[Type]:
        """Each of `types`, `copies` times over, for an op whose syntax gives only a count."""
        if len(types) * copies > MAX_RESULTS:
            raise WorkbenchError(f"this op is over the limit of {MAX_RESULTS} results", location)
        self.grow(copies * sum(len(type_.text) for type_ in types))
        return [type_ for type_ in types for _ in range(copies)]

    # Values

    def use(self) -> str:
        return self.expect_pattern(_VALUE_USE, "a value such as %0")[0]

    def uses(self) -> list[str]:
        """The names in `%a, %b#1`, if there are any at the cursor."""
        if not self.peek("%"):
            return []
        runs = self.separated(lambda: self.expect_pattern(_RUN_OF_USES, "a value such as %0")[0])
        return [name for run in runs for name in run.split(", ")]

    def parenthesized_uses(self) -> list[str]:
        if plain := _PLAIN_OPERANDS.match(self.text, self.position):
            self.position = plain.end()
            return plain[1].split(", ") if plain[1] else []
        return self.enclosed("()", self.use)

    def typed_values(self, location: Location) -> list[Value]:
        """`%a, %b : type, type`, or nothing."""
        if not (names := self.uses()):
            return []
        self.expect(":")
        return self.values(names, self.separated(self.type), location)

    def values(self, names: Sequence[str], types: Sequence[Type], location: Location) -> list[Value]:
        """The values of `names`, which the op at `location` says have `types`."""
        if len(names) != len(types):
            raise WorkbenchError(f"there are {len(names)} operands, but {len(types)} types for them", location)
        values: list[Value] = []
        for name in names:
            type_ = types[len(values)]
            record = self.scope.get(name) or self.scope.get(name.removesuffix("#0"))
            if record is None:
                value = self._awaited_value(name.removesuffix("#0"), type_, location)
            else:
                value = self._values.get(record.id) or self._values.setdefault(record.id, self.elisions.value(record))
            if value._record.type is not type_:
                raise WorkbenchError(f"{name} is used as a {type_}, but it is a {value.type}", location)
            values.append(value)
        return values

    def known_type(self, name: str) -> Type | None:
        """The type of the value `name`, if the text so far has defined it."""
        value = self.scope.get(name.removesuffix("#0"))
        return value.type if value else None

    def has_results_in_scope(self) -> bool:
        """Return whether any visible value is an op's result, rather than a block's argument."""
        return any(value.id not in self._values or self._values[value.id].op for value in reversed(self.scope.values()))

    def _awaited_value(self, name: str, type_: Type, location: Location) -> Value:
        return self.awaited.setdefault(name, (Block([type_]).arguments[0], location))[0]

    def _miscounted(self, results: Sequence[Value], named: int, position: int) -> WorkbenchError:
        return self.error(f"this op has {len(results)} results, but {named} are named", position)

    def _ungrouped(self, groups: str, op: Op, position: int) -> list[str]:
        """The name of each value in `%a:2, %b`."""
        parts = (group.partition(":") for group in "".join(groups.split()).split(","))
        counts = [(name, int(count or 1)) for name, _, count in parts]
        if not all(0 < count <= MAX_RESULTS for _, count in counts):
            raise self.error(f"a group has between 1 and {MAX_RESULTS} results", position)
        if (named := sum(count for _, count in counts)) != len(op.results):
            raise self._miscounted(op.results, named, position)
        return [f"{name}#{index}" if index else name for name, count in counts for index in range(count)]

    def _define(self, names: Sequence[str], values: Sequence[Value], position: int) -> None:
        if len(names) != len(values):
            raise self._miscounted(values, len(names), position)
        for value in values:
            name = names[value.index]
            if self.scope.setdefault(name, value._record) is not value._record:
                raise self.error(f"{name} is defined twice", position)
            self._values[value._record.id] = value
            if name in self.awaited:
                placeholder, location = self.awaited.pop(name)
                if placeholder.type is not value.type:
                    raise WorkbenchError(f"{name} is used as a {placeholder.type}, but it is a {value.type}", location)
                placeholder.replace_uses(value)

    def _require_all_defined(self) -> None:
        for name, (_, location) in self.awaited.items():
            raise WorkbenchError(f"{name} is not defined", location)

    # Regions

    def argument(self) -> Argument:
        """`%name: type`."""
        location = self.location()
        name = self.expect_pattern(VALUE_NAME, "an argument such as %arg0")[0]
        self.expect(":")
        return Argument(name, self.type(), location)

    def located(self, argument: Argument) -> Argument:
        """`argument`, with the `loc(...)` at the cursor if there is one."""
        return argument._replace(location=self.optional_location() or argument.location)

    def region(
        self,
        arguments: Sequence[Argument] | None = None,
        *,
        is_isolated: bool = False,
        read_run: RunReader | None = None,
    ) -> Region:
        """`{ ... }`. With `arguments`, even none, it has an entry block that takes them.

        `read_run` gets a try after each op of that block.
        """
        outer = self.scope, self.awaited, self._labels
        if is_isolated:
            self.scope, self.awaited = {}, {}
        self._labels, visible_outside = {}, len(self.scope)
        self.expect("{")
        with self.nested():
            region = self._blocks(arguments, read_run)
        self._require_all_blocks()
        if is_isolated:
            self._require_all_defined()
        else:
            for _ in range(len(self.scope) - visible_outside):
                self.scope.popitem()
        self.scope, self.awaited, self._labels = outer
        return region

    def _require_all_blocks(self) -> None:
        for label, block in self._labels.items():
            if block.region is None:
                raise self.error(f"the block {label} is not defined in this region", self.position - 1)

    def _blocks(self, arguments: Sequence[Argument] | None, read_run: RunReader | None) -> Region:
        region = Region()
        if arguments or not (self.peek("^") or (arguments is None and self.peek("}"))):
            self._fill(region.append(Block()), arguments or (), read_run)
        while label := self.accept_pattern(_LABEL):
            block = self._labels.setdefault(label[0], Block())
            if block.region is not None:
                raise self.error(f"the block {label[0]} is defined twice", label.start())
            if len(region.blocks) == MAX_BLOCKS:
                raise self.error(f"this region is over the limit of {MAX_BLOCKS} blocks", label.start())
            declared = self.enclosed("()", lambda: self.located(self.argument())) if self.peek("(") else []
            self.expect(":")
            self._fill(region.append(block), declared, None)
        if not self.accept("}"):
            raise self.expected("an op or '}'")
        return region

    def _fill(self, block: Block, arguments: Sequence[Argument], read_run: RunReader | None) -> None:
        if arguments:
            values = block.add_arguments([argument.type for argument in arguments])
            self._define([argument.name for argument in arguments], values, self.position)
            block._argument_locations = tuple(argument.location for argument in arguments)
        while self._op_into(block):
            if read_run is None:
                self._familiar_lines_into(block)
            elif run := read_run(self):
                self.elisions.add(run, block)

    def successor(self) -> Block:
        return self._labels.setdefault(self.expect_pattern(_LABEL, "a block such as ^bb1")[0], Block())


def parse_type(text: str) -> Type:
    parser = Parser(text, "-")
    type_ = parser.type()
    if not parser.at_end():
        raise parser.expected("the end of the type")
    return type_
