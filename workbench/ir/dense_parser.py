"""Reading `dense<...>` in each of its spellings: splat, nested lists, hex, and a resource's name."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.ir.attributes import Attribute, Opaque
from workbench.ir.dense import Dense
from workbench.ir.limits import MAX_CONSTANT_BYTES, MAX_RANK
from workbench.ir.strings import to_bytes
from workbench.ir.types import STRING, TensorType, Type

if TYPE_CHECKING:
    from workbench.ir.attribute_parser import AttributeParser

NUMBER = re.compile(r"-?(?:0x[0-9A-Fa-f]{1,32}|[0-9]{1,400}(?:\.[0-9]*(?:[eE][-+]?[0-9]+)?)?)|(?:true|false)\b")
_HEX = re.compile(r'<\s*"0x([0-9A-Fa-f]*+)"\s*>')


def read_dense(parser: AttributeParser) -> Attribute:
    start = parser.skip_blanks()
    hexadecimal = parser.accept_pattern(_HEX)
    body = hexadecimal[0] if hexadecimal else parser.balanced()
    parser.expect(":")
    type_ = parser.type()
    if not isinstance(type_, TensorType) or type_.dtype is None:
        return Opaque(f"dense{body}", type_)
    _check_type(parser, type_, start)
    if hexadecimal and type_.element is not STRING:
        return _from_hex(parser, hexadecimal[1], type_, start)

    # What an element means depends on the type, which follows it.
    end, parser.position = parser.position, start
    parser.expect("<")
    elements: list[Any] = []
    shape = (0,) if parser.peek(">") else _read_nested(parser, type_.element, elements)
    parser.expect(">")
    parser.position = end
    if shape not in ((), type_.shape) and (elements or type_.size):
        raise parser.error(f"elements of shape {list(shape)} cannot fill a {type_}", start)
    return Dense(np.array(elements, type_.dtype).reshape(shape if elements else 0), type_)


def read_dense_resource(parser: AttributeParser) -> Attribute:
    """A constant whose bytes are in the file's trailer. If they were elided, it stays a name."""
    start = parser.skip_blanks()
    body = parser.balanced()
    parser.expect(":")
    type_ = parser.type()
    digits = parser.blobs.get(body[1:-1])
    if digits is None or not isinstance(type_, TensorType) or type_.dtype in (None, object):
        return Opaque(f"dense_resource{body}", type_)
    _check_type(parser, type_, start)
    return _from_hex(parser, digits, type_, start)


def _check_type(parser: AttributeParser, type_: TensorType, start: int) -> None:
    if type_.static_shape is None:
        raise parser.error(f"a constant needs a static shape, which {type_} is not", start)
    if len(type_.static_shape) > MAX_RANK or np.prod([size or 1 for size in type_.static_shape], dtype=object) > 2**58:
        raise parser.error(f"a constant may have at most {MAX_RANK} dimensions and 2^58 elements", start)


def _from_hex(parser: AttributeParser, digits: str, type_: TensorType, start: int) -> Dense:
    if len(digits) > 2 * MAX_CONSTANT_BYTES:
        raise parser.error(f"this constant is over the limit of {MAX_CONSTANT_BYTES} bytes", start)
    try:
        return Dense.from_hex(digits, type_)
    except ValueError as problem:
        raise parser.error(str(problem), start) from None


def _read_nested(parser: AttributeParser, element: Type, elements: list[Any]) -> tuple[int, ...]:
    """Add the elements at the cursor to `elements`, and return their shape."""
    if not parser.peek("["):
        elements.append(_read_element(parser, element))
        return ()
    start = parser.position
    with parser.nested():
        shapes = parser.enclosed("[]", lambda: _read_nested(parser, element, elements))
    if len(set(shapes)) > 1:
        raise parser.error("the rows of this constant differ in length", start)
    return (len(shapes), *(shapes[0] if shapes else ()))


def _read_element(parser: AttributeParser, element: Type) -> Any:
    if element is STRING:
        return to_bytes(parser.string())
    if not element.text.startswith("complex"):
        return parser.scalar(parser.expect_pattern(NUMBER, "a number"), element)
    part = Type(element.text.removeprefix("complex<").removesuffix(">"))
    parts = parser.enclosed("()", lambda: _read_element(parser, part))
    if len(parts) != 2:
        raise parser.error("a complex number is written (real, imaginary)")
    return complex(*parts)
