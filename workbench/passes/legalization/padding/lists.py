"""Tensor lists whose length, or whose items' sizes, are known only at run time."""

from __future__ import annotations

import math
from dataclasses import dataclass

from workbench.analysis.device_support import value_operands
from workbench.analysis.tensor_lists import Families
from workbench.ir import I1, I32, Op, Value
from workbench.ops.containers import ListOp
from workbench.ops.definition import definition
from workbench.ops.padded.sizes import Size, interval_of, maximum, tensors_in
from workbench.ops.padded.tensors import CannotPadError, Padded, bound_of
from workbench.passes.legalization.padding.padder import Padder

_SIZE_BITS = 31
_BIT_VALUES = [1 << bit for bit in range(_SIZE_BITS)]


@dataclass
class _Layout:
    maker: Op
    length: Size | None = None
    """None for a stack."""
    item: tuple[Size, ...] | None = None
    """The sizes of all items; in a stack, those of one."""

    @property
    def has_padded_items(self) -> bool:
        return not all(isinstance(size, int) for size in self.item or ())

    @property
    def has_padded_length(self) -> bool:
        return not isinstance(self.length, int | None)


class PaddedLists:
    """Makes list ops work on whole tensors, before `ListShapes` sees them, and pads what they then read.

    The items of a stack, such as the gradient of a loop keeps, may differ in size, so each holds its own sizes after its
    elements. In any other list, all have the same.
    """

    def __init__(self, padder: Padder, families: Families) -> None:
        self._padder, self._families = padder, families
        self._layouts: dict[Value, _Layout] = {}

    def prepare(self, access: ListOp) -> bool:
        """Rewrite the operands of `access`. False if that has taken the op's place."""
        padder, op = self._padder, access.op
        layout = self._layouts.setdefault(self._families.head(access.container), _Layout(op))
        with padder.before(op):
            if access.makes:
                self._make(access, layout)
            if access.writes:
                self._write(access, layout)
            if padder.takes_padding(op):
                raise CannotPadError("cannot take a tensor whose size is known only at run time")
            if access.element_shape is not None and layout.has_padded_items:
                op.set_operand(access.element_shape, padder.tensor(-1).value)
            if access.measures == "length" and layout.has_padded_length:
                measured: Size | list[Size] = self._visible([layout.length or 0])[0]
            elif access.measures == "item shape" and layout.has_padded_items:
                measured = self._visible(layout.item or ())
            else:
                return True
            op.replace_with(padder.tensor(measured, op.result.type.element).value)
        return False

    def complete(self, access: ListOp) -> None:
        """Give true sizes to what `access` reads, which has its type now."""
        op, layout = access.op, self._layouts[self._families.head(access.container)]
        if access.reads in ("item", "items") and layout.item is None:
            layout.item = self._padder.get(op.results[-1]).sizes[access.reads == "items" :]
        if access.makes or access.writes or not (layout.has_padded_items or layout.has_padded_length):
            return
        assert op.next is not None
        with self._padder.before(op.next, op):
            results = op.results[access.updates :]
            uses = [result.uses for result in results]
            read = list(map(self._padder.put, self._read(access, layout, list(map(self._padder.get, results)))))
        for own, padded in zip(uses, read, strict=True):
            for user, index in own:
                user.set_operand(index, padded)

    def refuse_arithmetic(self, op: Op) -> None:
        """Raise if `op` computes with the items of a stack that holds their sizes too."""
        layout = self._layouts.get(self._families.head(op.operands[0]))
        if layout and layout.length is None and layout.has_padded_items:
            raise op.error("cannot compute with a list whose items have sizes that are known only at run time")

    def _read(self, access: ListOp, layout: _Layout, whole: list[Padded]) -> list[Padded]:
        item, length = layout.item or (), layout.length
        if access.is_stack_op:
            return [self._unpacked(whole[0], item)]
        if access.reads == "item":
            return [whole[0].sized(self._visible(item))]
        if access.reads == "items" and length is not None:
            is_all = access.element_shape == 1  # Otherwise an operand says which items.
            return [whole[0].sized(self._visible([length if is_all else whole[0].sizes[0], *item]))]
        if access.reads == "concatenation" and length is not None and item:
            stacked = whole[0].reshape(map(bound_of, (length, *item))).sized(self._visible([length, *item]))
            lengths = self._padder.tensor(item[0], whole[1].element).broadcast_to(whole[1].bounds)
            return [stacked.reshaped([length * item[0], *item[1:]]), lengths.sized([length])]
        raise CannotPadError("cannot take a list whose sizes are known only at run time")

    def _make(self, maker: ListOp, layout: _Layout) -> None:
        padder, op = self._padder, maker.op
        length: Size | None = None
        if maker.writes:
            length = next(iter(padder.get(op.operands[maker.counted_by]).sizes), None)
        for index in () if maker.writes else value_operands(op):
            length = padder.get(op.operands[index]).entry
            if not isinstance(length, int):
                length = maximum(length, 0)
                op.set_operand(index, padder.tensor(bound_of(length)).value)
        if maker.is_stack_op:
            return
        if layout.length not in (None, length) and not (isinstance(length, int) and isinstance(layout.length, int)):
            raise CannotPadError("makes a list that stands in for one whose length may differ at run time")
        layout.length = length

    def _write(self, access: ListOp, layout: _Layout) -> None:
        padder, op = self._padder, access.op
        index = 0 if access.makes else len(op.operands) - 1
        written = padder.get(op.operands[index])
        if _is_scatter(access):
            if layout.has_padded_items:
                raise CannotPadError("cannot write several items of a list whose sizes are known only at run time")
            return
        item = written.sizes[access.makes :]
        if layout.item is None:
            layout.item = item
        if written.is_plain and not layout.has_padded_items:
            return
        if access.is_stack_op:
            if list(map(interval_of, item)) != list(map(interval_of, layout.item)):
                raise CannotPadError("pushes tensors of different bounds onto one list")
            op.set_operand(index, self._packed(written).value)
            return
        is_steady = all(own.block.contains(layout.maker) for size in item for own in tensors_in(size))
        if item != layout.item or not is_steady:
            raise CannotPadError("puts items in a list whose sizes may differ at run time; pad them to one size")
        op.set_operand(index, written.value)

    def _visible(self, sizes: tuple[Size, ...] | list[Size]) -> list[Size]:
        if not all(self._padder.is_visible(own) for size in sizes for own in tensors_in(size)):
            raise CannotPadError(
                "takes a list whose sizes are known only at run time out of the branch or loop that made it"
            )
        return list(sizes)

    def _packed(self, item: Padded) -> Padded:
        """The elements and then the sizes, as bits, which any element type can hold."""
        sizes = self._padder.tensor([[item.sizes[axis]] for axis in item.padded_axes])
        bits = (sizes // _BIT_VALUES % 2).reshape([-1]).cast(item.element)
        return self._padder.join([item.masked(0).reshape([-1]), bits])

    def _unpacked(self, packed: Padded, like: tuple[Size, ...]) -> Padded:
        bounds = list(map(bound_of, like))
        count = math.prod(bounds)
        bits = packed.cut(0, count, packed.bounds[0] - count).cast(I1).cast(I32).reshape([-1, _SIZE_BITS])
        numbers = iter(range(bits.bounds[0]))
        sizes = []
        for size in like:
            if not isinstance(size, int):
                number = (bits.cut(0, next(numbers), 1) * _BIT_VALUES).sum([0, 1])
                self._padder.limit(number.value, interval_of(size))
                size = number.entry
            sizes.append(size)
        return packed.cut(0, 0, count).reshape(bounds).sized(sizes)


def _is_scatter(write: ListOp) -> bool:
    """Whether an operand says where the rows of another go."""
    return not {"indices", "lengths"}.isdisjoint(definition(write.op.name).facts.operands)
