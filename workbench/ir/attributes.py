"""Attribute values.

Most are plain Python: `bool`, `int` (i64), `str`, `tuple` (an array) and `Type`. Numbers of other
types are `Integer` and `Float`, which behave as `int` and `float`. The rest derive from `Attribute`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

import numpy as np

from workbench.ir.errors import WorkbenchError
from workbench.ir.numbers import round_to, spell_float
from workbench.ir.strings import escape, from_bytes, quote, quote_unless_bare
from workbench.ir.types import F32, F64, I1, I32, I64, Type


class Attribute:
    """An immutable value that knows its spelling. Two are equal if they are spelled alike."""

    text: str
    is_big = False
    """Whether it holds a big constant. Its text is then made anew at each use, and should not be kept."""

    @cached_property
    def key(self) -> str:
        """Its text, with a digest for each big constant."""
        return self.text

    def nested(self) -> Iterable[object]:
        """The attribute values inside this one."""
        return ()

    def rename_symbols(self, names: Mapping[str, str]) -> Attribute:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attribute) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.key


class Opaque(Attribute):
    """An attribute that passes through as text, such as `#stablehlo<precision HIGH>`."""

    def __init__(self, body: str, type_: Type | None = None) -> None:
        self.body = body
        self.type = type_
        self.text = f"{body} : {type_}" if type_ else body


UNIT = Opaque("unit")
"""The value of an attribute that is only present or absent."""


class DeferredString(Attribute):
    """A string that spells big constants, and is made only when it is printed or given to `str`."""

    is_big = True

    def __init__(self, abbreviated: str) -> None:
        """`abbreviated` is short, and determines the string."""
        self.key = f"deferred<{quote(abbreviated)}>"

    def pieces(self) -> Iterator[str]:
        """The string, in parts of moderate length."""
        raise NotImplementedError

    @property
    def text(self) -> str:  # type: ignore[override]
        return "".join(['"', *map(escape, self.pieces()), '"'])

    def __str__(self) -> str:
        return "".join(self.pieces())


class Symbol(Attribute):
    """A reference to a function: `@name`, or `@module::@name` with a `path`."""

    def __init__(self, name: str, *path: str) -> None:
        self.name = name
        self.path = path
        self.text = "::".join(f"@{quote_unless_bare(part)}" for part in (name, *path))

    def rename_symbols(self, names: Mapping[str, str]) -> Symbol:
        return Symbol(names.get(self.name, self.name), *self.path)


class Integer(int):
    type: Type

    def __new__(cls, value: int, type_: Type = I32) -> Self:
        made = super().__new__(cls, value)
        made.type = type_
        return made


class Float(float):
    type: Type

    def __new__(cls, value: float, type_: Type = F32) -> Self:
        made = super().__new__(cls, round_to(value, np.dtype(type_.dtype)))
        made.type = type_
        return made


class DenseArray(tuple[Any, ...]):
    """`array<i64: 1, 2>`."""

    element: Type

    def __new__(cls, values: Iterable[Any], element: Type = I64) -> Self:
        made = super().__new__(cls, np.array(list(values), element.dtype).tolist())
        made.element = element
        return made


class Dictionary(Attribute, Mapping[str, Any]):
    """Attributes by name, in sorted order. Interned: equal dictionaries are the same object."""

    _interned: ClassVar[WeakValueDictionary[object, Dictionary]] = WeakValueDictionary()

    _values: dict[str, Any]
    keyed: tuple[tuple[str, str], ...]
    """Each name with its value's spelling, in which a digest stands for each big constant."""
    properties: frozenset[str]
    """Names that were read from `<{...}>` although their op is not known to have them."""

    def __new__(cls, values: Mapping[str, object] | None = None, properties: frozenset[str] = frozenset()) -> Self:
        if type(values) is cls and not properties:
            return values
        converted = {name: as_attribute(value) for name, value in sorted((values or {}).items())}
        keyed = tuple([(name, spell_attribute(value, as_key=True)) for name, value in converted.items()])
        properties = properties.intersection(converted)
        found = cls._interned.get((keyed, properties))
        if not isinstance(found, cls):
            found = cls._interned[keyed, properties] = object.__new__(cls)
            found._values, found.keyed, found.properties = converted, keyed, properties
            found.is_big = _has_big(converted.values())
        return found

    def updated(self, values: Mapping[str, object]) -> Dictionary:
        if type(values) is not Dictionary and all(type(value) is str for value in values.values()):
            return _with_strings(self, tuple(values.items()))
        return _merged(self, Dictionary(values))

    def without(self, *names: str) -> Dictionary:
        return self if self._values.keys().isdisjoint(names) else _without(self, names)

    def only(self, names: Iterable[str]) -> Dictionary:
        return self.without(*sorted(self._values.keys() - names))

    @property
    def spellings(self) -> tuple[tuple[str, str], ...]:
        return tuple([(name, spell_attribute(value)) for name, value in self.items()]) if self.is_big else self.keyed

    @cached_property
    def key(self) -> str:
        return _spell_entries(self.keyed)

    @property
    def text(self) -> str:  # type: ignore[override]
        return _spell_entries(self.spellings) if self.is_big else self.key

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """The name of every function referred to, at any depth."""
        return tuple(dict.fromkeys(_symbols_in(self._values.values())))

    def nested(self) -> Iterable[object]:
        return self._values.values()

    def rename_symbols(self, names: Mapping[str, str]) -> Dictionary:
        if names.keys().isdisjoint(self.symbols):
            return self
        return Dictionary({name: _renamed(value, names) for name, value in self.items()}, self.properties)

    def get(self, name: str, default: Any = None) -> Any:
        return self._values.get(name, default)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, dict) and self._values == other)

    __hash__ = object.__hash__


