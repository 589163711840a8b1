"""Casts, reshapes and transpositions that leave a tensor as it is, alone or in pairs."""

import numpy as np

from workbench.dialects.tf import ShapeAttribute, constant_value, most_refined
from workbench.ir import I1, Dense, Op, TensorType
from workbench.passes import pattern
from workbench.passes.simplification.patterns.replacing import constant_for, forward, neighbour

_UNCHANGED = "its result is its operand"


@pattern("tf.Cast", "tf.Bitcast")
def drop_cast_to_same_type(op: Op) -> None:
    forward(op, op.operands[0], _UNCHANGED)


@pattern("tf.Cast", "tf.ReadVariableOp", "tf.AssignVariableOp", "tf.Shape")
def skip_widening_cast(op: Op) -> None:
    """A cast that only forgets part of a shape is of no use to these ops."""
    if cast := op.operands[0].producer("tf.Cast"):
        source = cast.operands[0]
        if most_refined(source.type, cast.result.type) is source.type:
            op.set_operand(0, source)


@pattern("tf.ToBool")
def drop_to_bool(op: Op) -> None:
    if op.operands[0].type is TensorType((), I1):
        forward(op, op.operands[0], _UNCHANGED)


@pattern("tf.Reshape", "tf.BroadcastTo", "tf.Tile", "tf.Squeeze", "tf.Pad", "tf.PadV2", "tf.MirrorPad")
def drop_resize_to_same_shape(op: Op) -> None:
    if op.operands[0].type is op.result.type and op.result.type.is_static:
        forward(op, op.operands[0], _UNCHANGED)


@pattern("tf.Slice")
def drop_whole_slice(op: Op) -> None:
    begin = constant_value(op.operands[1])
    if begin is not None and not begin.any() and op.result.type.is_static:
        forward(op, op.operands[0], _UNCHANGED)


@pattern("tf.EnsureShape")
def drop_proven_shape_check(op: Op) -> None:
    type_, expected = op.operands[0].type, op.require("shape", ShapeAttribute)
    if most_refined(type_, TensorType(expected.shape, type_.element)) is type_:
        forward(op, op.operands[0], "its operand's type has that shape")


@pattern("tf.ConcatV2")
def drop_concatenation_of_one(op: Op) -> None:
    if len(op.operands) == 2:
        forward(op, op.operands[0], _UNCHANGED)


@pattern("tf.Reshape")
def merge_reshapes(op: Op) -> None:
    inner = neighbour(op, op.operands[0], "tf.Reshape", "tf.ExpandDims", "tf.Squeeze")
    if inner and inner.result.type.size != 0:  # Without elements, what -1 stands for depends on the operand's sizes.
        op.set_operand(0, inner.operands[0])


@pattern("tf.Transpose")
def merge_transpositions(op: Op) -> None:
    if (order := _permutation(op)) is None:
        return
    if order == sorted(order):
        forward(op, op.operands[0], _UNCHANGED)
        return
    inner = neighbour(op, op.operands[0], "tf.Transpose")
    if inner and (first := _permutation(inner)) and len(first) == len(order):
        combined = Dense(np.take(first, order), op.operands[1].type.element)
        op.operands = [inner.operands[0], constant_for(op, combined)]


def _permutation(transpose: Op) -> list[int] | None:
    order = constant_value(transpose.operands[1])
    listed: list[int] = order.tolist() if order is not None and order.ndim == 1 else [-1]
    return listed if sorted(listed) == list(range(len(listed))) else None


@pattern("tf.Pack")
def cancel_unpack(op: Op) -> None:
    unpack = neighbour(op, op.operands[0], "tf.Unpack") if op.operands else None
    if unpack and unpack.results == op.operands and unpack.get("axis", 0) == op.get("axis", 0):
        forward(op, unpack.operands[0], "it undoes the op before it")


PATTERNS = [
    drop_cast_to_same_type,
    skip_widening_cast,
    drop_to_bool,
    drop_resize_to_same_shape,
    drop_whole_slice,
    drop_proven_shape_check,
    drop_concatenation_of_one,
    merge_reshapes,
    merge_transpositions,
    cancel_unpack,
]
