"""The syntax of HLO text. Attributes stay in XLA's spelling, so that any version's instructions pass through."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.dialects import hlo
from workbench.ir import Dictionary, FileLocation, Symbol, TupleType, Type, WorkbenchError

QUOTED_ATTRIBUTES = ("custom_call_target", "infeed_config", "outfeed_config", "async_execution_thread")
"""Those whose quotes are left out of the op's attribute."""

_CALLEE_ATTRIBUTES = ("to_apply", "calls", "body", "condition", "select", "scatter")
_BRANCH_ATTRIBUTES = ("true_computation", "false_computation")
_CALLEE_LISTS = ("branch_computations", "called_computations")
_DEEPEST_TUPLE = 50

_COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
_STRING = r'"(?:[^"\\]++|\\(?s:.))*+"'
_BLANK = re.compile(rf"(?:\s++|{_COMMENT})*+")
_START = re.compile(rf"{_BLANK.pattern}(?:HloModule|ENTRY)\s")
_NAME = re.compile(r"%?([A-Za-z_][\w.-]*+)", re.ASCII)
_OPERAND = re.compile(r"%?([A-Za-z_][\w.-]*+(?:#[0-9]{1,9}){0,50})", re.ASCII)
_DEFINITION = re.compile(rf"(ROOT\s+)?{_NAME.pattern}\s*=", re.ASCII)
_KEY = re.compile(r"([A-Za-z_][\w-]*+)\s*=")
_PRIMITIVE = r"pred|token|opaque|bf16|c64|c128|[su](?:1|2|4|8|16|32|64)|f(?:16|32|64|[468]e\de?\w+)"
_SIZE = r"\s*(?:(?:<=)?[0-9]{1,18}|\?)\s*"
_ARRAY = re.compile(rf"({_PRIMITIVE})\[((?:{_SIZE}(?:,{_SIZE})*)?)\](\{{[0-9, ]*(?::[^{{}}\"\\\n]*)?\}})?")
_OPCODE = re.compile(r"([a-z][a-z0-9-]*+)\s*\(")
# A replica group that is spelled as a mesh has a comma of its own.
_DELIMITER = re.compile(rf"{_STRING}|{_COMMENT}|, device_ids=|[{{}}()\[\],\n]")
_BRACKET = re.compile(rf"{_STRING}|{_COMMENT}|[{{}}()\[\]]")
_USUAL_LINE = re.compile(
    r"(?P<root>ROOT )?%(?P<name>[A-Za-z_][\w.-]*+) = (?P<head>[^ (]++ [a-z-]++)"
    r"\((?:(?P<operands>%[A-Za-z_][\w.-]*+(?:, %[A-Za-z_][\w.-]*+)*+)|(?P<literal>[\w.+-]*+))\)(?P<rest>.*?)"
    rf"(?:, metadata=(?P<metadata>\{{(?:[\w =]++|{_STRING})*+\}}))?",
    re.ASCII,
)
_TABLE = re.compile(r"(FileNames|FunctionNames|FileLocations|StackFrames)\s*\n")
_ROW = re.compile(rf"([0-9]{{1,9}}) +({_STRING}|\{{[^{{}}]*\}})")


class Instruction(NamedTuple):
    name: str
    opcode: str
    type: Type
    operands: tuple[str, ...]
    attributes: Dictionary
    """Computations are symbols. A constant has its `literal` here, and a parameter its `number`."""
    metadata: str
    is_root: bool


@dataclass
class Computation:
    name: str
    line: int
    instructions: list[Instruction] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    """The line of each instruction."""
    attributes: dict[str, str] = field(default_factory=dict)


@dataclass
class ModuleText:
    file: str
    name: str = "module"
    attributes: dict[str, str] = field(default_factory=dict)
    tables: dict[str, dict[int, str]] = field(default_factory=dict)
    """The rows of `FileNames`, `StackFrames` and the like."""
    computations: dict[str, Computation] = field(default_factory=dict)
    entry: str = ""
    by_line: dict[str, Instruction] = field(default_factory=dict)
    """The instructions that fill exactly one line, by its text."""


def is_hlo_text(text: str) -> bool:
    return _START.match(text) is not None or "\nENTRY " in text


