"""Constant tensors: `dense<...> : tensor<...>`."""

from __future__ import annotations

import binascii
import hashlib
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.ir.attributes import Attribute, spell_scalar
from workbench.ir.errors import WorkbenchError
from workbench.ir.frozen import BIG_BYTES, aligned_empty, freeze, frozen, in_pieces, is_big
from workbench.ir.limits import MAX_CONSTANT_BYTES, MAX_RANK
from workbench.ir.numbers import spell_float
from workbench.ir.strings import from_bytes, quote, to_bytes
from workbench.ir.types import I1, STRING, TensorType, Type, element_type, is_float, is_quantized

LONGEST_LIST = 100
"""A constant with more elements is spelled in hex."""


class Dense(Attribute):
    """A constant tensor.

    A splat is stored as one element, and a small constant's hex is decoded when first asked for. A big one is a frozen
    array, and has text only while it is printed.
    """

    type: Type
    is_splat: bool
    _hex: slice

    def __init__(self, values: ArrayLike, type_: Type | None = None) -> None:
        """`type_` may be a tensor type, which a scalar then fills, or just an element type."""
        array = _as_array(values, type_)
        if not isinstance(type_, TensorType) or not type_.is_static:
            type_ = TensorType(array.shape, type_.element if type_ else element_type(array.dtype))
        self.type = type_
        self.is_splat = array.size > 0 and type_.size != 0 and _is_uniform(array)
        # MLIR keeps, and prints, the scalar that fills a tensor even if that is empty.
        if self.is_splat or array.ndim == 0:
            self._stored = np.array(array.flat[0], array.dtype)
        elif array.nbytes > MAX_CONSTANT_BYTES:
            raise WorkbenchError(f"a {type_} constant is over the limit of {MAX_CONSTANT_BYTES} bytes")
        else:
            self.is_big = is_big(array) and not is_quantized(type_)
            self._stored = (frozen(array) if self.is_big else np.array(array, order="C")).reshape(self.shape)
        spelling = self._spell_proto() if is_quantized(type_) else f"dense<{self._spell_elements()}>"
        self.key = f"{spelling} : {type_}"

    @classmethod
    def from_hex(cls, text: str, type_: TensorType, span: tuple[int, int] | None = None) -> Dense:
        """The constant whose little-endian bytes are the digits of `text`, or of a `span` of it.

        Raises ValueError on a wrong length.
        """
        count, width = type_.size or 0, 2 * np.dtype(type_.dtype).itemsize
        start, end = span or (0, len(text))
        if end - start == width * count >= 2 * BIG_BYTES:
            return cls(_decode_hex(text, start, type_), type_)
        digits = text[start:end]
        if type_.element is I1 and len(digits) != width * count:
            return cls(_unpack_bits(digits, count), type_)
        if len(digits) not in (width, width * count):
            raise ValueError(f"{len(digits)} hex digits cannot fill a {type_}")
        if count <= LONGEST_LIST or digits.startswith(digits[width:]):
            return cls(np.frombuffer(bytes.fromhex(digits), type_.dtype), type_)
        made = cls.__new__(cls)
        made.type, made.is_splat = type_, False
        made.key = f'dense<"0x{digits.upper()}"> : {type_}'
        made._hex = slice(len('dense<"0x'), len('dense<"0x') + len(digits))
        return made

    @property
    def text(self) -> str:  # type: ignore[override]
        return "".join(['dense<"', *self.hex_pieces(), f'"> : {self.type}']) if self.is_big else self.key

    @cached_property
    def digest(self) -> str:
        """A hash of the bytes of a big constant."""
        return hashlib.sha256(_bytes_of(self._stored).data).hexdigest()

    def hex_pieces(self) -> Iterator[str]:
        """Yield `0x` and the digits of a big constant, in parts of moderate length."""
        yield "0x"
        yield from (piece.tobytes().hex().upper() for piece in in_pieces(self._stored))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.static_shape or ()

    @property
    def array(self) -> NDArray[Any]:
        """The elements, read-only. A splat is a broadcast view that takes no memory."""
        return np.broadcast_to(self._stored, self.shape)

    @cached_property
    def _stored(self) -> NDArray[Any]:
        return np.frombuffer(bytes.fromhex(self.key[self._hex]), self.type.dtype).reshape(self.shape)

    def _spell_proto(self) -> str:
        """MLIR has no `dense` of quantized numbers. TensorFlow writes the text of a `TensorProto`, in hex."""
        sizes = "".join(f"dim {{ size: {size} }} " for size in self.shape)
        values = "".join(f" int_val: {value}" for value in self._stored.flat if self.type.size)
        proto = f"dtype: DT_{self.type.element.text.partition('.')[2].upper()} tensor_shape {{ {sizes}}}{values}"
        return f'#tf_type<tensor_proto : "0x{f"tftensor${proto}".encode().hex().upper()}">'

    def _spell_elements(self) -> str:
        """Return the text inside `dense<...>`; for a big constant, its digest."""
        stored, element = self._stored, self.type.element
        if self.is_big:
            return f'"#{self.digest}"'
        if stored.size == 0:
            return ""
        if stored.size > LONGEST_LIST and element is not STRING:
            return f'"0x{stored.tobytes().hex().upper()}"'
        items = [_spell_element(item, element) for item in stored.flat]
        for size in reversed(stored.shape):
            items = [f"[{', '.join(items[start : start + size])}]" for start in range(0, len(items), size)]
        return items[0]


