"""Casts, reshapes, tiles and transpositions that leave a tensor as it is, alone or in pairs."""

from workbench.dialects.tf import ShapeAttribute, most_refined
from workbench.dialects.tf.facts import traits_of
from workbench.ir import I1, Dense, Op, TensorType, Value, is_integer
from workbench.ops.patterns.editing import forward, integers_of, is_all, replace_by_constants, splat_of
from workbench.ops.patterns.rules import canonicalization, fold
from workbench.ops.patterns.terms import equation, tf, x, y, z
from workbench.ops.shape_rules import broadcast

_UNCHANGED = "its result is its operand"


def _keeps_type(op: Op) -> bool:
    return op.operands[0].type is op.result.type


def _keeps_element_type(op: Op) -> bool:
    return op.operands[0].type.element is op.result.type.element


def _bitcasts_compose(op: Op) -> bool:
    """A bitcast to a type of another width adds or removes an axis, so two such are not always one."""
    inner = op.operands[0].op
    assert inner is not None
    types = inner.operands[0].type, inner.result.type, op.result.type
    source, middle, target = (type_.dtype.itemsize if type_.dtype else None for type_ in types)
    return middle in (source, target) or (source == target and source is not None)


def _has_elements(op: Op) -> bool:
    """Without elements, what -1 stands for in a shape depends on the operand's sizes."""
    return op.operands[0].type.size != 0 or -1 not in (integers_of(op.operands[1]) or [-1])


equation("drop_bitcast", tf.Bitcast(x), x, _UNCHANGED, where=_keeps_element_type)
equation("merge_bitcasts", tf.Bitcast(tf.Bitcast(x)), tf.Bitcast(x), "one does for both", where=_bitcasts_compose)
equation("merge_reshapes", tf.Reshape(tf.Reshape(x, y), z), tf.Reshape(x, z), "one does for both", where=_has_elements)
equation("drop_reshape_to_own_shape", tf.Reshape(x, tf.Shape(x)), x, _UNCHANGED, where=_keeps_type)


@fold("tf.Cast")
def drop_cast_to_same_type(op: Op) -> None:
    if _keeps_type(op):
        op.replace_with(op.operands[0], _UNCHANGED)


@fold("tf.Reshape", "tf.BroadcastTo")
def drop_resize_to_same_shape(op: Op) -> None:
    if _keeps_type(op) and op.result.type.is_static:
        op.replace_with(op.operands[0], _UNCHANGED)


@fold("tf.BroadcastTo")
def fold_broadcast_splat(op: Op) -> None:
    is_integral = is_integer(op.result.type) or op.result.type.element is I1
    if op.result.type.is_static and is_integral and (element := splat_of(op.operands[0])) is not None:
        replace_by_constants(op, [Dense(element, op.result.type)], "it repeats one constant")


@fold("tf.EnsureShape")
def drop_proven_shape_check(op: Op) -> None:
    type_, expected = op.operands[0].type, op.require("shape", ShapeAttribute).shape
    if None not in (type_.shape, expected) and most_refined(type_, TensorType(expected, type_.element)) is type_:
        forward(op, op.operands[0], "its operand's type has that shape")


@fold("tf.Transpose")
def drop_idle_transposition(op: Op) -> None:
    if (order := integers_of(op.operands[1])) is None:
        return
    identity = list(range(len(order)))
    if order == identity:
        forward(op, op.operands[0], _UNCHANGED)
    # One in another block may be there to run on another device.
    elif (inner := op.operands[0].producer("tf.Transpose")) and inner.block is op.block:
        first = integers_of(inner.operands[1]) or []
        if sorted(first) == sorted(order) == identity and [first[axis] for axis in order] == identity:
            forward(op, inner.operands[0], "it undoes the op before it")


@fold("tf.Tile")
def drop_tile_of_one(op: Op) -> None:
    if is_all(op.operands[1], 1):
        forward(op, op.operands[0], _UNCHANGED)


@canonicalization("tf.Tile")
def leave_tiling_to_broadcast(op: Op) -> None:
    """An op that broadcasts its operands repeats an axis of size 1 by itself."""
    source, multiples = op.operands[0], integers_of(op.operands[1])
    shape = source.type.static_shape
    if shape is None or multiples is None or len(shape) != len(multiples):
        return
    if all(1 in pair for pair in zip(shape, multiples, strict=True)):
        for user, index in op.result.uses:
            operands = [*user.operands[:index], source, *user.operands[index + 1 :]]
            if "broadcasts" in traits_of(user.name) and _broadcast_to_result(operands, user):
                user.explain("it broadcasts its operand, which needs no tiling")
                user.operands = operands


def _broadcast_to_result(operands: list[Value], user: Op) -> bool:
    if not all(value.type.is_static for value in (*operands, user.result)):
        return False
    return broadcast(*[operand.type.shape for operand in operands]) == user.result.type.shape
