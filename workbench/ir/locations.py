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

    __slots__ = ("__weakref__", "answers", "children", "label")
    _interned: ClassVar[WeakValueDictionary[object, _Composite]] = WeakValueDictionary()

    label: str
    children: tuple[Location, ...]
    answers: dict[object, Location | None] | None
    """What searches have found in here."""

    @classmethod
    def _get(cls, label: str, children: tuple[Location, ...]) -> Self:
        found = cls._interned.get((cls, label, children))
        if not isinstance(found, cls):
            found = cls._interned[cls, label, children] = object.__new__(cls)
            found.label, found.children, found.answers = label, children, None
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
    found = _first(location, _is_own_position, by_depth=True) or _first(location, _is_position, by_depth=True)
    return found if isinstance(found, FileLocation) else None


def node_name(location: Location) -> str | None:
    """The graph node's name. TensorFlow puts its op type, as `Type:`, in front of it."""
    found = _first(location, _is_node_name)
    return found.label if isinstance(found, NameLocation) else None


def short_node_name(location: Location) -> str:
    """The graph node's name without that of its function, which follows an `@`; "" if there is none."""
    return (node_name(location) or "").partition("@")[0]


def node_type(location: Location) -> str | None:
    """TensorFlow's op type for the graph node."""
    found = _first(location, _is_op_type)
    return found.label[:-1] if isinstance(found, NameLocation) else None


def _first(location: Location, is_wanted: Callable[[Location], bool], *, by_depth: bool = False) -> Location | None:
    """Return the first wanted part, a callee before its callers. Stacks share their ends, so each keeps its answer.

    Unlike MLIR, TensorFlow writes the stack beside a node's `Type:` outermost first. `by_depth` turns such a one round.
    """
    if is_wanted(location):
        return location
    found: Location | None = None
    path: list[tuple[dict[object, Location | None], bool, Iterator[Location]]] = [({}, False, iter([location]))]
    while path and found is None:
        answers, is_of_node, parts = path[-1]
        if (part := next(parts, None)) is None:
            answers[is_wanted, is_of_node] = None
            path.pop()
        elif is_wanted(part):
            found = part
        elif isinstance(part, NameLocation):
            path.append(({}, is_of_node, iter(part.children)))
        elif isinstance(part, CallSiteLocation | FusedLocation):
            is_stack = isinstance(part, CallSiteLocation)
            is_of_node |= by_depth and not is_stack and any(map(_is_op_type, part.children))
            if part.answers is None:
                part.answers = {}
            if (is_wanted, is_of_node) in part.answers:
                found = part.answers[is_wanted, is_of_node]
            else:
                children = part.children[::-1] if is_of_node and is_stack else part.children
                path.append((part.answers, is_of_node, iter(children)))
    for answers, is_of_node, _ in path:
        answers[is_wanted, is_of_node] = found
    return found


def _is_position(location: Location) -> bool:
    return isinstance(location, FileLocation)


def _is_own_position(location: Location) -> bool:
    return isinstance(location, FileLocation) and not any(folder in location.file for folder in _LIBRARY_FOLDERS)


def _is_op_type(location: Location) -> bool:
    return isinstance(location, NameLocation) and location.label.endswith(":")


def _is_node_name(location: Location) -> bool:
    return isinstance(location, NameLocation) and not location.label.endswith(":")


def spell_place(op_name: str, location: Location) -> str:
    """Return words such as `tf.Relu "dense/Relu" at model.py:7`, with as much of that as is known."""
    node, position = short_node_name(location), source_position(location)
    line = f" at {PurePath(position.file).name}:{position.line}" if position else ""
    return op_name + (f' "{node}"' if node else "") + line
