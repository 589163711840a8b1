"""Types. Each is interned by its spelling, so equal types are the same object."""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

Shape = tuple[int | None, ...]
"""Sizes of the dimensions; None is a size that is not known."""

_interned: dict[str, Type] = {}


class Type:
    """A type with no structure of interest: a scalar, or one of a dialect that we do not know."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        return cls._get(text)

    @classmethod
    def _get(cls, text: str, **fields: object) -> Self:
        if text not in _interned:
            made = object.__new__(cls)
            for name, value in {"text": text, **fields}.items():
                setattr(made, name, value)
            _interned.setdefault(text, made)
        return _interned[text]  # type: ignore[return-value]

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """NumPy's name for this scalar, or for this tensor's elements."""
        return _dtype_of(self) if self in _DTYPE_NAMES else None

    @property
    def element(self) -> Type:
        """A tensor's element type. Any other type is its own."""
        return self

    @property
    def shape(self) -> Shape | None:
        """A tensor's shape. None if its rank is not known, or if this is no tensor."""
        return None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if all of it is known."""
        return None if self.shape is None or None in self.shape else self.shape  # type: ignore[return-value]

    @property
    def is_static(self) -> bool:
        return self.static_shape is not None

    @property
    def size(self) -> int | None:
        """The number of elements, if it is known."""
        return None if self.static_shape is None else math.prod(self.static_shape)

    def __repr__(self) -> str:
        return self.text

    def __deepcopy__(self, memo: object) -> Self:
        return self


class TensorType(Type):
    __slots__ = ("element", "encoding", "shape")
    element: Type
    shape: Shape | None
    encoding: str

    def __new__(cls, shape: Iterable[int | None] | None, element: Type, encoding: str = "") -> Self:
        if shape is not None:
            shape = tuple(None if size is None else int(size) for size in shape)
        sizes = "*x" if shape is None else "".join("?x" if size is None else f"{size}x" for size in shape)
        text = f"tensor<{sizes}{element}{', ' if encoding else ''}{encoding}>"
        return cls._get(text, shape=shape, element=element, encoding=encoding)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return self.element.dtype


class TupleType(Type):
    __slots__ = ("members",)
    members: tuple[Type, ...]

    def __new__(cls, members: Iterable[Type]) -> Self:
        members = tuple(members)
        return cls._get(f"tuple<{spell_types(members)}>", members=members)


class FunctionType(Type):
    __slots__ = ("inputs", "results")
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def __new__(cls, inputs: Iterable[Type], results: Iterable[Type]) -> Self:
        inputs, results = tuple(inputs), tuple(results)
        return cls._get(spell_signature(inputs, results), inputs=inputs, results=results)


def spell_types(types: Iterable[Type]) -> str:
    return ", ".join([type_.text for type_ in types])


def spell_signature(inputs: Iterable[Type], results: tuple[Type, ...]) -> str:
    if len(results) == 1 and not isinstance(results[0], FunctionType):
        return f"({spell_types(inputs)}) -> {results[0].text}"
    return f"({spell_types(inputs)}) -> ({spell_types(results)})"


I1, I8, I16, I32, I64 = (Type(f"i{bits}") for bits in (1, 8, 16, 32, 64))
BF16, F16, F32, F64 = map(Type, ("bf16", "f16", "f32", "f64"))
STRING = Type("!tf_type.string")

_SMALL_FLOATS = ("8E3M4", "8E4M3", "8E4M3FN", "8E4M3FNUZ", "8E4M3B11FNUZ", "8E5M2", "8E5M2FNUZ", "8E8M0FNU", "4E2M1FN")
_QUANTIZED = {f"!tf_type.q{name}": name for name in ("int8", "int16", "int32", "uint8", "uint16")}
_NUMPY_NAMES = {
    **_QUANTIZED,
    "index": "int64",
    **{f"si{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"f{name}": f"float{name[0]}_{name[1:].lower()}" for name in _SMALL_FLOATS},
    "i1": "bool",
    "bf16": "bfloat16",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
    STRING.text: "object_",
}
_DTYPE_NAMES = {Type(text): name for text, name in _NUMPY_NAMES.items()}
_ELEMENTS = {name: type_ for type_, name in _DTYPE_NAMES.items()}


@cache
def _dtype_of(element: Type) -> np.dtype[Any]:
    name = _DTYPE_NAMES[element]
    # Importing ml_dtypes takes longer than all the rest of `workbench opt`, and few modules need it.
    scalar: type[np.generic] = getattr(np, name, None) or getattr(importlib.import_module("ml_dtypes"), name)
    return np.dtype(scalar)


def is_element(type_: Type) -> bool:
    """Whether NumPy has arrays of `type_`."""
    return type_ in _DTYPE_NAMES


def is_float(type_: Type) -> bool:
    """Whether `type_`, or its element type, is a real floating-point type."""
    return type_.element in _DTYPE_NAMES and type_.element.text.startswith(("f", "bf"))


def is_integer(type_: Type) -> bool:
    """Whether `type_`, or its element type, is an integer type other than the boolean `i1`."""
    return type_.element is not I1 and type_.element.text.startswith(("i", "ui", "si"))


def is_quantized(type_: Type) -> bool:
    """Whether `type_`, or its element type, is quantized. Its arrays are those of the integers that store it."""
    return type_.element.text in _QUANTIZED


def element_type(dtype: DTypeLike) -> Type:
    """The element type of NumPy arrays of `dtype`. Strings are arrays of `bytes` objects."""
    return _element_of(np.dtype(dtype))


@lru_cache(maxsize=256)
def _element_of(dtype: np.dtype[Any]) -> Type:
    return STRING if dtype.kind in "SUO" else _ELEMENTS[dtype.name]


def type_of(array: Any) -> TensorType:
    """The type of anything with a `shape` and a `dtype`."""
    return TensorType(array.shape, element_type(array.dtype))


def shapes_agree(first: Shape | None, second: Shape | None) -> bool:
    """Whether one tensor could have both shapes."""
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(a == b or None in (a, b) for a, b in zip(first, second, strict=True))
