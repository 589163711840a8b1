"""Identities of arithmetic. Some change how a result is rounded, or the sign of a zero, as they do in TensorFlow."""

import numpy as np

from workbench.dialects.tf import constant_value, is_constant, is_string
from workbench.ir import BF16, F16, F32, I32, I64, Dense, Op, Value, is_float, is_integer
from workbench.ops.patterns.editing import (
    build_for,
    dense_of,
    forward,
    is_all,
    may_broadcast,
    replace_by_constants,
    splat_of,
)
from workbench.ops.patterns.rules import canonicalization, fold, trait_fold
from workbench.ops.patterns.terms import equation, tf, x, y

_NEUTRAL = {"tf.AddV2": 0, "tf.Sub": 0, "tf.Mul": 1, "tf.Div": 1, "tf.RealDiv": 1}
_CHANGES_NOTHING = "its other operand changes nothing"


@trait_fold("commutative")
def move_constants_last(op: Op) -> None:
    if any(map(is_constant, op.operands[:-1])):
        op.operands = sorted(op.operands, key=is_constant)


@trait_fold("involution")
def cancel_involution(op: Op) -> None:
    if inner := op.operands[0].producer(op.name):
        forward(op, inner.operands[0], "it undoes the op before it")


@trait_fold("idempotent")
def drop_repetition(op: Op) -> None:
    if op.operands[0].producer(op.name):
        forward(op, op.operands[0], "doing it a second time changes nothing")


@fold(*_NEUTRAL)
def drop_neutral_operand(op: Op) -> None:
    left, right = op.operands
    for kept, other in [(left, right), (right, left)] if op.name in ("tf.AddV2", "tf.Mul") else [(left, right)]:
        if is_all(other, _NEUTRAL[op.name]) and _surely_broadcasts_to(other, kept) and kept.type is op.result.type:
            op.replace_with(kept, _CHANGES_NOTHING)
            return


def _surely_broadcasts_to(value: Value, kept: Value) -> bool:
    return value.type.shape == () or (value.type.is_static and kept.type.is_static)


@fold("tf.Pow")
def fold_trivial_power(op: Op) -> None:
    base, exponent = op.operands
    if not is_float(exponent.type):
        return
    if splat_of(exponent) == 0 and op.result.type.is_static:
        replace_by_constants(op, [Dense(1, op.result.type)], "anything to the power of 0 is 1")
    elif is_all(exponent, 1) and not may_broadcast(base, exponent):
        forward(op, base, _CHANGES_NOTHING)


@fold("tf.AddN")
def drop_zero_terms(op: Op) -> None:
    type_ = op.result.type
    if len(op.operands) == 1:
        forward(op, op.operands[0], "it has one operand")
    elif type_.is_static and (is_float(type_) or is_integer(type_)):
        terms = [term for term in op.operands if splat_of(term) != 0]
        if not terms:
            replace_by_constants(op, [Dense(splat_of(op.operands[0]), type_)], "all of its operands are zero")
        elif len(terms) == 1 and terms[0].type is type_:
            op.replace_with(terms[0], "its other operands are zero")


@fold("tf.LeakyRelu")
def drop_leak_of_one(op: Op) -> None:
    if op.get("alpha") == 1:
        forward(op, op.operands[0], "its slope is 1 on both sides")


@fold("tf.Sum")
def drop_sum_over_no_axis(op: Op) -> None:
    type_ = op.result.type
    if not op.get("keep_dims") and type_.shape is not None and op.operands[0].type is type_:
        op.replace_with(op.operands[0], "it keeps the rank, so it reduces no axis")


@canonicalization("tf.DivNoNan", "tf.MulNoNan")
def resolve_zero_guard(op: Op) -> None:
    first, second = op.operands
    if not second.producer("tf.Const") or (dense := dense_of(second)) is None:
        return
    elements = np.asarray(dense.array.flat[0]) if dense.is_splat else dense.array
    if (elements != 0).all():
        plain = build_for(op, op.name.removesuffix("NoNan"), op.operands, op.result_types)
        op.replace_with(plain, "its second operand is never zero")
    elif dense.is_splat and not may_broadcast(second, first):
        forward(op, second, "its second operand is zero")


