"""What the inspector says of an op."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePath

from workbench.debug.blobs import decode
from workbench.debug.explain import History, reasons_given, side_of, told
from workbench.debug.observing import Execution, statistics
from workbench.debug.tables import Table
from workbench.dialects.tf_executor import YIELD, Island
from workbench.ir import Dense, FunctionType, OpRecord, ValueRecord, node_name, source_position, type_of
from workbench.ops.definition import definition
from workbench.stages import BaseStage, Stage
from workbench.stages.index import Index, defined_by
from workbench.stages.lineage import Event
from workbench.widgets.parts import MOST_ROWS, Cell, Part, code, from_finding, heat_map, link, section, table, text

_SIGNATURE = ("function_type", "arg_attrs", "res_attrs")
LONGEST_VALUE_BESIDE_ITS_NAME = 24


@dataclass(frozen=True)
class Inspection:
    stage: Stage
    index: Index
    op: OpRecord
    history: History | None
    """None if it is not known yet."""
    executions: Sequence[Execution]
    number_of: Callable[[BaseStage], int]
    """A stage's index in the stepper."""

    def describe(self, value_id: int | None = None) -> Part:
        op, blobs = self.op, decode(self.op)
        shown_elsewhere = (*blobs, *_SIGNATURE) if op.name == "func.func" else blobs
        attributes = [(name, spelling) for name, spelling in op.attributes.spellings if name not in shown_elsewhere]
        sections = [
            *self._clicked(value_id),
            *self._source(),
            *self._values(),
            *(part for name, blob in list(blobs.items())[:12] for part in self._blob(name, blob.content)),
            *section("Operands", table([self._operand(v) for v in op.operands[:MOST_ROWS]], total=len(op.operands))),
            *section("Results", table([self._result(v) for v in op.results[:MOST_ROWS]], total=len(op.results))),
            *self._arguments(),
            *self._returns(),
            *section("Attributes", _named_values(attributes), is_closed=len(attributes) > 12),
            *self._placement(),
            *self._history(),
        ]
        symbol = op.attributes.get("sym_name")
        subtitle = f"@{symbol}" if symbol else (node_name(op.location) or "").partition("@")[0]
        return {"title": op.name, "subtitle": subtitle, "sections": sections}

    @staticmethod
    def _blob(name: str, content: Sequence[str | Table]) -> list[Part]:
        return section(f"{name}, decoded", *from_finding(content), is_closed=name.endswith("module"))

    def _clicked(self, value_id: int | None) -> list[Part]:
        definer = self.index.definitions.get(value_id or 0)
        if definer is None:
            return []
        value = next(value for value in defined_by(definer) if value.id == value_id)
        uses: list[Sequence[Cell]] = [("used by", self._link(user)) for user in self._users(value)]
        return section(
            "Clicked value", table([("type", code(value.type)), ("defined by", self._operand(value)[1]), *uses])
        )

    def _source(self) -> list[Part]:
        if (position := source_position(self.op.location)) is None or position.file == "-":
            return []
        line = self.stage.source.provenance.source_lines.get((position.file, position.line))
        return section("Source", text(f"{PurePath(position.file).name}:{position.line}"), code(line) if line else None)

    def _values(self) -> list[Part]:
        constant = self.op.attributes.get("value")
        if self.executions:
            values = () if self.op.name == "tf._TPUCompileMlir" else self.executions[0].values[:4]
            arrays = [array for array in values if array is not None]
        else:
            arrays = [constant.array] if isinstance(constant, Dense) and 1 < constant.array.size <= 2**24 else []
        parts = [part for array in arrays for part in (text(f"{type_of(array)}: {statistics(array)}"), heat_map(array))]
        times = f"The first of {len(self.executions)} times that it ran." * (len(self.executions) > 1 and bool(arrays))
        return section("Value", *parts, text(times))

    def _arguments(self) -> list[Part]:
        arguments = defined_by(self.op)[len(self.op.results) :]
        return self._signature("Arguments", map(self._result, arguments), len(arguments), "arg_attrs")

    def _returns(self) -> list[Part]:
        signature = self.op.attributes.get("function_type")
        types = signature.results if isinstance(signature, FunctionType) else ()
        return self._signature("Returns", ([code(type_)] for type_ in types), len(types), "res_attrs")

    def _signature(self, title: str, entries: Iterable[Sequence[Cell]], count: int, side: str) -> list[Part]:
        annotations = dict(enumerate(self.op.attributes.get(side, ())))
        rows: list[Sequence[Cell]] = []
        for number, (type_, *uses) in enumerate(islice(entries, MOST_ROWS)):
            notes = [code(annotations[number])] if annotations.get(number) else []
            rows.append((str(number), table([[cell] for cell in (type_, *notes, *uses)]) or ""))
        return section(title, table(rows, total=count), is_closed=count > 12)

    def _placement(self) -> list[Part]:
        if not self.op.name.startswith(("tf.", "workbench.")):
            return []
        rows: list[Sequence[Cell]] = [
            ("here on", self.op.attributes.get("device") or side_of(self.op, self.index, self.stage))
        ]
        reasons = dict.fromkeys(
            reason for event in (self.history.events if self.history else ()) for reason in event.reasons
        )
        rows += [("because", reason) for reason in list(reasons)[:6]]
        needed = definition(self.op.name).needs.items()
        rows += [("needs", f"the {need.name.lower()} of {name} at compile time") for name, need in needed]
        return section("Placement", table(rows))

    def _history(self) -> list[Part]:
        if self.history is None:
            return section("History", text("The stages are still being compared."))
        return section("History", table([self._event(group) for group in self.history.by_stage().values()]))

    def _operand(self, value: ValueRecord) -> tuple[Cell, Cell]:
        definer = self.index.definitions.get(value.id)
        if definer is None:
            return code(value.type), "defined nowhere"
        position = defined_by(definer).index(value) - len(definer.results)
        return code(value.type), self._link(definer, f"argument {position} of " * (position >= 0))

    def _result(self, value: ValueRecord) -> tuple[Cell, Cell]:
        return code(value.type), table([[self._link(user, "→ ")] for user in self._users(value)[:8]]) or "unused"

    def _users(self, value: ValueRecord) -> list[OpRecord]:
        """Those of an island's result count as users of what it yields."""
        users = []
        for user in self.index.users.get(value.id, []):
            if user.name == YIELD:
                users += self._users(self.index.parents[user.id].results[user.operands.index(value)])
            else:
                users.append(user)
        return users

    def _link(self, op: OpRecord, prefix: str = "") -> Part:
        if op.name == Island.NAME and len(op.children) == 2:
            op = op.children[0]
        label = f"@{op.attributes['sym_name']}" if op.name == "func.func" else op.name
        return link(prefix + label, op=op.id)

    def _event(self, events: Sequence[Event]) -> tuple[Cell, Cell]:
        first, reasons = events[0], reasons_given(events)
        where = link(first.stage.name, stage=self.number_of(first.stage), op=events[-1].op_id)
        return where, told(events) + (f": {reasons}" if reasons else "")


def _named_values(spellings: Sequence[tuple[str, str]]) -> Part | None:
    """A long value has a row of its own, where it is not squeezed by the names."""
    rows: list[Sequence[Cell]] = []
    for name, spelling in spellings:
        is_long = len(spelling) > LONGEST_VALUE_BESIDE_ITS_NAME
        rows += [(name, ""), (code(spelling),)] if is_long else [(name, code(spelling))]
    return table(rows)
