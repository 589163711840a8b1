"""Cutting long lines down to what a person can read."""

import re

LONGEST_LINE = 1200
_SHORT_STRINGS = r'"[^"\\]{0,24}"(?:[^"]++|"[^"\\]{0,24}")*+'  # A run of thousands is passed over at once.
_LONG_STRING = re.compile(
    _SHORT_STRINGS + r'|"((?:[^"\\]|\\[0-9A-F]{2}|\\.){24})((?:[^"\\]++|\\.)*+)"|"(?:[^"\\]|\\.)*+"'
)
_LONG_LIST = re.compile(r"(dense<\[.{48}[^,]*,)[^>]{24,}")


def elided(text: str) -> str:
    """`text` without the bulk of its blobs and constants, which the inspector has."""
    if len(text) > 120:
        text = _LONG_LIST.sub(r"\1 …]", _LONG_STRING.sub(_shortened, text))
    return text if len(text) <= LONGEST_LINE else f"{text[: LONGEST_LINE - 200]} … {text[-200:]}"


def _shortened(string: re.Match[str]) -> str:
    is_long = len(string[2] or "") > (8 if "\\" in string[0] or string[0].startswith('"0x') else 72)
    return f'"{string[1]}…"' if is_long else string[0]
