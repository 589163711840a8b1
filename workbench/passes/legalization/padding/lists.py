"""Tensor lists whose length, or whose items' sizes, are known only at run time."""

from __future__ import annotations

import math
from dataclasses import dataclass

from workbench.analysis.device_support import value_operands
from workbench.analysis.tensor_lists import Families
from workbench.ir import I1, I32, Op, Value
from workbench.ops.containers import ListOp
from workbench.ops.definition import definition
from workbench.ops.padded.data_dependent import places_of
from workbench.ops.padded.intervals import Interval
from workbench.ops.padded.sizes import Size, maximum, tensors_in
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
    """The sizes of all items; if they are packed, those of one."""
    is_packed: bool = False
    """Each item is flattened, and holds its own sizes after its elements."""

    @property
    def has_padded_items(self) -> bool:
        return not all(isinstance(size, int) for size in self.item or ())

    @property
    def has_padded_length(self) -> bool:
        return not isinstance(self.length, int | None)


class PaddedLists:
    """Makes list ops work on whole tensors, before `ListShapes` sees them, and pads what they then read.

    Items whose sizes are computed in a loop, such as those that its gradient keeps, are packed with their sizes.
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
            elif access.measures == "item shape" and layout.is_packed:
                measured = [size if isinstance(size, int) else -1 for size in layout.item or ()]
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
        """Raise if `op` computes with items that are packed with their sizes."""
        layout = self._layouts.get(self._families.head(op.operands[0]))
        if layout and layout.is_packed:
            raise op.error("cannot compute with a list whose items have sizes that are known only at run time")

    def _read(self, access: ListOp, layout: _Layout, whole: list[Padded]) -> list[Padded]:
        item, length = layout.item or (), layout.length
        if layout.is_packed:
            return self._read_packed(access, layout, whole)
        if access.reads == "item":
            return [whole[0].sized(self._visible(item))]
        if access.reads == "items" and length is not None:
            return [whole[0].sized(self._visible([length if _reads_all(access) else whole[0].sizes[0], *item]))]
        if access.reads == "concatenation" and length is not None and item:
            stacked = whole[0].reshape(map(bound_of, (length, *item))).sized(self._visible([length, *item]))
            lengths = self._padder.tensor(item[0], whole[1].element).broadcast_to(whole[1].bounds)
            return [stacked.reshaped([length * item[0], *item[1:]]), lengths.sized([length])]
        raise CannotPadError("cannot take a list whose sizes are known only at run time")

    def _read_packed(self, access: ListOp, layout: _Layout, whole: list[Padded]) -> list[Padded]:
        padder, like = self._padder, layout.item or ()
        bounds, padded = list(map(bound_of, like)), [axis for axis, own in enumerate(like) if not isinstance(own, int)]
        rows = whole[0].reshape([-1, (count := math.prod(bounds)) + len(padded) * _SIZE_BITS])
        bits = rows.cut(1, count, len(padded) * _SIZE_BITS).cast(I1).cast(I32)
        numbers = (bits.reshape([rows.bounds[0], len(padded), _SIZE_BITS]) * _BIT_VALUES).sum([2])
        items, sizes = rows.cut(1, 0, count).reshape([rows.bounds[0], *bounds]), list(like)
        for place, axis in enumerate(padded):
            # An item that was never written has sizes of 0. The others agree, unless they are concatenated.
            largest = padder.emit("tf.Max", numbers.cut(1, place, 1), [0, 1])
            padder.limit(largest.value, Interval(0, bounds[axis]))
            sizes[axis] = largest.entry
        if access.reads == "item":
            return [items.reshape(bounds).sized(sizes)]
        if access.reads is None or layout.length is None:
            raise CannotPadError("cannot take a list whose sizes are known only at run time")
        length = self._visible([layout.length])[0] if _reads_all(access) else rows.bounds[0]
        if access.reads == "items":
            return [items.sized([length, *sizes])]
        lengths = numbers.cut(1, 0, 1) if padded[0] == 0 else padder.tensor(like[0]).broadcast_to([rows.bounds[0], 1])
        lengths = lengths.sized([length, 1]).masked(0)
        places = places_of((padder.iota(bounds[0]) < lengths).reshape([-1]))
        joined = items.reshape([rows.bounds[0] * bounds[0], *bounds[1:]]).take(places)
        return [joined.sized([*places.sizes, *sizes[1:]]), lengths.reshaped([length]).cast(whole[1].element)]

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
        is_first = layout.item is None
        if layout.item is None:
            layout.item = item
        if written.is_plain and not layout.has_padded_items:
            return
        if is_first:
            is_steady = all(own.block.contains(layout.maker) for size in item for own in tensors_in(size))
            layout.is_packed = access.is_stack_op or (not is_steady and self._has_constant_element_shape(layout.maker))
            layout.item = item if is_steady or layout.is_packed else ()
        if layout.is_packed and list(map(_kind, item)) == list(map(_kind, layout.item)):
            op.set_operand(index, self._packed(written).value)
        elif not layout.is_packed and item == layout.item:
            op.set_operand(index, written.value)
        else:
            raise CannotPadError("puts items in a list whose sizes may differ at run time; pad them to one size")

    def _has_constant_element_shape(self, maker: Op) -> bool:
        """Otherwise an item that was never written has sizes that no packed item can show."""
        index = ListOp.cast(maker).element_shape
        return index is not None and self._padder.known(maker.operands[index]) is not None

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


def _kind(size: Size) -> tuple[bool, int]:
    return isinstance(size, int), bound_of(size)


def _reads_all(access: ListOp) -> bool:
    return "indices" not in definition(access.op.name).facts.operands


def _is_scatter(write: ListOp) -> bool:
    """Whether an operand says where the rows of another go."""
    return not {"indices", "lengths"}.isdisjoint(definition(write.op.name).facts.operands)
