"""Random samples. Each distribution comes with four sources of bits: the op's own state, a seed, a key and a counter,
or a variable.

`_xla_sampling` asks for the samples of TensorFlow's XLA kernels; see `workbench.ops.xla_sampling`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from workbench.ir import Op
from workbench.ops.arrays import Array, Constant, DType, Library, extremes, padded_to_rank, require, sizes_of, unsigned
from workbench.ops.categorical import categorical
from workbench.ops.context import Context
from workbench.ops.definition import VALUE, Random, define, kernel
from workbench.ops.generators import (
    BLOCKS_PER_SAMPLE,
    PHILOX,
    THREEFRY,
    Generator,
    Philox,
    Sizes,
    XlaGenerator,
    advanced,
    drawn_as,
    generator_for,
    joined,
)
from workbench.ops.handles import Variable
from workbench.ops.interfaces import Stateful
from workbench.ops.lazy_jax import lax
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_first, scalars, spelled_by_first
from workbench.ops.xla_sampling import SamplesOtherwiseUnderXla

# TensorFlow keeps random ops in order with each other, all but `RandomUniform`.
_SHARED_STATE = Stateful("random generator")
_OWN_STATE = Stateful("random generator", instance=lambda op: str(op.id))

_kernel = partial(kernel, uses_64_bits=True)
"""Random bits are made from 64-bit counters."""
_two_kernels = partial(_kernel, traits=[SamplesOtherwiseUnderXla()])

define("tf.RandomGamma", "tf.RandomPoisson", "tf.RandomPoissonV2", traits=[Random(), _SHARED_STATE])


def _own_generator(op: Op, blocks: int, context: Context, xp: Library) -> Philox:
    if xp is np:
        key, counter = context.draw(op, blocks)
        return Philox(np.uint64(key), np.uint64(counter % 2**64), np.uint64(counter >> 64), xp)
    words = context.device_seed(op, blocks)
    key, low, high = joined(words[::2], words[1::2])
    return Philox(key, low, high, xp)


def _key_and_counter(seed: Array, as_xla: bool, xp: Library) -> list[Array]:
    require(seed.shape == (2,), "the seed must have the shape [2]")
    # XLA's kernels take 32 bits of each half, without a sign.
    generator = Philox.from_seed(seed.astype(np.uint32) if as_xla else seed, xp)
    return [generator.key.reshape(1), xp.stack([generator.low, generator.high])]


def _seeded_generator(seed: Array, as_xla: bool, xp: Library) -> Generator:
    key, counter = _key_and_counter(seed, as_xla, xp)
    return generator_for(PHILOX, key, counter, xp, as_xla=as_xla)


def _skip(variable: Variable, algorithm: int, samples: Array, xp: Library) -> Array:
    """Move the state on, and return the old one: the counter's words, then the key."""
    state, size = variable.read().astype(np.uint64), 1 if algorithm == THREEFRY else 2
    require(state.ndim == 1 and len(state) > size, f"the generator's state must have {size + 1} words")
    counter = advanced(state[0], state[1], xp.asarray(samples).astype(np.uint64) * BLOCKS_PER_SAMPLE, xp)[:size]
    variable.update(xp.concatenate([xp.stack(counter), state[size:]]))
    return state[: size + 1]


def _integers(generator: Generator, shape: Sizes, dtype: DType, low: Array, high: Array) -> Array:
    require(low.ndim == high.ndim == 0, "the bounds must be scalars")
    require(generator.xp is not np or low < high or 0 in shape, "minval must be less than maxval")
    word = unsigned(dtype)
    return low.astype(word) + generator.bits(shape, dtype) % (high.astype(word) - low.astype(word))


