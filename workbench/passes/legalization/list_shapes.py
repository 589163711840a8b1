"""Finding the capacity and the item type of each tensor list, which its decomposition into a buffer needs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from workbench.analysis.device_support import value_operands
from workbench.analysis.tensor_lists import Families
from workbench.dialects import tf
from workbench.ir import F32, I32, Builder, Function, Op, TensorType, Type, Value
from workbench.ops.containers import ListOp
from workbench.ops.infer import infer, partials
from workbench.ops.list_buffers import INNER_LISTS, known_count
from workbench.ops.partial import Partial
from workbench.passes.legalization.compile_time_values import CompileTimeValues

_LIST = TensorType((), tf.VARIANT)


@dataclass(eq=False)
class _Layout:
    capacity: int
    maker: ListOp
    is_full: bool
    item: Type | None = None
    item_source: Op | None = None
    inner: _Layout | None = None
    """In a list of lists, the layout of the items."""

    def levels(self) -> list[_Layout]:
        """Return this layout, that of its items if they are lists, and so on."""
        return [self, *(self.inner.levels() if self.inner else ())]

    def list_type(self) -> Type:
        if self.inner:
            return tf.variant_of(self.inner.list_type())
        # Nothing goes in or out of a list whose items are unknown.
        held = tf.held_type(self.maker.container.type)
        self.item = self.item or TensorType((), held.element if held and held.dtype else F32)
        return tf.variant_of(self.item)


class ListShapes:
    """Gives each family of lists one layout. Its first write decides the item type, or else its first read."""

    def __init__(self, function: Function, values: CompileTimeValues) -> None:
        self.function = function
        self.values = values
        _unshare_new_lists(function)
        self.families = Families(list(function.walk()))
        self.layouts: dict[Value, _Layout] = {}
        for op, reason in self.families.misuses():
            raise op.error(f"cannot be compiled: it {reason}")

    def resolve(self, access: ListOp) -> None:
        """Give static types to the tensors that a list op reads, and learn from those that it writes."""
        op = access.op
        operands = partials(op, {index: self.values.array(op.operands[index]) for index in value_operands(op)})
        layout = self._create(access, operands) if access.makes else self._layout(access.container, op)
        if access.writes:
            if layout.capacity == 0 and access.updates:
                error = op.error("writes to a list of size 0, which cannot grow on the device")
                raise error.note("the list is made here", layout.maker.op)
            self._settle(layout, access.writes(*operands)[0].type, op, op.operands[-1])
        elif access.reads and layout.item is None:
            self._settle(layout, self._expected_item(access, layout), op, op.results[-1])
        if layout.inner and access.reads not in (None, "item"):
            raise op.error("makes a tensor of lists, which a device cannot hold")
        if access.reads == "concatenation":
            _resolve_concatenation(op, layout)
        elif access.reads or access.measures:
            item = layout.item or TensorType(self._stated_shape(layout.maker), F32)
            count = layout.capacity if self.families.has_fixed_length(access.container) else None
            *_, result = infer(op, [Partial.of(tf.variant_of(item), count=count), *operands[1:]]) or [Partial(None)]
            if result.value is not None or access.measures == "item shape":
                value = -1 if result.value is None else result.value
                op.replace_with(
                    tf.constant(Builder.before(op), value, op.result.type.element), "the list's type says it"
                )
            else:
                op.results[-1].type = result.type

    def empty_like(self, other: Value, user: Op) -> Value:
        """A new list before `user` that has the layout of `other`, and holds nothing of interest."""
        layout, builder = self._layout(other, user), Builder.before(user)
        operands = [tf.constant(builder, number, I32) for number in (-1, layout.capacity)]
        name = "tf.EmptyTensorList" if layout.maker.is_stack_op else "tf.TensorListReserve"
        made = builder.value(name, operands, other.type)
        self.layouts[made] = layout
        return made

    def finish(self) -> None:
        """Write what was found into the types of all lists, and into the ops that make them."""
        for op in self.function.walk():
            arguments = [argument for region in op.regions for argument in region.block.arguments]
            for value in (*op.results, *arguments):
                if tf.is_variant(value.type):
                    layout = self._layout(value, op)
                    value.type = layout.list_type()
                    if (maker := ListOp.of(op)) and maker.makes:
                        _state_items(maker, layout)

    def _create(self, maker: ListOp, operands: list[Partial]) -> _Layout:
        op = maker.op
        if (capacity := operands[maker.counted_by].length if maker.writes else known_count(op, "size")) is None:
            raise op.error("cannot make a list of a scalar")
        is_full = self.families.has_fixed_length(op.result)
        layout = self.layouts.setdefault(self.families.head(op.result), _Layout(capacity, maker, is_full))
        if layout.capacity != capacity:
            error = op.error(f"makes a list of size {capacity}, which stands in for one of size {layout.capacity}")
            raise error.note("that one is made here", layout.maker.op)
        return layout

    def _layout(self, value: Value, user: Op) -> _Layout:
        if (layout := self.layouts.get(self.families.head(value))) is None:
            raise user.error("uses a list that is not made in the device program; lists cannot be passed to a device")
        return layout

    def _expected_item(self, read: ListOp, layout: _Layout) -> Type:
        """The item type of a list that is read before it is written, by what the read or the list's maker state."""
        is_joined, held = read.reads == "concatenation", tf.held_type(layout.maker.container.type)
        result = read.op.result_types[0 if is_joined else -1]
        declared = None if is_joined else result.static_shape and result.static_shape[read.reads == "items" :]
        by_maker = self._stated_shape(layout.maker), held.static_shape if held else None
        for shape in self._stated_shape(read), declared, *by_maker:
            if shape is not None:
                return TensorType(shape, result.element)
        raise read.op.error("reads a list before the shape of its items is known; give the list an `element_shape`")

    def _stated_shape(self, access: ListOp) -> tuple[int, ...] | None:
        if access.element_shape is None or not self.values.is_known(value := access.op.operands[access.element_shape]):
            return None
        shape = self.values.array(value)
        return tuple(shape.tolist()) if shape.ndim == 1 and (shape >= 0).all() else None

    def _settle(self, layout: _Layout, item: Type, op: Op, value: Value) -> None:
        """Note that `op` puts in or takes out an `item`. If that is a list, it is `value`."""
        if tf.is_variant(item):
            item, layout.inner = _LIST, self._layout(value, op)
            if _holds_itself(layout):
                raise op.error("puts a list in itself, which no buffer can hold")
        elif not item.is_static:
            raise op.error("puts items of several shapes in a list; on the device all items have one shape")
        if layout.item is None:
            layout.item, layout.item_source = item, op
        elif layout.item is not item:
            error = op.error(f"puts a {item} in a list of {layout.item}; on the device all items have one shape")
            raise error.note("the list gets that shape here", layout.item_source)


