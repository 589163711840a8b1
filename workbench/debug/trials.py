"""Running the versions of a program on the same inputs, with the same chance and the same outside world."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.debug.comparing import Mismatch, Tolerance, are_identical, mismatch
from workbench.debug.effects import Effects, Recording, is_recorded, needs_replay
from workbench.debug.identities import Identities
from workbench.debug.perturbing import Perturbation
from workbench.debug.randomness import ReplayContext, draws_samples, fix_seeds
from workbench.debug.versions import Version
from workbench.ir import Op, WorkbenchError, collector_paused
from workbench.ops.handles import OptionalValue, TensorList, Variable
from workbench.ops.lazy_jax import jax
from workbench.runtime import Result, Runner, Specialization
from workbench.runtime.result import by_name
from workbench.runtime.scopes import Kernel, Monitor, Scope
from workbench.stages.stage import untouched
from workbench.xla import choose_devices

Values = dict[str, NDArray[Any]]
"""By names such as `output 0` and `variable 2`."""
Reviser = Callable[[Op, int, Sequence[Any]], Sequence[Any]]
"""As `Monitor.revise`."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a run gave, or why it failed."""

    values: Values = field(default_factory=dict)
    error: WorkbenchError | None = None
    dropped_calls: Sequence[str] = ()
    specializations: Mapping[int, tuple[Specialization, ...]] = field(default_factory=dict)

    def is_identical_to(self, other: Outcome) -> bool:
        if self.error or other.error or self.values.keys() != other.values.keys():
            return False
        return all(are_identical(value, other.values[name]) for name, value in self.values.items())


def why_incomparable(expected: Outcome, actual: Outcome, baseline: str) -> str | None:
    """Return why the values of `actual` cannot be compared with those expected, unless both runs fail."""
    if expected.error:
        return None if actual.error else f"it gives values, but {baseline} fails: {expected.error}"
    if actual.error:
        return f"it fails to run: {actual.error}"
    if actual.dropped_calls:
        return f"it never makes {actual.dropped_calls[0]}"
    if expected.values.keys() != actual.values.keys():
        return f"only one of the two has {min(expected.values.keys() ^ actual.values.keys())}"
    return None


def beyond(tolerance: Tolerance, expected: Values, actual: Values) -> list[Mismatch]:
    """Return how the values of `actual` differ from those expected by more than a fixed tolerance."""
    return [found for name, value in actual.items() if (found := mismatch(name, expected[name], value, tolerance))]


def comparable(named: Mapping[str, Any]) -> Values:
    """Return `named` as arrays. A list or an optional gives one for each item, and a handle to no value gives none."""
    return {name: array for whole, value in named.items() for name, array in _arrays(whole, value)}


def _arrays(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(value, np.ndarray) and value.dtype == object and not value.ndim:
        value = value if isinstance(value.item(), bytes) else value.item()
    if isinstance(value, Variable):
        value = value.value
    if isinstance(value, TensorList | OptionalValue):
        items = (value.items if isinstance(value, TensorList) else value.components) or ()
        yield f"the length of {name}", np.asarray(len(items))
        for index, item in enumerate(items):
            yield from _arrays(f"item {index} of {name}", item)
    elif hasattr(value, "shape") or isinstance(value, int):
        yield name, np.asarray(value)


def _queued(result: Result) -> dict[str, Any]:
    return {
        f"tensor {index} of entry {place} in {queue}": tensor
        for queue, messages in result.queued.items()
        for place, message in enumerate(messages)
        for index, tensor in enumerate(message)
    }


class Trials:
    """Creating this runs `first`, which is the only run that has effects outside the program."""

    def __init__(self, first: Version, inputs: Sequence[Any], device: str | None) -> None:
        self.first, self.inputs, self.device = first, inputs, device
        self.devices: dict[str, None] = {}
        self.tensorflow_kernels: dict[str, None] = {}
        self.recording = Recording(needs_replay(first.stage.module, inputs))
        self._identities = Identities(lambda name: draws_samples(name) or is_recorded(name))
        self.is_random = any(draws_samples(op.name) for op in self._identities.learn(first.stage))
        self.is_on_accelerator = choose_devices(1, device).kind != "cpu"
        self._runner = lru_cache(maxsize=4)(self._new_runner)
        started = time.monotonic()
        self.expected = self.run(first)
        self.seconds = time.monotonic() - started
        """How long that run took."""
        self.recording.is_closed = True

    def run(self, version: Version, perturbation: Perturbation | None = None, revise: Reviser | None = None) -> Outcome:
        effects = Effects(self.recording)
        monitor = _Replay(self._identities, effects, perturbation, revise)
        try:
            with self._precision(), collector_paused():
                result = self._runner(version).run(untouched(self.inputs), monitor=monitor)
        except WorkbenchError as error:
            return Outcome(error=error)
        self.devices |= dict.fromkeys(result.devices)
        self.tensorflow_kernels |= dict.fromkeys(result.tensorflow_kernels)
        named = by_name(result.uncopied_outputs, result.uncopied_variables)
        values = comparable(named | _queued(result) | effects.results())
        return Outcome(values, None, effects.dropped(), result.specializations)

    def compile_ahead(self, version: Version) -> None:
        """Have XLA compile the device programs of `version` in the background, for a later run to find."""
        with self._precision(), collector_paused(), suppress(WorkbenchError):
            self._runner(version).compile_ahead([(op_id, own) for op_id, own in version.programs if own])

    def _new_runner(self, version: Version) -> Runner:
        for stage in filter(None, (version.host, *version.programs.values())):
            self._identities.learn(stage)
        return version.runner(self.device, partial(fix_seeds, identities=self._identities) if self.is_random else None)

    def _precision(self) -> AbstractContextManager[object]:
        """A CPU has only the highest precision, and there the program stays the one that a plain run compiles."""
        return jax.default_matmul_precision("highest") if self.is_on_accelerator else nullcontext()


class _Replay(Monitor):
    context: ReplayContext

    def __init__(
        self, identities: Identities, effects: Effects, perturbation: Perturbation | None, revise: Reviser | None
    ) -> None:
        super().__init__(ReplayContext())
        self._identities, self._effects, self._perturbation, self._revise = identities, effects, perturbation, revise

    def evaluate(self, op: Op, operands: Sequence[Any], scope: Scope, kernel: Kernel) -> Sequence[Any]:
        if is_recorded(op.name):
            return self._effects.call(op, (self._identities[op], scope.replica), operands, kernel)
        self.context.replica, self.context.calls = scope.replica, scope.calls
        return self._perturbation.evaluate(op, operands, kernel) if self._perturbation else kernel(operands)

    def revise(self, op: Op, replica: int, values: Sequence[Any]) -> Sequence[Any]:
        return self._revise(op, replica, values) if self._revise else values
