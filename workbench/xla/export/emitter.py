"""Writing HLO computations, and the table of rules that says what to write for each op."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from workbench.ir import (
    Block,
    Dense,
    Function,
    Location,
    Op,
    TensorType,
    TupleType,
    Type,
    Value,
    node_name,
    source_position,
    to_bytes,
)
from workbench.protos import HloComputationProto, HloInstructionProto, HloModuleProto, OpSharding
from workbench.xla.export.shardings import frontend_attributes, sharding_of
from workbench.xla.hlo.shapes import shape_proto
from workbench.xla.marks import op_type


class Instruction(NamedTuple):
    proto: HloInstructionProto
    type: Type


Fields = dict[str, Any]
"""Values for the fields of an `HloInstructionProto`."""

Rule = Callable[["Emitter", Op], Sequence[Instruction]]
"""Writes an op's instructions, and returns the one for each of its results."""

RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Enter a rule for the ops `names`, which are StableHLO's unless they name a dialect."""

    def enter(function: Rule) -> Rule:
        RULES.update({name if "." in name else f"stablehlo.{name}": function for name in names})
        return function

    return enter


def instruction(name: str, opcode: str = "") -> Callable[[Callable[[Op], Fields]], Callable[[Op], Fields]]:
    """Enter a rule for an op that is one instruction, from a function that gives that instruction's fields."""

    def enter(fields: Callable[[Op], Fields]) -> Callable[[Op], Fields]:
        rule(name)(lambda emit, op: emit.results(opcode or name.replace("_", "-"), emit.operands, **fields(op)))
        return fields

    return enter


def packed(types: Sequence[Type]) -> Type:
    """An instruction has one value, which is a tuple unless the op has exactly one result."""
    return types[0] if len(types) == 1 else TupleType(types)


def identifier(name: str) -> str:
    return re.sub(r"^(?![A-Za-z_])|[^\w.-]", "_", name, flags=re.ASCII)


@dataclass
class ModuleWriter:
    """What the computations of one module share."""

    source_ids: Mapping[int, int]
    """For each op that is being exported, the op of the user's module that it stands for."""
    proto: HloModuleProto = field(default_factory=HloModuleProto)
    op_ids: dict[str, int] = field(default_factory=dict)
    functions: dict[Function, int] = field(default_factory=dict)
    """The id of each function's computation."""
    big_constants: dict[str, Dense] = field(default_factory=dict)
    """By name, the values of the constants that were written without their literals."""
    next_id: Callable[[], int] = field(default_factory=lambda: itertools.count(1).__next__)
    computations_begun: Iterator[int] = field(default_factory=lambda: itertools.count(1))


