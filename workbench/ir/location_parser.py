"""Reading `loc(...)`, whose aliases may be defined at the end of the file."""

import re
from collections.abc import Iterator

from workbench.ir.attribute_parser import AttributeParser
from workbench.ir.attributes import spell_attribute
from workbench.ir.locations import UNKNOWN, CallSiteLocation, FileLocation, FusedLocation, Location, NameLocation
from workbench.ir.scanner import BLANK

_START = re.compile(rf"{BLANK}loc\((?:(#[\w$.]+)\))?")
_ALIAS = re.compile(r"#[\w$.]+")
_DEFINITION = re.compile(
    rf"^[ \t]*({_ALIAS.pattern})[ \t]*=[ \t]*loc\("
    r'(?:(?:callsite\((#\w+) at (#\w+)\)|fused\[(#\w+), (#\w+)\]|"([^"\\\n]*+)"\((#\w+)\))\)\n)?',
    re.MULTILINE,
)
"""The start of a definition, or all of one in the three forms that TensorFlow writes for each node."""
_RANGE_END = re.compile(r"to [0-9]*:[0-9]+")


class LocationParser(AttributeParser):
    def __init__(self, text: str, file: str, first_line: int = 1) -> None:
        super().__init__(text, file, first_line)
        self.has_locations = "loc(" in text
        self._locations: dict[str, Location] | None = None
        self._read_ahead: dict[int, int] = {}
        """Where each run of lines that `_read_definitions` has read whole starts and ends."""

    def skip_location_definitions(self) -> bool:
        """Move past a run of definitions that have been read already, and return whether the cursor was at one."""
        if end := self._read_ahead.get(self.skip_blanks()):
            self.position = end
        return bool(end)

    def optional_location(self) -> Location | None:
        start = _START.match(self.text, self.position)
        if start is None:
            return None
        self.position = start.end()
        if start[1]:
            return self._aliased(start[1])
        location = self._location()
        self.expect(")")
        return location

    def _read_definitions(self) -> dict[str, Location]:
        known: dict[str, Location] = {}
        self._locations = known
        resume, run_start, run_end = self.position, 0, -1
        for definition in self._definitions():
            alias, callee, caller, first, second, name, child = definition.groups()
            if callee in known and caller in known:
                known[alias] = CallSiteLocation(known[callee], known[caller])
            elif first in known and second in known:
                known[alias] = FusedLocation((known[first], known[second]))
            elif child in known:
                known[alias] = NameLocation(name, known[child])
            else:
                self.position = self.text.index("(", definition.end(1)) + 1
                known[alias] = self._location()
                continue
            run_start = run_start if definition.start() == run_end else definition.start(1)
            self._read_ahead[run_start] = run_end = definition.end()
        self.position = resume
        return known

    def _definitions(self) -> Iterator[re.Match[str]]:
        """Yield each match of `_DEFINITION`. A search would try it at every digit of every constant."""
        text, start = self.text, 0
        while True:
            if definition := _DEFINITION.match(text, start):
                yield definition
            if not (start := text.find("\n", start) + 1):
                return

    def _aliased(self, alias: str) -> Location:
        known = self._read_definitions() if self._locations is None else self._locations
        if alias not in known:
            raise self.error(f"the location {alias} is not defined; is the text cut short?", self.position - 1)
        return known[alias]

    def _location(self) -> Location:
        if alias := self.accept_pattern(_ALIAS):
            return self._aliased(alias[0])
        if self.accept_keyword("unknown"):
            return UNKNOWN
        with self.nested():
            if self.accept_keyword("callsite"):
                self.expect("(")
                callee = self._location()
                self.expect("at")
                caller = self._location()
                self.expect(")")
                return CallSiteLocation(callee, caller)
            if self.accept_keyword("fused"):
                metadata = self.enclosed("<>", self.attribute) if self.peek("<") else []
                return FusedLocation(self.enclosed("[]", self._location), "".join(map(spell_attribute, metadata)))
            return self._named_location()

    def _named_location(self) -> Location:
        name = self.string()
        if self.accept(":"):
            line, column = self.integer(), self.integer() if self.accept(":") else 0
            end = self.accept_pattern(_RANGE_END)
            return FileLocation(name, line, column, f" {end[0]}" if end else "")
        if not self.accept("("):
            return NameLocation(name)
        child = self._location()
        self.expect(")")
        return NameLocation(name, child)
