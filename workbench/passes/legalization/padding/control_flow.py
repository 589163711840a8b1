"""Padded tensors that leave a branch, a loop or the program. Their true sizes travel beside them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.dialects.stablehlo import core_count
from workbench.ir import I32, Block, Function, Op, TensorType, Value
from workbench.ops.containers import is_placeholder
from workbench.ops.control_flow import Loop
from workbench.ops.padded.intervals import Interval
from workbench.ops.padded.sizes import Element, Size, interval_of, interval_over_branches, least, most, size_from
from workbench.ops.padded.tensors import LARGEST_PADDING, Padded, bound_of
from workbench.ops.tf.sharding import SHARDING
from workbench.passes.legalization.padding.loop_counters import LoopCounters
from workbench.passes.legalization.padding.padder import Padder
from workbench.passes.legalization.padding.retrying import Place

_SIZE = TensorType((), I32)


def _pad_for_users(padder: Padder, value: Value, sizes: Sequence[Size]) -> None:
    """Give those that read `value`, a result or a block's argument, the tensor of these true sizes."""
    uses, padded = value.uses, padder.put(Padded(padder, value, tuple(sizes)))
    for user, index in uses:
        user.set_operand(index, padded)


def merge_padded(padder: Padder, result: Value, blocks: Sequence[Block]) -> None:
    """Type a result of a branch, whose blocks yield tensors of one rank, and add results for the sizes that differ."""
    op, ends = result.op, [block.terminator for block in blocks]
    assert op is not None
    yielded = {end: padder.get(value) for end in ends if not is_placeholder(value := end.operands[result.index])}
    columns = list(zip(*[tensor.sizes for tensor in yielded.values()], strict=True))
    bounds, sizes = [max(map(bound_of, column)) for column in columns], []
    for axis, column in enumerate(columns):
        if len(set(column)) == 1 and (len(column) == len(ends) or isinstance(column[0], int)):
            sizes.append(column[0])
            continue
        for end in ends:
            with padder.before(end, op):
                size = yielded[end].sizes[axis] if end in yielded else int(least(column[0]))
                end.operands += (padder.tensor(size).value,)
        sizes.append(size_from(Element(op.add_result(_SIZE), 0, Interval.hull(map(interval_of, column)), column)))
    result.type = TensorType(bounds, next(iter(yielded.values())).element)
    for end in ends:
        with padder.before(end, op):
            zeros = padder.tensor(0, result.type.element)
            tensor = yielded[end].fitted(bounds) if end in yielded else zeros.broadcast_to(bounds)
            end.set_operand(result.index, tensor.value)
    assert op.next is not None
    with padder.before(op.next, op):
        _pad_for_users(padder, result, sizes)


@dataclass
class _CarriedSize:
    index: int
    """That of the value which has it."""
    axis: int
    first: Size
    bound: int


class PaddedLoop:
    """A loop while it is resolved. It carries the sizes that are padded as it starts, or that `bounds` names."""

    def __init__(self, padder: Padder, loop: Loop, bounds: Mapping[Place, int]) -> None:
        self._padder, self._loop, self._count = padder, loop, len(loop.op.operands)
        op = loop.op
        self._carried = [
            _CarriedSize(index, axis, size, max(bound_of(size), bounds.get((op.id, index, axis), 0)))
            for index, operand in enumerate(op.operands)
            for axis, size in enumerate(padder.get(operand).sizes)
            if not isinstance(size, int) or (op.id, index, axis) in bounds
        ]
        self._padded = list(dict.fromkeys(own.index for own in self._carried))

    def enter(self) -> None:
        """Pad the operands, and make the blocks read padded tensors."""
        padder, op = self._padder, self._loop.op
        with padder.before(op):
            for index in self._padded:
                tensor = padder.get(op.operands[index])
                bounds = {own.axis: own.bound for own in self._carried if own.index == index}
                op.set_operand(index, tensor.fitted(bounds.get(*own) for own in enumerate(tensor.bounds)).value)
            op.operands += tuple(padder.tensor(own.first).value for own in self._carried)
        for block in self._loop.blocks:
            block.add_arguments([_SIZE] * len(self._carried), op.location)
            assert block.first is not None
            self._read_padded(block.arguments, block.first)
        op.add_results([_SIZE] * len(self._carried))
        self._loop.body.terminator.operands += self._loop.body.arguments[self._count :]

    def _read_padded(self, values: Sequence[Value], anchor: Op) -> None:
        op = self._loop.op
        with self._padder.before(anchor, op):
            for own, size in zip(self._carried, values[self._count :], strict=True):
                self._padder.limit(size, Interval(0, own.bound))
            for index in self._padded:
                values[index].type = op.operands[index].type
                _pad_for_users(self._padder, values[index], self._sizes(values, index))

    def _sizes(self, values: Sequence[Value], index: int) -> list[Size]:
        sizes: list[Size] = list(self._loop.op.operands[index].type.static_shape or ())
        for own, size in zip(self._carried, values[self._count :], strict=True):
            if own.index == index:
                sizes[own.axis] = size_from(Element(size, 0, Interval(0, own.bound)))
        return sizes

    def needed_bounds(self, index: int) -> dict[Place, int] | None:
        """The larger bounds that the value at `index` needs after an iteration. None if no padding can serve."""
        op, body = self._loop.op, self._loop.body
        before, after = self._sizes(body.arguments, index), self._padder.get(body.terminator.operands[index]).sizes
        if len(before) != len(after):
            return None
        firsts = {own.axis: own.first for own in self._carried if own.index == index}
        needed = {}
        for axis, (old, new) in enumerate(zip(before, after, strict=True)):
            bound = most(new)
            if axis in firsts and bound > most(old):
                iterations = Interval(0, LoopCounters(self._loop, self._padder.ranges).most_iterations())
                grown = (interval_of(firsts[axis]) + interval_over_branches(new - old) * iterations).high
                bound = grown if grown <= LARGEST_PADDING else bound
            if bound > most(old) or (axis not in firsts and new != old):
                needed[op.id, index, axis] = int(max(bound, most(old)))
        return needed

    def leave(self) -> None:
        """Make the body yield what the loop carries, and the loop's users read padded tensors."""
        padder, op, end = self._padder, self._loop.op, self._loop.body.terminator
        with padder.before(end, op):
            yielded = list(map(padder.get, end.operands[: self._count]))
            for index in self._padded:
                end.set_operand(index, yielded[index].fitted(op.operands[index].type.static_shape or ()).value)
            for place, own in enumerate(self._carried, self._count):
                end.set_operand(place, padder.tensor(yielded[own.index].sizes[own.axis]).value)
        assert op.next is not None
        self._read_padded(op.results, op.next)


def return_sizes(padder: Padder, function: Function) -> None:
    """If results are padded, add a last one with a row for each size: the result's index, the axis and the size."""
    end = function.body.terminator
    results = list(map(padder.get, end.operands))
    if rows := [(index, axis, x.sizes[axis]) for index, x in enumerate(results) for axis in x.padded_axes]:
        attributes = function.result_attributes
        if tiled := [row[0] for row in rows if "devices=" in attributes[row[0]].get(SHARDING, "")]:
            raise end.error(f"cannot split result #{tiled[0]} among cores: its size is known only at run time")
        with padder.before(end):
            end.operands = [x.value for x in (*results, padder.tensor(rows))]
        function.update_signature()
        function.result_attributes = [*attributes, {SHARDING: "{replicated}"} if core_count(function) > 1 else {}]