class Emitter:
    """Writes one computation. Each instruction is linked to `op`, the op whose rule is running."""

    def __init__(self, module: ModuleWriter, name: str, op: Op) -> None:
        self.module = module
        self.op = op
        self.values: dict[Value, Instruction] = {}
        self._name = identifier(name)
        self._proto = HloComputationProto()
        self._source: Op | None = None
        # XLA makes an array for each computation that is as long as the low half of its instructions' ids.
        self._instruction_ids = itertools.count(next(module.computations_begun) << 32)

    def __call__(self, opcode: str, type_: Type, operands: Iterable[Instruction] = (), **fields: Any) -> Instruction:
        """Write one instruction."""
        number, source = self.module.next_id(), self._source or self.op
        name = f"{fields.pop('name', opcode)}.{number}"
        proto = self._proto.instructions.add(
            name=name,
            opcode=opcode,
            id=next(self._instruction_ids),
            shape=shape_proto(type_),
            operand_ids=[operand.proto.id for operand in operands],
            metadata=_metadata(source.name, source.location),
            **fields,
        )
        self.module.op_ids[name] = self.module.source_ids[source.id]
        return Instruction(proto, type_)

    # The current op

    @property
    def operands(self) -> list[Instruction]:
        return [self[operand] for operand in self.op.operands]

    def __getitem__(self, value: Value) -> Instruction:
        if value not in self.values:
            # Only control flow can pass values into its regions, but any region can repeat a constant.
            if not (constant := value.producer("stablehlo.constant")):
                raise self.op.error("uses a value from outside its region, which HLO allows only in control flow")
            self.export([constant])
        return self.values[value]

    def annotated(self, made: Instruction, sharding: OpSharding | None = None) -> Instruction:
        """`made`, with the op's frontend attributes and its sharding or the one given."""
        if sharding := sharding or sharding_of(self.op):
            made.proto.sharding.CopyFrom(sharding)
        if attributes := frontend_attributes(self.op.attributes):
            made.proto.frontend_attributes.map.update(attributes)
        return made

    def results(self, opcode: str, operands: Iterable[Instruction], **fields: Any) -> list[Instruction]:
        """Write the instruction that computes all of the op's results."""
        types = self.op.result_types
        made = self.annotated(self(opcode, packed(types), operands, **fields))
        return [made] if len(types) == 1 else self.members(made)

    # Common instructions

    def parameter(self, type_: Type) -> Instruction:
        signature = self._proto.program_shape
        number = len(signature.parameters)
        made = self("parameter", type_, name=f"Arg_{number}", parameter_number=number)
        signature.parameters.append(made.proto.shape)
        signature.parameter_names.append(made.proto.name)
        return made

    def tuple(self, members: Sequence[Instruction]) -> Instruction:
        return self("tuple", TupleType(member.type for member in members), members)

    def pack(self, members: Sequence[Instruction]) -> Instruction:
        return members[0] if len(members) == 1 else self.tuple(members)

    def members(self, whole: Instruction, count: int | None = None) -> list[Instruction]:
        """The members of a tuple, or the first `count`, each with its part of the tuple's sharding."""
        assert isinstance(whole.type, TupleType)
        types, shardings = whole.type.members, whole.proto.sharding.tuple_shardings
        found = [self("get-tuple-element", type_, [whole], tuple_index=n) for n, type_ in enumerate(types[:count])]
        for index, member in enumerate(found):
            member.proto.shape.CopyFrom(whole.proto.shape.tuple_shapes[index])
            if len(shardings) == len(types):
                member.proto.sharding.CopyFrom(shardings[index])
        return found

    def convert(self, value: Instruction, element: Type) -> Instruction:
        assert isinstance(value.type, TensorType)
        type_ = TensorType(value.type.shape, element, value.type.encoding)
        return value if type_ is value.type else self("convert", type_, [value])

    # Blocks

    def export(self, ops: Iterable[Op]) -> None:
        outer = self.op
        for op in ops:
            self.op = op
            self.values.update(zip(op.results, RULES[op.name](self, op), strict=True))
        self.op = outer

    def inline(self, block: Block, arguments: Sequence[Instruction]) -> list[Instruction]:
        """Write the ops of `block` here, and return what it returns."""
        self.values.update(zip(block.arguments, arguments, strict=True))
        self.export(block.ops_without_terminator)
        outer, self.op = self.op, block.terminator
        returned, self.op = self.operands, outer
        return returned

    def expand(self, function: Function, operands: Sequence[Instruction]) -> list[Instruction]:
        """Write `function`, which is in no module of the user's, in place of the op."""
        outer = self._source
        self._source = outer or self.op
        results = self.inline(function.body, operands)
        self._source = outer
        return results

    def nested(self, name: str) -> Emitter:
        inner = Emitter(self.module, name, self.op)
        inner._source = self._source
        return inner

    def computation(self, block: Block, name: str) -> int:
        """Write a computation that takes the arguments of `block`, and return its id."""
        inner = self.nested(name)
        return inner.finish(inner.pack(inner.inline(block, [inner.parameter(item.type) for item in block.arguments])))

    def finish(self, root: Instruction) -> int:
        """Add the computation to the module, after all that it calls, and return its id."""
        proto, number = self._proto, self.module.next_id()
        proto.id, proto.name, proto.root_id = number, f"{self._name}.{number}", root.proto.id
        proto.program_shape.result.CopyFrom(root.proto.shape)
        self.module.proto.computations.append(proto)
        return number


@lru_cache(maxsize=256)
def _metadata(op_name: str, location: Location) -> Fields:
    fields: Fields = {"op_type": op_type(op_name, location), "op_name": node_name(location) or op_name}
    if position := source_position(location):
        fields["source_file"] = position.file
    # A string field of a proto holds valid UTF-8 only.
    fields = {name: to_bytes(text).decode(errors="replace") for name, text in fields.items()}
    return fields | {"source_line": position.line, "source_column": position.column} if position else fields
