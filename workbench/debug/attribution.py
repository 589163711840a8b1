"""Which op of the first stage does a later op, or an instruction of the compiled program, work for?"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from workbench.dialects.hlo import COPY, FUSION, PARAMETER, TUPLE, instruction_name
from workbench.ir import OpRecord, ValueRecord, WorkbenchError, source_position
from workbench.stages import Compilation, HloStage, Stage
from workbench.stages.index import Index
from workbench.stages.lineage import births
from workbench.stages.programs import ProgramTrace
from workbench.xla.hlo.reading import Series, Text
from workbench.xla.hlo.work import work_of

_PRODUCT = re.compile(r"\w+\.(?:dot|dot_general|convolution|einsum)")
_MOST_FOLDED_OPS = 4


class Owners:
    """For ops of later stages, the one op of the first stage that each was made from."""

    def __init__(self, first: Stage) -> None:
        self._owners = {op.id: op for op in first.record.walk()}
        self._seen: set[Stage] = {first}
        self.entry = self._owners[first.module.entry(first.source.entry).id]
        """The entry function. It owns the arguments, and what XLA adds for no op."""

    def up_to(self, stage: Stage) -> Mapping[int, OpRecord]:
        """Return the owners by the ids of ops, including those of `stage` that have one."""
        for earlier in stage.path:
            if earlier not in self._seen and not earlier.is_idle:
                is_from_metadata = isinstance(earlier, HloStage) and not earlier.before
                for op_id, parents in births(earlier).parents.items():
                    known = (self._owners[parent] for parent in parents if parent in self._owners)
                    if owner := self.innermost(parents) if is_from_metadata else next(known, None):
                        self._owners.setdefault(op_id, owner)
            self._seen.add(earlier)
        return self._owners

    def innermost(self, op_ids: Iterable[int]) -> OpRecord | None:
        """Of some calls and then an op inside them, return the owner of the last that has a source line."""
        known = [self._owners[op_id] for op_id in op_ids if op_id in self._owners]
        return next((op for op in reversed(known) if source_position(op.location)), known[-1] if known else None)


class MarkedOwners:
    """Finds an instruction's owner from the ops that its metadata names, which are those of the stage `lowered`."""

    def __init__(self, owners: Owners, lowered: Stage) -> None:
        self._owners, self._index = owners, Index(lowered.record)
        self.known = owners.up_to(lowered)

    def of(self, instruction: OpRecord, op_ids: Sequence[int]) -> OpRecord | None:
        if op_ids and _PRODUCT.fullmatch(instruction.name):
            op_ids = [*op_ids[:-1], self._product_behind(op_ids[-1])]
        return self._owners.innermost(op_ids)

    def _product_behind(self, op_id: int) -> int:
        """When XLA folds a transpose or a factor into the product before it, the product takes that op's metadata."""
        ops = [self._index.ops[op_id]] if op_id in self._index.ops else []
        for _ in range(_MOST_FOLDED_OPS):
            if product := next((op for op in ops if _PRODUCT.fullmatch(op.name)), None):
                return product.id
            ops = [self._index.definitions[value.id] for op in ops if not op.regions for value in op.operands]
        return op_id