def _has_reciprocal(divisor: Value) -> bool:
    """Return whether `divisor` is an f32 constant of which no element, nor its reciprocal, is flushed to zero."""
    dense = dense_of(divisor)
    if dense is None or not divisor.producer("tf.Const") or dense.type.element is not F32:
        return False
    sizes, least = np.abs(dense.array.flat[0] if dense.is_splat else dense.array), np.finfo(np.float32).tiny
    return not np.any(((sizes > 0) & (sizes < least)) | ((sizes > 1 / least) & (sizes < np.inf)))


def _is_scalar_one(value: Value) -> bool:
    array = constant_value(value) if value.producer("tf.Const") and value.type.element is F32 else None
    return array is not None and array.shape == () and bool(array == 1)


def _keeps_shape(op: Op) -> bool:
    """Return whether a binary op surely has the shape of its first operand."""
    first, second = op.operands
    return not may_broadcast(first, second) or (first.type is op.result.type and first.type.is_static)


def _has_relu(op: Op) -> bool:
    """TensorFlow has no int32 kernel of Relu for GPUs."""
    return _keeps_shape(op) and not (op.result.type.element is I32 and "GPU:" in op.get("device", "").upper())


def _inner_keeps_shape(op: Op) -> bool:
    return _keeps_shape(op.operands[0].op or op)


_number = x.where(lambda value: not is_string(value.type))
_squarable = x.where(lambda value: value.type.element in (BF16, F16, F32, I32, I64))
_zero, _six = y.where(lambda value: is_all(value, 0)), y.where(lambda value: is_all(value, 6))
_NEGATION = "a negation can be had by changing the sign of the op"
_ROOT = "multiplying by a reciprocal root is cheaper than dividing by a root"

equation("use_add_v2", tf.Add(_number, y), tf.AddV2(x, y), "AddV2 is the same for numbers, and commutes")
equation("absorb_negation", tf.AddV2(tf.Neg(x), y), tf.Sub(y, x), _NEGATION)
equation("absorb_negation", tf.AddV2(x, tf.Neg(y)), tf.Sub(x, y), _NEGATION)
equation("absorb_negation", tf.Sub(x, tf.Neg(y)), tf.AddV2(x, y), _NEGATION)
equation("cancel_reciprocals", tf.Reciprocal(tf.Reciprocal(x)), x, "it undoes the op before it")
equation("multiply_by_rsqrt", tf.Div(x, tf.Sqrt(y)), tf.Mul(x, tf.Rsqrt(y)), _ROOT)
equation("multiply_by_rsqrt", tf.RealDiv(x, tf.Sqrt(y)), tf.Mul(x, tf.Rsqrt(y)), _ROOT)
equation("multiply_by_rsqrt", tf.Xdivy(x, tf.Sqrt(y)), tf.MulNoNan(tf.Rsqrt(y), x), _ROOT)
equation(
    "multiply_by_reciprocal",
    tf.RealDiv(x, y.where(_has_reciprocal)),
    tf.Mul(x, tf.Reciprocal(y)),
    "multiplying by the reciprocal of a constant is cheaper than dividing",
)
equation("use_squared_difference", tf.Square(tf.Sub(_squarable, y)), tf.SquaredDifference(x, y), "one op does both")
equation("use_log_softmax", tf.Log(tf.Softmax(x)), tf.LogSoftmax(x), "one op does both, and does not underflow")
equation("use_log1p", tf.Log(tf.AddV2(x, y.where(_is_scalar_one))), tf.Log1p(x), "one op does both, and rounds less")
equation("use_relu", tf.Maximum(x, _zero), tf.Relu(x), "the maximum with 0 is a Relu", where=_has_relu)
equation("use_relu6", tf.Relu(tf.Minimum(x, _six)), tf.Relu6(x), "one op does both", where=_inner_keeps_shape)
