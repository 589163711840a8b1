"""Each tensor list op, in terms of buffers. A rule gives a buffer for a result that is a list, else a value."""

from collections.abc import Callable, Sequence

import numpy as np

from workbench.dialects.tf import constant, constant_value, held_type, most_refined
from workbench.ir import I32, I64, Builder, Op, TensorType, Type, Value
from workbench.ops.control_flow import forwarded_from
from workbench.passes.control_flow.list_buffers import SIZE, Buffer, concatenate, reshape, vector, zeros

Results = Sequence[Buffer | Value]


def _count(op: Op, value: Value, what: str) -> int:
    known = constant_value(forwarded_from(value))
    if known is None or known.size != 1:
        raise op.error(f"needs a constant {what}: XLA allocates the whole list in advance")
    if known.item() < 0:
        raise op.error(
            "makes a list with no limit on its length, which XLA cannot allocate; "
            "if it serves the gradient of a loop, give tf.while_loop a maximum_iterations"
        )
    return int(known.item())


def _static(op: Op, type_: Type | None) -> tuple[int, ...]:
    if type_ is not None and (type_.dtype is None or type_.dtype == object):
        raise op.error(f"makes a list of {type_.element}, which XLA cannot hold in a buffer")
    if type_ is None or type_.static_shape is None:
        raise op.error(f"needs a static shape for the list's items, but has {type_ or 'no type for them'}")
    return type_.static_shape


def _empty_rows(builder: Builder, op: Op, capacity: int) -> Value:
    held, sizes = held_type(op.result.type), constant_value(forwarded_from(op.operands[0]))
    if held and sizes is not None and sizes.ndim == 1:
        held = most_refined(held, TensorType([size if size >= 0 else None for size in sizes], held.element)) or held
    shape = _static(op, held)
    return zeros(builder, [capacity, *shape], (held or op.result.type).element)


def _full(builder: Builder, rows: Value) -> Buffer:
    return Buffer(rows, vector(builder, (rows.type.static_shape or ())[:1]), True)


def _empty(builder: Builder, op: Op) -> Results:
    rows = _empty_rows(builder, op, _count(op, op.operands[1], "max_num_elements"))
    return [Buffer(rows, vector(builder, [0]), False)]


def _reserve(builder: Builder, op: Op) -> Results:
    rows = _empty_rows(builder, op, _count(op, op.operands[1], "number of elements"))
    return [Buffer(rows, reshape(builder, op.operands[1], [1]), True)]


def _from_tensor(builder: Builder, op: Op) -> Results:
    tensor = op.operands[0]
    if not _static(op, tensor.type):
        raise op.error("cannot make a list of the rows of a scalar")
    return [_full(builder, builder.value("tf.Identity", [tensor], tensor.type))]


def _scatter(builder: Builder, op: Op) -> Results:
    items, indices = op.operands[:2]
    stated = constant_value(forwarded_from(op.operands[3])) if len(op.operands) > 3 else np.array(-1)
    places = constant_value(forwarded_from(indices))
    if stated is None or (places is None and stated < 0):
        raise op.error("needs constant indices or a constant number of elements to know the list's length")
    capacity = max(int(stated), 0 if places is None else int(places.max(initial=-1)) + 1)
    rows = zeros(builder, [capacity, *_static(op, items.type)[1:]], items.type.element)
    return [_full(builder, rows).scattered(builder, indices, items)]