def _register(draw: Callable[..., Array], own: str | None, seeded: str, in_variable: str) -> None:
    """`draw` takes a generator, the shape, the dtype and any further operands."""

    def from_own_state(shape: Constant, *more: Array, dtype: DType, op: Op, context: Context, xp: Library) -> Array:
        blocks = math.prod(sizes := sizes_of(shape)) * BLOCKS_PER_SAMPLE
        return draw(_own_generator(op, blocks, context, xp), sizes, dtype, *more)

    if own:
        state = _OWN_STATE if own == "tf.RandomUniform" else _SHARED_STATE
        _kernel(own, needs={"shape": VALUE}, shape=spelled_by_first, random=True, traits=[state])(from_own_state)

    @_two_kernels(seeded, needs={"shape": VALUE}, shape=spelled_by_first)
    def from_seed(
        shape: Constant, seed: Array, *more: Array, dtype: DType, xp: Library, _xla_sampling: bool = False
    ) -> Array:
        return draw(_seeded_generator(seed, _xla_sampling, xp), sizes_of(shape), dtype, *more)

    # From one key and counter, both make the same integers.
    @(_kernel if seeded.endswith("Int") else _two_kernels)(
        f"{seeded}V2", needs={"shape": VALUE, "algorithm": VALUE}, shape=spelled_by_first
    )
    def from_key(
        shape: Constant,
        key: Array,
        counter: Array,
        algorithm: Constant,
        *more: Array,
        dtype: DType,
        xp: Library,
        _xla_sampling: bool = False,
    ) -> Array:
        generator = generator_for(algorithm.item(), key, counter, xp, as_xla=_xla_sampling)
        return draw(generator, sizes_of(shape), dtype, *more)

    @_two_kernels(
        in_variable, needs={"algorithm": VALUE, "shape": VALUE}, shape=lambda *operands: operands[2].as_shape()
    )
    def from_variable(
        variable: Variable,
        algorithm: Constant,
        shape: Constant,
        *more: Array,
        dtype: DType,
        xp: Library,
        _xla_sampling: bool = False,
    ) -> Array:
        state = _skip(variable, algorithm.item(), math.prod(sizes_of(shape)), xp)
        generator = generator_for(algorithm.item(), state[-1], state[:-1], xp, as_xla=_xla_sampling)
        samples = draw(generator, sizes_of(shape), dtype, *more)
        if _xla_sampling and isinstance(generator, XlaGenerator):  # It moves on by only the blocks that it used.
            counter = xp.stack(generator.counter[: len(state) - 1])
            variable.update(xp.concatenate([counter, variable.read().astype(np.uint64)[len(counter) :]]))
        return samples


def _method(name: str) -> Callable[..., Array]:
    return lambda generator, shape, dtype: getattr(generator, name)(shape, dtype)


_register(_method("uniform"), "tf.RandomUniform", "tf.StatelessRandomUniform", "tf.StatefulUniform")
_register(_method("normal"), "tf.RandomStandardNormal", "tf.StatelessRandomNormal", "tf.StatefulStandardNormalV2")
_register(
    _method("truncated_normal"), "tf.TruncatedNormal", "tf.StatelessTruncatedNormal", "tf.StatefulTruncatedNormal"
)
_register(_method("bits"), None, "tf.StatelessRandomUniformFullInt", "tf.StatefulUniformFullInt")
_register(_integers, "tf.RandomUniformInt", "tf.StatelessRandomUniformInt", "tf.StatefulUniformInt")


@_kernel("tf.ParameterizedTruncatedNormal", needs={"shape": VALUE}, shape=spelled_by_first, random=True)
def parameterized(shape: Constant, *parameters: Array, dtype: DType, op: Op, context: Context, xp: Library) -> Array:
    """Each parameter is one number, or one for each index along the first dimension."""
    sizes = sizes_of(shape)
    require(sizes, "the shape must not be empty")
    require(all(given.ndim <= 1 for given in parameters), "the parameters must be scalars or vectors")
    source = _own_generator(op, math.prod(sizes) * BLOCKS_PER_SAMPLE, context, xp)
    generator = XlaGenerator(PHILOX, source.key, (source.low, source.high), xp)
    return generator.bounded_normal(sizes, dtype, *[padded_to_rank(given, len(sizes)) for given in parameters])


@_kernel("tf.StatelessParameterizedTruncatedNormal", needs={"shape": VALUE}, shape=spelled_by_first)
def stateless_parameterized(shape: Constant, seed: Array, *parameters: Array, dtype: DType, xp: Library) -> Array:
    key, counter = _key_and_counter(seed, True, xp)
    return XlaGenerator(PHILOX, key[0], (counter[0], counter[1]), xp).bounded_normal(
        sizes_of(shape), dtype, *parameters
    )


@_kernel("tf.StochasticCastToInt", needs={"algorithm": VALUE}, shape=like_first)
def stochastic_cast(x: Array, key: Array, counter: Array, algorithm: Constant, *, dtype: DType, xp: Library) -> Array:
    """Round away from zero with the probability of the fraction. NaN gives 0, and the rest stay within `dtype`."""
    chance = generator_for(algorithm.item(), key, counter, xp, as_xla=True).uniform(x.shape, x.dtype)
    x, chance = x.astype(drawn_as(x.dtype)), chance.astype(drawn_as(x.dtype))
    rounded = xp.where(x == xp.floor(x), x, xp.floor(xp.where(x < 0, x + chance, x + 1 - chance)))
    if xp is not np:
        return rounded
    return np.clip(np.nan_to_num(rounded.astype(np.float64)), *extremes(dtype))


