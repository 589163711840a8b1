"""What follows for the values of an op's results from those of its operands, as far as sizes are computed with it."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from workbench.dialects.stablehlo import replica_count
from workbench.ir import Op
from workbench.ops.definition import attach
from workbench.ops.padded import sizes
from workbench.ops.padded.intervals import ANYTHING, ZERO, Interval
from workbench.ops.padded.rules import ValueRule


def _declare(names: str, interval: Callable[..., Interval] | None = None, **others: Any) -> None:
    for name in names.split():
        attach(f"tf.{name}", ValueRule(interval, **others))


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


_declare("Add AddV2", lambda op, x, y: x + y, on_sizes=operator.add)
_declare("AddN", lambda op, *inputs: reduce(operator.add, inputs))
_declare("Sub", lambda op, x, y: x - y, on_sizes=operator.sub)
_declare("Mul", lambda op, x, y: x * y, on_sizes=operator.mul)
_declare("Neg", lambda op, x: -x, on_sizes=operator.neg)
_declare("Abs", lambda op, x: _absolute(x))
_declare("Square", lambda op, x: _absolute(x) * _absolute(x))
_declare("Sqrt", _root)
_declare("Sign", lambda op, x: Interval(-(x.low < 0), x.high > 0))
_declare("Div RealDiv", _quotient)
_declare("FloorDiv", lambda op, x, y: _quotient(op, x, y).rounded_outward(), on_sizes=lambda x, y: x // (y or 1))
_declare("FloorMod", lambda op, x, y: Interval.hull([ZERO, y]))
_declare("Minimum", lambda op, x, y: x.minimum(y), on_sizes=sizes.minimum)
_declare("Maximum", lambda op, x, y: x.maximum(y), on_sizes=sizes.maximum)
_declare("Relu", lambda op, x: x.maximum(ZERO))
_declare(
    "ClipByValue", lambda op, x, low, high: Interval.hull([x.maximum(low).minimum(high), x.minimum(high).maximum(low)])
)
_declare("Ceil Floor Rint Round", lambda op, x: x.rounded_outward())
_declare("Cast", lambda op, x: x, on_sizes=lambda x: x)
_declare("Sigmoid Softmax", lambda op, x: Interval(0, 1))
_declare("ZerosLike", lambda op, x: ZERO)
_declare("OnesLike", lambda op, x: Interval(1, 1))
_declare("Pad", lambda op, x, paddings: Interval.hull([ZERO, x]))
_declare("Sum", _sum)
_declare("Prod", _product)
_declare("Max Mean Min", _extreme)
_declare("Cumsum UnsortedSegmentSum", lambda op, x, *others: x * _count(op))
_declare("TopKV2", lambda op, x, k: Interval.hull([x, _count(op)]))
_declare("Bincount DenseBincount", lambda op, x, size, weights: _count(op) * Interval.hull([Interval(1, 1), weights]))
_declare("XlaReplicaId", lambda op: Interval(0, replica_count(op) - 1))
_declare("CrossReplicaSum", lambda op, x, groups: x * Interval(1, replica_count(op)))
_declare("ArgMax ArgMin", _place)
_declare("LowerBound UpperBound", lambda op, rows, values: _count(op))
_declare("Range", lambda op, start, limit, delta: Interval.hull([start, limit]))
_declare("Shape ShapeN Size", lambda op, *inputs: Interval(0, math.inf))
_declare(
    "RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2", lambda op, *own: Interval.hull(own[-2:])
)
_declare("RandomUniform StatelessRandomUniform StatelessRandomUniformV2", lambda op, *operands: Interval(0, 1))
_declare("XlaSetBound", lambda op, x, bound: x.minimum(Interval(bound.high, bound.high)))
_declare("Less", excess=lambda x, y: x - y + 1)
_declare("LessEqual", excess=lambda x, y: x - y)
_declare("Greater", excess=lambda x, y: y - x + 1)
_declare("GreaterEqual", excess=lambda x, y: y - x)
_declare("BroadcastTo EnsureShape Gather GatherNd Roll Tile Transpose", copies=slice(1))
_declare("XlaDynamicSlice XlaSetDynamicDimensionSize", copies=slice(1))
_declare("XlaDynamicUpdateSlice", copies=slice(2))
_declare("Fill Select SelectV2", copies=slice(1, None))
_declare("OneHot", copies=slice(2, None))
_declare("PadV2 TensorScatterUpdate", copies=slice(0, None, 2))
_declare("DynamicStitch", lambda op, *operands: Interval.hull([ZERO, *operands[len(operands) // 2 :]]))
_declare("RandomShuffle XlaSort", lambda op, x: x)
