"""Cutting long lines down to what a person can read. A cut is known by its place, so it can be counted and opened."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

Span = tuple[int, int]
"""The offset of the first character, and of the one after the last."""

LONGEST_UNCUT = 120
LONGEST_WITH_WHOLE_LISTS = 1200
LONGEST_LINE = 3000
ITEMS_KEPT = 6
EDITS_KEPT = 4
"""In each cut. The cut's own mark stands for the others."""

_SHORT_STRINGS = r'"[^"\\]{0,24}"(?:[^"]++|"[^"\\]{0,24}")*+'  # A run of thousands is passed over at once.
_REST_OF_STRING = r'[^"]*+(?<!\\)|(?:[^"\\]++|\\.)*+'  # The first is far quicker, and does unless a quote is escaped.
STRING = f'"(?:{_REST_OF_STRING})"'
_START_OF_STRING = r'"(?:[^"\\]|\\[0-9A-F]{2}|\\.){24}'
_LONG_STRING = re.compile(f'{_SHORT_STRINGS}|{_START_OF_STRING}({_REST_OF_STRING})"|{STRING}')
_LONG_CONSTANT = re.compile(r"dense<\[[^>]{48}[^,>]*, ([^>]{24,})\]>")
_PUNCTUATION = re.compile(STRING + r"|tensor<[^<>]*>|->|, | : |[()\[\]{}<>]")
_SHORTEST_CUT = 8
_REACH = 80


def elided(text: str) -> str:
    """Return `text` without the bulk of its blobs, constants and long lists."""
    return with_cuts(text, cuts_in(text))


def with_cuts(text: str, cuts: Sequence[Span]) -> str:
    """Return `text` with one `…` in the place of each cut."""
    starts, ends = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), len(text)]
    return "…".join(text[start:end] for start, end in zip(starts, ends, strict=True))


def cuts_in(text: str, edits: Sequence[Span] = ()) -> list[Span]:
    """Return the spans of `text` to leave out, in order. The first `edits` that begin in each stay in sight."""
    if len(text) <= LONGEST_UNCUT:
        return []
    return [rest for cut in _cuts(text) for rest in _around_edits(text, cut, edits)]


@lru_cache(maxsize=16)
def _cuts(text: str) -> list[Span]:
    cuts = [found.span(1) for found in _LONG_STRING.finditer(text) if _is_long(found)]
    cuts = _merged([*cuts, *(found.span(1) for found in _LONG_CONSTANT.finditer(text))])
    if _length_left(text, cuts) > LONGEST_WITH_WHOLE_LISTS:
        cuts = _merged([*cuts, *_middles_of_lists(text)])
    if _length_left(text, cuts) > LONGEST_LINE:
        start = LONGEST_LINE - 400
        for cut_start, cut_end in cuts:
            start += (cut_end - cut_start) * (cut_start < start)
        cuts = _merged([*cuts, (start, len(text) - 200)])
    return cuts


def _is_long(string: re.Match[str]) -> bool:
    start, end = string.span(1)
    is_binary = string.string.find("\\", *string.span()) >= 0 or string.string.startswith('"0x', string.start())
    return end - start > (8 if is_binary else 72)


def _length_left(text: str, cuts: Iterable[Span]) -> int:
    return len(text) - sum(end - start for start, end in cuts)


def _middles_of_lists(text: str) -> Iterator[Span]:
    """Yield all but the first items and the last of each long list. A dictionary keeps its keys."""
    lists: list[tuple[str, list[int]]] = [("", [])]
    closed = []
    for found in _PUNCTUATION.finditer(text):
        sign = text[found.start()]
        if sign == ",":
            lists[-1][1].append(found.start())
        elif sign in "([{<":
            lists.append((sign, []))
        elif sign in ")]}>" and len(lists) > 1:
            closed.append(lists.pop())
        elif sign == " " and len(lists) == 1:  # Between the values of a terminator and their types.
            closed.append(lists[0])
            lists[0] = "", []
    for bracket, commas in (*closed, *lists):
        if bracket != "{" and len(commas) > 2 * ITEMS_KEPT:
            yield commas[ITEMS_KEPT - 1] + len(", "), commas[-1]


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def _around_edits(text: str, cut: Span, edits: Sequence[Span]) -> Iterator[Span]:
    """Yield what is left of `cut` once its first edits are taken out, each with the rest of its item."""
    start, end = cut
    first = bisect_left(edits, (start, 0))
    for edit_start, edit_end in edits[first : first + EDITS_KEPT]:
        if edit_start >= end:
            break
        edit_end = min(edit_end, edit_start + _REACH)
        before = text.rfind(", ", max(0, edit_start - _REACH), edit_start)
        after = text.find(", ", edit_end, edit_end + _REACH)
        if (stop := before if before >= 0 else edit_start - 12) - start >= _SHORTEST_CUT:
            yield start, stop
        start = max(start, after + len(", ") if after >= 0 else edit_end + 12)
    if end - start >= _SHORTEST_CUT:
        yield start, end
