"""The rounding noise in the results of a program, measured by running its input stage with perturbed arithmetic."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from workbench.debug.comparing import Mismatch, Spread, epsilon_of
from workbench.debug.perturbing import Perturbation
from workbench.debug.trials import Trials, Values
from workbench.ops.handles import Variable

MOST_SAMPLES = 16
"""A rare event, such as a ReLU that flips, shows in fewer than half of the samples even where rounding can cause it."""


class Noise:
    """Takes samples only while a difference is unexplained, so a sound program needs one or two."""

    def __init__(self, trials: Trials, narrow_sums: bool = False) -> None:
        self._trials, self._narrow_sums = trials, narrow_sums
        self._spreads = {name: Spread(value) for name, value in trials.expected.values.items()}
        self.samples = 0

    def mismatches(self, values: Values, most_samples: int = MOST_SAMPLES) -> list[Mismatch]:
        """Return how `values` differ from the input stage's by more than the noise of up to `most_samples` runs."""
        suspects = list(values)
        while True:
            if not self.samples and any(self._spreads[name].mismatch(name, values[name]) for name in suspects):
                self._sample()
            found = [one for name in suspects if (one := self._spreads[name].mismatch(name, values[name]))]
            # No noise explains another type.
            if not found or self.samples >= most_samples or not all(one.count for one in found):
                return found
            suspects = [one.what for one in found]
            self._sample()

    def shares(self) -> Mapping[str, float]:
        """Return the noise of each result as a share of its size; for a variable that changed, of its update."""
        initial = {f"variable {index}": value for index, value in enumerate(self._trials.inputs)}
        shares = {}
        for name, spread in self._spreads.items() if self.samples else ():
            old, signal = initial.get(name), spread.expected
            old = old.value if isinstance(old, Variable) else old
            if old is not None and old is not signal and epsilon_of(signal.dtype) and np.shape(old) == signal.shape:
                with np.errstate(all="ignore"):
                    update = signal - np.asarray(old, signal.dtype)
                signal = update if update.any() else signal
            shares[name] = spread.relative_to(signal)
        return shares

    def _sample(self) -> None:
        self.samples += 1
        outcome = self._trials.run(self._trials.first, Perturbation(self.samples, self._narrow_sums))
        for name in outcome.values.keys() & self._spreads.keys():
            self._spreads[name].add(outcome.values[name])
