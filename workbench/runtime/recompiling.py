"""Why a device program is compiled again: which shapes and values it is specialized for, and where they come from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from workbench.analysis.value_flow import flows
from workbench.dialects.tf_device import Launch, ParallelExecute, Replicate
from workbench.dialects.tf_executor import Graph, Island, is_control
from workbench.ir import Function, Module, OpRecord, Value
from workbench.ir.locations import spell_place
from workbench.ops.control_flow import ControlFlow
from workbench.ops.interfaces import Executes, Forwards
from workbench.runtime.inputs import describe_input
from workbench.runtime.programs import DeviceProgram, Specialization
from workbench.runtime.tiles import Tiling
from workbench.wording import listed

MOST_INPUTS_NAMED = 3
MOST_ELEMENTS_SHOWN = 8


@dataclass(frozen=True, repr=False)
class Trigger:
    """An argument of a device program, of which each new shape or value costs a compilation."""

    compile_op_id: int
    argument: int
    """Its index among the device program's arguments."""
    needs: Literal["shape", "value"]
    inputs: tuple[int, ...]
    """The indices of the entry function's inputs that it is, or that it is computed from."""
    source: str
    """The same in words."""
    op: OpRecord | None = None
    """The op of the device program that needs the value. Every op needs shapes, so for those it is None."""
    operand: str = ""
    """The operand of `op` that the value decides."""
    change: tuple[str, str] | None = None
    """In a run's result, what it was before and what it is now."""

    def __repr__(self) -> str:
        happens = f"changed from {self.change[0]} to {self.change[1]}" if self.change else "changes"
        text = f"the {self.needs} of {self.source} {happens}"
        if self.op is None:
            return text
        return f"{text}: {spell_place(self.op.name, self.op.location)} needs its {self.operand} at compile time"


def triggers(program: DeviceProgram, entry: Function) -> list[Trigger]:
    """Return what `program` is compiled again for, when its host module runs `entry`."""
    open_shapes = [index for index, type_ in enumerate(program.argument_types) if not type_.is_static]
    return _triggers(program, entry, open_shapes)


def changes(program: DeviceProgram, entry: Function, old: Specialization, new: Specialization) -> list[Trigger]:
    """Return the triggers in which two specializations of `program` differ."""
    pairs = enumerate(zip(old.argument_types, new.argument_types, strict=True))
    reshaped, found = [index for index, (before, now) in pairs if before != now], []
    for trigger in _triggers(program, entry, reshaped):
        index = trigger.argument
        if trigger.needs == "shape":
            found.append(replace(trigger, change=(str(old.argument_types[index]), str(new.argument_types[index]))))
        elif dict(old.frozen_constants).get(index) != dict(new.frozen_constants).get(index):
            before, now = (np.array2string(own.constants[index], threshold=MOST_ELEMENTS_SHOWN) for own in (old, new))
            found.append(replace(trigger, change=(before, now)))
    return found


def _triggers(program: DeviceProgram, entry: Function, open_shapes: Sequence[int]) -> list[Trigger]:
    from workbench.analysis.device_support import operand_name
    from workbench.passes.legalization.pipeline import value_users

    host = _HostDataflow(entry)

    def trigger(argument: int, needs: Literal["shape", "value"]) -> Trigger:
        inputs, source = host.source_of(program, argument)
        return Trigger(program.op.id, argument, needs, inputs, source)

    by_value = [
        replace(trigger(argument, "value"), op=op.snapshot(), operand=operand_name(op, index))
        for argument, (op, index) in value_users(program.module, program.metadata).items()
    ]
    return [*by_value, *(trigger(argument, "shape") for argument in open_shapes)]


class _HostDataflow:
    """Follows the values of a host module backward."""

    def __init__(self, entry: Function) -> None:
        self._entry, self._module = entry, Module.around(entry)
        self._passed_from: dict[Value, list[Value]] = {}
        for op in self._module.walk():
            if isinstance(op, Graph | Island | Launch | ParallelExecute):
                yielded = (value for region in op.regions for value in region.block.terminator.operands)
                pairs = list(zip(yielded, op.results, strict=False))
            elif isinstance(op, Replicate):
                pairs = [(value, own) for own in op.body.arguments for value in op.operands_of(own)]
                pairs += [
                    (value, own) for at, value in enumerate(op.body.terminator.operands) for own in op.results_of(at)
                ]
            else:
                pairs = list(flows(op))
            for source, target in pairs:
                self._passed_from.setdefault(target, []).append(source)

    def source_of(self, program: DeviceProgram, argument: int) -> tuple[tuple[int, ...], str]:
        """Return the inputs that an argument of `program` comes from, and a description of it."""
        reached = self._reached(list(self._operands_for(program, argument)), through_ops=True)
        inputs = tuple(value.index for value in self._entry.arguments if value in reached)
        named = listed([describe_input(self._entry, index) for index in inputs], MOST_INPUTS_NAMED)
        makers = (value.op for value in reached if value.op and value not in self._passed_from)
        if maker := next((op for op in makers if not (op.has(Forwards) or op.has(ControlFlow))), None):
            made = f"the result of {spell_place(maker.name, maker.location)}"
            return inputs, f"{made} (computed from {named})" if named else made
        return inputs, named or f"argument {argument} of the device program"

    def _operands_for(self, program: DeviceProgram, argument: int) -> Iterator[Value]:
        """Yield what each op that executes `program` passes as an argument."""
        tilings = [Tiling.of(item.sharding) if program.cores > 1 else None for item in program.metadata.args]
        for op in self._module.walk(*Executes.names()):
            keys = self._reached(op.operands[-1:], through_ops=False)
            for core in (key.index - 1 for key in keys if key.op is program.op):
                own = [index for index, tiling in enumerate(tilings) if tiling is None or tiling.is_on(core)]
                if argument in own[: len(op.operands) - 1]:
                    yield op.operands[own.index(argument)]

    def _reached(self, values: Sequence[Value], *, through_ops: bool) -> dict[Value, None]:
        """Return `values` and those that they are passed on from, or also computed from, nearest first."""
        found, pending = dict.fromkeys(values), list(values)
        for value in pending:
            sources = self._passed_from.get(value) or (value.op.operands if through_ops and value.op else ())
            new = [source for source in dict.fromkeys(sources) if source not in found and not is_control(source)]
            found.update(dict.fromkeys(new))
            pending += new
        return found
