"""From HLO text to the `hlo` dialect. Over a series of texts, an instruction keeps its id from one to the next."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from workbench.dialects import hlo
from workbench.ir import (
    EMPTY,
    UNIT,
    UNKNOWN,
    BlockRecord,
    Dictionary,
    FileLocation,
    Function,
    FunctionType,
    Integer,
    Journal,
    Location,
    Module,
    OpRecord,
    TensorType,
    Type,
    ValueRecord,
    collector_paused,
    fuse,
    restore,
)
from workbench.ir.attributes import DeferredString
from workbench.ir.values import next_id
from workbench.xla.hlo.dataflow import Body, Dataflow, Node
from workbench.xla.hlo.matching import Matching
from workbench.xla.hlo.syntax import parse_text

Link = Callable[[str, str], Sequence[OpRecord]]
"""From an instruction's name and its `op_name`, the ops of the module that the HLO was made from."""

_PARTITIONED_ENTRY = re.compile(r"_spmd(?:\.|$)")
"""The partitioner leaves no other sign than this in the entry's name."""


class Text(NamedTuple):
    hlo: str
    file: str = "<hlo>"
    literals: Mapping[str, DeferredString] = {}
    """By instruction name, the elements of the constants that `hlo` leaves out."""


class Reading(NamedTuple):
    record: OpRecord
    journal: Journal


def read_hlo(text: str, file: str = "<hlo>") -> Module:
    """Return the module that HLO text spells. Errors name `file`."""
    return restore(Series([Text(text, file)])[0].record)


class Series:
    """One program after each of several passes. A text is read when it, or a later one, is first asked for."""

    def __init__(self, texts: Sequence[Text], link: Link = lambda name, op_name: (), origin: int | None = None) -> None:
        """`origin` is the id of the function that the HLO was made from."""
        self.texts, self._link = texts, link
        self._origins = () if origin is None else (origin,)
        self._readings: list[Reading] = []
        self._latest: _Builder | None = None
        self._lock = threading.Lock()

    def __getitem__(self, position: int) -> Reading:
        with self._lock:
            while len(self._readings) <= position:
                with collector_paused():
                    self._readings.append(self._read(len(self._readings)))
                if len(self._readings) == len(self.texts):
                    self._latest = None
            return self._readings[position]

    def _read(self, position: int) -> Reading:
        text, earlier = self.texts[position], self._latest
        if earlier and text.hlo == self.texts[position - 1].hlo:
            return Reading(self._readings[-1].record, Journal())
        flow = Dataflow(parse_text(text.hlo, text.file, earlier.flow.module if earlier else None))
        builder = _Builder(flow, text.literals, self._link, self._origins)
        reading = builder.build(earlier)
        self._latest = builder
        return reading


