"""A module's instructions as a graph, in which a value can be followed into and out of fusions."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from workbench.ir import UNKNOWN, FileLocation, Location, OpRecord, Symbol, ValueRecord, WorkbenchError
from workbench.xla.hlo.metadata import Metadata, MetadataTable
from workbench.xla.hlo.syntax import Computation, Instruction, ModuleText

_DEEPEST_FUSION = 30


@dataclass(eq=False, slots=True)
class Node:
    instruction: Instruction
    metadata: Metadata
    line: int
    operands: list[Node]
    body: Body | None = None
    """A fusion's own instructions."""
    alias: Node | None = None
    """For a fusion, or a parameter inside one: the instruction that really computes its value."""
    digest: int = 0
    """Equal for instructions that compute the same from the same, however they are named and fused."""

    # What it is in the IR, once that is built.
    value: ValueRecord | None = None
    record: OpRecord | None = None
    source: Location = UNKNOWN

    @property
    def producer(self) -> Node:
        return self.alias or self


@dataclass(eq=False)
class Body:
    computation: Computation
    nodes: list[Node] = field(default_factory=list)
    parameters: list[Node] = field(default_factory=list)
    """In the order of their numbers."""
    root: Node = field(init=False)


class Dataflow:
    """Building it checks that each operand and computation is defined before it is used."""

    def __init__(self, module: ModuleText) -> None:
        self.module = module
        self.nodes: list[Node] = []
        """All but the parameters of fusions. An operand comes before its users, and a fusion after its body."""
        self._metadata = MetadataTable(module)
        self._fused = self._fused_computations()
        self.functions = {
            name: self._body(computation, None, 0)
            for name, computation in module.computations.items()
            if name not in self._fused
        }

    def _fused_computations(self) -> set[str]:
        callers: Counter[str] = Counter([self.module.entry])
        defined, fused = set(), set()
        for computation in self.module.computations.values():
            for instruction, line in zip(computation.instructions, computation.lines, strict=True):
                for callee in instruction.attributes.symbols:
                    if callee not in defined:
                        raise self._error(f"no computation {callee} is defined before {instruction.name}", line)
                    callers[callee] += 1
                fused.add(_fused_callee(instruction))
            defined.add(computation.name)
        return {name for name in fused if callers[name] == 1}

    def _body(self, computation: Computation, arguments: list[Node] | None, depth: int) -> Body:
        if depth > _DEEPEST_FUSION:
            raise self._error(f"fusions nest more than {_DEEPEST_FUSION} deep", computation.line)
        body, by_name = Body(computation), dict[str, Node]()
        for instruction, line in zip(computation.instructions, computation.lines, strict=True):
            if instruction.name in by_name:
                raise self._error(f"the instruction {instruction.name} is defined twice", line)
            try:
                operands = [by_name[name] for name in instruction.operands]
            except KeyError as name:
                raise self._error(f"no instruction {name} is defined before {instruction.name}", line) from None
            node = by_name[instruction.name] = Node(instruction, self._metadata[instruction.metadata], line, operands)
            body.nodes.append(node)
            if instruction.opcode == "parameter":
                body.parameters.append(node)
                if arguments is not None:
                    number = instruction.attributes["number"]
                    node.alias = arguments[number].producer if number < len(arguments) else None
                    continue
            if (callee := _fused_callee(instruction)) in self._fused:
                node.body = self._body(self.module.computations[callee], operands, depth + 1)
                node.alias = node.body.root.producer
            self.nodes.append(node)
            node.digest = _digest(node)
        body.root = next((node for node in body.nodes if node.instruction.is_root), body.nodes[-1])
        body.parameters.sort(key=lambda node: node.instruction.attributes["number"])
        count = len(body.parameters if arguments is None else arguments)
        if [node.instruction.attributes["number"] for node in body.parameters] != list(range(count)):
            message = f"the computation {computation.name} needs {count} parameters, numbered from 0"
            raise self._error(message, computation.line)
        return body

    def _error(self, message: str, line: int) -> WorkbenchError:
        return WorkbenchError(message, FileLocation(self.module.file, line, 1))


def _fused_callee(instruction: Instruction) -> str:
    callee = instruction.attributes.get("calls") if instruction.opcode == "fusion" else None
    return callee.name if isinstance(callee, Symbol) else ""


def _digest(node: Node) -> int:
    instruction = node.instruction
    if node.alias:
        return hash((instruction.opcode, node.alias.digest))
    # Fusing an instruction may rename the computation that it applies.
    attributes = None if instruction.attributes.symbols else instruction.attributes
    operands = tuple(operand.producer.digest for operand in node.operands)
    return hash((instruction.opcode, instruction.type, attributes, node.metadata.innermost_name, operands))
