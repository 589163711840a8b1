"""The rows of HLO text."""

import re
from collections import defaultdict

from workbench.stages import HloStage
from workbench.widgets.listing import Listing

_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%?([\w.-]+) = ")
_OPCODE = re.compile(r" ([a-z][a-z0-9-]*)\(")


class HloListing(Listing):
    def __init__(self, stage: HloStage) -> None:
        self.lines = stage.hlo.splitlines()
        self._origins = stage.origins
        opened = [row for row, text in enumerate(self.lines) if text.endswith("{")]
        closed = [row for row, text in enumerate(self.lines) if text.startswith("}")]
        self.folds = list(zip(opened, closed, strict=False))

    def __len__(self) -> int:
        return len(self.lines)

    def text(self, row: int) -> str:
        return self.lines[row]

    def op_at(self, row: int) -> int | None:
        return next(iter(self._ops(row)), None)

    def row_of(self, op_id: int) -> int | None:
        return next((row for row in reversed(range(len(self))) if op_id in self._ops(row)), None)

    def rows_by_kind(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, line in enumerate(self.lines):
            if self.instruction(row) and (opcode := _OPCODE.search(line)):
                rows[opcode[1]].append(row)
        return rows

    def instruction(self, row: int) -> str:
        """The name that a row defines, if any."""
        return found[1] if (found := _INSTRUCTION.match(self.lines[row])) else ""

    def _ops(self, row: int) -> tuple[int, ...]:
        return self._origins.get(self.instruction(row), ())
