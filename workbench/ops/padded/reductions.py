"""Reductions, scans, softmax and sorting. Padding is filled with what changes nothing."""

import math
from dataclasses import replace
from typing import Any

from workbench.ir import F32, I1, I32, Type, element_type
from workbench.ops.arrays import DType, extremes, require
from workbench.ops.interfaces import Reduces, Scans
from workbench.ops.padded.intervals import Interval
from workbench.ops.padded.rules import by_labels, padding_rule
from workbench.ops.padded.shapes import BroadcastAxes
from workbench.ops.padded.sizes import Size, clipped, interval_of, maximum, product
from workbench.ops.padded.tensors import Padded, Program, bound_of, broadcast_sizes, common_size


def _lowest(dtype: DType) -> Any:
    return extremes(dtype)[0]


def _highest(dtype: DType) -> Any:
    return extremes(dtype)[1]


def _left(x: Padded, gone: list[int], keep_dims: bool) -> list[Size]:
    return [1 if axis in gone else size for axis, size in enumerate(x.sizes) if keep_dims or axis not in gone]


@padding_rule(Reduces)
def reduce(program: Program, x: Padded, axes: Padded, *, keep_dims: bool = False) -> Padded:
    gone, identity = x.axes(axes), Reduces.cast(program.op).identity(x.dtype)
    sizes = x.sizes if program.op.has(Scans) else _left(x, gone, keep_dims)
    return program.again(x.masked(identity, gone), axes)[0].sized(sizes)


@padding_rule("Sum")
def total(program: Program, x: Padded, axes: Padded, *, keep_dims: bool = False) -> Padded:
    if not isinstance(axes, BroadcastAxes):
        return reduce(program, x, axes, keep_dims=keep_dims)
    for axis, size in enumerate(axes.shape):
        if 1 in interval_of(size) and size != x.sizes[axis]:
            summed = x.masked(0, [axis]).sum([axis], keep_dims=True)
            chosen = summed if size == 1 else program.where(program.tensor(size).equals(1), summed, x)
            x = chosen.sized((*x.sizes[:axis], size, *x.sizes[axis + 1 :]))
    return x


@padding_rule("Mean")
def mean(program: Program, x: Padded, axes: Padded, *, keep_dims: bool = False) -> Padded:
    gone, is_integral = x.axes(axes), x.dtype.kind in "iu"
    wide = x.cast(element_type(f"{x.dtype.kind}8") if is_integral else F32 if x.dtype.itemsize < 4 else x.element)
    count = product(x.sizes[axis] for axis in gone)
    divisor = program.tensor(maximum(count, 1) if is_integral else count, wide.element)
    quotient = program.emit("tf.Div", wide.masked(0, gone).sum(gone, keep_dims=keep_dims), divisor)
    return quotient.cast(x.element).sized(_left(x, gone, keep_dims))


@padding_rule("L2Loss")
def l2_loss(program: Program, x: Padded) -> list[Padded]:
    return program.again(x.masked(0))


@padding_rule("BiasAddGrad")
def bias_add_grad(program: Program, dy: Padded, *, data_format: str) -> list[Padded]:
    return by_labels(program, [dy], [range(dy.rank)], [[1 if data_format.startswith("NC") else dy.rank - 1]])


@padding_rule("Softmax LogSoftmax")
def softmax(program: Program, logits: Padded) -> Padded:
    return program.again(logits.masked(-math.inf, [logits.rank - 1]))[0].sized(logits.sizes)


@padding_rule("SoftmaxCrossEntropyWithLogits")
def cross_entropy(program: Program, logits: Padded, labels: Padded) -> list[Padded]:
    sizes = broadcast_sizes(logits.sizes, labels.sizes)
    require(len(sizes) == 2, "logits and labels must broadcast to a matrix")
    logits, labels = (x.stretched(sizes).broadcast_to(map(bound_of, sizes)).sized(sizes) for x in (logits, labels))
    if isinstance(sizes[1], int):
        loss, gradient = program.again(logits, labels)
    else:  # The op itself would multiply a label of 0 by an infinity.
        log_odds = program.emit("tf.LogSoftmax", logits.masked(-math.inf, [1]))
        loss = (labels * log_odds).sized(sizes).masked(0, [1]).sum([1]) * -1
        gradient = program.emit("tf.Exp", log_odds) - labels
    return [loss.sized(sizes[:1]), gradient.sized(sizes)]


@padding_rule("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(program: Program, logits: Padded, labels: Padded) -> list[Padded]:
    rows = common_size([logits.sizes[0], labels.sizes[0]])
    logits = logits.resized(0, rows).masked(-math.inf, [1])
    loss, gradient = program.again(logits, labels.resized(0, rows).masked(0))
    return [loss.sized([rows]), gradient.sized(logits.sizes)]


@padding_rule("InTopKV2")
def in_top_k(program: Program, predictions: Padded, targets: Padded, k: Padded) -> Padded:
    rows = common_size([predictions.sizes[0], targets.sizes[0]])
    finite = predictions.resized(0, rows).masked(extremes(predictions.dtype, finite=True)[0], [1])
    return program.again(finite, targets.resized(0, rows), k)[0].sized([rows])


@padding_rule("TopKV2", takes_part=True)
def top_k(program: Program, x: Padded, k: Padded) -> list[Padded]:
    """Of equal elements the first wins, so padding that holds the lowest value comes after all that counts."""
    last, keys = x.rank - 1, x
    if last in x.padded_axes and x.dtype.kind not in "iu":
        # Only a NaN with a sign is lower than that.
        bits = program.emit("tf.Bitcast", x, element=Type(f"i{x.dtype.itemsize * 8}"))
        is_lower = program.emit("tf.IsNan", x, element=I1) & (bits < 0)
        keys = replace(program.where(is_lower, -math.inf, x), sizes=x.sizes)
    count = clipped(k.entry, 0, x.bounds[last])
    values, places = program.again(keys.masked(_lowest(x.dtype), [last]), bound_of(count))
    if keys is not x:
        values = program.emit("tf.GatherV2", x, places, last, batch_dims=last)
    program.limit(places.value, Interval(0, max(x.bounds[last] - 1, 0)))
    return [result.sized((*x.sizes[:-1], count)) for result in (values, places)]


@padding_rule("NthElement")
def nth_element(program: Program, x: Padded, n: Padded, *, reverse: bool) -> Padded:
    last = x.rank - 1
    falling, _ = program.emit_all("tf.TopKV2", [x.masked(_lowest(x.dtype), [last]), x.bounds[last]], [x.element, I32])
    place = program.tensor(clipped(n.entry if reverse else x.sizes[last] - 1 - n.entry, 0, x.bounds[last] - 1))
    return falling.take(place, last).sized(x.sizes[:last])


@padding_rule("XlaSort")
def sort(program: Program, x: Padded) -> Padded:
    """Nothing sorts after a NaN."""
    highest = _highest(x.dtype) if x.dtype.kind in "iub" else math.nan
    return program.again(x.masked(highest, [x.rank - 1]))[0].sized(x.sizes)


@padding_rule("LowerBound UpperBound")
def search_sorted(program: Program, rows: Padded, values: Padded) -> Padded:
    count = common_size([rows.sizes[0], values.sizes[0]])
    rows, values = rows.resized(0, count), values.resized(0, count)
    (places,) = program.again(rows.masked(_highest(rows.dtype), [1]), values)
    return places.clipped(0, rows.sizes[1]).sized(values.sizes)
