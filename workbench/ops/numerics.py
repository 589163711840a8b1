"""How TensorFlow's CPU kernels flush denormals, round, and order NaN. The host and constant folding follow them.

TensorFlow runs each kernel with the processor set to read a denormal as zero and to round a denormal result to zero,
and so does XLA on a CPU. That one rule gives the behaviour of each type and op:

- Arithmetic and comparisons flush float32, float64, bfloat16 and the parts of complex numbers, also between the steps
  of one kernel.
- float16 keeps its denormals: it is computed in float32, where they are normal numbers.
- An op that only moves or selects data, or changes a sign, keeps the bits.
"""

import ctypes
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from workbench.ir.frozen import in_pieces, is_big
from workbench.ops.arrays import Array, Library, extremes, float_info, is_float

_FLUSH_BITS = {
    ("Linux", "x86_64"): (7, 0x8040),
    ("Linux", "aarch64"): (0, 1 << 24),
    ("Darwin", "x86_64"): (1, 0x8040),
    ("Darwin", "arm64"): (2, 1 << 24),
}
"""Which 32-bit word of C's `fenv_t` is the control register, and its bits for flushing: FTZ and DAZ, or ARM's FZ."""

_FloatEnvironment = ctypes.c_uint32 * 8


# Denormals


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Make this thread's arithmetic flush denormals. The cost does not depend on the size of any array.

    A thread that is started inside inherits the mode for life, so import nothing here that starts a pool.
    """
    if (control := _float_control()) is None:
        yield
        return
    libc, word, bits = control
    environment = _FloatEnvironment()
    libc.fegetenv(environment)
    before = environment[word]
    try:
        environment[word] = before | bits
        libc.fesetenv(environment)
        yield
    finally:
        environment[word] = before
        libc.fesetenv(environment)


@cache
def _float_control() -> tuple[Any, int, int] | None:
    system, machine = platform.system(), platform.machine()
    if (system, machine) not in _FLUSH_BITS:
        warnings.warn(f"on {system} {machine} the host keeps denormals, which TensorFlow flushes", stacklevel=1)
        return None
    return ctypes.PyDLL(None), *_FLUSH_BITS[system, machine]


def flushed(x: Array, xp: Library = np) -> Array:
    """Return `x` with each denormal replaced by a zero of its sign. On the device, which flushes by itself, return `x`.

    This is for the operands and results of code that `flushing_denormals` does not reach: functions that take a number
    apart by its bits, and those that run on other threads.
    """
    if xp is not np:
        return x
    if x.dtype.kind == "c":
        return flushed(np.ascontiguousarray(x).view(x.real.dtype)).view(x.dtype).reshape(x.shape)
    if not is_float(x) or x.dtype == np.float16:
        return x
    with flushing_denormals():
        one = x.dtype.type(1)
        # Weights are big, and seldom have a denormal.
        if is_big(x) and all((piece * one).tobytes() == piece.tobytes() for piece in in_pieces(np.asarray(x))):
            return x
        return x * one


def comparable(x: Array, xp: Library) -> Array:
    """Return `x` such that a denormal compares equal to zero. Only bfloat16 changes: NumPy compares it by its bits."""
    return flushed(x, xp) if x.dtype.type.__name__ == "bfloat16" else x


# Rounding


def round_half_up(x: Array, xp: Library) -> Array:
    """Round as quantization does: `floor(x + 0.5)`, with the sum rounded to the type of `x`."""
    return xp.floor(x + 0.5)


def round_half_away(x: Array, xp: Library) -> Array:
    """Round to the nearest integer, and a tie away from zero, as C's `round` does."""
    whole = xp.trunc(x)
    return xp.where(abs(x - whole) >= 0.5, whole + xp.sign(x), whole)


def truncate_mantissa(x: Array, dtype: np.dtype[Any], xp: Library) -> Array:
    """Clear the bits of `x` that `dtype` has no room for, so that a cast to it rounds toward zero."""
    dropped = max(float_info(x.dtype).nmant - float_info(dtype).nmant, 0)
    return xp.where(xp.isnan(x), x, (x.view(f"u{x.dtype.itemsize}") >> dropped << dropped).view(x.dtype))


# NaN order


def nan_as_lowest(x: Array, xp: Library) -> Array:
    """Return `x` as a running maximum sees it: a NaN is never greater, so it loses to every number."""
    return xp.where(xp.isnan(x), extremes(x.dtype)[0], x) if is_float(x) else x


def nan_as_highest(x: Array, xp: Library) -> Array:
    """Return `x` as a running minimum sees it: a NaN is never less, so it loses to every number."""
    return xp.where(xp.isnan(x), extremes(x.dtype)[1], x) if is_float(x) else x


def total_order(x: Array, xp: Library) -> Array:
    """Return integers that sort as XLA sorts `x`: -NaN, -inf, ..., -0, +0, ..., +inf, +NaN."""
    if not is_float(x):
        return x
    bits = x.view(f"i{x.dtype.itemsize}")
    return xp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
