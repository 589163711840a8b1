"""What differs between two forms of one line."""

import re
from collections.abc import Callable, Iterable, Sequence

from rapidfuzz.distance import Indel, Levenshtein, Postfix, Prefix

from workbench.widgets.eliding import STRING, Span
from workbench.widgets.listing import Line

HOLE = "\n"
"""In a template, it stands for the name of a value. No row has one of its own."""

_TOKEN = re.compile(rf"%[\w#.$-]+|{STRING}|tensor<[^<>]*>|[\w.]+|[^\s,]|{HOLE}")
_MOST_TOKEN_PAIRS = 400_000_000
"""`Indel` aligns best, but takes a bit of memory for each pair of tokens."""
_LONGEST_WHOLE_TOKEN = 24


class _Tokens:
    def __init__(self, text: str, value_of: Callable[[str], int | None]) -> None:
        self.matches = list(_TOKEN.finditer(text))
        # An id is wrapped, or it would equal the character that has its code.
        self.meanings = [(value,) if (value := value_of(token[0])) else token[0] for token in self.matches]


def edits(old: Line, new: Line) -> tuple[list[Span], list[Span]]:
    """Return the spans of each line that the other lacks. A value is itself whatever number it prints with."""
    return _edits(_Tokens(old.text, old.values.get), _Tokens(new.text, new.values.get))


def template_edits(old: str, new: str, values: Iterable[int]) -> tuple[list[Span], list[Span]]:
    """Return the `edits` of two templates. `values` has the id for each hole of the old, and then of the new."""
    remaining = iter(values)
    return _edits(*(_Tokens(text, lambda token: next(remaining) if token == HOLE else None) for text in (old, new)))


def _edits(old: _Tokens, new: _Tokens) -> tuple[list[Span], list[Span]]:
    before, after = old.matches, new.matches
    metric = Indel if len(before) * len(after) <= _MOST_TOKEN_PAIRS else Levenshtein
    equal = metric.opcodes(old.meanings, new.meanings).as_matching_blocks()
    old_spans, new_spans, left, right = [], [], 0, 0
    for block in equal:
        went, came = _narrowed(before[left : block.a], after[right : block.b])
        old_spans += went
        new_spans += came
        left, right = block.a + block.size, block.b + block.size
    return old_spans, new_spans


def _narrowed(went: Sequence[re.Match[str]], came: Sequence[re.Match[str]]) -> tuple[list[Span], list[Span]]:
    """Return the span of each run of tokens. Of a long string that became another, it is the part that differs."""
    head = tail = 0
    if len(went) == len(came) == 1 and went[0][0][0] == came[0][0][0] == '"':
        old, new = went[0][0], came[0][0]
        if (room := min(len(old), len(new)) - 1) > _LONGEST_WHOLE_TOKEN:
            head = min(Prefix.similarity(old, new), room)
            tail = min(Postfix.similarity(old, new), room - head)
    old_spans, new_spans = ([(run[0].start() + head, run[-1].end() - tail)] if run else [] for run in (went, came))
    return old_spans, new_spans
