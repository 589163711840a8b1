"""Numbering ops in their locations, so that what MLIR and XLA say of them leads back to them."""

import re
from itertools import accumulate

from workbench.ir import Location, Module, NameLocation, OpRecord, WorkbenchError, collector_paused, node_name
from workbench.ir.locations import node_type, source_position, walk_location
from workbench.ir.naming import Names
from workbench.ir.printer import Printer
from workbench.ir.strings import quote

TEXT_POSITION = re.compile(r'"-":([0-9]+):([0-9]+)')
"""How MLIR names a line and a column of the text that it was given."""

_MARK = re.compile(r"#([0-9]+)(?![\w.])")


def op_type(op_name: str, location: Location) -> str:
    """TensorFlow's type for the node that an op came from, or else the op's own name."""
    return node_type(location) or op_name


def marks_in(text: str) -> list[int]:
    """Return the distinct numbers of ops in `text`, in order."""
    return list(dict.fromkeys(map(int, _MARK.findall(text))))


class Marked(Printer):
    """A module's text, in which the name of each op's location ends in `#` and the op's number."""

    def __init__(self, module: Module) -> None:
        self.root = module.snapshot()
        self.ops: list[OpRecord] = []
        self._starts: list[tuple[int, OpRecord]] = []
        self._places: dict[tuple[str, Location], tuple[str, str]] = {}
        with collector_paused():
            super().__init__(Names(self.root))
            self.op(self.root)
        self.text = "".join(self.pieces)

    def op(self, op: OpRecord) -> None:
        self._starts.append((len(self.pieces), op))
        super().op(op)
        if (key := (op.name, op.location)) not in self._places:
            self._places[key] = _around_mark(*key)
        before, after = self._places[key]
        self.write(f"{before}#{len(self.ops)}{after}")
        self.ops.append(op)

    def mentioned_in(self, text: str) -> list[OpRecord]:
        """The ops whose marks are in `text`, which is a location, an instruction's `op_name` or the like."""
        return [self.ops[number] for number in marks_in(text) if number < len(self.ops)]

    def linked(self, derived: Module) -> Module:
        """`derived`, which MLIR made from this text, with the location and lineage of its original on each op."""
        for op in (derived, *derived.walk()):
            names = " ".join(part.label for part in walk_location(op.location) if isinstance(part, NameLocation))
            original = next(iter(self.mentioned_in(names)), self.root)
            op.location, op.origins = original.location, (original.id,)
        return derived

    def error(self, message: str, place: str) -> WorkbenchError:
        """An error at the op that `place` mentions or whose line of the text it names, or else at the module."""
        position = TEXT_POSITION.search(place)
        op = next(iter(self.mentioned_in(place)), self._op_on_line(int(position[1])) if position else self.root)
        return WorkbenchError(message, op.location, op.id)

    def _op_on_line(self, line: int) -> OpRecord:
        lines = list(accumulate((piece.count("\n") for piece in self.pieces), initial=1))
        return next((op for start, op in reversed(self._starts) if lines[start] <= line), self.root)


def _around_mark(op_name: str, location: Location) -> tuple[str, str]:
    """Return what precedes and what follows the mark in ` loc(fused["Type:", "name#7"("file":1:2)])`."""
    name = re.sub("[@#]", "_", node_name(location) or op_name)  # XLA drops what follows an `@` in a name.
    position = source_position(location)
    type_, child = quote(f"{op_type(op_name, location)}:"), f"({position.spell(str)})" if position else ""
    return f" loc(fused[{type_}, {quote(name)[:-1]}", f'"{child}])'
