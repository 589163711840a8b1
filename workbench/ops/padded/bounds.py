"""What follows for the values of an op's results from those of its operands, as far as sizes are computed with it."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from workbench.ir import Op
from workbench.ops.padded import sizes
from workbench.ops.padded.intervals import ANYTHING, ZERO, Interval
from workbench.ops.padded.sizes import Size

IntervalRule = Callable[..., Interval]
"""From the op and an interval for each operand, to one that holds the elements of all results."""

_ON_SIZES: dict[str, Callable[..., Size]] = {
    "tf.Add": operator.add,
    "tf.AddV2": operator.add,
    "tf.Cast": lambda x: x,
    "tf.FloorDiv": lambda x, y: x // (y or 1),
    "tf.Maximum": sizes.maximum,
    "tf.Minimum": sizes.minimum,
    "tf.Mul": operator.mul,
    "tf.Neg": operator.neg,
    "tf.Sub": operator.sub,
}
_EXCESS: dict[str, Callable[[Size, Size], Size]] = {
    "tf.Less": lambda x, y: x - y + 1,
    "tf.LessEqual": lambda x, y: x - y,
    "tf.Greater": lambda x, y: y - x + 1,
    "tf.GreaterEqual": lambda x, y: y - x,
}
_COPYING = {
    **dict.fromkeys(("tf.BroadcastTo", "tf.EnsureShape", "tf.Gather", "tf.GatherNd", "tf.Roll"), (0,)),
    **dict.fromkeys(("tf.Tile", "tf.Transpose", "tf.XlaDynamicSlice", "tf.XlaSetDynamicDimensionSize"), (0,)),
    **dict.fromkeys(("tf.Select", "tf.SelectV2"), (1, 2)),
    "tf.Fill": (1,),
    "tf.OneHot": (2, 3),
    "tf.PadV2": (0, 2),
    "tf.TensorScatterUpdate": (0, 2),
    "tf.XlaDynamicUpdateSlice": (0, 1),
}
"""The operands whose elements make up the result, for ops that lack the trait `Rearranges`."""
_ON_INTERVALS: dict[str, IntervalRule] = {}


def elementwise_on_sizes(op: Op) -> Callable[..., Size] | None:
    return _ON_SIZES.get(op.name)


def excess(op: Op, operands: Sequence[Any]) -> Size | None:
    """For a comparison of two sizes, an integer that is above 0 exactly when it is false."""
    return _EXCESS[op.name](*operands) if op.name in _EXCESS else None


def copied_operands(op: Op) -> tuple[int, ...]:
    """The operands of which each element of the result is one; none if the op computes others."""
    if op.name == "tf.DynamicStitch":  # As shapes are stitched: each place gets an element.
        return tuple(range(len(op.operands) // 2, len(op.operands)))
    return _COPYING.get(op.name, ())


def interval_rule(op: Op) -> IntervalRule | None:
    return _ON_INTERVALS.get(op.name)


def _declare(names: str, rule: IntervalRule) -> None:
    _ON_INTERVALS.update({f"tf.{name}": rule for name in names.split()})


def _count(op: Op) -> Interval:
    """How many elements of the first operand may go into one of the result."""
    size = op.operands[0].type.size
    return Interval(0, math.inf if size is None else size)


def _sum(op: Op, x: Interval, axes: Interval) -> Interval:
    whole, left = op.operands[0].type.size, op.result.type.size
    return x * (Interval(0, whole // left) if whole and left else _count(op))


def _product(op: Op, x: Interval, axes: Interval) -> Interval:
    return Interval(0, 1) if x.low >= 0 and x.high <= 1 else ANYTHING


def _extreme(op: Op, x: Interval, axes: Interval) -> Interval:
    return x if op.operands[0].type.size else ANYTHING


def _quotient(op: Op, x: Interval, y: Interval) -> Interval:
    is_integral = (dtype := op.result.type.dtype) is not None and dtype.kind in "iu"
    return Interval.hull([x // y, -(-x // y)]) if is_integral else x / y


def _absolute(x: Interval) -> Interval:
    return Interval(max(x.low, -x.high, 0), max(x.high, -x.low))


def _root(op: Op, x: Interval) -> Interval:
    return Interval(math.sqrt(max(x.low, 0)), math.sqrt(max(x.high, 0)))


def _place(op: Op, x: Interval, axis: Interval) -> Interval:
    shape = op.operands[0].type.static_shape
    is_known = shape and axis.low == axis.high and -len(shape) <= axis.low < len(shape)
    return Interval(0, max(shape[int(axis.low)] - 1, 0)) if shape and is_known else _count(op)


_declare("Add AddV2", lambda op, x, y: x + y)
_declare("AddN", lambda op, *inputs: reduce(operator.add, inputs))
_declare("Sub", lambda op, x, y: x - y)
_declare("Mul", lambda op, x, y: x * y)
_declare("Neg", lambda op, x: -x)
_declare("Abs", lambda op, x: _absolute(x))
_declare("Square", lambda op, x: _absolute(x) * _absolute(x))
_declare("Sqrt", _root)
_declare("Sign", lambda op, x: Interval(-(x.low < 0), x.high > 0))
_declare("Div RealDiv", _quotient)
_declare("FloorDiv", lambda op, x, y: _quotient(op, x, y).rounded_outward())
_declare("FloorMod", lambda op, x, y: Interval.hull([ZERO, y]))
_declare("Minimum", lambda op, x, y: x.minimum(y))
_declare("Maximum", lambda op, x, y: x.maximum(y))
_declare("Relu", lambda op, x: x.maximum(ZERO))
_declare(
    "ClipByValue", lambda op, x, low, high: Interval.hull([x.maximum(low).minimum(high), x.minimum(high).maximum(low)])
)
_declare("Ceil Floor Rint Round", lambda op, x: x.rounded_outward())
_declare("Cast", lambda op, x: x)
_declare("Sigmoid Softmax", lambda op, x: Interval(0, 1))
_declare("ZerosLike", lambda op, x: ZERO)
_declare("OnesLike", lambda op, x: Interval(1, 1))
_declare("Pad", lambda op, x, paddings: Interval.hull([ZERO, x]))
_declare("Sum", _sum)
_declare("Prod", _product)
_declare("Max Mean Min", _extreme)
_declare("Cumsum UnsortedSegmentSum", lambda op, x, *others: x * _count(op))
_declare("ArgMax ArgMin", _place)
_declare("LowerBound UpperBound", lambda op, rows, values: _count(op))
_declare("Range", lambda op, start, limit, delta: Interval.hull([start, limit]))
_declare("Shape ShapeN Size", lambda op, *inputs: Interval(0, math.inf))
_declare(
    "RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2", lambda op, *own: Interval.hull(own[-2:])
)
_declare("RandomUniform StatelessRandomUniform StatelessRandomUniformV2", lambda op, *operands: Interval(0, 1))
_declare("XlaSetBound", lambda op, x, bound: x.minimum(Interval(bound.high, bound.high)))
