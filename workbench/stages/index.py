"""Finding one's way around a snapshot, whose records point only downward."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from workbench.ir import OpRecord, ValueRecord, collector_paused


class Index:
    def __init__(self, root: OpRecord) -> None:
        self.ops: dict[int, OpRecord] = {root.id: root}
        self.parents: dict[int, OpRecord] = {}
        holders = [root]
        with collector_paused():
            for holder in holders:
                for op in holder.children:
                    self.ops[op.id] = op
                    self.parents[op.id] = holder
                    if op.regions:
                        holders.append(op)

    def ancestors(self, op: OpRecord) -> Iterator[OpRecord]:
        """The ops around `op`, innermost first."""
        while op.id in self.parents:
            op = self.parents[op.id]
            yield op

    @cached_property
    def definitions(self) -> dict[int, OpRecord]:
        """For a value's id, the op whose result it is, or whose block takes it as an argument."""
        return {value.id: op for op in self.ops.values() for value in defined_by(op)}

    @cached_property
    def users(self) -> dict[int, list[OpRecord]]:
        """For a value's id, the ops that use it."""
        users: dict[int, list[OpRecord]] = {}
        with collector_paused():
            for op in self.ops.values():
                for value in op.operands:
                    users.setdefault(value.id, []).append(op)
        return users

    @cached_property
    def device_functions(self) -> set[str]:
        """The names of the functions that outlined clusters run, directly or not."""
        functions = {op.attributes["sym_name"]: op for op in self.ops.values() if op.name == "func.func"}
        outlined = (op for op in self.ops.values() if op.name == "tf_device.cluster_func")
        names = [name for op in outlined for name in op.attributes.symbols]
        found: set[str] = set()
        for name in names:
            if name in functions and name not in found:
                found.add(name)
                names += [callee for op in functions[name].walk() for callee in op.attributes.symbols]
        return found


def defined_by(op: OpRecord) -> tuple[ValueRecord, ...]:
    """The results of `op` and the arguments of its blocks."""
    if not op.regions:
        return op.results
    return (*op.results, *(argument for region in op.regions for block in region for argument in block.arguments))
