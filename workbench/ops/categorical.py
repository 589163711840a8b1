"""Drawing classes from rows of logits, in the two ways that TensorFlow does."""

import numpy as np

from workbench.ops.arrays import Array, Library, require, widened
from workbench.ops.generators import Generator, Philox, XlaGenerator, drawn_as
from workbench.ops.lazy_jax import jnp, lax

Pair = tuple[Array, Array]
"""A number as the sum of two float32s, the second of which holds the rounding error of the first."""


def categorical(generator: Generator, logits: Array, count: int, xp: Library) -> Array:
    """Return `count` classes for each row. A device does no float64 work for narrower logits."""
    require(logits.ndim == 2 and logits.shape[1] and count >= 0, "the logits must be a matrix with at least one class")
    if isinstance(generator, XlaGenerator):
        return _by_gumbel_noise(generator, logits, count, xp)
    logits = widened(logits)
    logits = xp.where(xp.isfinite(logits), logits, logits.dtype.type(-np.inf))
    if xp is not np and logits.dtype != np.float64:
        return _by_pairs(generator, logits, count)
    logits = logits.astype(np.float64)
    totals = xp.cumsum(xp.exp(logits - xp.max(logits, 1, keepdims=True)), 1)
    targets = generator.uniform((len(logits), count), np.dtype(np.float64)) * totals[:, -1:]
    return (~(targets[..., None] < totals[:, None])).sum(-1, dtype=np.int32)


def _by_gumbel_noise(generator: XlaGenerator, logits: Array, count: int, xp: Library) -> Array:
    uniform = generator.positive_uniform((len(logits), count, logits.shape[1]), drawn_as(logits.dtype))
    scores = widened(logits)[:, None] - xp.log(-xp.log(widened(uniform)))
    return np.argmax(scores, 2) if xp is np else lax.argmax(scores, 2, np.int32)


def _by_pairs(generator: Philox, logits: Array, count: int) -> Array:
    """Search the running totals as the CPU kernel does in float64. In plain float32, rare classes would be lost."""
    weights = jnp.exp(logits - jnp.max(logits, 1, keepdims=True))
    totals, errors = lax.associative_scan(_add, (weights, jnp.zeros_like(weights)), axis=1)
    words = generator.words(2 * len(logits) * count).reshape(len(logits), count, 2)
    target, error = _fraction_of((totals[:, -1:], errors[:, -1:]), words[..., 0], words[..., 1])
    gaps = (target[..., None] - totals[:, None]) + (error[..., None] - errors[:, None])
    return (~(gaps < 0)).sum(-1, dtype=np.int32)


def _fraction_of(total: Pair, high: Array, low: Array) -> Pair:
    """Multiply `total` by the float64 in [0, 1) that two words make. Products of 12 bits by 12 are exact."""
    first = ((high >> 8) & 0xFFF).astype(np.float32) * 2.0**-12
    second = ((high & 0xFF) << 4 | low >> 28).astype(np.float32) * 2.0**-24
    rest = (low & 0xFFFFFFF).astype(np.float32) * 2.0**-52
    upper = (total[0].view(np.uint32) & np.uint32(0xFFFFF000)).view(np.float32)
    lower = total[0] - upper
    small = second * lower + rest * total[0] + (first + second) * total[1]
    return _add(_add((first * upper, small), (first * lower, 0)), (second * upper, 0))


def _add(x: Pair, y: Pair) -> Pair:
    total = x[0] + y[0]
    taken = total - x[0]
    error = (x[0] - (total - taken)) + (y[0] - taken) + x[1] + y[1]
    rounded = total + error
    return rounded, error - (rounded - total)
