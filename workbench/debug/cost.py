"""What does the program cost, and which op is it that costs?"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from workbench.debug.attribution import CompiledProgram, Owners, line_of, programs_of
from workbench.debug.tables import Finding, Table
from workbench.debug.units import MOST_ROWS, spell_line, spell_node, spell_share, top_rows
from workbench.dialects import hlo
from workbench.ir import OpRecord, Type
from workbench.stages import Compilation
from workbench.wording import listed, spell_bytes
from workbench.xla.hlo.work import flattened

_COLLECTIVE = re.compile(r"((?:ragged-)?all-(?:reduce|gather|to-all)|reduce-scatter|collective-\w+)(?:-start)?")
_TRIP_COUNT = re.compile(r'"known_trip_count":\{"n":"([0-9]+)"')
_ROLES = {"argument": "arguments", "output": "outputs", "temporary": "temporaries", "constant": "constants"}
_MOST_NAMED = 5


@dataclass
class Figures:
    flops: int = 0
    transcendentals: int = 0
    """Evaluations of functions such as exp and tanh, which XLA does not count as FLOPs."""
    bytes: int = 0
    """Read from memory and written to it."""
    live_bytes: int = 0
    """Of its buffers that are live at the peak."""

    def cells(self, all_flops: int) -> tuple[str, ...]:
        share = spell_share(self.flops, all_flops)
        return f"{self.flops:,}", share, spell_bytes(self.bytes), spell_bytes(self.live_bytes)


@dataclass(kw_only=True)
class OpCost(Figures):
    op: OpRecord
    """Of the first stage. The entry function stands for the arguments, and for what XLA adds for no op."""
    line: str


@dataclass(kw_only=True)
class LineCost(Figures):
    line: str
    """`file:line`; empty for the ops that have none."""
    ops: list[OpRecord] = field(default_factory=list)


class Buffer(NamedTuple):
    op: OpRecord
    bytes: int
    shape: str
    role: str
    """"argument", "constant", "output" or "temporary"."""
    instruction: str
    first_step: int
    last_step: int


class Step(NamedTuple):
    op: OpRecord
    instruction: str
    live_bytes: int


class Collective(NamedTuple):
    op: OpRecord
    kind: str
    """XLA's opcode, such as `all-reduce`."""
    bytes: int
    """What each device puts in."""
    result_bytes: int
    """What each device gets."""
    instruction: str


@dataclass(frozen=True, repr=False, eq=False)
class Cost(Finding):
    """XLA's estimate for one device, with each device program launched once."""

    target: str
    devices: int
    by_op: Sequence[OpCost]
    """Most FLOPs first."""
    reserved: dict[str, int]
    """The bytes of `peak_bytes`, by the role of their buffers."""
    program: str
    """The device program that needs most memory, which `reserved`, `buffers` and `schedule` are of."""
    buffers: Sequence[Buffer]
    schedule: Sequence[Step]
    collectives: Sequence[Collective]
    not_counted: Sequence[str]
    owners: Owners

    @property
    def flops(self) -> int:
        return sum(row.flops for row in self.by_op)

    @property
    def transcendentals(self) -> int:
        return sum(row.transcendentals for row in self.by_op)

    @property
    def bytes(self) -> int:
        return sum(row.bytes for row in self.by_op)

    @property
    def peak_bytes(self) -> int:
        """The memory that XLA allocates. It includes gaps, so it may be more than is ever live at once."""
        return sum(self.reserved.values())

    @cached_property
    def peak_step(self) -> int:
        """The first step of `schedule` at which most bytes are live."""
        return max(range(len(self.schedule)), key=lambda step: self.schedule[step].live_bytes, default=0)

    @cached_property
    def live_at_peak(self) -> list[Buffer]:
        """Largest first."""
        live = (buffer for buffer in self.buffers if buffer.first_step <= self.peak_step <= buffer.last_step)
        return sorted(live, key=lambda buffer: -buffer.bytes)

    @cached_property
    def by_line(self) -> list[LineCost]:
        """Most FLOPs first."""
        lines: dict[str, LineCost] = {}
        for row in self.by_op:
            line = lines.setdefault(row.line, LineCost(line=row.line))
            line.flops += row.flops
            line.transcendentals += row.transcendentals
            line.bytes += row.bytes
            line.live_bytes += row.live_bytes
            line.ops.append(row.op)
        return sorted(lines.values(), key=_costliest_first)

    @property
    def scope(self) -> str:
        """For which device the figures are, in words."""
        each = f", on each of {self.devices} devices" * (self.devices > 1)
        return f"XLA's estimate for {self.target}{each}" + "; a TPU fuses and pads differently" * (
            ":" not in self.target
        )

    @property
    def memory_in_words(self) -> str:
        parts = (f"{name} {spell_bytes(self.reserved[role])}" for role, name in _ROLES.items() if role in self.reserved)
        return ", ".join(parts)

    def parts(self, most_rows: int = MOST_ROWS) -> Sequence[str | Table]:
        totals = [
            ("FLOPs", f"{self.flops:,}, and {self.transcendentals:,} transcendentals"),
            ("bytes accessed", spell_bytes(self.bytes)),
            ("peak memory", f"{spell_bytes(self.peak_bytes)} in {self.program}: {self.memory_in_words}"),
        ]
        figures, flops = ("FLOPs", "share", "accessed", "live at peak"), self.flops
        ops = [(*row.cells(flops), *_place(row.op)) for row in self.by_op]
        lines = [(*row.cells(flops), spell_line(row.line) or "no line") for row in self.by_line]
        live = [(spell_bytes(one.bytes), one.shape, one.role, *_place(one.op)) for one in self.live_at_peak]
        sent = [
            (one.kind, spell_bytes(one.bytes), spell_bytes(one.result_bytes), *_place(one.op))
            for one in self.collectives
        ]
        place = ("op", "name", "line")
        return [
            self.scope,
            Table((), totals),
            *(f"not counted: {what}" for what in self.not_counted),
            *top_rows("By op", (*figures, *place), ops, most_rows),
            *top_rows("By line", (*figures, "line"), lines, most_rows),
            *top_rows("Live at the peak", ("size", "shape", "role", *place), live, most_rows),
            *top_rows("Collectives", ("kind", "in", "out", *place), sent, most_rows),
        ]


