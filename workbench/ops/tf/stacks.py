"""TensorFlow 1's stacks. The host runs them in TensorFlow's kernels; for a device, each op has a decomposition."""

from workbench.ir import Builder, Op, Type, Value
from workbench.ops.definition import VALUE, define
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


define(
    "tf.StackV2",
    needs={"max_size": VALUE},
    traits=[StaysOnDevice(), StackOp(decompose=_make, element_attribute="elem_type")],
)
define("tf.StackPushV2", traits=[StaysOnDevice(), StackOp(decompose=_push, item=lambda op: op.operands[1].type)])
define("tf.StackPopV2", traits=[StaysOnDevice(), StackOp(decompose=_pop)])
define("tf.StackCloseV2", traits=[StaysOnDevice(), StackOp(decompose=lambda builder, op, stack: [])])
