"""`!tf_type` types, and how types that are only partly known relate."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Self

from workbench.ir import STRING, TensorType, Type, shapes_agree
from workbench.ir.attribute_parser import AttributeParser
from workbench.ir.registry import OLD_NAMES, TYPE_PARSERS
from workbench.ir.types import is_quantized, spell_types


class HandleType(Type):
    """A `resource` or a `variant`, with the types of what it holds if those are known."""

    __slots__ = ("kind", "subtypes")
    kind: str
    subtypes: tuple[Type, ...]

    def __new__(cls, kind: str, subtypes: Iterable[Type] = ()) -> Self:
        subtypes = tuple(subtypes)
        held = f"<{spell_types(subtypes)}>" if subtypes else ""
        return cls._get(f"!tf_type.{kind}{held}", kind=kind, subtypes=subtypes)


RESOURCE, VARIANT = HandleType("resource"), HandleType("variant")


def resource_of(held: Type) -> TensorType:
    """The type of a scalar handle to a variable of type `held`."""
    return TensorType((), HandleType("resource", [held]))


def variant_of(held: Type) -> TensorType:
    return TensorType((), HandleType("variant", [held]))


def is_resource(type_: Type) -> bool:
    return isinstance(element := type_.element, HandleType) and element.kind == "resource"


def is_variant(type_: Type) -> bool:
    return isinstance(element := type_.element, HandleType) and element.kind == "variant"


def is_string(type_: Type) -> bool:
    return type_.element is STRING


def held_type(type_: Type) -> Type | None:
    """The type of the one tensor that a resource or variant holds, if that is known."""
    element = type_.element
    return element.subtypes[0] if isinstance(element, HandleType) and len(element.subtypes) == 1 else None


_REFERENCED = {
    "bool": Type("i1"),
    "half": Type("f16"),
    "bfloat16": Type("bf16"),
    "f32": Type("f32"),
    "f64": Type("f64"),
    "complex64": Type("complex<f32>"),
    "complex128": Type("complex<f64>"),
    "resource": RESOURCE,
    "variant": VARIANT,
    **{f"int{bits}": Type(f"i{bits}") for bits in (4, 8, 16, 32, 64)},
    **{f"uint{bits}": Type(f"ui{bits}") for bits in (4, 8, 16, 32, 64)},
}


def without_ref(type_: Type) -> Type:
    """`type_` with a V1 reference element, such as `!tf_type.f32ref`, replaced by what it refers to."""
    text = type_.element.text
    if not (text.startswith("!tf_type.") and text.endswith("ref")):
        return type_
    name = text.removeprefix("!tf_type.").removesuffix("ref")
    element = _REFERENCED.get(name) or Type(f"!tf_type.{name}")
    return TensorType(type_.shape, element) if isinstance(type_, TensorType) else element


@lru_cache(maxsize=4096)
def most_refined(first: Type, second: Type) -> Type | None:
    """All that the two types say of one value, or None if they contradict each other."""
    if first is second:
        return first
    if isinstance(first, TensorType) and isinstance(second, TensorType):
        element = most_refined(without_ref(first.element), without_ref(second.element))
        if element is None or not shapes_agree(first.shape, second.shape):
            return None
        shape = second.shape if first.shape is None else first.shape
        if first.shape is not None and second.shape is not None:
            shape = tuple(b if a is None else a for a, b in zip(first.shape, second.shape, strict=True))
        return TensorType(shape, element, (first.encoding or second.encoding) if None in (shape or ()) else "")
    if isinstance(first, HandleType) and isinstance(second, HandleType) and first.kind == second.kind:
        if not (first.subtypes and second.subtypes):
            return first if first.subtypes else second
        subtypes = [held for held in map(most_refined, first.subtypes, second.subtypes) if held]
        if len(subtypes) == len(first.subtypes) == len(second.subtypes):
            return HandleType(first.kind, subtypes)
        # A variant may hold something else from one moment to the next.
        return first if first.kind == "variant" else None
    return None


@lru_cache(maxsize=4096)
def most_general(first: Type, second: Type) -> Type | None:
    """What is true of a value that has either type, or None if their elements differ."""
    if first is second:
        return first
    if isinstance(first, TensorType) and isinstance(second, TensorType):
        element, shape = most_general(first.element, second.element), None
        if first.shape is not None and second.shape is not None and first.rank == second.rank:
            shape = [a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)]
        return TensorType(shape, element) if element else None
    if isinstance(first, HandleType) and isinstance(second, HandleType) and first.kind == second.kind:
        subtypes = [held for held in map(most_general, first.subtypes, second.subtypes) if held]
        return HandleType(first.kind, subtypes if len(subtypes) == len(first.subtypes) == len(second.subtypes) else ())
    return None


def are_cast_compatible(first: Type, second: Type) -> bool:
    """Whether one value could have both types."""
    return most_refined(first, second) is not None


def quantized_as(given: Type, declared: Type) -> Type:
    """Return `given`, the type of an array or its variable, as quantized if it stores the elements of `declared`."""
    if is_resource(given) and (held := held_type(given)) and (declared_held := held_type(declared)):
        return TensorType(given.shape, HandleType("resource", [quantized_as(held, declared_held)]))
    is_stored = is_quantized(declared) and given.dtype == declared.dtype
    return TensorType(given.shape, declared.element) if is_stored else given


def _parse_type(parser: AttributeParser, name: str) -> Type:
    if name not in ("resource", "variant"):
        return Type(f"!tf_type.{name}{parser.balanced()}")
    return HandleType(name, parser.enclosed("<>", parser.type) if parser.text.startswith("<", parser.position) else ())


TYPE_PARSERS["tf_type"] = _parse_type
OLD_NAMES["!tf"] = "tf_type"
