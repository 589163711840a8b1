"""How a legalized program asks for the state of a stateful random op.

A `stablehlo.rng` stands for the op's key and counter, so that the program is valid and random by itself. A frontend
attribute, which survives in HLO, tells the runtime which stream to put in its place.
"""

from __future__ import annotations

from typing import NamedTuple

from workbench.ir import Block, Op, TensorType, Type
from workbench.passes.legalization.workbench_legalize_host_transfers import FRONTEND_ATTRIBUTES

RNG = "stablehlo.rng"
WORDS = TensorType([6], Type("ui32"))
_STREAM = "_workbench_stream"


class Stream(NamedTuple):
    seeds: tuple[int, int]
    blocks: int
    """How far each draw moves the counter."""

    def mark(self, template: Block) -> None:
        """Make the ops in `template` that ask for a state ask this stream."""
        for op in template.walk(RNG):
            if op.result.type is WORDS:
                self.assign(op)

    def assign(self, op: Op) -> None:
        """Make `op` ask this stream."""
        op[FRONTEND_ATTRIBUTES] = {_STREAM: ",".join(map(str, (*self.seeds, self.blocks)))}

    @staticmethod
    def of(op: Op) -> Stream | None:
        """Return the stream that `op` asks for, if it does."""
        if op.name != RNG or _STREAM not in (notes := op.get(FRONTEND_ATTRIBUTES, {})):
            return None
        parts = str(notes[_STREAM]).split(",")
        if len(parts) != 3 or not all(part.isdecimal() for part in parts) or op.result_types != (WORDS,):
            raise op.error(f"must give a {WORDS}, and have two seeds and a step as its '{_STREAM}'")
        seed, seed2, blocks = (int(part) % 2**64 for part in parts)
        return Stream((seed, seed2), blocks)
