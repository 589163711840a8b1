"""Reading what MLIR reports inside TensorFlow as diagnostics and errors of ours."""

import re
from collections.abc import Sequence
from typing import cast

from workbench.ir import UNKNOWN, Diagnostic, FileLocation, OpRecord, WorkbenchError
from workbench.ir.errors import Severity
from workbench.ir.location_parser import LocationParser

MOST_NOTES = 5
LONGEST_MESSAGE = 2000
_NEXT = re.compile(r"\n    (?=loc\(|(?:error|warning|remark|note): )")
_REPORT = re.compile(r"(?:: )?(error|warning|remark|note): (.*)", re.DOTALL)
_LOGGED = re.compile(r"^(?:E\d{4} |.*: E )[^\]\n]*\] (.*)", re.MULTILINE)
_REFUSAL = re.compile(r"^(?:could not parse MLIR module)?(?:(.*?):(\d+):(\d+)|.*?): error: (.*)", re.MULTILINE)


def read_diagnostics(report: str) -> list[Diagnostic]:
    """Return the distinct diagnostics in a heading and indented entries such as `loc(...): error: message`."""
    return list(dict.fromkeys(map(_diagnostic, _NEXT.split(report)[1:])))


def failure_of_pass(diagnostics: Sequence[Diagnostic], log: str, ops: Sequence[OpRecord]) -> WorkbenchError:
    """Return the first error among `diagnostics`, at the one of `ops` that it is about, with the others as notes.

    Some passes fail with only a warning, or a line in TensorFlow's `log`.
    """
    logged = [Diagnostic("note", line[:LONGEST_MESSAGE]) for line in _LOGGED.findall(log)]
    reasons = sorted(diagnostics, key=lambda diagnostic: diagnostic.severity != "error") or logged
    if not reasons:
        return WorkbenchError("the pass failed, and TensorFlow gave no reason")
    first = reasons[0]
    there = [op for op in ops if op.location == first.location and op.location is not UNKNOWN]
    named = [op for op in there if first.message.startswith(f"'{op.name}'")]
    error = WorkbenchError(first.message, first.location, next((op.id for op in named or there), None))
    error.notes += reasons[1 : 1 + MOST_NOTES]
    return error


def refusal_of_text(status: str) -> WorkbenchError:
    """Return the error for a module that TensorFlow's parser or verifier refuses, given the message of its status."""
    found = _REFUSAL.search(status)
    reason = (found[4] if found else status.partition("\n")[0])[:LONGEST_MESSAGE]
    # The file `-` is the text that was handed over, which the user never sees.
    place = FileLocation(found[1], int(found[2]), int(found[3])) if found and found[1] not in (None, "-") else UNKNOWN
    return WorkbenchError(f"TensorFlow refuses the pass's input: {reason}", place)


def _diagnostic(entry: str) -> Diagnostic:
    parser = LocationParser(entry, "-")
    try:
        location = parser.optional_location() or UNKNOWN
    except WorkbenchError:
        return Diagnostic("note", entry.strip()[:LONGEST_MESSAGE])
    found = _REPORT.match(entry, parser.position)
    severity, message = found.groups() if found else ("note", entry)
    return Diagnostic(cast(Severity, severity), message.strip()[:LONGEST_MESSAGE], location)
