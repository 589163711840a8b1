"""Where an op came from: a position in a file, a name, a call stack, or several of these."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import ClassVar, NamedTuple, Self
from weakref import WeakValueDictionary

from workbench.ir.strings import quote


class FileLocation(NamedTuple):
    file: str
    line: int
    column: int
    range_end: str = ""
    """The rest of a range as it is spelled, such as ` to 12:8`."""

    @property
    def children(self) -> tuple[Location, ...]:
        return ()

    def spell(self, spell_child: Callable[[Location], str]) -> str:
        return f"{quote(self.file)}:{self.line}:{self.column}{self.range_end}"

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class _Composite:
    """Interned, so that comparing two deep call stacks takes one step."""

    __slots__ = ("__weakref__", "children", "label")
    _interned: ClassVar[WeakValueDictionary[object, _Composite]] = WeakValueDictionary()

    label: str
    children: tuple[Location, ...]

    @classmethod
    def _get(cls, label: str, children: tuple[Location, ...]) -> Self:
        found = cls._interned.get((cls, label, children))
        if not isinstance(found, cls):
            found = cls._interned[cls, label, children] = object.__new__(cls)
            found.label, found.children = label, children
        return found


class UnknownLocation(_Composite):
    __slots__ = ()

    def spell(self, spell_child: Callable[[Location], str]) -> str:
        return "unknown"


UNKNOWN = UnknownLocation._get("", ())


class NameLocation(_Composite):
    __slots__ = ()

    def __new__(cls, name: str, child: Location = UNKNOWN) -> Self:
        return cls._get(name, () if child is UNKNOWN else (child,))

    def spell(self, spell_child: Callable[[Location], str]) -> str:
        return quote(self.label) + "".join(f"({spell_child(child)})" for child in self.children)


class CallSiteLocation(_Composite):
    __slots__ = ()

    def __new__(cls, callee: Location, caller: Location) -> Self:
        return cls._get("", (callee, caller))

    def spell(self, spell_child: Callable[[Location], str]) -> str:
        return f"callsite({' at '.join(map(spell_child, self.children))})"


class FusedLocation(_Composite):
    __slots__ = ()

    def __new__(cls, parts: Iterable[Location], metadata: str = "") -> Self:
        return cls._get(metadata, tuple(parts))

    def spell(self, spell_child: Callable[[Location], str]) -> str:
        metadata = f"<{self.label}>" if self.label else ""
        return f"fused{metadata}[{', '.join(map(spell_child, self.children))}]"


Location = FileLocation | UnknownLocation | NameLocation | CallSiteLocation | FusedLocation


def fuse(locations: Iterable[Location]) -> Location:
    """One location for an op that stands for several."""
    parts: dict[Location, None] = {}
    for location in locations:
        is_plain_fusion = isinstance(location, FusedLocation) and not location.label
        parts.update(dict.fromkeys(location.children if is_plain_fusion else [location]))
    parts.pop(UNKNOWN, None)
    return FusedLocation(parts) if len(parts) > 1 else next(iter(parts), UNKNOWN)


def walk_location(location: Location) -> Iterator[Location]:
    """Each distinct part of `location`, a callee before its callers."""
    seen: set[Location] = set()
    pending = [location]
    while pending:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            yield part
            pending.extend(reversed(part.children))


_LIBRARY_FOLDERS = (
    "site-packages/",
    "dist-packages/",
    "tensorflow/python/",
    "keras/src/",
    "<frozen ",
    "__autograph_generated_file",
)


def source_position(location: Location) -> FileLocation | None:
    """The innermost position in the user's own code, or failing that the innermost of all."""
    frames = _frames(location)
    own = (frame for frame in frames if not any(folder in frame.file for folder in _LIBRARY_FOLDERS))
    return next(own, frames[0] if frames else None)


def _frames(location: Location) -> list[FileLocation]:
    """Innermost first. Unlike MLIR, TensorFlow writes the stack beside a node's `Type:` outermost first."""
    frames: list[FileLocation] = []
    seen: set[Location] = set()
    pending = [(location, False)]
    while pending:
        part, is_of_node = pending.pop()
        if isinstance(part, FileLocation):
            frames.append(part)
        elif part not in seen:
            seen.add(part)
            is_of_node |= isinstance(part, FusedLocation) and any(map(_is_op_type, part.children))
            children = part.children if is_of_node and isinstance(part, CallSiteLocation) else part.children[::-1]
            pending += [(child, is_of_node) for child in children]
    return frames


def _is_op_type(location: Location) -> bool:
    return isinstance(location, NameLocation) and location.label.endswith(":")


def node_name(location: Location) -> str | None:
    """The graph node's name. TensorFlow puts its op type, as `Type:`, in front of it."""
    names = (part for part in walk_location(location) if isinstance(part, NameLocation))
    return next((name.label for name in names if not _is_op_type(name)), None)


def spell_place(op_name: str, location: Location) -> str:
    """Return words such as `tf.Relu "dense/Relu" at model.py:7`, with as much of that as is known."""
    node, position = (node_name(location) or "").partition("@")[0], source_position(location)
    line = f" at {PurePath(position.file).name}:{position.line}" if position else ""
    return op_name + (f' "{node}"' if node else "") + line
