"""Monte Carlo arithmetic: evaluating an op with errors a little larger than those of its own rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.debug.comparing import epsilon_of, is_tensor
from workbench.ir import Op
from workbench.ir.frozen import in_pieces
from workbench.ops.arrays import float_info
from workbench.ops.binding import computing_definition
from workbench.ops.definition import Random
from workbench.ops.handles import Variable
from workbench.ops.rounding import Rounding, rounding_of
from workbench.runtime.scopes import Kernel

_EPSILONS = {Rounding.ONCE: 1.0, Rounding.APPROXIMATES: 4.0, Rounding.ACCUMULATES: 4.0}
"""The relative error of one op in float32 or float64, in units of the type's epsilon."""
_NARROW_EPSILONS = 0.75
"""The same for narrower types, which are computed in float32 and rounded once. It moves a value by one step."""
_FACTORS = np.concatenate([np.linspace(0.7, 1.3, 8), -np.linspace(0.7, 1.3, 8)])
_SELECTIONS = ("stablehlo.maximum", "stablehlo.minimum", "stablehlo.return")


class Perturbation:
    """One way in which the roundings of a run might have gone.

    With `narrow_sums`, 16-bit floats are summed in their own type, as some of TensorFlow's CPU kernels do.
    """

    def __init__(self, seed: int, narrow_sums: bool = False) -> None:
        self._generator, self._narrow_sums = np.random.default_rng(seed), narrow_sums

    def evaluate(self, op: Op, operands: Sequence[Any], kernel: Kernel) -> Sequence[Any]:
        """Return the perturbed results of `op`, and perturb the variables that it updates."""
        kind = rounding_of(computing_definition(op).name)
        if kind is Rounding.NONE or _only_selects(op):
            return kernel(operands)
        variables = [(operand, operand.value) for operand in operands if isinstance(operand, Variable)]
        may_repeat = not (variables or op.has(Random))
        results, growth = kernel(operands), 1.0
        if kind is Rounding.ACCUMULATES and may_repeat and not all(map(_is_exact, operands)):
            # Each addition rounds a partial sum. An error in each term shows that even where the terms cancel.
            summed, multiplied = _terms(operands, results)
            growth = max(1.0, math.sqrt(max(summed, multiplied)) / 8)
            # A long sum in 16 bits also loses its small terms, all in one direction.
            narrow = _NARROW_EPSILONS * max(growth, math.sqrt(summed) / 2 * (summed >= multiplied)) * self._narrow_sums
            moved = [self._moved(value, _EPSILONS[kind] * growth, narrow) for value in operands]
            if any(new is not old for new, old in zip(moved, operands, strict=True)):
                results = kernel(moved)
        for variable, old in variables:
            if variable.value is not old:
                variable.value = self._moved(variable.value, _EPSILONS[kind])
        if kind is Rounding.ONCE and len(operands) == len(results) == 1 and _is_widened(operands[0], results[0]):
            return results
        sizes = _EPSILONS[kind] * growth, _NARROW_EPSILONS * (growth if self._narrow_sums else 1)
        return [result if _is_exact(result) else self._moved(result, *sizes) for result in results]

    def _moved(self, value: Any, epsilons: float, narrow_epsilons: float = _NARROW_EPSILONS) -> Any:
        """Return `value` with a relative error in each element. Equal elements stay equal, as they do in rounding."""
        if not is_tensor(value) or not (epsilon := epsilon_of(value.dtype)) or not value.size:
            return value
        array = np.ascontiguousarray(value)
        parts = array.view(array.real.dtype) if array.dtype.kind == "c" else array
        if not (epsilons := narrow_epsilons if parts.itemsize < 4 else epsilons):
            return value
        word: np.dtype[Any] = np.dtype(np.uint64 if parts.itemsize == 8 else np.uint32)
        salt, multiplier = self._generator.integers(np.iinfo(word).max, size=2, dtype=word) | 1
        factors = (1 + _FACTORS * min(epsilon * epsilons, 0.5)).astype(f"f{word.itemsize}")
        moved = np.empty_like(parts)
        with np.errstate(all="ignore"):
            for old, new in zip(in_pieces(parts), in_pieces(moved), strict=True):
                hashed = old.view(f"u{old.itemsize}").astype(word, copy=False) ^ salt
                hashed *= multiplier
                hashed >>= 8 * word.itemsize - 4
                np.multiply(factors.take(hashed, mode="wrap"), old, out=new, casting="unsafe")
                if (overflows := np.isinf(new)).any():  # Masks are often made of the type's lowest number.
                    np.copyto(new, old, where=overflows)
        return moved.view(array.dtype).reshape(value.shape)


def _only_selects(op: Op) -> bool:
    return bool(op.regions) and all(inner.name in _SELECTIONS for inner in op.walk())


def _is_widened(operand: Any, result: Any) -> bool:
    return is_tensor(operand) and is_tensor(result) and bool(epsilon_of(operand.dtype) > epsilon_of(result.dtype))


def _is_exact(value: Any) -> bool:
    """Return whether `value` holds no floats, or only small whole numbers, as counts and masks do."""
    if isinstance(value, Variable):
        value = value.value
    if not is_tensor(value) or not epsilon_of(value.dtype) or not value.size:
        return True
    array: NDArray[Any] = np.asarray(value)
    if array.dtype.kind == "c" or float(array.flat[0]) % 1 or float(array.flat[-1]) % 1:
        return False
    largest = _largest_count(array.dtype)
    return all((np.rint(piece) == piece).all() and np.abs(piece).max() <= largest for piece in in_pieces(array))


@cache
def _largest_count(dtype: np.dtype[Any]) -> int:
    """Beyond this, a value is too likely to be whole only because it was rounded."""
    return int(2 ** (float_info(dtype).nmant // 2))


def _terms(operands: Sequence[Any], results: Sequence[Any]) -> tuple[float, float]:
    """Estimate from the sizes how many terms each element of a result sums: in a reduction, and in a product."""
    *_, second, largest = sorted([1, 1, *(value.size for value in operands if hasattr(value, "size"))])
    size = max([1, *(value.size for value in results if hasattr(value, "size"))])
    return largest / size, math.sqrt(largest * second / size)
