"""Reading `dense<...>` in each of its spellings: splat, nested lists, hex, and a resource's name; and `sparse<...>`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workbench.ir.attributes import Attribute, Opaque
from workbench.ir.dense import Dense, Encoded
from workbench.ir.frozen import BIG_BYTES
from workbench.ir.limits import MAX_CONSTANT_BYTES, MAX_RANK
from workbench.ir.strings import to_bytes
from workbench.ir.types import I64, STRING, TensorType, Type, is_quantized

if TYPE_CHECKING:
    from workbench.ir.attribute_parser import AttributeParser

NUMBER = re.compile(r"-?(?:0x[0-9A-Fa-f]{1,32}|[0-9]{1,400}(?:\.[0-9]*(?:[eE][-+]?[0-9]+)?)?)|(?:true|false)\b")
_HEX_START = re.compile(r'<\s*"0x')
_HEX_DIGITS = re.compile("[0-9A-Fa-f]*+")
_HEX_END = re.compile(r'"\s*>')


def read_dense(parser: AttributeParser) -> Attribute:
    start = parser.skip_blanks()
    if not (digits := _accept_hex(parser)):
        parser.balanced()
    body_end = parser.position
    parser.expect(":")
    type_ = parser.type()
    if not isinstance(type_, TensorType) or type_.dtype is None or is_quantized(type_):
        return Opaque(f"dense{parser.text[start:body_end]}", type_)
    _check_type(parser, type_, start)
    if digits and type_.element is not STRING:
        return _from_hex(parser, parser.text, digits, type_, start)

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
    return _from_hex(parser, digits, (0, len(digits)), type_, start)


def read_sparse(parser: AttributeParser) -> Attribute:
    """`sparse<indices, values>`: zeros but for those. It stays text if it is too large to hold."""
    start = parser.skip_blanks()
    body = parser.balanced()
    type_ = parser.type() if parser.accept(":") else None
    if not isinstance(type_, TensorType) or not Encoded.fits(type_):
        return Opaque(f"sparse{body}", type_)
    shape, end, parser.position = type_.static_shape or (), parser.position, start
    parser.expect("<")
    indices, values = np.zeros((0, len(shape)), np.int64), np.zeros(0, type_.dtype)
    if not parser.peek(">"):
        indices = _read_list(parser, I64)
        parser.expect(",")
        values = _read_list(parser, type_.element)
    parser.expect(">")
    parser.position = end
    if indices.ndim == 0:  # One place, whose coordinates are all the same.
        indices = np.full((1, len(shape)), indices)
    elif indices.ndim == 1 and (len(shape) == 1 or not indices.size):
        indices = indices.reshape(len(indices), len(shape))
    if indices.shape[1:] != (len(shape),) or values.shape not in ((), (1,), indices.shape[:1]):
        shapes = f"indices of shape {list(indices.shape)} and values of shape {list(values.shape)}"
        raise parser.error(f"{shapes} cannot fill a {type_}", start)
    if len(outside := indices[((indices < 0) | (indices >= shape)).any(axis=1)]):
        raise parser.error(f"the index {outside[0].tolist()} is outside a {type_}", start)

    def decode() -> NDArray[Any]:
        array = np.full(shape, b"", object) if type_.element is STRING else np.zeros(shape, type_.dtype)
        # Reversed, since in MLIR the first value for a place counts.
        places = np.ravel(np.ravel_multi_index(tuple(indices.T), shape)) if shape else np.zeros(len(indices), int)
        array.reshape(-1)[places[::-1]] = np.broadcast_to(values, len(places))[::-1]
        return array

    return Encoded(f"sparse{body} : {type_}", type_, decode, is_splat=False)


def _accept_hex(parser: AttributeParser) -> tuple[int, int] | None:
    """Read `<"0x...">`, and return where its digits are. Those of a big constant are checked when they are decoded."""
    text = parser.text
    if not (opening := _HEX_START.match(text, parser.position)):
        return None
    start = opening.end()
    end = text.find('"', start)
    if end < 0 or not _HEX_DIGITS.fullmatch(text, start, min(end, start + 2 * BIG_BYTES)):
        return None
    if not (closing := _HEX_END.match(text, end)):
        return None
    parser.position = closing.end()
    return start, end


def _read_list(parser: AttributeParser, element: Type) -> NDArray[Any]:
    """Elements in nested lists or in hex, whose shape no type gives."""
    start = parser.skip_blanks()
    if element is not STRING and parser.peek('"'):
        try:
            return np.frombuffer(bytes.fromhex(parser.string().removeprefix("0x")), element.dtype)
        except ValueError:
            raise parser.error(f"this is not the hex of some {element} values", start) from None
    elements: list[Any] = []
    shape = _read_nested(parser, element, elements)
    if len(shape) > 2:
        raise parser.error("the lists of a sparse constant nest at most twice", start)
    return np.array(elements, element.dtype).reshape(shape)


def _check_type(parser: AttributeParser, type_: TensorType, start: int) -> None:
    if type_.static_shape is None:
        raise parser.error(f"a constant needs a static shape, which {type_} is not", start)
    if len(type_.static_shape) > MAX_RANK or np.prod([size or 1 for size in type_.static_shape], dtype=object) > 2**58:
        raise parser.error(f"a constant may have at most {MAX_RANK} dimensions and 2^58 elements", start)


def _from_hex(parser: AttributeParser, text: str, span: tuple[int, int], type_: TensorType, start: int) -> Dense:
    if span[1] - span[0] > 2 * MAX_CONSTANT_BYTES:
        raise parser.error(f"this constant is over the limit of {MAX_CONSTANT_BYTES} bytes", start)
    try:
        return Dense.from_hex(text, type_, span)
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