def _split(builder: Builder, op: Op) -> Results:
    shape, lengths = _static(op, op.operands[0].type), constant_value(forwarded_from(op.operands[2]))
    if lengths is None or len(set(lengths.flat)) != 1 or shape[:1] != (lengths.sum(),):
        raise op.error("needs constant, equal lengths that add up to the tensor's")
    return [_full(builder, reshape(builder, op.operands[0], [lengths.size, shape[0] // lengths.size, *shape[1:]]))]


def _require_room(op: Op, buffer: Buffer) -> None:
    if buffer.capacity == 0:
        raise op.error("uses an item of a list that has room for none; under XLA, a list keeps its first size")


def _require_fit(op: Op, buffer: Buffer, item: Value) -> None:
    _require_room(op, buffer)
    if most_refined(item.type, buffer.shaped()) is None:
        raise op.error(f"puts a {item.type} into a list of {buffer.shaped()}; under XLA, all items have one shape")


def _require_stack(op: Op, buffer: Buffer) -> None:
    if buffer.is_full:
        raise op.error("changes the length of a list whose size is fixed; make the list with tf.EmptyTensorList")


def _push(builder: Builder, op: Op, buffer: Buffer) -> Results:
    _require_stack(op, buffer)
    _require_fit(op, buffer, op.operands[1])
    pushed = buffer.written(builder, buffer.size, op.operands[1])
    return [pushed._replace(size=builder.value("tf.AddV2", [buffer.size, vector(builder, [1])], SIZE))]


def _pop(builder: Builder, op: Op, buffer: Buffer) -> Results:
    _require_stack(op, buffer)
    _require_room(op, buffer)
    rows = builder.value("tf.Identity", [buffer.rows], buffer.rows.type)
    popped = Buffer(rows, builder.value("tf.Sub", [buffer.size, vector(builder, [1])], SIZE), False)
    return [popped, popped.read(builder, popped.size)]


def _get(builder: Builder, op: Op, buffer: Buffer) -> Results:
    _require_room(op, buffer)
    return [buffer.read(builder, reshape(builder, op.operands[1], [1]))]


def _set(builder: Builder, op: Op, buffer: Buffer) -> Results:
    index = constant_value(forwarded_from(op.operands[1]))
    if op.get("resize_if_index_out_of_bounds") and not (
        buffer.is_full and index is not None and index < buffer.capacity
    ):
        raise op.error(
            f"may grow a list of size {buffer.capacity}, which XLA cannot do; "
            "give the TensorArray its final size, and dynamic_size=False"
        )
    _require_fit(op, buffer, op.operands[2])
    return [buffer.written(builder, reshape(builder, op.operands[1], [1]), op.operands[2])]


def _scatter_into(builder: Builder, op: Op, buffer: Buffer) -> Results:
    indices = constant_value(forwarded_from(op.operands[2]))
    if buffer.capacity == 0 or (indices is not None and indices.max(initial=0) >= buffer.capacity):
        raise op.error(f"grows a list of size {buffer.capacity}, which XLA cannot do; give the list its final size")
    return [buffer.scattered(builder, op.operands[2], op.operands[1])]


def _gather(builder: Builder, op: Op, buffer: Buffer) -> Results:
    indices = op.operands[1]
    operands = [buffer.rows, indices, constant(builder, 0, I32)]
    return [builder.value("tf.GatherV2", operands, buffer.shaped(indices.type.size))]


def _length(builder: Builder, op: Op, buffer: Buffer) -> Results:
    return [constant(builder, buffer.capacity, I32) if buffer.is_full else reshape(builder, buffer.size, [])]


def _element_shape(builder: Builder, op: Op, buffer: Buffer) -> Results:
    return [constant(builder, np.array(buffer.item_shape, np.int64), op.result.type.element)]


def _stack(builder: Builder, op: Op, buffer: Buffer) -> Results:
    shape, stated = op.result.type.shape, op.get("num_elements", -1)
    count = stated if stated >= 0 else shape[0] if shape else None
    if count is not None and (count != buffer.capacity if buffer.is_full else count > buffer.capacity):
        raise op.error(f"expects {count} items of a list of size {buffer.capacity}")
    return [buffer.first_rows(builder, buffer.capacity if buffer.is_full else count)]


def _concat(builder: Builder, op: Op, buffer: Buffer) -> Results:
    if not buffer.is_full or not buffer.item_shape:
        raise op.error("needs a list of a fixed size, whose items are not scalars")
    length, *others = buffer.item_shape
    joined = reshape(builder, buffer.rows, [buffer.capacity * length, *others])
    return [joined, constant(builder, length, TensorType([buffer.capacity], I64))]


def _resize(builder: Builder, op: Op, buffer: Buffer) -> Results:
    count = _count(op, op.operands[1], "size")
    if not buffer.is_full:
        raise op.error("needs a list of a fixed size")
    if count < buffer.capacity:
        return [_full(builder, buffer.first_rows(builder, count))]
    added = zeros(builder, [count - buffer.capacity, *buffer.item_shape], buffer.rows.type.element)
    return [_full(builder, concatenate(builder, [buffer.rows, added], buffer.shaped(count)))]


MAKERS: dict[str, Callable[[Builder, Op], Results]] = {
    "tf.EmptyTensorList": _empty,
    "tf.TensorListFromTensor": _from_tensor,
    "tf.TensorListReserve": _reserve,
    "tf.TensorListScatter": _scatter,
    "tf.TensorListScatterV2": _scatter,
    "tf.TensorListSplit": _split,
}
ACCESSORS: dict[str, Callable[[Builder, Op, Buffer], Results]] = {
    "tf.TensorListConcat": _concat,
    "tf.TensorListConcatV2": _concat,
    "tf.TensorListElementShape": _element_shape,
    "tf.TensorListGather": _gather,
    "tf.TensorListGetItem": _get,
    "tf.TensorListLength": _length,
    "tf.TensorListPopBack": _pop,
    "tf.TensorListPushBack": _push,
    "tf.TensorListResize": _resize,
    "tf.TensorListScatterIntoExistingList": _scatter_into,
    "tf.TensorListSetItem": _set,
    "tf.TensorListStack": _stack,
}
"""Ops whose first operand is a list."""
