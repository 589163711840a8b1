"""What the inspector says of an op."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath

from workbench.debug.blobs import decode
from workbench.debug.explain import History, reasons_given, side_of, told
from workbench.debug.observing import Execution
from workbench.dialects.tf_executor import YIELD, Island
from workbench.ir import Dense, FunctionType, OpRecord, ValueRecord, source_position
from workbench.ir.attributes import DeferredString
from workbench.ir.locations import node_type, short_node_name
from workbench.ops.definition import Random, definition
from workbench.stages import Stage
from workbench.stages.index import Index, defined_by
from workbench.stages.lineage import Event
from workbench.widgets.parts import MOST_CHARACTERS, Cell, Part, code, column, from_finding, link, section, table, text
from workbench.widgets.values import Observed, compare_values, describe_array, describe_values

_SIGNATURE = ("function_type", "arg_attrs", "res_attrs")
LONGEST_VALUE_BESIDE_ITS_NAME = 24
MOST_BLOB_SECTIONS = 12
USERS_AT_FIRST = 8
_CHANCE = "The program has random ops, which may have drawn other numbers in each of the two runs."


@dataclass(frozen=True)
class Inspection:
    stage: Stage
    index: Index
    op: OpRecord
    history: History | None
    """None if it is not known yet."""
    executions: Sequence[Execution] | None
    """None if the stage was not run."""
    number_of: Callable[[Stage], int]
    """A stage's index in the stepper."""
    counterpart: Observed | str | None = None
    """What the op gave in another stage that it is compared with, or why it has nothing there."""

    def describe(self, value_id: int | None = None) -> Part:
        op, blobs = self.op, _blobs_of(self.op)
        shown_elsewhere = (*blobs, *_SIGNATURE) if op.name == "func.func" else blobs
        attributes = op.attributes.without(*shown_elsewhere).spellings
        sections = [
            *self._clicked(value_id),
            *self._source(),
            *self._values(),
            *_decoded(blobs),
            *section("Operands", table(list(map(self._operand, op.operands)))),
            *section("Results", table(list(map(self._result, op.results)))),
            *self._arguments(),
            *self._returns(),
            *section("Attributes", _named_values(attributes), is_closed=len(attributes) > 12),
            *self._placement(),
            *self._history(),
        ]
        return {"title": op.name, "subtitle": self._subtitle(), "sections": sections, "has_results": bool(op.results)}

    def _subtitle(self) -> str:
        """Return the op's symbol or its node's name. A made op only borrows a location, and with it a name."""
        op = self.op
        if symbol := op.attributes.get("sym_name"):
            return f"@{symbol}"
        name = short_node_name(op.location)
        kind = node_type(op.location)
        if kind == op.name.partition(".")[2] or not (kind or op.origins):
            return name
        return f"from {name}" if name and self._stands_for_one_node() else ""

    def _stands_for_one_node(self) -> bool:
        """Return whether the op comes from one op of the input, each time as a copy or in the place of what went."""
        groups = self.history.by_stage() if self.history else {}
        earlier = [groups[stage] for stage in self.stage.path if stage in groups]
        names: set[str] = set()
        for events in earlier:
            is_new = any(event.what == "made" and event.op_name not in names for event in events)
            if is_new and not any(event.what == "erased" for event in events):
                return False
            names.update(event.op_name for event in events)
        return sum(event.what == "input" for events in earlier for event in events) == 1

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
        constant, counterpart = self.op.attributes.get("value"), self.counterpart
        if not self.executions or "mlir_module" in self.op.attributes:  # A compile op gives keys, which say nothing.
            if isinstance(constant, Dense) and 1 < constant.array.size <= 2**24:
                return section("Value", table([[describe_array(constant.array)]]))
            is_missed = self.executions is not None and not self.executions and bool(self.op.results)
            return section("Value", text("The run did not evaluate this op by itself." * is_missed))
        if isinstance(counterpart, Observed):
            is_random = _has_random_ops(self.stage)
            compared = [*compare_values(counterpart, self.executions), text(_CHANCE * is_random)]
        else:
            compared = [text(counterpart or "")]
        return section("Compared", *compared) + section("Value", *describe_values(self.executions))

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
        for number, (type_, *uses) in enumerate(entries):
            notes = [code(annotations[number])] if annotations.get(number) else []
            rows.append((str(number), column([type_, *notes, *uses])))
        return section(title, table(rows), is_closed=count > 12)

    def _placement(self) -> list[Part]:
        if not self.op.name.startswith(("tf.", "workbench.")):
            return []
        rows: list[Sequence[Cell]] = [
            ("here on", self.op.attributes.get("device") or side_of(self.op, self.index, self.stage))
        ]
        reasons = dict.fromkeys(
            reason for event in (self.history.events if self.history else ()) for reason in event.reasons
        )
        rows += [("because", reason) for reason in reasons]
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
        _, number = self.index.arguments.get(value.id, (None, None))
        return code(value.type), self._link(definer, "" if number is None else f"argument {number} of ")

    def _result(self, value: ValueRecord) -> tuple[Cell, Cell]:
        users = {user.id: self._link(user, "→ ") for user in self._users(value)}
        return code(value.type), column(users.values(), USERS_AT_FIRST) or "unused"

    def _users(self, value: ValueRecord) -> list[OpRecord]:
        """Those of an island's result count as users of what it yields."""
        users = []
        for user in self.index.users.get(value.id, []):
            if user.name == YIELD and self.stage.is_valid:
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


@lru_cache(maxsize=2)
def _has_random_ops(stage: Stage) -> bool:
    return any(op.has(Random) for op in stage.module.walk())


def _blobs_of(op: OpRecord) -> dict[str, list[Part | None]]:
    """Return the op's decoded attributes by name. A big module stays as it is spelled, since parsing takes seconds."""
    module = op.attributes.get("mlir_module")
    is_big = isinstance(module, DeferredString) or (isinstance(module, str) and len(module) > MOST_CHARACTERS)
    blobs = decode(op._replace(attributes=op.attributes.without("mlir_module")) if is_big else op)
    contents = {name: from_finding(blob.content) for name, blob in blobs.items()}
    return {**contents, "mlir_module": [code(str(module))]} if is_big else contents


def _decoded(contents: dict[str, list[Part | None]]) -> list[Part]:
    """Return a section for each blob, or one table of many, such as a sharding for each argument of a function."""
    if len(contents) > MOST_BLOB_SECTIONS:
        return section("Decoded", table([(name, column(parts)) for name, parts in contents.items()]))
    return [
        part
        for name, parts in contents.items()
        for part in section(f"{name}, decoded", *parts, is_closed=name.endswith("module"))
    ]


def _named_values(spellings: Sequence[tuple[str, str]]) -> Part | None:
    """A long value has a row of its own, where it is not squeezed by the names."""
    rows: list[Sequence[Cell]] = []
    for name, spelling in spellings:
        is_long = len(spelling) > LONGEST_VALUE_BESIDE_ITS_NAME
        rows += [(name, ""), (code(spelling),)] if is_long else [(name, code(spelling))]
    return table(rows)
