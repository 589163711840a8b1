"""Whether two values are the same, within a given tolerance or within measured noise, and where they differ most."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.ir import type_of
from workbench.ops.arrays import float_info

MARGIN = 3.0
"""How many times the measured noise a difference may be."""

_DEFAULTS_BY_WIDTH = {1: (2.5e-1, 1e-1), 2: (2e-2, 2e-2), 4: (1e-4, 1e-5), 8: (1e-9, 1e-11)}
_LEAST_NOISE = 0.75
"""In epsilons of an element's size: the last rounding of a value may always go the other way."""
_BAND_RATIO, _MOST_BANDS = 64.0, 4


@dataclass(frozen=True)
class Tolerance:
    """Bounds on `|actual - expected|`, as `atol + rtol * |expected|`. One left out goes by the element type."""

    rtol: float | None = None
    atol: float | None = None

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def bounds(self, dtype: np.dtype[Any]) -> tuple[float, float]:
        rtol, atol = _DEFAULTS_BY_WIDTH[dtype.itemsize // (1 + (dtype.kind == "c"))]
        return rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol


@dataclass(frozen=True, eq=False)
class Mismatch:
    what: str
    expected: NDArray[Any]
    actual: NDArray[Any]
    count: int = 0
    """How many elements differ; 0 if the types do."""
    position: tuple[int, ...] = ()
    """Of the largest error."""
    largest_error: float = math.nan
    times_noise: float = math.nan
    """How many times the value's rounding noise the difference is; NaN if no noise was measured."""

    def __str__(self) -> str:
        if not self.count:
            return f"{self.what} is a {type_of(self.actual)}, not a {type_of(self.expected)}"
        values = f"{self.actual[self.position]!s}, not {self.expected[self.position]!s}"
        error = "" if math.isnan(self.largest_error) else f"the largest error is {self.largest_error:.3g}, "
        excess = f" ({self.times_noise:.2g} times its rounding noise)" if math.isfinite(self.times_noise) else ""
        where = f"{error}at {list(self.position)}: {values}"
        return f"{self.what} differs in {self.count} of {self.actual.size} elements{excess}; {where}"


@cache
def epsilon_of(dtype: np.dtype[Any]) -> float:
    """Return the distance from 1 to the next number of a float or complex type, and 0 for any other type."""
    return float(float_info(dtype).eps) if "float" in dtype.name or dtype.kind == "c" else 0.0


def are_identical(expected: NDArray[Any], actual: NDArray[Any]) -> bool:
    """Return whether the arrays have one type and equal elements. NaNs are equal, and so are both zeros."""
    if expected is actual:
        return True
    return _have_one_type(expected, actual) and (
        bool((expected == actual).all()) or not _unequal(expected, actual).any()
    )


def mismatch(what: str, expected: Any, actual: Any, tolerance: Tolerance) -> Mismatch | None:
    """Return how `actual` differs from `expected` beyond `tolerance`, if it does. Only floats have a tolerance."""
    expected, actual = np.asarray(expected), np.asarray(actual)
    if not _have_one_type(expected, actual):
        return Mismatch(what, expected, actual)
    if epsilon_of(expected.dtype):
        with np.errstate(all="ignore"):
            bounds = tolerance.bounds(expected.dtype)
            differs = ~np.isclose(_widest(actual), _widest(expected), *bounds, equal_nan=True)
    else:
        differs = _unequal(expected, actual)
    return _described(what, expected, actual, differs) if differs.any() else None


class Spread:
    """How far one value moves when the roundings that lead to it go another way.

    For floats it keeps the root mean square of the movement, and its maximum in each band of magnitudes, so that a few
    huge elements excuse nothing in the others. For other types it keeps how many elements change.
    """

    def __init__(self, expected: NDArray[Any]) -> None:
        self.expected = expected
        self._measured: NDArray[np.float64] | float = 0.0
        self._unstable: NDArray[np.bool_] | None = None
        """The elements that rounding can make NaN or infinite, or finite again."""

    def add(self, sample: NDArray[Any]) -> None:
        """Take in the value of a perturbed run."""
        if not _have_one_type(self.expected, sample) or are_identical(self.expected, sample):
            return
        errors = self._errors(sample)
        if not (is_finite := np.isfinite(errors)).all():
            self._unstable = ~is_finite if self._unstable is None else self._unstable | ~is_finite
            errors = np.where(is_finite, errors, 0)
        self._measured = np.maximum(self._measured, self._sizes(errors))

    def mismatch(self, what: str, actual: NDArray[Any]) -> Mismatch | None:
        """Return how `actual` differs from the expected value by more than `MARGIN` times the noise, if it does."""
        if not _have_one_type(self.expected, actual):
            return Mismatch(what, self.expected, actual)
        if are_identical(self.expected, actual):
            return None
        errors = self._errors(actual)
        sizes, noise = self._sizes(errors), np.maximum(self._measured, self._least)
        with np.errstate(all="ignore"):
            excess = float(np.where(sizes > 0, sizes / noise, 0).max())
        if excess <= MARGIN:
            return None
        differs = errors > (noise[0] if epsilon_of(actual.dtype) else 0)
        found = _described(what, self.expected, actual, differs if differs.any() else errors > 0)
        return replace(found, times_noise=excess)

    def relative_to(self, signal: NDArray[Any]) -> float:
        """Return the measured noise as a share of `signal`, such as the value itself or its update."""
        if self._unstable is not None and self._unstable.all():
            return math.inf
        if not (noise := float(np.ravel(self._measured)[0])):
            return 0.0
        if not epsilon_of(self.expected.dtype):
            return noise / self.expected.size
        size = _root_mean_square(np.nan_to_num(np.abs(_wide(signal)), posinf=0))
        return noise / size if size else math.inf

    def _errors(self, actual: NDArray[Any]) -> NDArray[Any]:
        """Infinite where only one of the two is finite."""
        if not epsilon_of(actual.dtype):
            return _unequal(self.expected, actual).astype(np.float32)
        with np.errstate(all="ignore"):
            errors = np.abs(_wide(actual) - _wide(self.expected))
        if not np.isfinite(errors).all():
            errors = np.where(_unequal(self.expected, actual), np.nan_to_num(errors, nan=np.inf, posinf=np.inf), 0)
        return errors if self._unstable is None else np.where(self._unstable, 0, errors)

    def _sizes(self, errors: NDArray[Any]) -> NDArray[np.float64]:
        if not epsilon_of(self.expected.dtype):
            return np.array([np.count_nonzero(errors)], float)
        if not np.isfinite(largest := errors.max()):
            return np.full(len(self._bands) + 2, np.inf)
        return np.array([_root_mean_square(errors), largest, *((errors * band).max() for band in self._bands)], float)

    @cached_property
    def _bands(self) -> list[NDArray[np.bool_]]:
        """Masks of ever more elements, by magnitude. The first has at least half of those that are not zero."""
        magnitudes = self._magnitudes()
        some = magnitudes.ravel()[:: magnitudes.size // 509 + 1]
        if not (some := np.sort(some[some > 0])).size:
            return []
        median, largest = float(some[(some.size - 1) // 2]), float(magnitudes.max())
        bounds = [median * _BAND_RATIO ** (band + 1) for band in range(_MOST_BANDS)]
        return [magnitudes <= bound for bound in bounds if bound < largest]

    @cached_property
    def _least(self) -> NDArray[np.float64]:
        if not (epsilon := epsilon_of(self.expected.dtype)):
            return np.zeros(1)
        # Below the least normal number, one implementation flushes what another keeps.
        kind = float_info(self.expected.dtype)
        tiniest = float(kind.smallest_subnormal if self.expected.dtype == np.float16 else kind.smallest_normal)
        return self._sizes(self._magnitudes()) * (epsilon * _LEAST_NOISE) + tiniest

    def _magnitudes(self) -> NDArray[Any]:
        magnitudes = np.asarray(np.abs(_wide(self.expected)))
        return magnitudes if np.isfinite(magnitudes).all() else np.asarray(np.nan_to_num(magnitudes, posinf=0))


def _have_one_type(expected: NDArray[Any], actual: NDArray[Any]) -> bool:
    are_strings = expected.dtype.kind in "OS" and actual.dtype.kind in "OS"
    return expected.shape == actual.shape and (expected.dtype == actual.dtype or are_strings)


def _unequal(expected: NDArray[Any], actual: NDArray[Any]) -> NDArray[np.bool_]:
    differs = np.asarray(expected != actual)
    return np.asarray(differs & ~(np.isnan(expected) & np.isnan(actual))) if epsilon_of(expected.dtype) else differs


def _wide(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.float32) if array.itemsize < 4 else array


def _widest(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(complex if array.dtype.kind == "c" else float)


def _root_mean_square(sizes: NDArray[Any]) -> float:
    if not (largest := sizes.max(initial=0)):
        return 0.0
    scaled = np.ravel(sizes / largest)  # The squares of small errors would underflow.
    return float(largest) * math.sqrt(float(np.einsum("i,i", scaled, scaled)) / scaled.size)


def _described(what: str, expected: NDArray[Any], actual: NDArray[Any], differs: NDArray[np.bool_]) -> Mismatch:
    with np.errstate(all="ignore"):
        is_number = expected.dtype.kind not in "OS"
        errors = np.abs(_widest(actual) - _widest(expected)) if is_number else np.full(expected.shape, np.nan)
    worst = np.argmax(np.where(differs, np.nan_to_num(errors, nan=np.inf), -1))
    position = tuple(map(int, np.unravel_index(worst, expected.shape)))
    return Mismatch(what, expected, actual, int(np.sum(differs)), position, float(np.asarray(errors)[position]))


def is_tensor(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")
