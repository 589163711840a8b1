"""Finding the capacity and the item type of each tensor list, which its decomposition into a buffer needs."""

from dataclasses import dataclass

from workbench.analysis import tensor_lists as lists
from workbench.analysis.tensor_lists import Families, items_of, list_of
from workbench.dialects import tf
from workbench.ir import F32, I32, Builder, Function, Op, TensorType, Type, Value
from workbench.passes.legalization.compile_time_values import CompileTimeValues


@dataclass
class _Layout:
    capacity: int
    creator: Op
    item: Type | None = None
    item_source: Op | None = None


def _unshare_new_lists(function: Function) -> None:
    """CSE merges new lists of one size, though they may go on to hold items of different shapes."""
    for op in function.walk(lists.EMPTY_LIST, lists.RESERVE):
        readers = (lists.LENGTH, lists.ELEMENT_SHAPE, lists.GET_ITEM, lists.GATHER, lists.STACK)
        for user, index in [use for use in op.result.uses if use[0].name not in readers][1:]:
            user.set_operand(index, Builder.after(op).insert(op.clone()).result)


class ListShapes:
    def __init__(self, function: Function, values: CompileTimeValues) -> None:
        self.function = function
        self.values = values
        _unshare_new_lists(function)
        self.families = Families(list(function.walk()))
        self.layouts: dict[Value, _Layout] = {}
        for op, reason in self.families.misuses():
            raise op.error(f"cannot be compiled: it {reason}")

    def resolve(self, op: Op) -> None:
        """Give static types to the tensors that a list op reads, and learn from those that it writes."""
        layout = self._create(op) if op.name in lists.CREATORS else self._layout(list_of(op), op)
        builder = Builder.before(op)
        if op.name == lists.ELEMENT_SHAPE:
            shape = layout.item.static_shape if layout.item else self._spelled_shape(layout.creator.operands[0])
            spelled = tf.constant(builder, -1 if shape is None else list(shape), op.result.type.element)
            op.replace_with(spelled, "it is computed at compile time")
        elif op.name == lists.LENGTH:
            family = self.families.members[self.families.head(op.operands[0])]
            op.result.type = TensorType((), op.result.type.element)
            if not any(other.name in (lists.EMPTY_LIST, lists.POP) for other in family):
                op.replace_with(tf.constant(builder, layout.capacity, op.result.type), "the list has a fixed size")
        elif items := items_of(op):
            if layout.capacity == 0 and op.name in (lists.SET_ITEM, lists.PUSH):
                raise op.error("writes to a list of size 0, which cannot grow on the device").note(
                    "the list is made here", layout.creator
                )
            tensor, leading = items
            if tensor.op is op:
                self._read(op, tensor, layout)
            else:
                self._settle(layout, TensorType((tensor.type.shape or ())[leading:], tensor.type.element), op)

    def blank_like(self, other: Value, user: Op) -> Value:
        """A new list before `user` that can stand in for `other`, and holds nothing of interest."""
        layout, builder = self._layout(other, user), Builder.before(user)
        operands = [tf.constant(builder, number, I32) for number in (-1, layout.capacity)]
        name = lists.EMPTY_LIST if layout.creator.name == lists.EMPTY_LIST else lists.RESERVE
        blank = builder.value(name, operands, other.type)
        self.layouts[blank] = layout
        return blank

    def finish(self) -> None:
        """Write what was found into the types of all lists, and into the ops that make them."""
        for op in self.function.walk():
            arguments = [argument for region in op.regions for argument in region.block.arguments]
            for value in (*op.results, *arguments):
                if tf.is_variant(value.type):
                    layout = self._layout(value, op)
                    # Nothing goes in or out of a list whose items are unknown.
                    held = tf.held_type(layout.creator.results[0].type)
                    layout.item = layout.item or TensorType((), held.element if held and held.dtype else F32)
                    value.type = tf.variant_of(layout.item)
                    if op.name in lists.CREATORS:
                        shape = tf.constant(Builder.before(op), list(layout.item.static_shape or ()), I32)
                        op.set_operand(int(op.name == lists.FROM_TENSOR), shape)

    def _create(self, op: Op) -> _Layout:
        if op.name == lists.FROM_TENSOR:
            if not (shape := op.operands[0].type.static_shape):
                raise op.error("cannot make a list of a scalar")
            capacity = shape[0]
        elif (capacity := int(self.values.array(op.operands[1]).item())) < 0:
            raise op.error("makes a list with no bound on its size; give the loop that fills it `maximum_iterations`")
        layout = self.layouts.setdefault(self.families.head(op.result), _Layout(capacity, op))
        if layout.capacity != capacity:
            error = op.error(f"makes a list of size {capacity}, which stands in for one of size {layout.capacity}")
            raise error.note("that one is made here", layout.creator)
        return layout

    def _layout(self, value: Value, user: Op) -> _Layout:
        if (layout := self.layouts.get(self.families.head(value))) is None:
            raise user.error("uses a list that is not made in the device program; lists cannot be passed to a device")
        return layout

    def _read(self, op: Op, tensor: Value, layout: _Layout) -> None:
        leading = []
        if op.name == lists.STACK:
            leading = [layout.capacity]
            if (count := tf.attribute(op, "num_elements")) not in (-1, layout.capacity):
                raise op.error(f"stacks {count} items of a list that has room for {layout.capacity}")
        elif op.name == lists.GATHER:
            leading = [op.operands[1].type.size or 0]
        if layout.item is None:
            declared = tensor.type.static_shape
            hints = [self._spelled_shape(op.operands[-1]), declared and declared[len(leading) :]]
            hints += [self._spelled_shape(layout.creator.operands[0]), self._held_shape(layout)]
            if (shape := next((hint for hint in hints if hint is not None), None)) is None:
                raise op.error("reads a list before the shape of its items is known; give the list an `element_shape`")
            self._settle(layout, TensorType(shape, tensor.type.element), op)
        assert layout.item is not None
        tensor.type = TensorType((*leading, *(layout.item.shape or ())), layout.item.element)

    def _spelled_shape(self, value: Value) -> tuple[int, ...] | None:
        shape = self.values.array(value) if self.values.is_known(value) else None
        return tuple(shape.tolist()) if shape is not None and shape.ndim == 1 and (shape >= 0).all() else None

    def _held_shape(self, layout: _Layout) -> tuple[int, ...] | None:
        held = tf.held_type(layout.creator.result.type)
        return held.static_shape if held else None

    def _settle(self, layout: _Layout, item: Type, op: Op) -> None:
        if layout.item is None:
            layout.item, layout.item_source = item, op
        elif layout.item is not item:
            error = op.error(f"puts a {item} in a list of {layout.item}; on the device all items have one shape")
            raise error.note("the list gets that shape here", layout.item_source)
