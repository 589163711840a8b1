"""Finding the annotation that decides how an argument or a result of a cluster's function is sharded."""

from collections.abc import Iterator
from typing import NamedTuple

from workbench.analysis.devices import replicated_core
from workbench.dialects.tf.facts import traits_of
from workbench.dialects.tf.variables import READ
from workbench.ir import Op, Value
from workbench.ops.control_flow import Call, Caller, DeviceCall, Loop
from workbench.passes.partitioning.shardings import annotation, are_equivalent, on_core, read_sharding


class Found(NamedTuple):
    sharding: str
    source: Op


class ShardingSearch:
    """Looks through ops that keep a value's layout, through calls, and into loops."""

    def __init__(self, cluster: Op, cores: int) -> None:
        self._cluster = cluster
        self._cores = cores
        # What one search covered in vain, no other needs to enter.
        self._barren_users: set[Value] = set()
        self._barren_sources: set[Value] = set()

    def from_users(self, argument: Value) -> Found | None:
        """The nearest annotation among the ops that `argument` flows to."""
        reached, seen = [argument], {argument}
        for value in reached:
            for user, index in reversed(value.uses):
                if found := self._annotation(user, is_trusted=user.name == "tf.XlaSharding"):
                    return found
                for successor in _successors(value, user, index):
                    if successor not in seen and successor not in self._barren_users:
                        seen.add(successor)
                        reached.append(successor)
        self._barren_users |= seen
        return None

    def from_sources(self, returned: Value) -> Found | None:
        """An annotation among the ops that `returned` comes from."""
        pending, seen = [returned], set()
        while pending:
            value = pending.pop()
            if value.op and value not in seen and value not in self._barren_sources:
                seen.add(value)
                if found := self._annotation(value.op, is_trusted=True):
                    return found
                pending += _sources(value.op, value.index)
        self._barren_sources |= seen
        return None

    def _annotation(self, op: Op, *, is_trusted: bool) -> Found | None:
        """An op's own sharding describes its result, so it says nothing about operands unless `is_trusted`."""
        if is_trusted and (sharding := annotation(op)) is not None:
            if op.name == "tf.XlaSharding" and "_XlaSharding" in op:
                self._require_agreement(op, op.require("_XlaSharding", str), sharding)
            return Found(sharding, op)
        device = op.get("device")
        if not isinstance(device, str) or (core := replicated_core(device)) is None:
            return None
        if core >= self._cores:
            raise op.error(f"is placed on logical core {core}, but each replica has only {self._cores}")
        return Found(on_core(core), op)

    def _require_agreement(self, op: Op, old: str, new: str) -> None:
        if not are_equivalent(old, new):
            first, second = (read_sharding(value) or repr(value) for value in (old, new))
            error = self._cluster.error(f"has a value with two shardings that differ: {first} and {second}")
            raise error.note("as '_XlaSharding' and '_XlaShardingV2' here", op)


def _successors(value: Value, user: Op, index: int) -> Iterator[Value]:
    if user.regions and user.has(Loop):
        condition, body = user.blocks
        yield condition.arguments[index]
        if Loop.cast(user).forwarded[index] is condition.arguments[index]:
            yield body.arguments[index]
    elif user.has(Call) or user.has(DeviceCall):
        for function in Caller.cast(user).functions:
            yield from function.arguments[index : index + 1]
    elif (
        user.name == READ
        or _keeps_layout(user, value, if_unranked=False)
        or (user.name == "tf.XlaAllReduce" and index == 0)
    ):
        yield user.result


def _sources(op: Op, index: int) -> list[Value]:
    if op.regions and op.has(Loop):
        tested = Loop.cast(op).forwarded[index]
        return [op.regions[1].block.terminator.operands[tested.index] if tested.owner is op.body else tested]
    if op.has(Call) or op.has(DeviceCall):
        return [value for function in Caller.cast(op).functions for value in function.returned[index : index + 1]]
    return [operand for operand in op.operands if _keeps_layout(op, operand, if_unranked=True)]


def _keeps_layout(op: Op, operand: Value, *, if_unranked: bool) -> bool:
    """Whether `op` is elementwise, and does not broadcast `operand`."""
    traits = traits_of(op.name)
    if len(op.results) != 1:
        return False
    if len(op.operands) == 1:
        return op.name == "tf.Identity" or "same_types" in traits or "same_shapes" in traits
    if len(op.operands) != 2 or "broadcasts" not in traits:
        return False
    before, after = operand.type.shape, op.result.type.shape
    if before is None or after is None:
        return if_unranked
    return [size for size in before if size is not None] == [size for size in after if size is not None]
