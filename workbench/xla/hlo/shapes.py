"""Types as XLA's shapes, and constants as its literals."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.dialects.stablehlo import TOKEN
from workbench.ir import TensorType, TupleType, Type, type_of
from workbench.protos import LiteralProto, PrimitiveType, ShapeProto

_IRREGULAR_NAMES = {"i1": "PRED", "complex<f32>": "C64", "complex<f64>": "C128"}
_LISTED = ("PRED", "S32", "S64", "U32", "U64", "F32", "F64", "C64", "C128")
"""A literal has a repeated field for each of these, and bytes for the rest."""
_LONGEST_LIST = 2**16
"""As a Python number in a list, an element takes eight times the memory."""


def primitive_name(element: Type) -> str | None:
    name = _IRREGULAR_NAMES.get(element.text) or re.sub("^s?i", "s", element.text).replace("ui", "u").upper()
    return name if element.dtype is not None and name in PrimitiveType.DESCRIPTOR.values_by_name else None


def bounded_shape(type_: Type) -> tuple[int, ...] | None:
    """A tensor's shape, with its bound for each size that varies. None if a size has no bound."""
    if type_.is_static or not isinstance(type_, TensorType) or type_.shape is None:
        return type_.static_shape
    bounds = re.findall(r"\?|[0-9]+", type_.encoding) if type_.encoding.startswith("#stablehlo.") else []
    sizes = [bound if size is None else size for size, bound in zip(type_.shape, bounds, strict=False)]
    return tuple(map(int, sizes)) if len(sizes) == type_.rank and "?" not in sizes else None


@lru_cache(maxsize=4096)
def why_no_shape(type_: Type) -> str | None:
    """Why HLO has no shape for `type_`, if it has none."""
    if isinstance(type_, TupleType):
        return next(filter(None, map(why_no_shape, type_.members)), None)
    if type_ is TOKEN or type_.text.startswith("!stablehlo.future<"):
        return None
    if not isinstance(type_, TensorType) or primitive_name(type_.element) is None:
        return f"HLO has no type for {type_}"
    return f"HLO needs static shapes, and {type_} has none" if bounded_shape(type_) is None else None


@lru_cache(maxsize=4096)
def shape_proto(type_: Type) -> ShapeProto:
    """The shape, in row-major layout, of a type that XLA has. It is shared: copy it to change it."""
    if isinstance(type_, TupleType):
        return ShapeProto(element_type="TUPLE", tuple_shapes=map(shape_proto, type_.members))
    if type_ is TOKEN:
        return ShapeProto(element_type="TOKEN")
    sizes = type_.shape or ()
    return ShapeProto(
        element_type=primitive_name(type_.element),
        dimensions=bounded_shape(type_),
        is_dynamic_dimension=[size is None for size in sizes],
        layout={"minor_to_major": range(len(sizes))[::-1], "tail_padding_alignment_in_elements": 1},
    )


def set_layout(shape: ShapeProto, minor_to_major: Sequence[int]) -> None:
    if shape.HasField("layout"):
        shape.layout.minor_to_major[:] = minor_to_major


def literal_proto(array: NDArray[Any]) -> LiteralProto:
    literal = LiteralProto()
    fill_literal(literal, array)
    return literal


def fill_literal(literal: LiteralProto, array: NDArray[Any]) -> None:
    """Write `array` into an empty `literal`."""
    type_, flat = type_of(array), np.ascontiguousarray(array).reshape(-1)
    name = primitive_name(type_.element) or ""
    if flat.dtype.kind == "c":
        flat = flat.view(flat.real.dtype)
    literal.shape.CopyFrom(shape_proto(type_))
    if name not in _LISTED:
        setattr(literal, f"{name.lower()}s", flat.tobytes())
        return
    for start in range(0, flat.size, _LONGEST_LIST):
        getattr(literal, f"{name.lower()}s").extend(flat[start : start + _LONGEST_LIST].tolist())
