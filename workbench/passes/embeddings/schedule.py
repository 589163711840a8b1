"""Laying out the phases of a loop's steps in a new order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.dialects.tf.replication import CLUSTER_NAME, METADATA, REPLICATED_INPUT, REPLICATED_OUTPUT
from workbench.ir import Block, Builder, Function, Module, Op, Symbol, Value
from workbench.passes.embeddings.step_parts import STATUS, STATUS_OF, Part, Phase, Step

Task = tuple[Phase, int]
"""A phase, and the number of the step that it belongs to."""


def call(builder: Builder, function: Function, operands: Sequence[Value]) -> Sequence[Value]:
    attributes = {"config": "", "config_proto": "", "executor_type": "", "f": Symbol(function.symbol)}
    return builder.op("tf.StatefulPartitionedCall", operands, function.signature.results, attributes).results


@dataclass(frozen=True)
class Schedule:
    """Knows what stands for each value of the original body in each step so far."""

    step: Step
    parts: Mapping[Phase, Part]
    values: dict[tuple[int, Value], Value]

    def find(self, number: int, value: Value) -> Value | None:
        """What `value` is in the step `number`; None if that is not computed yet."""
        while (number, value) not in self.values and value.op is None:
            number, value = number - 1, self.step.function.returned[value.index]
        return self.values.get((number, value))

    def get(self, number: int, value: Value) -> Value:
        if (found := self.find(number, value)) is None:
            raise self.step.loop.error(
                f"cannot be pipelined: a step needs loop variable {value.index} before the step ahead has computed it"
            )
        return found

    def outputs(self, tasks: Sequence[Task]) -> list[tuple[int, Value]]:
        return [(number, value) for phase, number in tasks for value in self.parts[phase].outputs]

    def record(self, tasks: Sequence[Task], results: Sequence[Value]) -> None:
        self.values.update(zip(self.outputs(tasks), results, strict=True))

    def copy_ops(self, builder: Builder, task: Task) -> None:
        phase, number = task
        part = self.parts[phase]
        mapping = {value: self.get(number, value) for value in part.inputs}
        for op in part.ops:
            builder.insert(op.clone(mapping))
        self.record([task], [mapping[value] for value in part.outputs])

    def outline(self, name: str, tasks: Sequence[Task], cluster: str) -> tuple[Function, list[Value]]:
        """A new function that does `tasks` as one cluster, and the values to call it with. `record` what it returns."""
        block = Block()
        builder = Builder.at_end(block, self.step.loop)
        for task in tasks:
            self.copy_ops(builder, task)
        builder.op("func.return", [self.values[key] for key in self.outputs(tasks)])
        self.unite(block, cluster)
        captured = block.captured_values()
        for value in captured:
            value.replace_uses(block.add_argument(value.type, value.location), inside=block)
        function = Function.from_body(name, block, origin=self.step.function)
        return Module.around(self.step.function).add(function), captured

    def unite(self, block: Block, cluster: str) -> None:
        """Make one cluster, named `cluster`, of the phases that were copied into `block`."""
        if not any(CLUSTER_NAME in op for op in block.ops):
            return
        old = self.step.header[0][CLUSTER_NAME]
        block.extend([op.clone() for op in self.step.header], before=block.first)
        seen: dict[object, Op] = {}
        for op in block.ops:
            if op.name in (METADATA, STATUS):
                key: object = op.name
            elif op.name != REPLICATED_INPUT:
                continue
            elif (output := op.operands[0].producer(REPLICATED_OUTPUT)) and (
                output.block is block and output.results == op.operands
            ):
                op.replace_with(output.operands, "the value stays in its cluster")
                continue
            else:
                key = (op.operands, op.attributes, op.result_types)
            if seen.setdefault(key, op) is not op:
                op.replace_with(seen[key], "the cluster has one already")
        for op in block.walk():
            op.update({name: cluster for name in (CLUSTER_NAME, STATUS_OF) if op.get(name) == old})
