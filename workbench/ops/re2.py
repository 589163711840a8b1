"""TensorFlow's regular expressions, which are RE2's, on top of Python's."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from workbench.ops.arrays import require

_NAMED_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:ascii:]": r"\x00-\x7f",
    "[:blank:]": r" \t",
    "[:cntrl:]": r"\x00-\x1f\x7f",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:space:]": r"\s",
    "[:upper:]": "A-Z",
    "[:word:]": r"\w",
    "[:xdigit:]": "0-9A-Fa-f",
    r"\s": r" \t\n\f\r",  # Python's also has the vertical tab.
    r"\S": r"\x00-\x08\v\x0e-\x1f!-\U0010ffff",
}
_IN_CLASS = r"\\.|\[:\^?\w+:\]"
_DIFFERING = re.compile(rf"\\.|\$|\[\^?\]?(?:{_IN_CLASS}|[^\]])*\]", re.DOTALL)


@lru_cache(maxsize=256)
def translated(pattern: str) -> re.Pattern[str]:
    """Return the Python pattern that matches what `pattern` does in RE2; an error if that has no translation."""
    end = "$" if re.search(r"\(\?[a-zU]*m", pattern) else r"\Z"  # Python's `$` also matches before a last newline.
    outside = {"$": end, r"\z": r"\Z", **{name: f"[{_NAMED_CLASSES[name]}]" for name in (r"\s", r"\S")}}

    def translate(found: re.Match[str]) -> str:
        text = found[0]
        return f"[{re.sub(_IN_CLASS, _members, text[1:])}" if text[0] == "[" else outside.get(text, text)

    return re.compile(_DIFFERING.sub(translate, pattern), re.ASCII)


def _members(name: re.Match[str]) -> str:
    require(name[0] in _NAMED_CLASSES or name[0][0] != "[", f"the character class {name[0]} is not supported")
    return _NAMED_CLASSES.get(name[0], name[0])


def replaced(text: str, regex: re.Pattern[str], rewrite: str, most: int | None) -> str:
    """Return `text` with its first `most` matches, or all, rewritten. In `rewrite`, `\\1` stands for a group."""
    template = re.sub(r"\\(.)", lambda escape: rf"\g<{escape[1]}>" if escape[1].isdigit() else escape[0], rewrite)
    pieces, end = [], 0
    for match in islice(_matches(text, regex), most):
        pieces += [text[end : match.start()], match.expand(template)]
        end = match.end()
    return "".join(pieces) + text[end:]


def _matches(text: str, regex: re.Pattern[str]) -> Iterator[re.Match[str]]:
    """Yield the matches in turn. Unlike Python, RE2 passes over an empty one where the one before it ended."""
    start, last_end = 0, -1
    while start <= len(text) and (match := regex.search(text, start)):
        if match.end() == last_end:
            start += 1
        else:
            yield match
            start = last_end = match.end()