@_kernel("tf.StatelessRandomGetAlg", shape=scalars, forwards=True)
def get_algorithm() -> int:
    return PHILOX


@_two_kernels("tf.StatelessRandomGetKeyCounter", shape=lambda seed: [(1,), (2,)])
def get_key_counter(seed: Array, *, xp: Library, _xla_sampling: bool = False) -> list[Array]:
    return _key_and_counter(seed, _xla_sampling, xp)


@_two_kernels("tf.StatelessRandomGetKeyCounterAlg", shape=lambda seed: [(1,), (2,), ()])
def get_key_counter_algorithm(seed: Array, *, xp: Library, _xla_sampling: bool = False) -> list[Any]:
    return [*_key_and_counter(seed, _xla_sampling, xp), PHILOX]


@_kernel("tf.RngReadAndSkip", needs={"algorithm": VALUE}, shape=lambda *operands: (3,))
def read_and_skip(variable: Variable, algorithm: Constant, samples: Array, *, xp: Library) -> Array:
    state = _skip(variable, algorithm.item(), samples, xp)
    return xp.pad(state, (0, 3 - len(state)))


@_kernel("tf.RngSkip", needs={"algorithm": VALUE})
def skip(variable: Variable, algorithm: Constant, samples: Array, *, xp: Library) -> None:
    _skip(variable, algorithm.item(), samples, xp)


@_kernel("tf.XlaRngBitGenerator", needs={"algorithm": VALUE, "shape": VALUE})
def rng_bit_generator(algorithm: Constant, state: Array, shape: Constant, *, results: Any, xp: Library) -> list[Array]:
    """The state is a key and a counter."""
    sizes, dtype = sizes_of(shape), results[1].dtype
    state, is_threefry = state.astype(np.uint64), algorithm == THREEFRY
    # With a counter of one word, XLA's Philox takes the key for the other.
    counter = state[1:] if is_threefry or len(state) > 2 else state[::-1]
    generator = generator_for(algorithm.item(), state[0], counter, xp, as_xla=True)
    assert isinstance(generator, XlaGenerator)
    bits = generator.bits(sizes, dtype)
    moved = generator.counter[: 1 if is_threefry else len(state) - 1]
    return [xp.concatenate([state[:1], xp.stack(moved), state[1 + len(moved) :]]), bits]


def _samples_per_row(logits: Partial, count: Partial, *seed: Partial) -> tuple[int | None, ...]:
    return logits.sizes(2)[0], count.integer


@_kernel("tf.Multinomial", needs={"count": VALUE}, shape=_samples_per_row, random=True)
def multinomial(logits: Array, count: Constant, *, op: Op, context: Context, xp: Library) -> Array:
    samples = len(logits) * -(-int(count) // 4) * 4 * 2  # Each sample is a float64, of two words.
    return categorical(_own_generator(op, samples * BLOCKS_PER_SAMPLE, context, xp), logits, int(count), xp)


@_two_kernels("tf.StatelessMultinomial", needs={"count": VALUE}, shape=_samples_per_row)
def stateless_multinomial(
    logits: Array, count: Constant, seed: Array, *, xp: Library, _xla_sampling: bool = False
) -> Array:
    return categorical(_seeded_generator(seed, _xla_sampling, xp), logits, int(count), xp)


def _shuffled(generator: Generator, x: Array, xp: Library) -> Array:
    if not x.ndim or len(x) < 2:
        return x
    steps = xp.arange(len(x) - 1, dtype=np.uint32)
    partners = steps + generator.bits(steps.shape, steps.dtype) % (len(x) - steps)
    order = xp.arange(len(x), dtype=np.int32)
    if xp is not np:
        pairs = xp.stack([steps, partners], 1)
        return x[lax.scan(lambda order, pair: (order.at[pair].set(order[pair[::-1]]), None), order, pairs)[0]]
    for step, partner in enumerate(partners.tolist()):
        order[step], order[partner] = order[partner], order[step]
    return x[order]


@_kernel("tf.RandomShuffle", shape=like_first, random=True, traits=[_SHARED_STATE])
def shuffle(x: Array, *, op: Op, context: Context, xp: Library) -> Array:
    return _shuffled(_own_generator(op, (len(x) + 2) // 4 if x.ndim else 0, context, xp), x, xp)


@_kernel("tf.StatelessShuffle", needs={"algorithm": VALUE}, shape=like_first)
def stateless_shuffle(x: Array, key: Array, counter: Array, algorithm: Constant, *, xp: Library) -> Array:
    return _shuffled(generator_for(algorithm.item(), key, counter, xp, as_xla=False), x, xp)
