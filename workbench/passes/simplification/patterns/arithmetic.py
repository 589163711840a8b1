"""Identities of arithmetic that hold for every value, signed zeros, infinities and NaNs included."""

from functools import cache

import numpy as np

from workbench.dialects.tf import constant_value, is_string
from workbench.ir import I1, Dense, Op, Type, Value, is_float, is_integer
from workbench.passes import pattern
from workbench.passes.simplification.patterns.replacing import forward, neighbour, rebuild

_NEUTRAL = {
    "tf.AddV2": -0.0,  # Adding +0.0 would turn -0.0 into +0.0.
    "tf.Sub": 0.0,
    "tf.Mul": 1,
    "tf.Div": 1,
    "tf.RealDiv": 1,
    "tf.Pow": 1,
    "tf.LogicalAnd": 1,
    "tf.LogicalOr": 0,
}
_COMMUTATIVE = ("tf.AddV2", "tf.Mul", "tf.LogicalAnd", "tf.LogicalOr")
_OPPOSITES = {"tf.Equal": "tf.NotEqual", "tf.Less": "tf.GreaterEqual", "tf.Greater": "tf.LessEqual"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


@pattern(*_NEUTRAL)
def drop_neutral_operand(op: Op) -> None:
    x, y = op.operands
    for kept, other in [(x, y), (y, x)] if op.name in _COMMUTATIVE else [(x, y)]:
        if _is_all(other, _NEUTRAL[op.name]) and _absorbs(kept, other):
            forward(op, kept, "its other operand changes nothing")
            return


def _is_all(value: Value, number: float) -> bool:
    constant = value.producer("tf.Const")
    if constant is None or not isinstance(dense := constant.get("value"), Dense) or not dense.is_splat:
        return False
    return dense.text.startswith(_splat_prefix(repr(number), dense.type.element))


@cache
def _splat_prefix(number: str, element: Type) -> tuple[str, ...]:
    """How a splat of `number` is spelled, which tells the two zeros apart. Complex numbers have no neutral one."""
    if not (is_float(element) or is_integer(element) or element is I1):
        return ()
    return (Dense(np.array(float(number)).astype(element.dtype)).text.partition(":")[0],)


def _absorbs(kept: Value, other: Value) -> bool:
    """Whether broadcasting with `other` surely leaves the shape of `kept` as it is."""
    ours, theirs = kept.type.shape, other.type.shape
    if theirs is None or ours is None or len(theirs) > len(ours):
        return theirs == ()
    return all(b == 1 or (b is not None and a == b) for a, b in zip(ours[::-1], theirs[::-1], strict=False))


@pattern("tf.Add")
def use_add_v2(op: Op) -> None:
    if not is_string(op.result.type):
        rebuild(op, "tf.AddV2", op.operands)


@pattern("tf.AddV2", "tf.Sub")
def absorb_negation(op: Op) -> None:
    x, y = op.operands
    if negation := neighbour(op, y, "tf.Neg"):
        rebuild(op, "tf.Sub" if op.name == "tf.AddV2" else "tf.AddV2", [x, *negation.operands])
    elif op.name == "tf.AddV2" and (negation := neighbour(op, x, "tf.Neg")):
        rebuild(op, "tf.Sub", [y, *negation.operands])


@pattern("tf.Neg", "tf.LogicalNot", "tf.Invert", "tf.Conj")
def cancel_involution(op: Op) -> None:
    if inner := neighbour(op, op.operands[0], op.name):
        forward(op, inner.operands[0], "it undoes the op before it")


@pattern("tf.Abs", "tf.Ceil", "tf.Floor", "tf.Relu", "tf.Relu6", "tf.Rint", "tf.Round", "tf.OnesLike", "tf.ZerosLike")
def drop_repetition(op: Op) -> None:
    if neighbour(op, op.operands[0], op.name):
        forward(op, op.operands[0], "doing it a second time changes nothing")


@pattern("tf.LogicalNot")
def invert_comparison(op: Op) -> None:
    comparison = neighbour(op, op.operands[0], *_OPPOSITES)
    # A NaN is neither less than a number nor greater or equal.
    if comparison and (comparison.name in ("tf.Equal", "tf.NotEqual") or is_integer(comparison.operand_types[0])):
        rebuild(op, _OPPOSITES[comparison.name], comparison.operands, comparison.attributes)


@pattern("tf.Select", "tf.SelectV2")
def select_by_constant(op: Op) -> None:
    condition = constant_value(op.operands[0])
    if condition is not None and condition.size and not any(condition.strides) and op.result.type.is_static:
        forward(op, op.operands[1 if condition.flat[0] else 2], "its condition is a constant")


@pattern("tf.AddN")
def drop_sum_of_one(op: Op) -> None:
    if len(op.operands) == 1:
        forward(op, op.operands[0], "it has one operand")


@pattern("tf.Sum", "tf.Prod", "tf.Mean", "tf.Max", "tf.Min", "tf.All", "tf.Any")
def drop_empty_reduction(op: Op) -> None:
    if op.operands[1].type.size == 0:
        forward(op, op.operands[0], "it reduces no axis")


PATTERNS = [
    drop_neutral_operand,
    use_add_v2,
    absorb_negation,
    cancel_involution,
    drop_repetition,
    invert_comparison,
    select_by_constant,
    drop_sum_of_one,
    drop_empty_reduction,
]
