"""The values that an op had in a run, and how those of two stages differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.debug.observing import Execution, statistics
from workbench.ir import type_of
from workbench.widgets.parts import Cell, Part, column, table, text
from workbench.wording import counted

HEAT_MAP_SIDE = 20
HISTOGRAM_BINS = 24
VALUES_AT_FIRST = 8
MOST_PICTURES = 32
"""Further values have their statistics only."""
MOST_ELEMENTS_AS_NUMBERS = 4

Array = NDArray[Any]


class Observed(NamedTuple):
    """What one op gave in one stage."""

    stage: str
    executions: Sequence[Execution]

    @property
    def label(self) -> str:
        return f"{self.executions[0].op.name} in {self.stage}"


def describe_values(executions: Sequence[Execution]) -> list[Part | None]:
    """Return each result of each replica, each time that the op ran. What is not finite is announced first."""
    arrays = _by_label(executions)
    suspects = [label for label, array in arrays.items() if not is_finite(array)]
    order = [*suspects[:1], *(label for label in arrays if label not in suspects[:1])]
    pictured = set(order[:MOST_PICTURES])
    listed = order if len(arrays) > VALUES_AT_FIRST else arrays
    rows = [[describe_array(arrays[label], label, has_picture=label in pictured)] for label in listed]
    warning = f"{len(suspects):,} of {len(arrays):,} are not finite, first {suspects[0]}." if suspects else ""
    return [text(warning * (len(arrays) > 1)), table(rows, at_first=VALUES_AT_FIRST)]


def describe_array(array: Array, label: str = "", *, has_picture: bool = True) -> Cell:
    summary = f"{label}{': ' * bool(label)}{type_of(array)}: {statistics(array)}"
    return column([summary, heat_map(array) if has_picture else None])


def compare_values(first: Observed, executions: Sequence[Execution]) -> list[Part | None]:
    """Return whether `executions` gave exactly what `first` did, and both sides of each value that differs."""
    old, new = _by_label(first.executions), _by_label(executions)
    if old.keys() != new.keys():
        apart = f"The two gave {len(old):,} and {len(new):,} values, which cannot be paired. {first.label} gave:"
        return [text(apart), *describe_values(first.executions)]
    differences = {label: _difference(old[label], new[label]) for label in new}
    differing = [label for label, difference in differences.items() if difference]
    extent = f", in {len(differing):,} of {len(new):,} values" * (len(new) > 1)
    verdict = f"It differs from {first.label}{extent}." if differing else f"It equals {first.label} in every element."
    rows = []
    for number, label in enumerate(differing):
        sides = {"there": old[label], "here": new[label]}
        heading = f"{label}{': ' * bool(label)}{differences[label]}"
        rows.append([column([heading, *_side_by_side(sides, has_pictures=number < MOST_PICTURES)])])
    return [text(verdict), table(rows, at_first=2)] if new else []


def is_finite(array: Array) -> bool:
    return (numbers := _numbers(array)) is None or bool(np.isfinite(numbers).all())


def _by_label(executions: Sequence[Execution]) -> dict[str, Array]:
    """Return each tensor under words that tell it from the others, such as `replica 1, time 3`."""
    totals, times = Counter(execution.replica for execution in executions), Counter[int]()
    keyed = []
    for _, replica, values in executions:
        times[replica] += 1
        for index, array in enumerate(values):
            words = [f"replica {replica}"] * (len(totals) > 1) + [f"time {times[replica]}"] * (totals[replica] > 1)
            label = ", ".join(words + [f"result {index}"] * (len(values) > 1))
            keyed += [] if array is None else [((times[replica], index, replica), label, array)]
    return {label: array for _, label, array in sorted(keyed, key=lambda entry: entry[0])}


def _difference(old: Array, new: Array) -> str:
    """Return how two arrays differ, or nothing if they are equal. A NaN equals a NaN."""
    if type_of(old) is not type_of(new):
        return "the types differ"
    differs = np.asarray((old != new) & ((old == old) | (new == new)))
    if not differs.any():
        return ""
    summary = f"{differs.sum():,} of {counted(old.size, 'element')} {'differs' if differs.sum() == 1 else 'differ'}"
    if (errors := _errors(old, new)) is None:
        return summary
    worst = np.unravel_index(np.argmax(np.where(differs, np.nan_to_num(errors, nan=np.inf), -1)), old.shape)
    return (
        f"{summary}, most at {list(map(int, worst))}: {new[worst]!s} here, {old[worst]!s} there" if worst else summary
    )


def _side_by_side(sides: dict[str, Array], *, has_pictures: bool) -> list[Part | None]:
    old, new = sides.values()
    numbers = table([(label, f"{type_of(array)}: {statistics(array)}") for label, array in sides.items()])
    if not has_pictures or max(old.size, new.size) <= MOST_ELEMENTS_AS_NUMBERS:
        return [numbers]
    maps = {label: picture for label, array in sides.items() if (picture := heat_map(array))}
    largest = max((picture["largest"] for picture in maps.values()), default=0.0)
    maps = {label: {**picture, "largest": largest} for label, picture in maps.items()}
    if old.shape == new.shape and (errors := _errors(old, new)) is not None and (picture := heat_map(errors)):
        maps["difference"] = picture
    return [numbers, {"kind": "figures", "figures": list(maps.items())} if maps else None, _histogram(sides)]


def _errors(old: Array, new: Array) -> Array | None:
    if old.dtype.kind in "OS" or new.dtype.kind in "OS":
        return None
    wide = complex if "c" in (old.dtype.kind, new.dtype.kind) else float
    with np.errstate(invalid="ignore", over="ignore"):
        before, after = old.astype(wide), new.astype(wide)
        is_same = (before == after) | (np.isnan(before) & np.isnan(after))
        return np.where(is_same, 0.0, np.abs(after - before))


def _numbers(array: Array) -> Array | None:
    """Return `array` as floats, complex numbers by their magnitude; None if it holds no numbers."""
    return None if array.dtype.kind in "OS" else (np.abs(array) if array.dtype.kind == "c" else array).astype(float)


def _histogram(sides: dict[str, Array]) -> Part | None:
    """Return the finite elements of each side, counted in the same bins."""
    numeric = {label: numbers for label, array in sides.items() if (numbers := _numbers(array)) is not None}
    finite = {label: numbers[np.isfinite(numbers)] for label, numbers in numeric.items()}
    ends = [float(end) for numbers in finite.values() if numbers.size for end in (numbers.min(), numbers.max())]
    if not ends or not 0 < (width := max(ends) - min(ends)) < np.inf:
        return None
    bins = {label: ((numbers - min(ends)) / width * HISTOGRAM_BINS).astype(int) for label, numbers in finite.items()}
    series = [
        (label, np.bincount(np.minimum(found, HISTOGRAM_BINS - 1), minlength=HISTOGRAM_BINS).tolist())
        for label, found in bins.items()
    ]
    return {"kind": "histogram", "series": series, "range": [min(ends), max(ends)]}


def heat_map(array: Array) -> Part | None:
    """Return the last dimension across and the others down. A tile shows the element of largest magnitude in it."""
    if array.size < 2 or (numbers := _numbers(array)) is None:
        return None
    numbers = numbers.reshape(-1, array.shape[-1])
    bands = np.array_split(numbers, min(len(numbers), HEAT_MAP_SIDE))
    tiles = [np.array_split(band, min(band.shape[1], HEAT_MAP_SIDE), axis=1) for band in bands]
    peaks = [[float(tile.flat[np.argmax(np.abs(tile))]) for tile in row] for row in tiles]
    largest = max((abs(peak) for row in peaks for peak in row if np.isfinite(peak)), default=0.0)
    rows = [[float(f"{peak:.4g}") if np.isfinite(peak) else str(peak) for peak in row] for row in peaks]
    return {"kind": "heat_map", "rows": rows, "largest": largest}
