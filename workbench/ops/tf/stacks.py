"""TensorFlow 1's stacks. Each op has a kernel for the host, and a decomposition for the device."""

from dataclasses import replace
from typing import Any

from workbench.ir import Builder, Op, Type, Value
from workbench.ops.arrays import Constant, require
from workbench.ops.definition import VALUE, kernel
from workbench.ops.handles import ItemStore, TensorList
from workbench.ops.interfaces import StaysOnDevice
from workbench.ops.list_buffers import SIZE, read_item, vector, write_item, zeros
from workbench.ops.stores import COUNT, StackOp, Store


def _make(builder: Builder, op: Op, type_: Type) -> list[Store]:
    rows = zeros(builder, type_.static_shape or (), type_.element)
    stack, count = Store.declared(builder, type_), Store.declared(builder, SIZE)
    count.assign(builder, vector(builder, [0]))
    stack.assign(builder, rows)
    stack.companions[COUNT] = count
    return [stack]


def _push(builder: Builder, op: Op, stack: Store) -> list[Value]:
    item, count = op.operands[1], stack.companions[COUNT]
    stack.require_room(op, item.type)
    rows, top = stack.read(builder), count.read(builder)
    stack.assign(builder, write_item(builder, rows, top, item))
    count.assign(builder, builder.value("tf.AddV2", [top, vector(builder, [1])], SIZE))
    return [item]


def _pop(builder: Builder, op: Op, stack: Store) -> list[Value]:
    stack.require_room(op)
    rows, count = stack.read(builder), stack.companions[COUNT]
    top = builder.value("tf.Sub", [count.read(builder), vector(builder, [1])], SIZE)
    item = read_item(builder, rows, top)
    count.assign(builder, top)
    return [item]


@kernel(
    "tf.StackV2",
    needs={"max_size": VALUE},
    shape=lambda max_size: None,
    forwards=True,
    traits=[StaysOnDevice(), StackOp(decompose=_make, element_attribute="elem_type")],
)
def new_stack(max_size: Constant) -> ItemStore:
    return ItemStore(TensorList((), None, None, max_size.item() if max_size >= 0 else None))


@kernel(
    "tf.StackPushV2",
    forwards=True,
    traits=[StaysOnDevice(), StackOp(decompose=_push, item=lambda op: op.operands[1].type)],
)
def push(stack: ItemStore, item: Any) -> Any:
    items, capacity = stack.contents.items, stack.contents.capacity
    require(capacity is None or len(items) < capacity, f"the stack is full at {capacity} items")
    stack.contents = replace(stack.contents, items=(*items, item))
    return item


@kernel("tf.StackPopV2", forwards=True, traits=[StaysOnDevice(), StackOp(decompose=_pop)])
def pop(stack: ItemStore) -> Any:
    items = stack.contents.items
    require(items, "the stack is empty")
    stack.contents = replace(stack.contents, items=items[:-1])
    return items[-1]


@kernel("tf.StackCloseV2", forwards=True, traits=[StaysOnDevice(), StackOp(decompose=lambda builder, op, stack: [])])
def close(stack: ItemStore) -> None:
    """The items go with the last use of the handle."""