def parse_text(text: str, file: str, similar: ModuleText | None = None) -> ModuleText:
    """Return the parts of a module. Lines that it shares with a `similar` one are not parsed again."""
    return _Parser(text, file, similar.by_line if similar else {}).module()


class _Parser:
    def __init__(self, text: str, file: str, known: dict[str, Instruction]) -> None:
        self.text, self.position, self.known = text, 0, known
        self.parsed = ModuleText(file)
        self._alike: dict[tuple[str, ...], Instruction] = {}
        """By what a usual line has besides names and metadata, an instruction that was read from such a line."""
        self._counted = (0, 1)
        """A position, and its line."""

    def module(self) -> ModuleText:
        module = self.parsed
        if self.accept(re.compile(r"HloModule\s")):
            module.name = self.expect(_NAME, "the module's name")[1]
            module.attributes = dict(self.attributes())
        while table := self.accept(_TABLE):
            rows = module.tables[table[1]] = {}
            while row := self.accept(_ROW):
                rows[int(row[1])] = row[2]
        while self.peek():
            is_entry = self.accept(re.compile(r"ENTRY\s"))
            if is_entry and module.entry:
                raise self.error("the module has a second ENTRY")
            computation = self.computation()
            module.computations[computation.name] = computation
            module.entry = computation.name if is_entry else module.entry
        if not module.computations:
            raise self.error("the module has no computation; is the text cut short?")
        module.entry = module.entry or next(reversed(module.computations))
        return module

    def computation(self) -> Computation:
        computation = Computation(self.expect(_NAME, "a computation")[1], self.line())
        if computation.name in self.parsed.computations:
            raise self.error(f"the computation {computation.name} is defined twice")
        if self.take("("):  # The signature repeats what the instructions say.
            self.enclosed()
            self.require("->")
            self.shape()
        self.require("{")
        types: dict[str, Type] = {}
        while not self.take("}"):
            line, instruction = self.line(), self.instruction_on_line()
            implied = [member for operand in instruction.operands for member in self.members(operand, types)]
            computation.instructions += [*implied, instruction]
            computation.lines += [line] * (len(implied) + 1)
            types[instruction.name] = instruction.type
        if not computation.instructions:
            raise self.error(f"the computation {computation.name} is empty")
        computation.attributes = dict(self.attributes())
        return computation

    def members(self, operand: str, types: dict[str, Type]) -> Iterator[Instruction]:
        """Yield each `get-tuple-element` that an operand such as `%pair#1` implies, unless it is in `types` already."""
        whole, is_member, index = operand.rpartition("#")
        if is_member and operand not in types:
            yield from self.members(whole, types)
            if not (isinstance(type_ := types.get(whole), TupleType) and int(index) < len(type_.members)):
                raise self.error(f"{whole} is no earlier tuple with a member {index}")
            types[operand] = type_.members[int(index)]
            yield Instruction(
                operand, "get-tuple-element", types[operand], (whole,), Dictionary({"index": index}), "", False
            )

    def instruction_on_line(self) -> Instruction:
        start, end = self.position, self.text.find("\n", self.position)
        line = self.text[start:end] if end >= 0 else ""
        instruction = self.known.get(line)
        usual = None if instruction else _USUAL_LINE.fullmatch(line)
        if usual and (alike := self._alike.get(usual.group("head", "literal", "rest"))):
            instruction = _like(alike, usual)
        if instruction:
            self.position = end
        if not instruction or self.peek() == ",":
            self.position = start
            instruction = self.instruction()
            if usual and self.position == self.after_blanks(end) and instruction == _like(instruction, usual):
                self._alike[usual.group("head", "literal", "rest")] = instruction
        if line and self.position == self.after_blanks(end):
            self.parsed.by_line[line] = instruction
        return instruction

    def instruction(self) -> Instruction:
        root, name = self.expect(_DEFINITION, "an instruction or '}'").groups()
        type_, opcode = self.shape(), self.expect(_OPCODE, "an opcode and its operands")[1]
        attributes: dict[str, object] = {}
        operands: list[str] = []
        if opcode == "constant":
            attributes[hlo.LITERAL] = self.enclosed().strip()
        elif opcode == "parameter":
            attributes["number"] = int(self.expect(re.compile("[0-9]{1,9}"), "the parameter's number")[0])
            self.require(")")
        else:
            while not self.take(")"):
                if operands:
                    self.require(",")
                if self.peek() == "(" or _ARRAY.match(self.text, self.position):
                    self.shape()
                operands.append(self.expect(_OPERAND, "an operand")[1])
        spelled = dict(self.attributes())
        metadata = spelled.pop("metadata", "")
        attributes |= {key: _attribute(key, value) for key, value in spelled.items()}
        return Instruction(name, opcode, type_, tuple(operands), Dictionary(attributes), metadata, bool(root))

    def shape(self, depth: int = 0) -> Type:
        if not self.take("("):
            primitive, dimensions, layout = self.expect(_ARRAY, "a shape such as f32[2,3]").groups("")
            return hlo.array_type(primitive, "".join(dimensions.split()), layout.replace(" ", ""))
        if depth > _DEEPEST_TUPLE:
            raise self.error(f"tuples nest more than {_DEEPEST_TUPLE} deep")
        members: list[Type] = []
        while not self.take(")"):
            if members:
                self.require(",")
            members.append(self.shape(depth + 1))
        return TupleType(members)

    def attributes(self) -> Iterator[tuple[str, str]]:
        while self.take(","):
            key = self.expect(_KEY, "an attribute such as dimensions={0}")[1]
            self.peek()
            start = self.position
            while found := _DELIMITER.search(self.text, self.position):
                if found[0] in (",", "\n", "}", ")", "]") or found[0].startswith("//"):
                    break
                self.position = found.end()
                if found[0] in "{([":
                    self.enclosed()
            self.position = found.start() if found else len(self.text)
            yield key, self.text[start : self.position].strip()

    def enclosed(self) -> str:
        """Return the text up to the bracket that closes the one just read, and move past that."""
        start, depth = self.position, 1
        for found in _BRACKET.finditer(self.text, start):
            if found.end() - found.start() == 1:
                depth += 1 if found[0] in "{([" else -1
                if not depth:
                    self.position = found.end()
                    return self.text[start : found.start()]
        raise self.error("this bracket is never closed; is the text cut short?")

    # Scanning

    def after_blanks(self, position: int) -> int:
        blanks = _BLANK.match(self.text, position)
        return blanks.end() if blanks else position

    def peek(self) -> str:
        self.position = self.after_blanks(self.position)
        return self.text[self.position : self.position + 1]

    def take(self, token: str) -> bool:
        self.peek()
        if is_there := self.text.startswith(token, self.position):
            self.position += len(token)
        return is_there

    def require(self, token: str) -> None:
        if not self.take(token):
            raise self.unexpected(f"'{token}'")

    def accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self.peek()
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if not (found := self.accept(pattern)):
            raise self.unexpected(what)
        return found

    def line(self) -> int:
        position, line = self._counted
        self._counted = self.position, line + self.text.count("\n", position, self.position)
        return self._counted[1]

    def unexpected(self, what: str) -> WorkbenchError:
        found = self.text[self.position : self.position + 20].partition("\n")[0]
        return self.error(f"expected {what}, " + (f"not {found!r}" if found else "but the text ends; is it cut short?"))

    def error(self, message: str) -> WorkbenchError:
        column = self.position - self.text.rfind("\n", 0, self.position)
        return WorkbenchError(message, FileLocation(self.parsed.file, self.line(), column))


def _like(other: Instruction, usual_line: re.Match[str]) -> Instruction:
    """Return the instruction on a line that differs from that of `other` only in names and metadata."""
    root, name, operands, metadata = usual_line.group("root", "name", "operands", "metadata")
    names = tuple(operands[1:].split(", %")) if operands else ()
    return Instruction(name, other.opcode, other.type, names, other.attributes, metadata or "", bool(root))


def _attribute(key: str, value: str) -> object:
    if key in _CALLEE_ATTRIBUTES or key in _BRANCH_ATTRIBUTES:
        return Symbol(value.removeprefix("%"))
    if key in _CALLEE_LISTS:
        return tuple(map(Symbol, _NAME.findall(re.sub(_COMMENT, "", value))))
    return value[1:-1] if key in QUOTED_ATTRIBUTES else value
