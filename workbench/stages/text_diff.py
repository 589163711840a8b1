"""Lining up two texts whose ops have no identity in common."""

import re
from collections.abc import Sequence

from rapidfuzz.distance import Indel

_VALUE_NAME = re.compile(r"%[\w.$#-]+")


def matching_lines(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The numbers of the lines that correspond, in order. Indentation and the names of values do not count."""
    masked = ([_VALUE_NAME.sub("%", line.strip()) for line in lines] for lines in (old, new))
    return [
        (block.src_start + offset, block.dest_start + offset)
        for block in Indel.opcodes(*masked)
        if block.tag == "equal"
        for offset in range(block.src_end - block.src_start)
    ]
