"""What a run gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.ir import Diagnostic, type_of
from workbench.ops.handles import ForeignValue
from workbench.runtime.programs import Specialization

if TYPE_CHECKING:
    from workbench.runtime.recompiling import Trigger

HOST = "host"
"""The lane and the device of ops that are evaluated one by one."""
MAX_LISTED = 6


class Event(NamedTuple):
    """A piece of work. Times are in seconds since the run began."""

    lane: str
    label: str
    op_id: int
    start: float
    end: float


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Values stay on their devices until `outputs` or `variables` is read. Those are copies, free to be edited."""

    _outputs: Sequence[Any]
    _variables: Mapping[int, Any]
    devices: tuple[str, ...]
    """Where compiled programs ran, such as `8 virtual CPU devices`; `("host",)` if none did."""
    warnings: tuple[Diagnostic, ...] = ()
    """What compiling the programs warned of."""
    specializations: Mapping[int, tuple[Specialization, ...]] = field(default_factory=dict)
    """For the id of each compile op, the types and values for which its program ran."""
    _events: Sequence[tuple[str, str, int, float, float]] = ()
    _started: float = 0.0
    tensorflow_kernels: tuple[str, ...] = ()
    """The names of the host ops that ran in TensorFlow's own kernels. All others ran in the workbench's."""
    recompilations: tuple[Trigger, ...] = ()
    """The changes of shape or value, since its last launch, for which a device program was compiled anew."""
    queued: Mapping[str, Sequence[Sequence[NDArray[Any]]]] = field(default_factory=dict)
    """What is left in each queue, such as `the outfeed of TPU 0`: the tensors of each enqueue op, oldest first."""

    @property
    def uncopied_outputs(self) -> Sequence[Any]:
        """The outputs as the run left them, which must not be edited."""
        return self._outputs

    @property
    def uncopied_variables(self) -> Mapping[int, Any]:
        """The final values of the variables as the run left them, which must not be edited."""
        return self._variables

    @cached_property
    def outputs(self) -> list[NDArray[Any]]:
        return [np.array(output) for output in self._outputs]

    @cached_property
    def variables(self) -> dict[int, NDArray[Any]]:
        """The final value of each resource argument, by its index."""
        return {index: np.array(value) for index, value in self._variables.items()}

    @cached_property
    def timeline(self) -> list[Event]:
        zero = self._started
        events = [Event(lane, label, op, start - zero, end - zero) for lane, label, op, start, end in self._events]
        return sorted(events, key=lambda event: event.start)

    def __repr__(self) -> str:
        parts = [f"outputs=[{_listed([_brief(output) for output in self._outputs])}]"]
        if self._variables:
            listed = _listed([f"{index}: {_brief(value)}" for index, value in self._variables.items()])
            parts.append(f"variables={{{listed}}}")
        parts.append(f"on {' and '.join(self.devices)}")
        if self.tensorflow_kernels:
            parts.append(f"with TensorFlow's kernels for {_listed(self.tensorflow_kernels)}")
        causes = [f"compiled again, since {cause}" for cause in self.recompilations[:MAX_LISTED]]
        return "\n".join([f"Result({', '.join(parts)})", *causes])


def by_name(
    outputs: Sequence[Any], variables: Mapping[int, Any], prefixes: tuple[str, str] = ("output ", "variable ")
) -> dict[str, Any]:
    """Outputs and then variables, under names such as `output 0` and `variable 2`."""
    named = {f"{prefixes[0]}{index}": output for index, output in enumerate(outputs)}
    return named | {f"{prefixes[1]}{index}": value for index, value in variables.items()}


def _brief(array: Any) -> str:
    if array.dtype == object and not array.shape and isinstance(array.item(), ForeignValue):
        return repr(array.item())
    return f"{type_of(array).element}[{', '.join(map(str, array.shape))}]".removeprefix("!tf_type.")


def _listed(items: Sequence[str]) -> str:
    return ", ".join(
        items if len(items) <= MAX_LISTED else [*items[:MAX_LISTED], f"... {len(items) - MAX_LISTED} more"]
    )
