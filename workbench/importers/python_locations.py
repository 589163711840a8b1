"""The Python line of each op: cutting TensorFlow's call stacks down to it, and keeping its text."""

import itertools
import linecache
import os
from functools import cache
from pathlib import Path

from workbench.ir import UNKNOWN, FileLocation, Location, Module, NameLocation, fuse, node_name, source_position
from workbench.ir.locations import walk_location

_IMPORTERS = str(Path(__file__).parent)


def shorten_locations(module: Module) -> None:
    shortened = cache(_shortened)
    for op in (module, *module.walk()):
        op.location = shortened(op.location)


def source_lines(module: Module) -> dict[tuple[str, int], str]:
    """Return the Python lines that the ops name, by file and number. Ask only for a module of the user's own code."""
    positions = filter(None, map(source_position, {op.location for op in module.walk()}))
    return {
        (file, line): linecache.getline(file, line).strip()
        for file, line, *_ in positions
        # A notebook's cells are only in the cache.
        if file in linecache.cache or (file.endswith(".py") and os.path.isfile(file))  # noqa: PTH113 (it never raises)
    }


def _shortened(location: Location) -> Location:
    # TensorFlow nests a stack the other way round than MLIR does: its first frame is the outermost.
    frames = [part for part in walk_location(location) if isinstance(part, FileLocation)][::-1]
    # Beyond the importer lie only the lines that asked for the import.
    traced = itertools.takewhile(lambda frame: not frame.file.startswith(_IMPORTERS), frames)
    position = source_position(fuse(frame for frame in traced if "tensorflow/python/" not in frame.file)) or UNKNOWN
    name = node_name(location)
    return NameLocation(name.partition("@")[0], position) if name else position
