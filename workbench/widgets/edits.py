"""What differs between two forms of one line."""

import re
from collections.abc import Sequence

from rapidfuzz.distance import Indel, Levenshtein, Postfix, Prefix

from workbench.widgets.eliding import STRING, Span
from workbench.widgets.listing import Line

_TOKEN = re.compile(rf"%[\w#.$-]+|{STRING}|tensor<[^<>]*>|[\w.]+|[^\s,]")
_MOST_TOKEN_PAIRS = 400_000_000
"""`Indel` aligns best, but takes a bit of memory for each pair of tokens."""
_LONGEST_WHOLE_TOKEN = 24


def edits(old: Line, new: Line) -> tuple[list[Span], list[Span]]:
    """Return the spans of each line that the other lacks. A value is itself whatever number it prints with."""
    before, after = (list(_TOKEN.finditer(line.text)) for line in (old, new))
    metric = Indel if len(before) * len(after) <= _MOST_TOKEN_PAIRS else Levenshtein
    equal = metric.opcodes(_meanings(before, old), _meanings(after, new)).as_matching_blocks()
    old_spans, new_spans, left, right = [], [], 0, 0
    for block in equal:
        went, came = _narrowed(before[left : block.a], after[right : block.b])
        old_spans += went
        new_spans += came
        left, right = block.a + block.size, block.b + block.size
    return old_spans, new_spans


def _meanings(tokens: Sequence[re.Match[str]], line: Line) -> list[tuple[int] | str]:
    values = line.values  # An id is wrapped, or it would equal the character that has its code.
    return [(values[text],) if (text := token[0]) in values else text for token in tokens]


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
