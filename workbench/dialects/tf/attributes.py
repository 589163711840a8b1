"""`#tf_type` attributes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from workbench.dialects.tf.tensor_protos import decode_tensor_proto
from workbench.ir import Attribute, Dictionary, Shape, Symbol
from workbench.ir.attribute_parser import AttributeParser
from workbench.ir.registry import ATTRIBUTE_DECODERS, ATTRIBUTE_PARSERS, OLD_NAMES

_SIZE = r"(?:\?|-1|[0-9]{1,19}+)"
_SHAPE = re.compile(rf"<\s*+(\*|(?:{_SIZE}(?:x{_SIZE})*+x?)?)\s*+>")


class ShapeAttribute(Attribute):
    def __init__(self, shape: Iterable[int | None] | None) -> None:
        self.shape: Shape | None = None if shape is None else tuple(shape)
        sizes = "*" if self.shape is None else "x".join("?" if size is None else str(size) for size in self.shape)
        self.text = f"#tf_type.shape<{sizes}>"


class FunctionAttribute(Attribute):
    """A function's name, with the attributes to instantiate it with."""

    def __init__(self, symbol: Symbol, attributes: Dictionary) -> None:
        self.symbol = symbol
        self.attributes = attributes
        self.text = f"#tf_type.func<{symbol}, {attributes}>"

    def nested(self) -> Iterable[object]:
        return self.symbol, self.attributes

    def rename_symbols(self, names: Mapping[str, str]) -> FunctionAttribute:
        return FunctionAttribute(self.symbol.rename_symbols(names), self.attributes.rename_symbols(names))


def _parse_shape(parser: AttributeParser) -> ShapeAttribute:
    sizes = parser.expect_pattern(_SHAPE, "a shape such as <2x?>")[1]
    if sizes == "*":
        return ShapeAttribute(None)
    return ShapeAttribute(int(size) if size.isdigit() else None for size in sizes.split("x") if size)


def _parse_function(parser: AttributeParser) -> FunctionAttribute:
    parser.expect("<")
    symbol = Symbol("") if parser.accept('""') else parser.symbol()
    parser.expect(",")
    attributes = parser.dictionary()
    parser.expect(">")
    return FunctionAttribute(symbol, attributes)


ATTRIBUTE_PARSERS.update({"tf_type.shape": _parse_shape, "tf_type.func": _parse_function})
ATTRIBUTE_DECODERS.append(decode_tensor_proto)
OLD_NAMES["#tf"] = "tf_type"