class CompiledProgram:
    """A device program as XLA compiles it for `target`. The trace gains no stages."""

    def __init__(self, program: ProgramTrace, target: str, owners: Owners) -> None:
        self._program, self._owners = replace(program, target_stages=[]), owners
        self.name = program.name
        self.compiled = self._program.compile_for(target)
        if not self.compiled.fits:
            raise WorkbenchError(f"{program.name} cannot be costed, since XLA gave up on {self.compiled!r}")
        module = Series([Text(self.compiled.hlo)])[0].record
        self.work = work_of(module, self.compiled.hlo)
        self.instructions = {name: op for op in module.walk() if (name := instruction_name(op))}
        self._neighbours = _Neighbours(module)
        lowered = self._program.xla_stages[0].previous
        assert lowered is not None
        self._marked = MarkedOwners(owners, lowered)

    def owner(self, name: str) -> OpRecord:
        """Return the op that an instruction works for. A fusion's is that of the instruction that gives its result.

        What XLA adds for no op works for its user, as a transpose before a product does. But a copy is its operand's.
        """
        if (op := self.instructions.get(name)) is None:
            return self._owners.entry
        op = self._neighbours.maker(op.results[0]) or op
        earlier, later = self._neighbours.before(op), self._neighbours.after(op)
        if op.name == PARAMETER:
            candidates = chain(earlier)
        else:
            candidates = chain([op], *((earlier, later) if op.name in (COPY, TUPLE) else (later, earlier)))
        return next(filter(None, map(self._own, candidates)), self._owners.entry)

    def _own(self, op: OpRecord) -> OpRecord | None:
        if op.name == PARAMETER or (name := instruction_name(op)) is None:
            return None
        return self._marked.of(op, self.compiled.op_ids.get(name, ())) or self._inferred.get(name)

    @cached_property
    def _inferred(self) -> dict[str, OpRecord]:
        """XLA's rewrites lose the metadata of some instructions, dots among them. Their history still has it."""
        optimized = self._program.xla_stages[-1]
        owners = self._owners.up_to(optimized)
        named = ((instruction_name(op), owners.get(op.id)) for op in optimized.record.walk())
        return {name: owner for name, owner in named if name and owner}


class _Neighbours:
    """Follows values from instruction to instruction, as if there were no fusions."""

    def __init__(self, module: OpRecord) -> None:
        self._aliases: dict[int, ValueRecord] = {}
        for fusion in module.walk(FUSION):
            if fusion.regions:
                self._aliases |= {
                    one.id: given for one, given in zip(fusion.body.arguments, fusion.operands, strict=True)
                }
                self._aliases[fusion.results[0].id] = fusion.body.ops[-1].operands[0]
        ops = [op for op in module.walk() if op.results and not op.regions]
        self._users = {self._unfused(value): op for op in reversed(ops) for value in op.operands}
        self._makers = {op.results[0].id: op for op in ops}
        callers = {callee: op for op in ops for callee in op.attributes.symbols}
        for function in module.children:
            if caller := callers.get(function.attributes["sym_name"]):
                self._makers |= {argument.id: caller for argument in function.body.arguments}

    def maker(self, value: ValueRecord) -> OpRecord | None:
        """The state of a loop, and the argument of a call, are made by that loop or call."""
        return self._makers.get(self._unfused(value))

    def before(self, op: OpRecord) -> Iterator[OpRecord]:
        """Yield the maker of the first operand, then that of its first operand, and so on."""
        while op.operands and (maker := self.maker(op.operands[0])):
            yield (op := maker)

    def after(self, op: OpRecord) -> Iterator[OpRecord]:
        """Yield the first user, then its first user, and so on."""
        while user := self._users.get(op.results[0].id):
            yield (op := user)

    def _unfused(self, value: ValueRecord) -> int:
        while value.id in self._aliases:
            value = self._aliases[value.id]
        return value.id


def programs_of(compilation: Compilation) -> Sequence[ProgramTrace]:
    """Return the device programs; of XLA's own dump, its first stage as one. Raise why if none reaches HLO."""
    if isinstance(compilation.first, HloStage):
        sample = compilation.first.source.sample
        compilation = Compilation.of(compilation.first.module, []).with_inputs(sample.inputs if sample else None)
    if not (programs := compilation.programs):
        raise compilation.error or WorkbenchError("there is no device program: every op stays on the host")
    if all(program.error for program in programs):
        _ = programs[0].hlo
    return programs


def line_of(op: OpRecord) -> str:
    """Return the `file:line` of the op's source, or an empty string."""
    position = source_position(op.location)
    return f"{position.file}:{position.line}" if position else ""
