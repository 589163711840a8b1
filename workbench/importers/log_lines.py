"""Removing what terminals and log collectors add to each line: colour codes, timestamps and the names of workers."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_FIRST_OP = re.compile(
    r"^(.{0,200}?)(?<![\w.\"])(?:(?:builtin\.)?module (?:@\S+ )?(?:attributes )?\{"
    r'|func(?:\.func)? (?:\w+ )?@|"(?:builtin\.module|func\.func)"\()',
    re.MULTILINE,
)
_NAMED_DATE = r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun|AM|PM)\b"
_PREFIX_PART = re.compile(rf"( *\d+(?:[.,]\d+)?)|({_NAMED_DATE})|.")


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text) if "\x1b" in text else text


def with_plain_spaces(log: str) -> str:
    """Undo the no-break spaces of a log that was copied from a web page. MLIR prints its own as escapes."""
    return log.replace("\N{NO-BREAK SPACE}", " ")


def without_line_prefixes(text: str) -> str:
    """Return `text` without the prefix that stands before its first module or function, on each line that has it.

    Any format works, since it is learned from that line: only its numbers, and names of days and months, may vary.
    """
    first = _FIRST_OP.search(text)
    if first is None or not (prefix := first[1]):
        return text
    stem = prefix.rstrip()
    pattern = "".join(
        r" *\d+(?:[.,]\d+)?" if part[1] else _NAMED_DATE if part[2] else re.escape(part[0])
        for part in _PREFIX_PART.finditer(stem)
    )
    return re.sub(rf"^{pattern}(?:{re.escape(prefix[len(stem) :])}|$)", "", text, flags=re.MULTILINE)
