"""Finding one's way around a snapshot, whose records point only downward."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from workbench.ir import OpRecord, ValueRecord, collector_paused


class Index:
    def __init__(self, root: OpRecord) -> None:
        self.ops: dict[int, OpRecord] = {root.id: root}
        self.parents: dict[int, OpRecord] = {}
        self._holders = [root]
        ops, parents = self.ops, self.parents
        with collector_paused():
            for holder in self._holders:
                for region in holder.regions:
                    for block in region:
                        for op in block.ops:
                            ops[op.id], parents[op.id] = op, holder
                            if op.regions:
                                self._holders.append(op)

    def ancestors(self, op: OpRecord) -> Iterator[OpRecord]:
        """The ops around `op`, innermost first."""
        while op.id in self.parents:
            op = self.parents[op.id]
            yield op

    @cached_property
    def definitions(self) -> dict[int, OpRecord]:
        """For a value's id, the op whose result it is, or whose block takes it as an argument."""
        definitions = {value.id: op for op in self.ops.values() for value in op.results}
        definitions.update((value, op) for value, (op, _) in self.arguments.items())
        return definitions

    @cached_property
    def arguments(self) -> dict[int, tuple[OpRecord, int]]:
        """For the id of a block's argument, the op that has the block, and the argument's position."""
        blocks = ((op, block) for op in self._holders for region in op.regions for block in region if block.arguments)
        return {value.id: (op, position) for op, block in blocks for position, value in enumerate(block.arguments)}

    @cached_property
    def users(self) -> dict[int, list[OpRecord]]:
        """For a value's id, the ops that use it."""
        users: dict[int, list[OpRecord]] = defaultdict(list)
        with collector_paused():
            for op in self.ops.values():
                for value in op.operands:
                    users[value.id].append(op)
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
