"""TensorFlow 1's TensorArrays. The host runs them in TensorFlow's kernels; for a device, each op has a decomposition.

The `flow` that these ops hand on only orders them in a graph, so its value does not matter.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.dialects.tf import constant
from workbench.ir import F32, I1, I32, I64, Builder, Op, TensorType, Type, Value
from workbench.ops.definition import VALUE, Trait, define
from workbench.ops.interfaces import Reads, StaysOnDevice
from workbench.ops.list_buffers import (
    SIZE,
    known_operand,
    read_item,
    read_row,
    reshape,
    vector,
    write_item,
    write_row,
    zeros,
)
from workbench.ops.stores import Store, TensorArrayOp


def _traits(*others: Trait, **fields: Any) -> list[Trait]:
    return [*others, StaysOnDevice(), TensorArrayOp(**fields)]


def _sum(builder: Builder, first: Value, second: Value) -> Value:
    return builder.value("tf.LogicalOr" if first.type.element is I1 else "tf.AddV2", [first, second], first.type)


def _stated_item(op: Op) -> Type:
    return TensorType(getattr(op.get("element_shape"), "shape", None), F32)


def _row_of(items: Type) -> Type:
    return TensorType(items.shape[1:] if items.shape else None, items.element)


def _make(builder: Builder, op: Op, type_: Type) -> list[Store | Value]:
    if op.get("dynamic_size"):
        raise op.error("makes a TensorArray that may grow, which XLA cannot allocate; give it its final size")
    rows = zeros(builder, type_.static_shape or (), type_.element)
    array = Store.declared(builder, type_)
    array.assign(builder, rows)
    return [array, constant(builder, 0, F32)]


define(
    "tf.TensorArrayV3",
    needs={"size": VALUE},
    traits=_traits(decompose=_make, element_attribute="dtype", item=_stated_item),
)
define("tf.TensorArrayCloseV3", traits=_traits(decompose=lambda builder, op, array: []))
define(
    "tf.TensorArraySizeV3",
    traits=_traits(Reads(), decompose=lambda builder, op, array: [constant(builder, array.shape[0], I32)]),
)


def _gradient(builder: Builder, op: Op, array: Store) -> list[Store | Value]:
    return [array.companion(builder, op.require("source", str)), op.operands[1]]


define("tf.TensorArrayGradV3", traits=_traits(decompose=_gradient, companion_attribute="source"))


# One item


def _read(builder: Builder, op: Op, array: Store) -> list[Value]:
    array.require_room(op)
    return [read_item(builder, array.read(builder), reshape(builder, op.operands[1], [1]))]


def _write(builder: Builder, op: Op, array: Store) -> list[Value]:
    _, index, item, flow = op.operands
    array.require_room(op, item.type)
    rows, index = array.read(builder), reshape(builder, index, [1])
    if array.accumulates:
        old = read_row(builder, rows, index)
        rows = write_row(builder, rows, index, _sum(builder, reshape(builder, item, [1, *array.shape[1:]]), old))
    else:
        rows = write_item(builder, rows, index, item)
    array.assign(builder, rows)
    return [flow]


define("tf.TensorArrayReadV3", traits=_traits(Reads(), decompose=_read))
define("tf.TensorArrayWriteV3", traits=_traits(decompose=_write, item=lambda op: op.operands[2].type))


# Items by their indices


def _consecutive_indices(op: Op, array: Store) -> range | None:
    """The indices that `op` takes, if they are constant, in range, and count up by one."""
    known = known_operand(op, 1)
    if known is None or known.ndim != 1 or not known.size:
        return None
    span = range(int(known[0]), int(known[0]) + known.size)
    return span if np.array_equal(known, span) and span.start >= 0 and span.stop <= array.shape[0] else None


def _slice(builder: Builder, value: Value, start: int, shape: Sequence[int]) -> Value:
    bounds = [vector(builder, [start] + [0] * (len(shape) - 1)), vector(builder, shape)]
    return builder.value("tf.Slice", [value, *bounds], TensorType(shape, value.type.element))


def _gather(builder: Builder, op: Op, array: Store) -> list[Value]:
    rows, indices = array.read(builder), op.operands[1]
    if span := _consecutive_indices(op, array):
        return [_slice(builder, rows, span.start, [len(span), *array.shape[1:]])]
    type_ = TensorType([indices.type.size, *array.shape[1:]], rows.type.element)
    return [builder.value("tf.GatherV2", [rows, indices, constant(builder, 0, I32)], type_)]


def _gathered_item(op: Op) -> Type:
    return row if (row := _row_of(op.result.type)).is_static else _stated_item(op)


def _scatter(builder: Builder, op: Op, array: Store) -> list[Value]:
    """Items are added to what is there: zeros, unless this is a gradient, since no index may be written twice."""
    _, indices, items, flow = op.operands
    count = items.type.shape[0] if indices.type.size is None and items.type.shape else indices.type.size
    if count is None:
        raise op.error("needs a static number of indices to be compiled")
    if count:
        array.require_room(op, _row_of(items.type))
    rows = array.read(builder)
    if _consecutive_indices(op, array) == range(array.shape[0]):
        rows = _sum(builder, rows, items)
    else:
        sizes = vector(builder, [1, *array.shape[1:]])
        for position in range(count):
            index = builder.value("tf.Slice", [indices, vector(builder, [position]), vector(builder, [1])], SIZE)
            old = read_row(builder, rows, index)
            start = vector(builder, [position] + [0] * len(array.shape[1:]))
            new = builder.value("tf.Slice", [items, start, sizes], old.type)
            rows = write_row(builder, rows, index, _sum(builder, old, new))
    array.assign(builder, rows)
    return [flow]


define("tf.TensorArrayGatherV3", traits=_traits(Reads(), decompose=_gather, item=_gathered_item))
define("tf.TensorArrayScatterV3", traits=_traits(decompose=_scatter, item=lambda op: _row_of(op.operands[2].type)))


# All items, end to end


def _concatenate(builder: Builder, op: Op, array: Store) -> list[Value]:
    if len(array.shape) < 2:
        raise op.error("cannot concatenate scalars")
    count, length, *others = array.shape
    joined = reshape(builder, array.read(builder), [count * length, *others])
    return [joined, constant(builder, np.full(count, length), I64)]


def _piece(op: Op) -> Type | None:
    """The type of each piece of a split, if they are known to have one."""
    whole, lengths = op.operands[1].type, known_operand(op, 2)
    if lengths is None or not whole.shape or len(set(lengths.flat)) != 1:
        return None
    return TensorType([int(lengths.flat[0]), *whole.shape[1:]], whole.element)


def _split(builder: Builder, op: Op, array: Store) -> list[Value]:
    lengths = known_operand(op, 2)
    if lengths is None or len(array.shape) < 2 or lengths.tolist() != [array.shape[1]] * array.shape[0]:
        raise op.error(f"needs constant lengths that cut its operand into the rows of a {array.type}")
    array.require_room(op, _piece(op))
    pieces = reshape(builder, op.operands[1], array.shape)
    array.assign(builder, _sum(builder, array.read(builder), pieces))
    return [op.operands[3]]


define("tf.TensorArrayConcatV3", traits=_traits(Reads(), decompose=_concatenate))
define("tf.TensorArraySplitV3", needs={"lengths": VALUE}, traits=_traits(decompose=_split, item=_piece))
