"""What each instruction of an HLO module computes and moves, by XLA's own cost analysis."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.dialects import hlo
from workbench.ir import OpRecord
from workbench.protos import HloModuleProto
from workbench.xla import child

_CONTROL_FLOW = re.compile("while|call|conditional|async-start")
_FREE = re.compile("parameter|constant|tuple|get-tuple-element|bitcast|after-all|send|recv|.*-done|.*-update")
_OPERAND_BYTES = re.compile(r"bytes accessed([0-9]+)\{.*\}")


class Counts(NamedTuple):
    """XLA's figures for an instruction by itself."""

    flops: int = 0
    transcendentals: int = 0
    bytes: int = 0
    operand_bytes: Mapping[int, int] = {}
    is_known: bool = True


@dataclass(eq=False)
class Work:
    """One execution of an instruction. The figures leave out what is `inside` a fusion, a loop, a branch or a call."""

    op: OpRecord
    flops: int = 0
    transcendentals: int = 0
    bytes: int = 0
    is_known: bool = True
    """False if XLA has no figures for it, as for a custom call."""
    inside: Sequence[Work] = ()
    other_branches: Sequence[Work] = field(default=(), repr=False)
    """Of a conditional, whose costliest branch is `inside`."""

    @property
    def name(self) -> str:
        return hlo.instruction_name(self.op) or ""


def flattened(works: Sequence[Work], *, every_branch: bool = False) -> Iterator[Work]:
    """Yield each of `works`, and after it all that is inside it."""
    for work in works:
        yield work
        yield from flattened([*work.inside, *(work.other_branches if every_branch else ())], every_branch=every_branch)


def work_of(module: OpRecord, text: str) -> list[Work]:
    """Return the work of each instruction in the entry of `module`, which was read from the HLO `text`."""
    counts = child.call(_count_instructions, text)
    functions = {function.attributes["sym_name"]: function for function in module.children}

    def inside(holder: OpRecord) -> list[Work]:
        return [work(op) for op in holder.children if hlo.instruction_name(op)]

    def work(op: OpRecord) -> Work:
        if _CONTROL_FLOW.fullmatch(hlo.opcode(op)):
            bodies = [inside(functions[name]) for name in op.attributes.symbols]
            taken = len(bodies)
            if hlo.opcode(op) == "conditional":
                bodies.sort(key=lambda body: -sum(one.flops for one in flattened(body)))
                taken = 1
            counted, others = ([one for body in some for one in body] for some in (bodies[:taken], bodies[taken:]))
            return Work(op, inside=counted, other_branches=others)
        own = counts.get(hlo.instruction_name(op) or "", Counts())
        if op.regions and (fused := inside(op)):
            _share_traffic(op, own, fused)
            return Work(op, inside=fused)
        return Work(op, own.flops, own.transcendentals, own.bytes, own.is_known)

    return inside(functions["main"])


def _share_traffic(fusion: OpRecord, counts: Counts, fused: Sequence[Work]) -> None:
    """Only a fusion's operands and result touch memory. An operand counts for its first user, the rest for the last."""
    for work in flattened(fused):
        work.bytes = 0
    first_users = {value.id: work for work in reversed(fused) for value in work.op.operands}
    for position, argument in enumerate(fusion.body.arguments):
        first_users.get(argument.id, fused[-1]).bytes += counts.operand_bytes.get(position, 0)
    fused[-1].bytes += max(0, counts.bytes - sum(counts.operand_bytes.values()))


# In the child


def _count_instructions(text: str) -> dict[str, Counts]:
    from workbench.xla import jaxlib

    module = HloModuleProto.FromString(jaxlib.hlo_from_text(text))
    computations = {computation.id: computation for computation in module.computations}
    for computation in module.computations:
        for instruction in computation.instructions:
            instruction.ClearField("metadata")
            instruction.ClearField("control_predecessor_ids")
    counts = {}
    for computation in module.computations:
        shapes = {instruction.id: instruction.shape for instruction in computation.instructions}
        for instruction in computation.instructions:
            if not (_FREE.fullmatch(instruction.opcode) or _CONTROL_FLOW.fullmatch(instruction.opcode)):
                alone = _alone(instruction, shapes, computation.id, computations)
                counts[instruction.name] = _counts(jaxlib.cost_analysis(alone.SerializeToString()))
    return counts


def _alone(instruction: Any, shapes: Mapping[int, Any], home: int, computations: Mapping[int, Any]) -> Any:
    """Return a module whose entry, with the id `home`, applies `instruction` to its parameters."""
    module = HloModuleProto(name="alone", entry_computation_name="alone", entry_computation_id=home)
    module.computations.extend(computations[callee] for callee in _callees(instruction, computations))
    entry = module.computations.add(name="alone", id=home, root_id=instruction.id)
    for number, operand in enumerate(dict.fromkeys(instruction.operand_ids)):
        shape, name = shapes[operand], f"operand-{number}"
        entry.instructions.add(name=name, opcode="parameter", id=operand, shape=shape, parameter_number=number)
        entry.program_shape.parameters.append(shape)
        entry.program_shape.parameter_names.append(name)
    entry.instructions.append(instruction)
    entry.program_shape.result.CopyFrom(instruction.shape)
    module.host_program_shape.CopyFrom(entry.program_shape)
    return module


def _callees(instruction: Any, computations: Mapping[int, Any]) -> dict[int, None]:
    """Return the ids of the computations that `instruction` reaches, each after those that it calls."""
    found: dict[int, None] = {}
    for callee in instruction.called_computation_ids:
        for inner in computations[callee].instructions:
            found |= _callees(inner, computations)
        found[callee] = None
    return found


def _counts(figures: Mapping[str, float]) -> Counts:
    """XLA gives -1 for what it does not know."""
    operand_bytes: dict[int, int] = {}
    for key, count in figures.items():
        if operand := _OPERAND_BYTES.fullmatch(key):
            operand_bytes[int(operand[1])] = operand_bytes.get(int(operand[1]), 0) + max(0, int(count))
    flops, transcendentals, moved = (int(figures.get(key, 0)) for key in ("flops", "transcendentals", "bytes accessed"))
    return Counts(max(0, flops), max(0, transcendentals), max(0, moved), operand_bytes, flops >= 0)
