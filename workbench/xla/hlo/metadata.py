"""Where an instruction says that it came from."""

import re
from contextlib import suppress
from typing import NamedTuple

from google.protobuf.text_encoding import CUnescape

from workbench.ir import UNKNOWN, FileLocation, Location, NameLocation, from_bytes
from workbench.ir.locations import CallSiteLocation
from workbench.xla.hlo.syntax import ModuleText

_FIELD = re.compile(r'(\w+)=(?:"((?:[^"\\]++|\\.)*+)"|([0-9]{1,9}))')
_MOST_FRAMES = 20


class Metadata(NamedTuple):
    op_name: str = ""
    position: Location = UNKNOWN

    @property
    def location(self) -> Location:
        return NameLocation(self.op_name, self.position) if self.op_name else self.position

    @property
    def innermost_name(self) -> str:
        """What stays of `op_name` when inlining puts the caller's in front."""
        return self.op_name.rpartition("/")[2]


NO_METADATA = Metadata()


class MetadataTable(dict[str, Metadata]):
    """The meaning of each `metadata={...}` in one module. A row that its tables lack is a place that is not known."""

    def __init__(self, module: ModuleText) -> None:
        self._tables = module.tables
        # Some versions of XLA print one more than a parent's id, so that the first frame seems to be its own parent.
        self._parent_offset = self._row("StackFrames", 1).get("parent_frame_id", 0)

    def __missing__(self, text: str) -> Metadata:
        fields = _FIELD.findall(text)
        strings = {key: _unescaped(string) for key, string, _ in fields if string}
        numbers = {key: int(number) for key, _, number in fields if number}
        if "source_file" in strings:
            line, column = numbers.get("source_line", 0), numbers.get("source_column", 0)
            position: Location = FileLocation(strings["source_file"], line, column)
        else:
            position = self._stack(numbers.get("stack_frame_id", 0), _MOST_FRAMES)
        self[text] = Metadata(strings.get("op_name", ""), position)
        return self[text]

    def _stack(self, frame_id: int, depth: int) -> Location:
        frame = self._row("StackFrames", frame_id)
        place = self._row("FileLocations", frame.get("file_location_id", 0))
        file = self._tables.get("FileNames", {}).get(place.get("file_name_id", 0))
        if file is None or not depth:
            return UNKNOWN
        here = FileLocation(_unescaped(file[1:-1]), place.get("line", 0), place.get("column", 0))
        caller = self._stack(frame.get("parent_frame_id", 0) - self._parent_offset, depth - 1)
        return here if caller is UNKNOWN else CallSiteLocation(here, caller)

    def _row(self, table: str, number: int) -> dict[str, int]:
        fields = _FIELD.findall(self._tables.get(table, {}).get(number, ""))
        return {key: int(digits) for key, _, digits in fields if digits}


def _unescaped(text: str) -> str:
    """XLA escapes each byte as C does."""
    if "\\" in text:
        with suppress(ValueError):
            return from_bytes(CUnescape(text))
    return text