def _holds_itself(layout: _Layout) -> bool:
    inner = layout.inner
    while inner and inner is not layout:
        inner = inner.inner
    return inner is layout


def _resolve_concatenation(op: Op, layout: _Layout) -> None:
    if layout.item is None or not layout.item.static_shape or not layout.is_full:
        raise op.error("needs a list of a fixed size, whose items are not scalars")
    (length, *others), (joined, lengths) = layout.item.static_shape, op.results
    joined.type = TensorType([layout.capacity * length, *others], layout.item.element)
    known = tf.constant(Builder.before(op), np.full(layout.capacity, length), lengths.type.element)
    lengths.type = known.type
    lengths.replace_uses(known)


def _state_items(maker: ListOp, layout: _Layout) -> None:
    op = maker.op
    if maker.element_shape is not None and layout.item is not None:
        op.set_operand(maker.element_shape, tf.constant(Builder.before(op), list(layout.item.static_shape or ()), I32))
    if layout.inner:
        op[INNER_LISTS] = [{"capacity": level.capacity, "is_full": level.is_full} for level in layout.inner.levels()]


def _unshare_new_lists(function: Function) -> None:
    """CSE merges new lists of one size, though they may go on to hold items of different shapes."""
    for maker in list(ListOp.within(function)):
        if maker.makes and not maker.writes:
            uses = maker.container.uses
            for user, index in [use for use in uses if not (access := ListOp.of(use[0])) or access.updates][1:]:
                user.set_operand(index, Builder.after(maker.op).insert(maker.op.clone()).result)
