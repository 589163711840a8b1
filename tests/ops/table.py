"""The table of differential cases, and the random draws that its rows are made of."""

from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

f16, bf16, f32, f64 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
i8, i16, i32, i64, u8, u16, u32, u64 = map(np.dtype, ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"))
c64, c128, boolean, string = map(np.dtype, (np.complex64, np.complex128, bool, object))

WIDE = (f32, f64)
FLOATS = (f16, bf16, f32, f64)
COMPLEX = (c64, c128)
INEXACT = (*FLOATS, *COMPLEX)
SIGNED = (i8, i32, i64)
INTEGERS = (*SIGNED, u8, u32, u64)
REALS = (*FLOATS, i32, i64)
NUMBERS = (*REALS, c64)
ANY = (bf16, f32, i64, c64, boolean, string)

HARSH_TYPES = (bf16, f32, f64, i32)
HARSH = ("nan", "inf", "denormal", "ties")
NO_NAN = ("inf", "denormal", "ties")
FINITE = ("denormal", "ties")
TIES = ("ties",)


@dataclass(frozen=True)
class Row:
    make: Callable
    dtypes: tuple
    rounds: int
    xla: bool
    compiles: bool
    canonical: Callable | None
    slack: float
    harsh: tuple
    differs: bool


ROWS: dict[str, list[Row]] = {}


def row(
    names, dtypes=(f32,), *, rounds=1, xla=False, compiles=True, canonical=None, slack=1, harsh=HARSH, differs=False
):
    """Register a function from a `Draw` to a `call`, for each of `names`. It is drawn `rounds` times for each dtype.

    xla: TensorFlow runs this only under XLA.
    compiles: False where the device is meant to differ from the host.
    differs: TensorFlow's CPU and XLA kernels differ on this, so the device is compared with XLA's, as in harsh draws.
    canonical: removes from the results what the op leaves open, such as the signs of eigenvectors.
    slack: a factor on the tolerance, for results that amplify rounding.
    harsh: what to put among the values in one more draw, for each dtype in `HARSH_TYPES`. A row leaves out only that
        for which TensorFlow's result is undefined, and says why.
    """

    def register(make):
        for name in names.split():
            ROWS.setdefault(f"tf.{name}", []).append(
                Row(make, dtypes, rounds, xla, compiles, canonical, slack, harsh, differs)
            )
        return make

    return register


@dataclass
class Call:
    inputs: tuple
    attributes: dict = field(default_factory=dict)


def call(*inputs, **attributes):
    """Inputs are arrays, handles, or lists of them for a variadic group."""
    return Call(inputs, attributes)


@dataclass(frozen=True)
class Callee:
    """A function attribute of scalars: `op` applied to the arguments at each pair of indices."""

    op: str
    dtypes: tuple
    pairs: tuple = ((0, 1),)


class Quantized(np.ndarray):
    """Marks a view of integers as a tensor of the quantized type that they store."""


def ints(*values):
    return np.array(values, i32)


class Draw:
    def __init__(self, seed, name, dtype, harsh=()):
        self.harsh = harsh
        self.was_harsh = False
        self.random = np.random.default_rng(seed)
        self.name = name
        self.dtype = dtype

    def integer(self, low, high):
        """From `low` to `high`, both included."""
        return int(self.random.integers(low, high + 1))

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def flag(self):
        return self.choice(False, True)

    def shape(self, lowest_rank=0, highest_rank=4, *, may_be_empty=True):
        sizes = [self.integer(1, 4) for _ in range(self.integer(lowest_rank, highest_rank))]
        if sizes and may_be_empty and self.integer(0, 7) == 0:
            sizes[self.integer(0, len(sizes) - 1)] = 0
        return tuple(sizes)

    def broadcastable(self, shape):
        return tuple(self.choice(size, size, 1) for size in shape[self.integer(0, len(shape)) :])

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def axes(self, rank):
        return [axis - rank * self.flag() for axis in self.random.permutation(rank)[: self.integer(0, rank)].tolist()]

    def index_type(self):
        return self.choice(i32, i64)

    def index(self, values):
        return np.array(values, self.index_type())

    def indices(self, shape, size, dtype=None):
        return np.asarray(self.random.integers(0, size, shape), dtype or self.index_type())

    def array(self, shape=None, dtype=None, low=-3, high=3):
        """Random values from `low` to `high`. In a harsh draw, those of the row's own dtype have special ones among them."""
        x = self.gentle(shape, dtype, low, high)
        is_bounded = x.dtype.kind == "i" and (low, high) != (-3, 3)
        return self._harshened(x) if self.harsh and dtype is None and not is_bounded else x

    def _harshened(self, x):
        self.was_harsh |= x.size > 0
        if x.dtype.kind == "i":
            return self._sprinkled(x, [np.iinfo(x.dtype).min, np.iinfo(x.dtype).max], 0.2)
        tiny = float(ml_dtypes.finfo(x.dtype).tiny)
        if "ties" in self.harsh:
            x = np.asarray(np.rint(x.astype(f64) * 2) / 2).astype(x.dtype)
        if "denormal" in self.harsh:
            x = self._sprinkled(x, [tiny / 4, -tiny / 2, 0.0, -0.0], 0.15)
        # Few enough that some sums and windows stay finite.
        infinite = [np.nan] * ("nan" in self.harsh) + [np.inf, -np.inf] * ("inf" in self.harsh)
        return self._sprinkled(x, infinite, min(0.25, 0.7 / max(x.size, 1) ** 0.5)) if infinite else x

    def _sprinkled(self, x, values, share):
        return np.where(self.random.random(x.shape) < share, self.random.choice(np.array(values, x.dtype), x.shape), x)

    def gentle(self, shape=None, dtype=None, low=-3, high=3):
        shape, dtype = self.shape() if shape is None else shape, self.dtype if dtype is None else dtype
        if dtype.kind == "O":
            words = np.array([b"", b"a", b"Tensor flow", b" 12 ", "größe".encode(), b"a,b,,c", b'"q"\n'], object)
            return np.asarray(words[self.indices(shape, len(words))], object)
        if dtype.kind in "iub":
            low, high = (
                (0, 1) if dtype.kind == "b" else (max(np.ceil(low), 0) if dtype.kind == "u" else np.ceil(low), high)
            )
            return np.asarray(self.random.integers(low, high + 1, shape)).astype(dtype)
        parts = self.random.uniform(low, high, (2, *shape))
        return np.asarray(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)

    def positive(self, shape=None, dtype=None):
        return self.array(shape, dtype, 0.25, 3)

    def distinct(self, shape):
        """Values that all differ, unless the draw is harsh."""
        if self.harsh:
            return self.array(shape)
        count = int(np.prod(shape))
        return (self.random.permutation(count) - count // 2).reshape(shape).astype(self.dtype)

    def with_edges(self, shape=None):
        """An array in which about every third element is special."""
        x = self.array(shape)
        if x.dtype.kind in "iu":
            edges = [0, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max]
        elif x.dtype in FLOATS:
            edges = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -2.5, 40, -40]
            if self.harsh:
                info = ml_dtypes.finfo(x.dtype)
                edges += [info.max, -info.max, info.tiny, -info.tiny, 1e-20, -95, 95, -720]
        else:
            return x if x.dtype.kind != "c" else np.where(self.random.random(x.shape) < 0.2, 1, x)
        return self._sprinkled(x, edges, 0.35)

    def pair(self, make=None):
        """Two arrays that broadcast."""
        shape, make = self.shape(1), make or self.with_edges
        return [make(shape), make(self.broadcastable(shape))][:: self.choice(1, -1)]
