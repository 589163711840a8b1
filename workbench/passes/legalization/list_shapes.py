"""Finding the capacity and the item type of each tensor list, which its decomposition into a buffer needs."""

from dataclasses import dataclass

from workbench.analysis.tensor_lists import Families
from workbench.dialects import tf
from workbench.ir import F32, I32, Builder, Function, Op, TensorType, Type, Value
from workbench.ops.containers import ListOp
from workbench.ops.infer import infer
from workbench.ops.list_buffers import known_count
from workbench.ops.partial import Partial, only_type
from workbench.passes.legalization.compile_time_values import CompileTimeValues


@dataclass
class _Layout:
    capacity: int
    maker: ListOp
    item: Type | None = None
    item_source: Op | None = None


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
        op, operands = access.op, list(map(only_type, access.op.operand_types))
        layout = self._create(access, operands) if access.makes else self._layout(access.container, op)
        if access.writes:
            if layout.capacity == 0 and access.updates:
                error = op.error("writes to a list of size 0, which cannot grow on the device")
                raise error.note("the list is made here", layout.maker.op)
            self._settle(layout, access.writes(*operands)[0].type, op)
        elif access.reads and layout.item is None:
            self._settle(layout, self._expected_item(access, layout), op)
        if access.reads or access.measures:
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
                    # Nothing goes in or out of a list whose items are unknown.
                    held = tf.held_type(layout.maker.container.type)
                    layout.item = layout.item or TensorType((), held.element if held and held.dtype else F32)
                    value.type = tf.variant_of(layout.item)
                    if (maker := ListOp.of(op)) and maker.makes and maker.element_shape is not None:
                        shape = tf.constant(Builder.before(op), list(layout.item.static_shape or ()), I32)
                        op.set_operand(maker.element_shape, shape)

    def _create(self, maker: ListOp, operands: list[Partial]) -> _Layout:
        op = maker.op
        if (capacity := operands[0].length if maker.writes else known_count(op, "size")) is None:
            raise op.error("cannot make a list of a scalar")
        layout = self.layouts.setdefault(self.families.head(op.result), _Layout(capacity, maker))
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
        result, held = read.op.result_types[-1], tf.held_type(layout.maker.container.type)
        declared = result.static_shape and result.static_shape[read.reads == "items" :]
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

    def _settle(self, layout: _Layout, item: Type, op: Op) -> None:
        if layout.item is None:
            layout.item, layout.item_source = item, op
        elif layout.item is not item:
            error = op.error(f"puts a {item} in a list of {layout.item}; on the device all items have one shape")
            raise error.note("the list gets that shape here", layout.item_source)


def _unshare_new_lists(function: Function) -> None:
    """CSE merges new lists of one size, though they may go on to hold items of different shapes."""
    for maker in list(ListOp.within(function)):
        if maker.makes and not maker.writes:
            uses = maker.container.uses
            for user, index in [use for use in uses if not (access := ListOp.of(use[0])) or access.updates][1:]:
                user.set_operand(index, Builder.after(maker.op).insert(maker.op.clone()).result)
