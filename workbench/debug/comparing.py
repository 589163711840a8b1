"""Whether two values are the same, and where they differ most."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.ir import is_float, type_of

_DEFAULTS_BY_WIDTH = {1: (2.5e-1, 1e-1), 2: (2e-2, 2e-2), 4: (1e-4, 1e-5), 8: (1e-9, 1e-11)}
ACCELERATOR_TOLERANCE = 2e-2
"""TPUs multiply float32 matrices in bfloat16 by default, and GPUs in TensorFloat-32."""


@dataclass(frozen=True)
class Tolerance:
    """Bounds on `|actual - expected|`, as `atol + rtol * |expected|`. One left out goes by the element type."""

    rtol: float | None = None
    atol: float | None = None
    floor: float = 0.0
    """The least that a bound which was left out can be."""

    def bounds(self, dtype: np.dtype[Any]) -> tuple[float, float]:
        rtol, atol = (
            max(self.floor, bound) for bound in _DEFAULTS_BY_WIDTH[dtype.itemsize // (1 + (dtype.kind == "c"))]
        )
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
    largest_error: float = float("nan")

    def __str__(self) -> str:
        if not self.count:
            return f"{self.what} is a {type_of(self.actual)}, not a {type_of(self.expected)}"
        values = f"{self.actual[self.position]!s}, not {self.expected[self.position]!s}"
        error = "" if np.isnan(self.largest_error) else f"the largest error is {self.largest_error:.3g}, "
        where = f"{error}at {list(self.position)}: {values}"
        return f"{self.what} differs in {self.count} of {self.actual.size} elements; {where}"


def mismatch(what: str, expected: Any, actual: Any, tolerance: Tolerance, *, by_type: bool = False) -> Mismatch | None:
    """How `actual` differs from `expected`, if it does. NaNs are equal, and integers must be exact."""
    expected, actual = np.asarray(expected), np.asarray(actual)
    if (type_ := type_of(expected)) is not type_of(actual):
        return Mismatch(what, expected, actual)
    if by_type:
        return None
    if type_.dtype == object:
        differs = np.asarray(expected.astype(object) != actual.astype(object))
        errors = np.full(expected.shape, np.nan)
    else:
        wide = complex if expected.dtype.kind == "c" else float
        with np.errstate(invalid="ignore", over="ignore"):
            errors = np.abs(actual.astype(wide) - expected.astype(wide))
            differs = np.asarray(expected != actual)
            if is_float(type_) or wide is complex:
                bounds = tolerance.bounds(expected.dtype)
                differs = ~np.isclose(actual.astype(wide), expected.astype(wide), *bounds, equal_nan=True)
    if not differs.any():
        return None
    worst = np.argmax(np.where(differs, np.nan_to_num(errors, nan=np.inf), -1))
    position = tuple(map(int, np.unravel_index(worst, expected.shape)))
    return Mismatch(what, expected, actual, int(differs.sum()), position, float(np.asarray(errors)[position]))