# A pass makes the same edit to thousands of ops that share a few dictionaries.
@lru_cache(maxsize=1024)
def _merged(base: Dictionary, changes: Dictionary) -> Dictionary:
    return Dictionary(base._values | changes._values, base.properties | changes.properties)


@lru_cache(maxsize=1024)
def _with_strings(base: Dictionary, items: tuple[tuple[str, object], ...]) -> Dictionary:
    """Only for strings is Python's equality that of attributes: `True == 1 == 1.0`."""
    return _merged(base, Dictionary(dict(items)))


@lru_cache(maxsize=1024)
def _without(base: Dictionary, names: tuple[str, ...]) -> Dictionary:
    return Dictionary({name: value for name, value in base._values.items() if name not in names}, base.properties)


def _spell_entries(spellings: Iterable[tuple[str, str]]) -> str:
    entries = (quote_unless_bare(name) + ("" if text == "unit" else f" = {text}") for name, text in spellings)
    return f"{{{', '.join(entries)}}}"


def _has_big(values: Iterable[object]) -> bool:
    return any(_has_big(value) if type(value) is tuple else getattr(value, "is_big", False) for value in values)


def _symbols_in(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, Symbol):
            yield value.name
        elif isinstance(value, Attribute):
            yield from _symbols_in(value.nested())
        elif type(value) is tuple:
            yield from _symbols_in(value)


def _renamed(value: object, names: Mapping[str, str]) -> object:
    if type(value) is tuple:
        return tuple(_renamed(item, names) for item in value)
    return value.rename_symbols(names) if isinstance(value, Attribute) else value


def as_attribute(value: object) -> Any:
    """The immutable attribute for a Python value. A plain `float` is an f32, as in TensorFlow."""
    match value:
        case str() | int() | Attribute() | Type() | Float() | DenseArray():
            return value
        case float():
            return Float(value)
        case bytes():
            return from_bytes(value)
        case list() | tuple() | range():
            return tuple(map(as_attribute, value))
        case Mapping():
            return Dictionary(value)
        case np.generic():
            return as_attribute(value.item())
    raise WorkbenchError(f"a {type(value).__name__} cannot be an attribute; wrap an array in Dense(...)")


def spell_attribute(value: object, *, in_array: bool = False, as_key: bool = False) -> str:
    """Return the text of an attribute's value; with `as_key`, a digest stands for each big constant."""
    match value:
        case str():
            return quote(value)
        case Attribute():
            return value.key if as_key else value.text
        case Type():
            return value.text
        case bool():
            return "true" if value else "false"
        case int() | float():
            type_ = value.type if isinstance(value, Integer | Float) else I64
            number = spell_scalar(value, type_)
            is_implied = in_array and (type_ is I64 or (type_ is F64 and "x" not in number))
            return number if is_implied else f"{number} : {type_}"
        case DenseArray():
            items = ", ".join(spell_scalar(item, value.element) for item in value)
            return f"array<{value.element}{': ' if items else ''}{items}>"
        case tuple():
            return f"[{', '.join([spell_attribute(item, in_array=True, as_key=as_key) for item in value])}]"
    return spell_attribute(as_attribute(value), in_array=in_array, as_key=as_key)


def spell_scalar(value: float, type_: Type) -> str:
    if type_ is I1:
        return "true" if value else "false"
    return spell_float(value, np.dtype(type_.dtype)) if isinstance(value, float) else str(int(value))


EMPTY = Dictionary()