class Encoded(Dense):
    """A constant that keeps another spelling, such as `sparse<...>`. Its elements are made when first asked for."""

    def __init__(self, text: str, type_: Type, decode: Callable[[], NDArray[Any]], *, is_splat: bool) -> None:
        """`decode` gives an array of the type's shape, or for a splat a scalar."""
        self.key, self.type, self.is_splat, self._decode = text, type_, is_splat, decode

    @cached_property
    def _stored(self) -> NDArray[Any]:
        return self._decode()

    @staticmethod
    def fits(type_: TensorType) -> bool:
        """Return whether a constant of this type can be held element by element."""
        if type_.static_shape is None or type_.dtype is None or len(type_.static_shape) > MAX_RANK:
            return False
        return math.prod(size or 1 for size in type_.static_shape) * type_.dtype.itemsize <= MAX_CONSTANT_BYTES


def spelled_dense(constant: Dense) -> Dense:
    """Return `constant` in the one spelling that XLA reads."""
    return Dense(constant.array, constant.type) if isinstance(constant, Encoded) else constant


def _as_array(values: ArrayLike, type_: Type | None) -> NDArray[Any]:
    array = np.asarray(values, type_.dtype if type_ else None)
    if array.dtype.kind not in "SUO":
        return array
    strings = np.asarray(values, object)
    encoded = [to_bytes(item) if isinstance(item, str) else bytes(item) for item in strings.flat]
    return np.array(encoded, object).reshape(strings.shape)


def _is_uniform(array: NDArray[Any]) -> bool:
    if array.size == 1 or not any(array.strides):
        return True
    if array.dtype == object:
        return len(set(array.flat)) == 1
    # Bytes, not values: 0.0 differs from -0.0, and a NaN equals itself.
    first = array.flat[:1].tobytes()
    return all(piece.tobytes() == first * len(piece) for piece in in_pieces(array))


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def _decode_hex(text: str, start: int, type_: TensorType) -> NDArray[Any]:
    """Return the elements whose digits begin at `start`, without a copy of those digits."""
    array = aligned_empty(type_.static_shape or (), np.dtype(type_.dtype))
    for piece in in_pieces(_bytes_of(array)):
        digits, start = text[start : start + 2 * len(piece)], start + 2 * len(piece)
        try:
            piece.data[:] = binascii.a2b_hex(digits)
        except ValueError:
            raise ValueError("this constant has a character that is no hex digit") from None
    return freeze(array)


def _unpack_bits(digits: str, count: int) -> ArrayLike:
    """Older MLIR packed eight booleans into a byte."""
    if digits.upper() in ("00", "01", "FF"):
        return digits != "00"
    if len(digits) != 2 * -(-count // 8):
        raise ValueError(f"{len(digits)} hex digits cannot fill {count} booleans")
    return np.unpackbits(np.frombuffer(bytes.fromhex(digits), np.uint8), count=count, bitorder="little")


def _spell_element(item: Any, element: Type) -> str:
    if element is STRING:
        return quote(from_bytes(item))
    if isinstance(item, np.complexfloating):
        part = item.real.dtype
        return f"({spell_float(float(item.real), part)},{spell_float(float(item.imag), part)})"
    return spell_scalar(float(item) if is_float(element) else int(item), element)