class _Builder:
    """Makes the records of one text. What the text before had too keeps its ids, and if unchanged its record."""

    def __init__(
        self, flow: Dataflow, literals: Mapping[str, DeferredString], link: Link, module_origins: tuple[int, ...]
    ) -> None:
        self.flow, self.literals, self.link = flow, literals, link
        self.module_origins = module_origins
        """Those of functions and terminators, which stand for no instruction."""
        self.module: OpRecord | None = None
        self.functions: dict[str, OpRecord] = {}
        self.symbols = {flow.module.entry: "main", "main": "main" if flow.module.entry == "main" else "main$"}
        self.same: dict[Node, Node] = {}
        self.origins: dict[Node, list[Node]] = {}
        self.is_first = True

    def build(self, earlier: _Builder | None) -> Reading:
        matching = earlier and Matching(earlier.flow, self.flow)
        if matching:
            self.same, self.origins, self.is_first = matching.same, matching.origins, False
        for name, body in self.flow.functions.items():
            symbol = self.symbols.get(name, name)
            self.functions[symbol] = self.function(symbol, body, earlier.functions.get(symbol) if earlier else None)
        text = self.flow.module
        attributes: dict[str, object] = {f"hlo.{key}": value for key, value in text.attributes.items()}
        for key, name in hlo.COUNTS.items():
            if (count := text.attributes.get(key, "")).isdecimal() and len(count) < 9:
                attributes[name] = Integer(int(count))
                del attributes[f"hlo.{key}"]
        attributes[hlo.MODULE_NAME] = text.name
        if _PARTITIONED_ENTRY.search(text.entry):
            attributes[hlo.PARTITIONED] = UNIT
        old = earlier.module if earlier else None
        block = _block(old, (), (), self.functions.values())
        location = old.location if old else FileLocation(text.file, 1, 1)
        self.module = _record(old, Module.NAME, (), (), Dictionary(attributes), location, block)
        self.same, self.origins = {}, {}  # They would keep every earlier text's graph alive.
        journal = Journal()
        if matching:
            journal.copied.update(_ids(matching.copied))
            journal.replaced_by = {old: _ids([new]) for was, new in matching.replaced_by.items() for old in _ids([was])}
        return Reading(self.module, journal)

    def function(self, symbol: str, body: Body, old: OpRecord | None) -> OpRecord:
        is_entry = body.computation.name == self.flow.module.entry
        arguments: list[ValueRecord] = []
        taken: dict[Node, list[ValueRecord]] = {}
        for parameter in body.parameters:
            start, type_ = len(arguments), parameter.instruction.type
            # A caller passes plain arrays. The layout is the parameter's business.
            for leaf in map(_without_layout, hlo.leaves(type_)) if is_entry else [type_]:
                arguments.append(_value(old.body.arguments[len(arguments) :][:1] if old else (), leaf))
            taken[parameter] = arguments[start:]
        ops = [self.instruction(node, taken.get(node)) for node in body.nodes]
        signature = FunctionType([argument.type for argument in arguments], [body.root.instruction.type])
        attributes = {"sym_name": symbol, "function_type": signature} | (
            {} if is_entry else {"sym_visibility": "private"}
        )
        attributes |= {f"hlo.{key}": value for key, value in body.computation.attributes.items()}
        location = old.location if old else FileLocation(self.flow.module.file, body.computation.line, 1)
        block = _block(old, arguments, [UNKNOWN] * len(arguments), [*ops, self.terminator("func.return", body, old)])
        return _record(old, Function.NAME, (), (), Dictionary(attributes), location, block, self.module_origins)

    def fused_block(self, body: Body, fusion: Node | None) -> BlockRecord:
        earlier = (
            {node.instruction.name: node.value for node in fusion.body.parameters} if fusion and fusion.body else {}
        )
        for parameter in body.parameters:
            value = earlier.get(parameter.instruction.name)
            parameter.value = _value([value] if value else (), parameter.instruction.type)
        ops = [self.instruction(node) for node in body.nodes if node.instruction.opcode != "parameter"]
        old = fusion.record if fusion and fusion.body else None
        arguments = _values(body.parameters)
        return _block(old, arguments, [UNKNOWN] * len(arguments), [*ops, self.terminator(hlo.RETURN, body, old)])

    def instruction(self, node: Node, arguments: Sequence[ValueRecord] | None = None) -> OpRecord:
        instruction, same = node.instruction, self.same.get(node)
        old = same.record if same else None
        attributes, block = instruction.attributes, None
        if instruction.name in self.literals:
            attributes = attributes.updated({hlo.LITERAL: self.literals[instruction.name]})
        linked = self.link(instruction.name, node.metadata.op_name)
        made_from = [same] if same else self.origins.get(node, [])
        origins = tuple(op.id for op in linked) if self.is_first else _ids(made_from)
        if node.body:
            attributes, block = attributes.without("calls"), self.fused_block(node.body, same)
            # A fusion's own metadata is that of just one of its instructions.
            inside = [inner for inner in reversed(node.body.nodes) if inner.record]
            node.source = fuse(inner.source for inner in inside)
            if self.is_first:
                origins = tuple(origin for op in block.ops[:-1] for origin in op.origins)
            else:
                origins = _ids(was for inner in inside for was in self.earlier_forms(inner))
        elif linked:
            node.source = linked[-1].location
        elif (location := node.metadata.location) is not UNKNOWN:
            node.source = location
        else:
            node.source = made_from[0].source if made_from else FileLocation(self.flow.module.file, node.line, 1)
        node.value = _value(old.results if old else (), instruction.type)
        node.record = _record(
            old,
            hlo.op_name(instruction.opcode),
            _values(node.operands) if arguments is None else tuple(arguments),
            (node.value,),
            attributes.rename_symbols(self.symbols),
            hlo.named(instruction.name, node.source),
            block,
            tuple(dict.fromkeys(origins)),
        )
        return node.record

    def terminator(self, name: str, body: Body, holder: OpRecord | None) -> OpRecord:
        old = holder.body.ops[-1] if holder else None
        return _record(old, name, _values([body.root]), (), EMPTY, UNKNOWN, None, self.module_origins)

    def earlier_forms(self, node: Node) -> list[Node]:
        return [self.same[node]] if node in self.same else self.origins.get(node, [])


def _record(
    old: OpRecord | None,
    name: str,
    operands: tuple[ValueRecord, ...],
    results: tuple[ValueRecord, ...],
    attributes: Dictionary,
    location: Location,
    block: BlockRecord | None = None,
    origins: tuple[int, ...] = (),
) -> OpRecord:
    """Return a record with the id and the origins of `old`, or `old` itself if nothing else differs."""
    op_id, origins = (old.id, old.origins) if old else (next_id(), origins)
    new = OpRecord(op_id, name, operands, results, attributes, location, ((block,),) if block else (), (), origins)
    return old if old and old == new else new


def _block(
    holder: OpRecord | None, arguments: Sequence[ValueRecord], locations: Sequence[Location], ops: Iterable[OpRecord]
) -> BlockRecord:
    return BlockRecord(holder.body.id if holder else next_id(), tuple(arguments), tuple(locations), tuple(ops))


def _value(old: Sequence[ValueRecord], type_: Type) -> ValueRecord:
    return ValueRecord(old[0].id if old else next_id(), type_)


def _values(nodes: Iterable[Node]) -> tuple[ValueRecord, ...]:
    return tuple([node.value for node in nodes if node.value])


def _ids(nodes: Iterable[Node]) -> tuple[int, ...]:
    return tuple([node.record.id for node in nodes if node.record])


def _without_layout(type_: Type) -> Type:
    return TensorType(type_.shape, type_.element) if type_.is_static else type_
