"""Reading `loc(...)`, whose aliases may be defined at the end of the file."""

import re

from workbench.ir.attribute_parser import AttributeParser
from workbench.ir.attributes import spell_attribute
from workbench.ir.locations import UNKNOWN, CallSiteLocation, FileLocation, FusedLocation, Location, NameLocation
from workbench.ir.scanner import BLANK

_START = re.compile(rf"{BLANK}loc\((?:(#[\w$.]+)\))?")
_ALIAS = re.compile(r"#[\w$.]+")
_DEFINITION = re.compile(r"^[ \t]*(#[\w$.]+)[ \t]*=[ \t]*loc\(", re.MULTILINE)
_RANGE_END = re.compile(r"to [0-9]*:[0-9]+")


class LocationParser(AttributeParser):
    def __init__(self, text: str, file: str, first_line: int = 1) -> None:
        super().__init__(text, file, first_line)
        self.has_locations = "loc(" in text
        self._locations: dict[str, Location] | None = None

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

    def _aliased(self, alias: str) -> Location:
        if self._locations is None:
            self._locations, resume = {}, self.position
            for definition in _DEFINITION.finditer(self.text):
                self.position = definition.end()
                self._locations[definition[1]] = self._location()
            self.position = resume
        if alias not in self._locations:
            raise self.error(f"the location {alias} is not defined; is the text cut short?", self.position - 1)
        return self._locations[alias]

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
