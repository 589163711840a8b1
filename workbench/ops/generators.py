"""TensorFlow's counter-based random generators, and how it turns their bits into samples."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ops.arrays import Array, DType, Library, along, float_info, require, unsigned, widened
from workbench.ops.lazy_jax import jax, jnp, lax, on_host_device, special

PHILOX, THREEFRY, AUTO_SELECT = 1, 2, 3
BLOCKS_PER_SAMPLE = 256
"""How far a stateful generator moves on for each sample, however few blocks that took."""

_LOW = np.uint64(0xFFFFFFFF)
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)
_TRUNCATION = 2.0

Sizes = tuple[int, ...]


def _halves(word: Array) -> tuple[Array, Array]:
    return (word & _LOW).astype(np.uint32), (word >> 32).astype(np.uint32)


def joined(low: Array, high: Array) -> Array:
    return low.astype(np.uint64) | (high.astype(np.uint64) << 32)


def advanced(low: Array, high: Array, steps: Array, xp: Library) -> tuple[Array, Array]:
    """Return a 128-bit counter, `steps` further on."""
    moved = xp.add(low, steps)  # With `+`, NumPy's scalars warn as they wrap.
    return moved, xp.add(high, (moved < low).astype(np.uint64))


def _unit_interval(bits: Array, dtype: DType) -> Array:
    """Numbers in [0, 1) whose mantissas are the low bits of `bits`."""
    word = unsigned(dtype)
    mask, one = word.type((1 << float_info(dtype).nmant) - 1), np.ones((), dtype)
    return ((bits.astype(word) & mask) | one.view(word)).view(dtype) - one


@dataclass(frozen=True)
class Philox:
    """Philox 4x32-10, with samples laid out as in TensorFlow's CPU kernels. The fields are uint64 scalars."""

    key: Array
    low: Array
    high: Array
    xp: Library

    @staticmethod
    def from_seed(seed: Array, xp: Library) -> Philox:
        """The generator of the stateless ops that take a seed of two integers."""
        low, high = seed.astype(np.int64).astype(np.uint64)
        words = Philox(np.uint64(0x02461E293EC8F720), low, high, xp).words(4)
        return Philox(joined(words[0], words[1]), xp.zeros((), np.uint64), joined(words[2], words[3]), xp)

    def blocks(self, offsets: Array) -> Array:
        """The four words at each of `offsets` from the counter, along a new last axis."""
        low, high = advanced(self.low, self.high, offsets, self.xp)
        (a, b), (c, d), keys = _halves(low), _halves(high), _halves(self.key)
        for _ in range(10):
            low_a, high_a = _halves(a.astype(np.uint64) * _MULTIPLIERS[0])
            low_c, high_c = _halves(c.astype(np.uint64) * _MULTIPLIERS[1])
            a, b, c, d = high_c ^ b ^ keys[0], low_c, high_a ^ d ^ keys[1], low_a
            keys = self.xp.add(keys[0], _KEY_STEPS[0]), self.xp.add(keys[1], _KEY_STEPS[1])
        return self.xp.stack([a, b, c, d], -1)

    def words(self, count: int) -> Array:
        return self.blocks(self.xp.arange(-(-count // 4), dtype=np.uint64)).ravel()[:count]

    def bits(self, shape: Sizes, dtype: DType) -> Array:
        if dtype.itemsize < 8:
            return self.words(math.prod(shape)).astype(unsigned(dtype)).reshape(shape)
        words = self.words(2 * math.prod(shape))
        return joined(words[::2], words[1::2]).reshape(shape)

    def uniform(self, shape: Sizes, dtype: DType) -> Array:
        return _uniforms(self.words(math.prod(shape) * _words_per_sample(dtype)), dtype).reshape(shape)

    def normal(self, shape: Sizes, dtype: DType) -> Array:
        count = math.prod(shape)
        return self._normals(self.words((count + count % 2) * _words_per_sample(dtype)), dtype)[:count].reshape(shape)

    def truncated_normal(self, shape: Sizes, dtype: DType) -> Array:
        """Each group of samples has its own stretch of the stream, and takes the first that are small enough."""
        xp, count, group = self.xp, math.prod(shape), 4 // _words_per_sample(dtype)
        starts = xp.arange(-(-count // group), dtype=np.uint64) * (group * BLOCKS_PER_SAMPLE // 4)
        # Six blocks fail to fill a group once in 10^13 times or less.
        words = self.blocks(starts[:, None] + xp.arange(6, dtype=np.uint64)).ravel()
        candidates = self._normals(words, dtype).reshape(len(starts), 6 * group)
        accepted = xp.cumsum(abs(candidates) < _TRUNCATION, 1, dtype=np.int32)
        places = xp.stack([xp.argmax(accepted > taken, 1) for taken in range(group)], 1)
        return xp.take_along_axis(candidates, places, 1).ravel()[:count].reshape(shape)

    def _normals(self, words: Array, dtype: DType) -> Array:
        return _box_muller(_uniforms(words, _at_least_float32(dtype)).reshape(-1, 2), 1, self.xp).ravel()


def _box_muller(pairs: Array, axis: int, xp: Library) -> Array:
    """Two normal samples for the two uniform ones along `axis`."""
    first, second = xp.moveaxis(pairs, axis, 0)
    wide, least = _at_least_float32(pairs.dtype), float(pairs.dtype.type(1e-7))
    radius, angle = xp.sqrt(-2 * xp.log(xp.maximum(first.astype(wide), least))), (2 * math.pi * second).astype(wide)
    return xp.stack([xp.sin(angle) * radius, xp.cos(angle) * radius], axis)


def _at_least_float32(dtype: DType) -> DType:
    return dtype if dtype.itemsize == 8 else np.dtype(np.float32)


def _words_per_sample(dtype: DType) -> int:
    return 2 if dtype.itemsize == 8 else 1


def _uniforms(words: Array, dtype: DType) -> Array:
    return _unit_interval(joined(words[1::2], words[::2]) if dtype.itemsize == 8 else words, dtype)


@dataclass
class XlaGenerator:
    """Philox or ThreeFry, with samples laid out as in TensorFlow's XLA kernels. Each draw moves `counter` on."""

    algorithm: int
    key: Array
    counter: tuple[Array, Array]
    """Its low and its high uint64 word. ThreeFry uses only the first."""
    xp: Library

    def bits(self, shape: Sizes, dtype: DType) -> Array:
        def threefry() -> Array:
            state = jnp.stack([self.key, self.counter[0]])
            return lax.rng_bit_generator(state, shape, unsigned(dtype), lax.RandomAlgorithm.RNG_THREE_FRY)[1]

        count, is_wide = math.prod(shape), dtype.itemsize == 8
        if self.algorithm == THREEFRY:
            bits, blocks = self._with_jax(threefry), count if is_wide else math.prod(halved(shape)[1])
        else:
            bits, blocks = Philox(self.key, *self.counter, self.xp).bits(shape, dtype), -(-count // (4 >> is_wide))
        self.counter = advanced(*self.counter, np.uint64(blocks), self.xp)
        return bits

    def uniform(self, shape: Sizes, dtype: DType) -> Array:
        drawn = drawn_as(dtype)
        bits = self.bits(shape, drawn)
        # The mantissa is the high bits, except in float16.
        mantissa = bits if drawn == np.float16 else bits >> (8 * drawn.itemsize - float_info(drawn).nmant)
        return _cut_to(_unit_interval(mantissa, drawn), dtype)

    def positive_uniform(self, shape: Sizes, dtype: DType) -> Array:
        return self.uniform(shape, dtype) + dtype.type(float_info(dtype).tiny)

    def normal(self, shape: Sizes, dtype: DType) -> Array:
        axis, half = halved(shape)
        pairs = self.uniform((*half[: axis + 1], 2, *half[axis + 1 :]), drawn_as(dtype))
        samples = _box_muller(pairs, axis + 1, self.xp).reshape(*half[:axis], 2 * half[axis], *half[axis + 1 :])
        return _cut_to(samples[along(axis, slice(shape[axis]))] if shape else samples[0], dtype)

    def truncated_normal(self, shape: Sizes, dtype: DType) -> Array:
        """The inverse of the distribution function, at uniform samples."""
        uniform, bound = self.positive_uniform(shape, drawn_as(dtype)), math.erf(_TRUNCATION / math.sqrt(2))
        centred = (2 * uniform.astype(_at_least_float32(dtype)) - 1) * bound
        samples = self._with_jax(lambda: jnp.clip(math.sqrt(2) * lax.erf_inv(centred), -_TRUNCATION, _TRUNCATION))
        return _cut_to(samples, dtype)

    def bounded_normal(self, shape: Sizes, dtype: DType, *parameters: Array) -> Array:
        """As `truncated_normal`, for a mean, a deviation, a lower and an upper bound that broadcast to `shape`."""
        shapes = [given.shape for given in parameters]
        require(np.broadcast_shapes(shape, *shapes) == shape, f"the parameters must broadcast to {list(shape)}")
        mean, deviation, low, high = map(widened, parameters)
        if self.xp is np:
            require((deviation > 0).all() and (low < high).all(), "deviations must be positive, and bounds in order")
        uniform = widened(self.uniform(shape, drawn_as(dtype)))
        standard = self._with_jax(
            lambda: jax.jit(_normal_quantile)(uniform, (low - mean) / deviation, (high - mean) / deviation)
        )
        return self.xp.clip(mean + deviation * standard, low, high)

    def _with_jax(self, compute: Any) -> Array:
        if self.xp is not np:
            return compute()
        with on_host_device():
            return np.asarray(compute())


def _normal_quantile(share: Array, low: Array, high: Array) -> Array:
    """Return the point that has `share` of a standard normal distribution's mass from `low` to `high` below it.

    It works in the lower half and with logarithms, since the mass between bounds that are far out underflows.
    """
    info, is_mirrored = float_info(share.dtype), low > -high
    share = jnp.maximum(share, info.eps / 2)
    share, ends = jnp.where(is_mirrored, 1 - share, share), jnp.stack(jnp.broadcast_arrays(low, high))
    first, last = special.log_ndtr(jnp.where(is_mirrored, -ends[::-1], ends))
    below = jnp.logaddexp(jnp.log1p(-share) + first, jnp.log(share) + last)
    far = jnp.sqrt(-2 * below)
    for _ in range(3):  # The asymptotic series of the tail, solved by iteration.
        far = jnp.sqrt(-2 * (below + jnp.log(far * math.sqrt(2 * math.pi)) - jnp.log1p((3 / far**2 - 1) / far**2)))
    near = special.ndtri(jnp.minimum(jnp.exp(below), 1 - info.eps / 2))
    point = jnp.where(below < math.log(info.tiny) + 7, -far, near)
    return jnp.where(is_mirrored, -point, point)


def drawn_as(dtype: DType) -> DType:
    """Return the type in which XLA's kernels draw samples of `dtype`."""
    return np.dtype(np.float32) if dtype.name == "bfloat16" else dtype


def _cut_to(samples: Array, dtype: DType) -> Array:
    """Convert to bfloat16 by dropping bits: rounding could reach the end of the range."""
    if dtype.name != "bfloat16":
        return samples
    return (samples.view(np.uint32) >> 16).astype(np.uint16).view(dtype)


def halved(shape: Sizes) -> tuple[int, Sizes]:
    """XLA makes samples in pairs, along the first even dimension or else the longest: it, and the shape of a half."""
    sizes = shape or (1,)
    axis = next((axis for axis, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))
    return axis, (*sizes[:axis], (sizes[axis] + 1) // 2, *sizes[axis + 1 :])


Generator = Philox | XlaGenerator


def generator_for(algorithm: int, key: Array, counter: Array, xp: Library, *, as_xla: bool) -> Generator:
    """Return the generator of an op that takes a key and a counter. Only XLA's kernels have ThreeFry."""
    require(key.size == 1 and counter.ndim == 1, "the key must be one word, and the counter a vector")
    if algorithm != THREEFRY and (algorithm not in (PHILOX, AUTO_SELECT) or len(counter) < 2):
        raise ValueError(f"algorithm {algorithm} with a counter of {len(counter)} words is not Philox or ThreeFry")
    words = counter[0], counter[0 if algorithm == THREEFRY else 1]
    if as_xla or algorithm == THREEFRY:
        return XlaGenerator(algorithm, key.ravel()[0], words, xp)
    return Philox(key.ravel()[0], *words, xp)