_costs: WeakKeyDictionary[Compilation, dict[str, Cost]] = WeakKeyDictionary()


def cost_of(compilation: Compilation, target: str = "cpu") -> Cost:
    """Return the cost of the device programs as compiled for `target`. It is computed once for each trace."""
    known = _costs.setdefault(compilation, {})
    if target not in known:
        known[target] = _computed(compilation, target)
    return known[target]


def _computed(compilation: Compilation, target: str) -> Cost:
    traces, owners = programs_of(compilation), Owners(compilation.first)
    programs = [CompiledProgram(trace, target, owners) for trace in traces if not trace.error]
    rows: dict[int, OpCost] = {}

    def row_of(op: OpRecord) -> OpCost:
        return rows.setdefault(op.id, OpCost(op=op, line="" if op is owners.entry else line_of(op)))

    for program in programs:
        for work in flattened(program.work):
            if work.flops or work.transcendentals or work.bytes:
                row = row_of(program.owner(work.name))
                row.flops += work.flops
                row.transcendentals += work.transcendentals
                row.bytes += work.bytes
    largest = max(programs, key=lambda program: sum(program.compiled.schedule.reserved.values()))
    schedule = largest.compiled.schedule
    omissions = [f"{trace.name}, which does not reach HLO: {trace.why_unfinished}" for trace in traces if trace.error]
    omissions += ["ops on the host, and their memory"] * any(trace.start.site for trace in traces)
    omissions += ["when each buffer is live, which this compiler does not report"] * (not schedule.steps)
    by_op: list[OpCost] = []
    cost = Cost(
        target=target,
        devices=max(program.compiled.replicas * program.compiled.cores for program in programs),
        by_op=by_op,
        reserved=schedule.reserved,
        program=largest.name,
        buffers=[
            Buffer(largest.owner(one.instruction), one.size, one.shape, one.role, one.instruction, one.first, one.last)
            for one in schedule.lifetimes
        ],
        schedule=[
            Step(largest.owner(name), name, live)
            for name, live in zip(schedule.steps, schedule.live_bytes, strict=True)
        ],
        collectives=sorted((one for program in programs for one in _collectives(program)), key=lambda one: -one.bytes),
        not_counted=[*omissions, *_omissions(programs)],
        owners=owners,
    )
    for buffer in cost.live_at_peak:
        row_of(buffer.op).live_bytes += buffer.bytes
    by_op += sorted(rows.values(), key=_costliest_first)
    return cost


def _collectives(program: CompiledProgram) -> Iterator[Collective]:
    for work in flattened(program.work, every_branch=True):
        if kind := _COLLECTIVE.fullmatch(opcode := hlo.opcode(work.op)):
            given = [leaf for value in work.op.operands for leaf in hlo.leaves(value.type)]
            results = hlo.leaves(work.op.results[0].type)
            if opcode != kind[1] and kind[1] != "all-reduce":  # Such a start gives its operands, and then its results.
                results = results[len(given) : 2 * len(given)]
            yield Collective(program.owner(work.name), kind[1], _size(given), _size(results), work.name)


def _size(types: Iterable[Type]) -> int:
    return sum(math.prod(type_.static_shape or ()) * type_.dtype.itemsize for type_ in types if type_.dtype is not None)


def _omissions(programs: Sequence[CompiledProgram]) -> Iterator[str]:
    loops, opaque, has_branches = list[str](), Counter[str](), False
    for program in programs:
        for work in flattened(program.work):
            has_branches |= bool(work.other_branches)
            if hlo.opcode(work.op) == "while":
                trips = _TRIP_COUNT.search(str(work.op.attributes.get("backend_config")))
                op = program.owner(work.name)
                place = f"{op.name} at {spell_line(line_of(op))}" if line_of(op) else op.name
                loops.append(f"{place} has {trips[1] if trips else 'an unknown number'}")
            elif not work.is_known:
                opaque[str(work.op.attributes.get("custom_call_target", hlo.opcode(work.op)))] += 1
    if loops:
        yield f"a loop's trips after the first ({listed(loops, _MOST_NAMED)})"
    if has_branches:
        yield "of a conditional's branches, all but the one with most FLOPs"
    if opaque:
        yield f"the work inside {listed(opaque, _MOST_NAMED)}, for which XLA has no figures"


def _place(op: OpRecord) -> tuple[str, str, str]:
    return op.name, spell_node(op), "" if "sym_name" in op.attributes else spell_line(line_of(op))


def _costliest_first(row: Figures) -> tuple[int, int, int]:
    return -row.flops, -row.bytes, -row.live_bytes
