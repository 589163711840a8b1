"""Reading types and attributes."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from workbench.ir.attributes import EMPTY, UNIT, DenseArray, Dictionary, Float, Integer, Opaque, Symbol, spell_attribute
from workbench.ir.dense_parser import NUMBER, read_dense, read_dense_resource, read_sparse
from workbench.ir.numbers import read_number
from workbench.ir.registry import ATTRIBUTE_DECODERS, ATTRIBUTE_PARSERS, OLD_NAMES, TYPE_PARSERS
from workbench.ir.scanner import Item, Scanner
from workbench.ir.strings import BARE_NAME, quote
from workbench.ir.types import (
    F64,
    I1,
    I64,
    FunctionType,
    Shape,
    TensorType,
    TupleType,
    Type,
    is_element,
    is_float,
    is_integer,
)

_PLAIN_TYPE = re.compile(r"tensor<[^<>\n]*+(?:<tensor<[^<>\n]*+>>)?>|![\w$.]++(?!<)")
_PLAIN_DICTIONARY = re.compile(r"\{[^{}\n]{0,512}+\}")
_BLOB = re.compile(r'(?<!\S)([^\s:]++): "0x[0-9A-Fa-f]{8}([0-9A-Fa-f]*+)"')  # Four bytes give the alignment.
_SCALAR = re.compile(r"[su]?i[1-9][0-9]{0,3}|index|none|tf32|f80|f128|f6E\w+")
_SIZE = re.compile(r"(\?|[0-9]{1,19})\s*x")
_SIGIL_NAME = re.compile(r"[!#]([A-Za-z_][\w$]*)(?:\.([\w$.]*))?", re.ASCII)
_TYPES_KEPT_AS_TEXT = ("vector", "memref")
_ATTRIBUTES_KEPT_AS_TEXT = ("affine_map", "affine_set", "strided")


class _Alias(NamedTuple):
    value: Any
    depth: int
    length: int
    """Of its text, with the aliases in there written out."""


def _decoded(attribute: Opaque) -> Any:
    return next(filter(None, (decode(attribute) for decode in ATTRIBUTE_DECODERS)), attribute)


class AttributeParser(Scanner):
    def __init__(self, text: str, file: str, first_line: int = 1) -> None:
        super().__init__(text, file, first_line)
        self.aliases: dict[str, _Alias] = {}
        self._known: dict[str, Any] = {}

    @cached_property
    def blobs(self) -> dict[str, str]:
        """The hex digits of each resource in the file's trailer."""
        trailer = self.text.rfind("{-#")
        return dict(_BLOB.findall(self.text, trailer)) if trailer >= 0 else {}

    def define_alias(self, name: str, read: Callable[[], Any]) -> None:
        self._deepest, start = 0, self.position + self._growth
        value = read()
        self.aliases[name] = _Alias(value, self._deepest, self.position + self._growth - start)

    def type(self) -> Type:
        return self._remembered(_PLAIN_TYPE, self._structured_type)

    def _remembered(self, plain: re.Pattern[str], read: Callable[[], Item]) -> Item:
        """What `read` gives. If its text is `plain` and uses no alias, it is found by that text the next time."""
        found = plain.match(self.text, self.skip_blanks())
        if found and found[0] in self._known:
            self.position = found.end()
            known: Item = self._known[found[0]]
            return known
        growth = self._growth
        with self.nested():
            item = read()
        if found and found.end() == self.position and growth == self._growth:
            self._known[found[0]] = item
        return item

    def signature(self) -> tuple[list[Type], list[Type]]:
        """`(inputs) -> (results)`."""
        inputs = self.enclosed("()", self.type)
        self.expect("->")
        return inputs, self.enclosed("()", self.type) if self.peek("(") else [self.type()]

    def _structured_type(self) -> Type:
        if self.peek("("):
            return FunctionType(*self.signature())
        if self.peek("!"):
            return self._dialect_type()
        start = self.position
        word = self.expect_pattern(BARE_NAME, "a type")[0]
        if word == "tensor":
            return self._tensor_type()
        if word == "tuple":
            return TupleType(self.enclosed("<>", self.type))
        if word == "complex":
            return Type(f"complex<{', '.join(map(str, self.enclosed('<>', self.type)))}>")
        if word in _TYPES_KEPT_AS_TEXT:
            return Type(word + self.balanced())
        if _SCALAR.fullmatch(word) or is_element(Type(word)):
            return Type(word)
        raise self.error(f"expected a type, found '{word}'", start)

    def _tensor_type(self) -> TensorType:
        self.expect("<")
        shape: Shape | None = None
        if self.accept("*"):
            self.expect("x")
        else:
            sizes = iter(lambda: self.accept_pattern(_SIZE), None)
            shape = tuple(None if size[1] == "?" else int(size[1]) for size in sizes)
        start, element = self.skip_blanks(), self.type()
        if isinstance(element, TensorType | FunctionType):
            raise self.error(f"a tensor cannot hold elements of type {element}", start)
        encoding = spell_attribute(self.attribute()) if self.accept(",") else ""
        self.expect(">")
        return TensorType(shape, element, encoding)

    def _dialect_type(self) -> Type:
        match = self.expect_pattern(_SIGIL_NAME, "a type's name")
        if match[0] in self.aliases or not (match[2] or self.peek("<")):
            alias: Type = self._alias(match)
            return alias
        dialect = OLD_NAMES.get(f"!{match[1]}", match[1])
        if match[2] and dialect in TYPE_PARSERS and (type_ := TYPE_PARSERS[dialect](self, match[2])):
            return type_
        return Type(match[0] + self.balanced())

    def _alias(self, match: re.Match[str]) -> Any:
        if match[0] not in self.aliases:
            raise self.error(f"the alias {match[0]} is not defined", match.start())
        alias = self.aliases[match[0]]
        self.reach(alias.depth - 1)
        self.grow(alias.length)
        return alias.value

    def attribute(self) -> Any:
        with self.nested():
            if self.peek('"'):
                string = self.string()
                return Opaque(quote(string), self.type()) if self.accept(":") else string
            if self.peek("["):
                return tuple(self.enclosed("[]", self.attribute))
            if self.peek("{"):
                return self.dictionary()
            if self.peek("@"):
                return self.symbol()
            if self.peek("#"):
                return self._dialect_attribute()
            if self.peek(("(", "!")):
                return self.type()
            if number := self.accept_pattern(NUMBER):
                return self._number(number)
            return self._keyword_attribute()

    def dictionary(self) -> Dictionary:
        return self._remembered(_PLAIN_DICTIONARY, self._entries)

    def _entries(self) -> Dictionary:
        values: dict[str, Any] = {}

        def entry() -> None:
            start, name = self.skip_blanks(), self.name()
            if name in values:
                raise self.error(f"the attribute '{name}' is given twice", start)
            values[name] = self.attribute() if self.accept("=") else UNIT

        self.enclosed("{}", entry)
        return Dictionary(values)

    def optional_dictionary(self) -> Dictionary:
        return self.dictionary() if self.peek("{") else EMPTY

    def symbol(self) -> Symbol:
        self.expect("@")
        parts = [self.name()]
        while self.accept("::@"):
            parts.append(self.name())
        return Symbol(*parts)

    def scalar(self, literal: re.Match[str], type_: Type) -> int | float:
        if not (is_float(type_) or is_integer(type_) or type_ is I1) or isinstance(type_, TensorType):
            raise self.error(f"a number cannot have the type {type_}", literal.start())
        try:
            return read_number(literal[0], type_)
        except ValueError as problem:
            raise self.error(str(problem), literal.start()) from None

    def _number(self, literal: re.Match[str]) -> int | float:
        if literal[0] in ("true", "false"):
            return literal[0] == "true"
        type_ = self.type() if self.accept(":") else F64 if "." in literal[0] else I64
        value = self.scalar(literal, type_)
        if isinstance(value, float):
            return Float(value, type_)
        return value if type_ in (I1, I64) else Integer(value, type_)

    def _keyword_attribute(self) -> Any:
        start = self.position
        word = self.expect_pattern(BARE_NAME, "an attribute's value")[0]
        if word == "unit":
            return UNIT
        if word == "dense":
            return read_dense(self)
        if word == "dense_resource":
            return read_dense_resource(self)
        if word == "array":
            return self._dense_array()
        if word == "sparse":
            return read_sparse(self)
        if word == "opaque":
            return _decoded(self._opaque(word))
        if word in _ATTRIBUTES_KEPT_AS_TEXT:
            return self._opaque(word)
        self.position = start
        return self.type()

    def _dense_array(self) -> DenseArray:
        self.expect("<")
        element = self.type()
        if element.dtype is None or element.dtype.kind not in "biuf" or isinstance(element, TensorType):
            raise self.error(f"an array cannot hold elements of type {element}")
        literals = self.separated(lambda: self.expect_pattern(NUMBER, "a number")) if self.accept(":") else []
        self.expect(">")
        return DenseArray([self.scalar(literal, element) for literal in literals], element)

    def _dialect_attribute(self) -> Any:
        match = self.expect_pattern(_SIGIL_NAME, "an attribute's name")
        if match[0] in self.aliases or not (match[2] or self.peek("<")):
            return self._alias(match)
        dialect = OLD_NAMES.get(f"#{match[1]}", match[1])
        read = ATTRIBUTE_PARSERS.get(f"{dialect}.{match[2]}")
        return read(self) if read else _decoded(self._opaque(match[0]))

    def _opaque(self, head: str) -> Opaque:
        return Opaque(head + self.balanced(), self.type() if self.accept(":") else None)
