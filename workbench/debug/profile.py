"""Where does the time go? Device programs are measured as compiled, on the CPU."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import median
from typing import Any, NamedTuple

from workbench.debug.attribution import CompiledProgram, MarkedOwners, Owners, line_of, programs_of
from workbench.debug.inputs import inputs_for
from workbench.debug.tables import Finding, Table
from workbench.debug.units import MOST_ROWS, spell_line, spell_node, spell_seconds, spell_share, top_rows
from workbench.dialects.hlo import is_hlo
from workbench.ir import UNIT, Module, OpRecord, WorkbenchError
from workbench.runtime import Result
from workbench.stages import Compilation, Stage
from workbench.stages.programs import ProgramTrace
from workbench.stages.stage import untouched
from workbench.xla import profiling
from workbench.xla.hlo.partitions import keep_only_shardys_shardings
from workbench.xla.hlo.reading import Series, Text
from workbench.xla.hlo.running import ISOLATED, to_stablehlo
from workbench.xla.hlo.work import Work, flattened, work_of


class OpTime(NamedTuple):
    op: OpRecord
    """Of the first stage. The entry function stands for what XLA adds for no op."""
    seconds: float
    line: str


class LineTime(NamedTuple):
    line: str
    seconds: float


@dataclass(frozen=True, repr=False, eq=False)
class Profile(Finding):
    """The time that one device spends on each op in a run, as the median of several runs."""

    by_op: Sequence[OpTime]
    """Slowest first."""
    devices: tuple[str, ...]
    runs: int
    were_inputs_drawn: bool
    not_counted: Sequence[str]

    @property
    def seconds(self) -> float:
        """The sum over ops, some of which may run at the same time."""
        return sum(row.seconds for row in self.by_op)

    @property
    def by_line(self) -> list[LineTime]:
        """Slowest first."""
        lines: dict[str, float] = {}
        for row in self.by_op:
            lines[row.line] = lines.get(row.line, 0) + row.seconds
        return sorted(map(LineTime._make, lines.items()), key=lambda row: -row.seconds)

    def parts(self) -> Sequence[str | Table]:
        total = self.seconds

        def cells(row: OpTime | LineTime) -> tuple[str, str]:
            return spell_seconds(row.seconds), spell_share(row.seconds, total)

        ops = [(*cells(row), row.op.name, spell_node(row.op), spell_line(row.line)) for row in self.by_op]
        lines = [(*cells(row), spell_line(row.line) or "no line") for row in self.by_line]
        inputs = ", with seeded random inputs" * self.were_inputs_drawn
        return [
            f"{spell_seconds(total)} on {' and '.join(self.devices)}, the median of {self.runs} runs{inputs}",
            "a fusion is timed whole, and its time is shared among its ops by their FLOPs and bytes",
            *(f"not counted: {what}" for what in self.not_counted),
            *top_rows("By op", ("time", "share", "op", "name", "line"), ops, MOST_ROWS),
            *top_rows("By line", ("time", "share", "line"), lines, MOST_ROWS),
        ]


def profile_of(compilation: Compilation, given: Sequence[Any], runs: int) -> Profile:
    """For each device program, run the whole program once to compile it and then `runs` times to time it."""
    if not isinstance(runs, int) or runs < 1:
        raise WorkbenchError(f"a profile needs a whole number of runs, at least 1, not {runs!r}")
    programs, owners = programs_of(compilation), Owners(compilation.first)
    inputs, were_drawn = inputs_for(compilation, given)
    ops: dict[int, OpRecord] = {}
    seconds: dict[int, float] = {}
    devices: dict[str, None] = {}
    omissions = ["ops on the host"] * any(program.start.site for program in programs)
    for program in programs:
        if program.error:
            omissions.append(f"{program.name}, which does not reach HLO: {program.why_unfinished}")
        elif (timed := _timed(program, owners, inputs, runs)) is None:
            omissions.append(f"{program.name}, which these inputs do not launch with the shapes that it was traced for")
        else:
            devices |= dict.fromkeys(timed[0].devices)
            for op, share in timed[1]:
                ops[op.id], seconds[op.id] = op, seconds.get(op.id, 0) + share
    if not devices:
        raise WorkbenchError(f"nothing was timed: not {', nor '.join(omissions)}; trace the program with these inputs")
    rows = [OpTime(op, seconds[op.id], "" if op is owners.entry else line_of(op)) for op in ops.values()]
    return Profile(sorted(rows, key=lambda row: -row.seconds), tuple(devices), runs, were_drawn, omissions)


def _timed(
    program: ProgramTrace, owners: Owners, inputs: Sequence[Any], runs: int
) -> tuple[Result, list[tuple[OpRecord, float]]] | None:
    """Return a result, and seconds with the op that each are for; None if the program is not launched."""
    if program.platform not in ("", "cpu"):
        program = replace(program)
        program.lower("cpu")
    name = f"profiled_{secrets.token_hex(8)}"  # No cache has an executable of this name.
    module = _runnable_here(program.lowered, inputs)
    module.update({"sym_name": name, profiling.PROFILED: UNIT})
    runner = replace(program.lowered, record=module.snapshot()).runner("cpu")
    try:
        result = runner.run(untouched(inputs))
        if (built := profiling.built.get(name)) is None:
            return None
        samples = [profiling.instruction_nanoseconds(lambda: runner.run(untouched(inputs)), name) for _ in range(runs)]
    finally:
        profiling.built.pop(name, None)
    times = {one: median(sample[one] for sample in samples) / 1e9 / built.devices for one in set().union(*samples)}
    optimized = Series([Text(built.hlo)], lambda _, op_name: built.marked.mentioned_in(op_name))[0].record
    works = work_of(optimized, built.hlo)
    if not times and any(work.bytes for work in flattened(works)):
        raise WorkbenchError(f"XLA's profiler recorded nothing of {program.name}; is another profiler running?")
    owner = _owner_finder(program, owners, built)
    return result, [(owner(work), share) for work, share in _shares(works, times)]


def _runnable_here(stage: Stage, inputs: Sequence[Any]) -> Module:
    """Return StableHLO that runs in this process, where the profiler is. HLO must first survive a run in a child."""
    if not is_hlo(stage.record):
        return stage.module
    module = to_stablehlo(stage.module)
    replace(stage, record=module.snapshot()).runner("cpu").run(untouched(inputs))
    module.attributes = module.attributes.without(ISOLATED)
    keep_only_shardys_shardings(module)
    return module


def _owner_finder(program: ProgramTrace, owners: Owners, built: profiling.Built) -> Callable[[Work], OpRecord]:
    marked = MarkedOwners(owners, program.lowered)
    traced = {op.id: op.id if op.id in marked.known or not op.origins else op.origins[0] for op in built.marked.ops}
    with_history = cache(lambda: CompiledProgram(program, "cpu", owners))

    def owner(work: Work) -> OpRecord:
        if found := marked.of(work.op, [traced.get(origin, origin) for origin in work.op.origins]):
            return found
        twin = with_history().instructions.get(work.name)
        is_same = twin is not None and twin.results[0].type == work.op.results[0].type
        return with_history().owner(work.name) if is_same else owners.entry

    return owner


def _shares(works: Sequence[Work], times: Mapping[str, float]) -> Iterator[tuple[Work, float]]:
    """Yield the time of each instruction. What was timed only as a whole is shared among those inside it."""
    for work in works:
        inside = [*work.inside, *work.other_branches]
        if any(one.name in times for one in flattened(inside, every_branch=True)):
            yield from _shares(inside, times)
        elif work.name in times:
            weights = {one: weight for one in flattened([work]) if (weight := _weight(one))} or {work: 1}
            whole = sum(weights.values())
            yield from ((one, times[work.name] * weight / whole) for one, weight in weights.items())


def _weight(work: Work) -> int:
    return work.flops + work.transcendentals + work.bytes
