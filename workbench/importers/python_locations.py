"""The Python line of each op: cutting TensorFlow's and JAX's call stacks down to it, and keeping its text."""

import itertools
import linecache
import os
import traceback
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

from workbench.ir import (
    UNKNOWN,
    FileLocation,
    Location,
    Module,
    NameLocation,
    OpRecord,
    fuse,
    node_name,
    restore,
    source_position,
    verify,
)
from workbench.ir.locations import CallSiteLocation, walk_location

_IMPORTERS, _PACKAGE = (f"{folder}{os.sep}" for folder in Path(__file__).parents[:2])
_MACHINERY = ("tensorflow/python/", "__autograph_generated_file")
_KERAS = ("/keras/src/", "/tf_keras/src/")

_Frames = tuple[FileLocation, ...]


def shorten_locations(module: Module) -> Module:
    """Return a copy of a valid module in which each op has only its node's name and its Python line."""
    position_in, known = cache(_position_in), dict[Location, _Frames]()

    @cache
    def shortened(location: Location) -> Location:
        stacks = (part for part in walk_location(location) if isinstance(part, CallSiteLocation))
        name, position = node_name(location), position_in(_telling_frames(next(stacks, location), known))
        return NameLocation(name.partition("@")[0], position) if name else position

    def relocated(op: OpRecord) -> OpRecord:
        regions = [tuple([own._replace(ops=tuple(map(relocated, own.ops))) for own in blocks]) for blocks in op.regions]
        return op._replace(location=shortened(op.location), regions=tuple(regions))

    # Editing each op instead would have the whole module recorded and verified again.
    verify(module)
    return restore(relocated(module.snapshot()), is_verified=True)


def shorten_jax_locations(module: Module) -> None:
    shortened = cache(_shortened_for_jax)
    for op in (module, *module.walk()):
        op.location = shortened(op.location)


def with_stack(location: Location, frames: Sequence[FileLocation]) -> Location:
    """Return `location` with a Python stack, outermost frame first, nested as TensorFlow nests it."""
    if not frames:
        return location
    stack: Location = frames[-1]
    for frame in reversed(frames[:-1]):
        stack = CallSiteLocation(frame, stack)
    return fuse([location, stack])


def jax_position(problem: Exception) -> FileLocation | None:
    """Return the line of the user's code that raised `problem` while JAX traced it."""
    frames = [FileLocation(one.filename, one.lineno or 0, 0) for one in traceback.extract_tb(problem.__traceback__)]
    position = _innermost(frames[::-1])
    return position if position and "/jax/_src/" not in position.file else None


def _shortened_for_jax(location: Location) -> Location:
    frames = [part for part in walk_location(location) if isinstance(part, FileLocation)]
    position = _innermost(frames) or UNKNOWN
    name = node_name(location)
    return NameLocation(name, position) if name else position


def _innermost(frames: list[FileLocation]) -> FileLocation | None:
    """Return the first of `frames` in the user's code. Beyond the importer lie only the lines that called it."""
    traced = list(itertools.takewhile(lambda frame: not frame.file.startswith(_IMPORTERS), frames))
    return source_position(fuse(traced))


def source_lines(module: Module) -> dict[tuple[str, int], str]:
    """Return the Python lines that the ops name, by file and number. Ask only for a module of the user's own code."""
    positions = filter(None, map(source_position, {op.location for op in module.walk()}))
    return {
        (file, line): linecache.getline(file, line).strip()
        for file, line, *_ in positions
        # A notebook's cells are only in the cache.
        if file in linecache.cache or (file.endswith(".py") and os.path.isfile(file))  # noqa: PTH113 (it never raises)
    }


def _telling_frames(stack: Location, known: dict[Location, _Frames]) -> _Frames:
    """Return the frames that can be an op's line, innermost first. Stacks share their inner ends, kept in `known`.

    Those of TensorFlow's machinery cannot, nor can any but the first of a run of Keras's.
    """
    unknown = [stack]
    while isinstance(inner := unknown[-1], CallSiteLocation) and inner not in known:
        unknown.append(inner.children[1])
    frames = known.get(unknown[-1], ())
    for part in reversed(unknown):
        if part not in known:
            for frame in _frames(part.children[0] if isinstance(part, CallSiteLocation) else part):
                goes_on_in_keras = frames and _is_in(frame.file, _KERAS) and _is_in(frames[-1].file, _KERAS)
                frames += () if goes_on_in_keras or _is_in(frame.file, _MACHINERY) else (frame,)
            known[part] = frames
    return frames


def _position_in(frames: _Frames) -> Location:
    # Beyond the importer lie only the lines that asked for the import.
    traced = list(itertools.takewhile(lambda frame: not frame.file.startswith(_IMPORTERS), frames))
    outside_keras = [frame for frame in traced if not _is_in(frame.file, _KERAS)]
    # A model that is all Keras's own layers has no line of the user's but the one that handed it over.
    callers = [frame for frame in frames[len(traced) :] if not frame.file.startswith(_PACKAGE)] if traced else []
    return source_position(fuse(outside_keras or callers or traced)) or UNKNOWN


@lru_cache(maxsize=1024)
def _is_in(file: str, places: tuple[str, ...]) -> bool:
    return any(place in file for place in places)


def _frames(stack: Location) -> list[FileLocation]:
    """Return the frames, innermost first. A line may recur, as that of a lambda in the call that loads it does."""
    frames, pending = [], [stack]
    while pending:
        if isinstance(part := pending.pop(), FileLocation):
            frames.append(part)
        else:  # TensorFlow nests a stack the other way round than MLIR does: its last frame is the innermost.
            pending += part.children
    return frames
