"""`-verify-diagnostics`: comments such as `// expected-error@+1 {{needs a device}}`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from workbench.ir import Diagnostic, FileLocation, source_position

_EXPECTATION = re.compile(r"expected-(error|warning|remark|note)(-re)?\s*(?:@\s*([+-]\d+|above|below))?\s*\{\{(.*)\}\}")


class _Expectation(NamedTuple):
    severity: str
    line: int
    text: str
    is_regex: bool

    def is_met_by(self, diagnostic: Diagnostic) -> bool:
        position = source_position(diagnostic.location)
        if diagnostic.severity != self.severity or position is None or position.line != self.line:
            return False
        # In the regex form, only what is inside inner braces is a pattern.
        parts = re.split(r"\{\{(.*?)\}\}", self.text) if self.is_regex else [self.text]
        pattern = "".join(part if index % 2 else re.escape(part) for index, part in enumerate(parts))
        try:
            return re.search(pattern, diagnostic.message) is not None
        except re.error:
            return False


def unmet_expectations(text: str, file: str, first_line: int, diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """An error for each diagnostic that `text` does not expect, and for each that it expects in vain."""
    expectations = list(_expectations(text, first_line))
    unexpected = [
        Diagnostic("error", f"unexpected {diagnostic.severity}: {diagnostic.message}", diagnostic.location)
        for diagnostic in diagnostics
        if diagnostic.severity != "note" and not any(expected.is_met_by(diagnostic) for expected in expectations)
    ]
    missing = [
        Diagnostic("error", f'expected {expected.severity} "{expected.text}" was not produced', place)
        for expected in expectations
        if not any(map(expected.is_met_by, diagnostics))
        for place in [FileLocation(file, expected.line, 1)]
    ]
    return unexpected + missing


def _expectations(text: str, first_line: int) -> Iterator[_Expectation]:
    found = [_EXPECTATION.search(line) for line in text.split("\n")]
    for index, match in enumerate(found):
        if match is None:
            continue
        severity, is_regex, offset, message = match.groups()
        if offset in ("above", "below"):
            others = range(index - 1, -1, -1) if offset == "above" else range(index + 1, len(found))
            target = next((other for other in others if not found[other]), index)
        else:
            target = index + int(offset or 0)
        yield _Expectation(severity, first_line + target, message, bool(is_regex))
