"""Ops that make tensors of sizes that are run-time data."""

import math

from workbench.ir import I32
from workbench.ops.arrays import axis_of
from workbench.ops.padded.intervals import Interval
from workbench.ops.padded.rules import padding_rule
from workbench.ops.padded.sizes import Size, if_less, least, maximum, product
from workbench.ops.padded.tensors import Padded, Program, bound_of


def _bounds(sizes: list[Size]) -> list[int]:
    return list(map(bound_of, sizes))


@padding_rule("Fill Empty")
def fill(program: Program, shape: Padded, *value: Padded) -> Padded:
    return program.again(_bounds(shape.entries), *value)[0].sized(shape.entries)


@padding_rule("Range")
def arange(program: Program, start: Padded, limit: Padded, delta: Padded) -> Padded:
    if start.dtype.kind in "iu":
        span, step = limit.entry - start.entry, delta.entry
        span, step = if_less(step, 0, -span, span), maximum(if_less(step, 0, -step, step), 1)
        count = maximum((span - 1) // step + 1, 0)
    else:
        steps = program.emit("tf.Abs", program.emit("tf.RealDiv", limit - start, delta))
        count = program.emit("tf.Ceil", steps).cast(I32).entry
    result = program.iota(bound_of(count)).cast(start.element) * delta + start
    first, last = program.interval(start.value), program.interval(limit.value)
    if start.dtype.kind in "iu" and least(delta.entry) > 0:
        last = Interval(first.low, max(last.high - 1, first.low))
    program.limit(result.value, Interval.hull([first, last]))
    return result.sized([count])


@padding_rule("OneHot")
def one_hot(program: Program, indices: Padded, depth: Padded, on: Padded, off: Padded, *, axis: int) -> Padded:
    position = axis_of(int(axis), indices.rank + 1)
    sizes = (*indices.sizes[:position], depth.entry, *indices.sizes[position:])
    return program.again(indices, bound_of(depth.entry), on, off)[0].sized(sizes)


@padding_rule("""
    RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal
    StatelessRandomNormal StatelessRandomUniform StatelessRandomUniformFullInt StatelessRandomUniformInt
    StatelessTruncatedNormal StatelessRandomNormalV2 StatelessRandomUniformFullIntV2 StatelessRandomUniformIntV2
    StatelessRandomUniformV2 StatelessTruncatedNormalV2
""")
def sample(program: Program, shape: Padded, *others: Padded) -> Padded:
    """The elements that count are the first that are drawn, as they would be without padding."""
    sizes = [maximum(size, 0) for size in shape.entries]
    (drawn,) = program.again([math.prod(_bounds(sizes))], *others)
    return drawn.sized([product(sizes)]).reshaped(sizes)


@padding_rule("Multinomial StatelessMultinomial")
def categorical(program: Program, logits: Padded, count: Padded, *seed: Padded) -> Padded:
    (drawn,) = program.again(logits.masked(0, [0]).masked(-math.inf, [1]), bound_of(count.entry), *seed)
    return drawn.sized([logits.sizes[0], count.entry])
