"""Shapes that types give, and tensors that are made from a shape."""

import math

import numpy as np

from workbench.dialects.tf import are_cast_compatible, constant_value, held_type
from workbench.ir import I1, I32, I64, Builder, Dense, Op, TensorType, Type, Value, is_float, is_integer
from workbench.ops.infer import LARGEST_FOLD
from workbench.ops.interfaces import Reads
from workbench.ops.patterns.editing import constant_for, forward, integers_of, replace_by_constants, splat_of
from workbench.ops.patterns.rules import canonicalization, fold

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask")


def _sizes(answer: int | tuple[int, ...] | list[int] | None, result: Value) -> Dense | None:
    """Return `answer` as a constant for `result`, if it is known and fits."""
    element = result.type.element
    if answer is None or element not in (I32, I64) or np.max(answer, initial=0) >= 2 ** (31 if element is I32 else 63):
        return None
    return Dense(answer, element)


@fold("tf.Shape", "tf.VariableShape", "tf.TensorListElementShape", "tf.Size", "tf.Rank")
def fold_static_shape(op: Op) -> None:
    type_: Type | None = op.operands[0].type
    if type_ and (op.has(Reads) or op.name == "tf.TensorListElementShape"):
        type_ = held_type(type_)
    if type_ is None or (op.name in ("tf.Size", "tf.Rank") and op.result.type.shape != ()):
        return
    answer = {"tf.Size": type_.size, "tf.Rank": type_.rank}.get(op.name, type_.static_shape)
    sizes = _sizes(answer, op.result)
    if sizes and (op.name == "tf.Shape" or are_cast_compatible(sizes.type, op.result.type)):
        replace_by_constants(op, [sizes], f"the type {type_} gives its result")


@canonicalization("tf.ShapeN")
def split_off_static_shapes(op: Op) -> None:
    known = [_sizes(value.type.static_shape, result) for value, result in zip(op.operands, op.results, strict=True)]
    unknown = [index for index, sizes in enumerate(known) if sizes is None]
    if len(unknown) == len(known) > 1:
        return
    values = {i: constant_for(op, sizes, op.results[i].type) for i, sizes in enumerate(known) if sizes}
    if unknown:
        name = "tf.Shape" if len(unknown) == 1 else op.name
        rest = Builder.before(op).op(name, [op.operands[i] for i in unknown], [op.results[i].type for i in unknown])
        values.update(zip(unknown, rest.results, strict=True))
    op.replace_with([values[index] for index in range(len(known))], "only shapes that are not static need an op")


def _sliced_shape(op: Op) -> tuple[Value, int, int, int] | None:
    """Return the shape of which a StridedSlice takes a part, with its constant begin, end and stride."""
    shape, *bounds = op.operands
    if not shape.producer("tf.Shape") or op.get("ellipsis_mask") or op.get("new_axis_mask"):
        return None
    begin, end, stride = (integers_of(bound) or [] for bound in bounds)
    return (shape, begin[0], end[0], stride[0]) if len(begin) == len(end) == len(stride) == 1 else None


def _measured(shape: Value) -> Type:
    assert shape.op is not None
    return shape.op.operands[0].type


@fold("tf.StridedSlice")
def fold_known_sizes(op: Op) -> None:
    """Sizes that are picked from a shape may be static although others are not."""
    if (sliced := _sliced_shape(op)) is None:
        return
    shape, begin, end, stride = sliced
    if (sizes := _measured(shape).shape) is None or stride == 0:
        return
    if op.get("shrink_axis_mask", 0) & 1:
        answer: int | list[int] | None = sizes[begin] if -len(sizes) <= begin < len(sizes) and stride > 0 else None
    else:
        first, last = (None if op.get(mask, 0) & 1 else at for mask, at in (("begin_mask", begin), ("end_mask", end)))
        picked = sizes[first:last:stride]
        answer = None if None in picked else [size or 0 for size in picked]
    if known := _sizes(answer, op.result):
        replace_by_constants(op, [known], "the sizes that it picks are static")


@fold("tf.Pack")
def reuse_shape(op: Op) -> None:
    """The batch size of a tensor, packed with its static sizes, is its shape."""
    batch = op.operands[0].producer("tf.StridedSlice") if len(op.operands) > 1 and not op.get("axis") else None
    if batch is None or batch.get("shrink_axis_mask") != 1 or any(map(batch.get, _MASKS)):
        return
    sliced = _sliced_shape(batch)
    if sliced and sliced[1:] == (0, 1, 1):
        sizes = [None, *map(splat_of, op.operands[1:])]
        if None not in sizes[1:] and _measured(sliced[0]).shape == tuple(sizes):
            forward(op, sliced[0], "it puts a shape together that is there already")


def _is_plain(type_: Type) -> bool:
    return is_float(type_) or is_integer(type_) or type_.element is I1


@fold("tf.Fill")
def fold_fill(op: Op) -> None:
    """The result is a splat, which takes no room in the module however many elements it has."""
    type_, element = op.result.type, splat_of(op.operands[1])
    sizes = type_.static_shape if type_.is_static else integers_of(op.operands[0])
    if element is not None and sizes is not None and _is_plain(type_) and min(sizes, default=0) >= 0:
        replace_by_constants(op, [Dense(element, TensorType(sizes, type_.element))], "it repeats one constant")


@fold("tf.Empty")
def fold_empty(op: Op) -> None:
    type_ = op.result.type
    if type_.is_static and _is_plain(type_) and integers_of(op.operands[0]) is not None:
        replace_by_constants(op, [Dense(0, type_)], "its shape is a constant, and zeros will do for its elements")


@fold("tf.Range")
def fold_range(op: Op) -> None:
    """Unlike other ops, a range is folded although its result is much larger than its operands."""
    start, limit, delta = map(constant_value, op.operands)
    if start is None or limit is None or delta is None or start.shape or limit.shape or delta.shape or not delta:
        return
    steps = (limit.item() - start.item()) / delta.item()
    if 0 <= steps <= LARGEST_FOLD:
        increments = np.full(math.ceil(steps), delta)
        increments[:1] = start
        values = Dense(np.add.accumulate(increments, dtype=delta.dtype), op.result.type.element)
        if are_cast_compatible(values.type, op.result.type):
            replace_by_constants(op, [values], "its operands are constants")
