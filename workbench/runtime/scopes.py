"""The state of a run, and where in it an op is evaluated."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.ir import Diagnostic, Function, Op, Value, WorkbenchError, collector_paused
from workbench.ops.context import Context
from workbench.ops.handles import Variable
from workbench.ops.xla_sampling import is_under_xla
from workbench.runtime.feeds import Queues
from workbench.runtime.job import Peers
from workbench.runtime.programs import Specialization
from workbench.runtime.replicas import PerReplica, Replicas, in_replica
from workbench.runtime.result import HOST
from workbench.runtime.scheduling import Scheduler
from workbench.runtime.tensorflow_kernels import TensorFlowKernels
from workbench.xla import Devices

if TYPE_CHECKING:
    from workbench.runtime.recompiling import Trigger

Observer = Callable[[Op, int, Sequence[Any]], object]
"""Called with an op that was evaluated, the replica (0 outside any), and the op's results, read-only."""

Kernel = Callable[[Sequence[Any]], Sequence[Any]]
"""From the operands of one op to its results."""

Kept = TypeVar("Kept")
Key = TypeVar("Key")

MAX_HOST_EVENTS = 200_000
"""The timeline of a long loop stops listing host ops here."""


@dataclass(frozen=True, eq=False)
class Settings:
    """What stays the same from run to run."""

    device: str | None
    replacements: Mapping[int, Any]
    trust_edges: bool
    op_by_op: bool
    context: Context
    tensorflow: TensorFlowKernels
    donate: bool = False
    entry: Function | None = None
    interceptor: Callable[[Any], Any] | None = None
    """Given the rule of an op, returns the rule to use in its place."""
    _prepared: dict[Hashable, Any] = field(default_factory=dict)

    def prepared(self, prepare: Callable[[Key, Settings], Kept], subject: Key) -> Kept:
        """What `prepare` makes of `subject`, worked out once for all runs."""
        if (found := self._prepared.get((prepare, subject))) is None:
            with collector_paused():
                found = self._prepared[prepare, subject] = prepare(subject, self)
        return found


class Monitor:
    """Takes part in one run: unlike an observer, it may change what ops give. This one changes nothing."""

    def __init__(self, context: Context) -> None:
        self.context = context
        """Replaces the runner's own, so that no state passes from run to run."""

    def evaluate(self, op: Op, operands: Sequence[Any], scope: Scope, kernel: Kernel) -> Sequence[Any]:
        """Return the results of an op that a kernel computes, which this need not call."""
        return kernel(operands)

    def revise(self, op: Op, replica: int, values: Sequence[Any]) -> Sequence[Any]:
        """Return what the run goes on with, after any op has given `values`."""
        return values


class Run:
    def __init__(
        self, settings: Settings, observer: Observer | None, monitor: Monitor | None = None, peers: Peers | None = None
    ) -> None:
        self.settings = settings
        self.observer = observer
        self.monitor = monitor
        self.context = monitor.context if monitor else settings.context
        self.peers = peers
        """The other processes, if this is one of a job."""
        self.scheduler = Scheduler(peers)
        self.events: list[tuple[str, str, int, float, float]] = []
        self.devices: dict[Devices, None] = {}
        self.warnings: dict[Diagnostic, None] = {}
        self.specializations: dict[int, dict[Specialization, None]] = {}
        self.recompilations: list[Trigger] = []
        self.has_split_values = False
        self.queues = Queues()
        self.tensorflow_kernels: dict[str, None] = {}
        self.cleanup = ExitStack()
        """Closed when the run ends, however it does."""
        self._parts: dict[object, Any] = {}

    def part(self, kind: Callable[[Run], Kept]) -> Kept:
        """This run's one instance of `kind`, such as its host channels."""
        if (found := self._parts.get(kind)) is None:
            found = self._parts[kind] = kind(self)
        return found

    def revised(self, op: Op, replica: int, values: Sequence[Any]) -> Sequence[Any]:
        assert self.monitor is not None
        count = next((len(value) for value in values if isinstance(value, PerReplica)), None)
        if count is None:
            return self.monitor.revise(op, replica, values)
        rows = [self.monitor.revise(op, own, [in_replica(value, own) for value in values]) for own in range(count)]
        return [
            PerReplica(new) if isinstance(old, PerReplica) else old for old, *new in zip(values, *rows, strict=True)
        ]

    def observe(self, op: Op, replica: int, values: Sequence[Any]) -> None:
        assert self.observer is not None
        count = next((len(value) for value in values if isinstance(value, PerReplica)), None)
        for index in [replica] if count is None else range(count):
            own = [in_replica(value, index) for value in values]
            self.observer(op, index, [_read_only(value) if hasattr(value, "shape") else value for value in own])


def _read_only(value: Any) -> Any:
    view = np.asarray(value).view()
    view.flags.writeable = False
    return view


@dataclass(slots=True)
class Scope:
    """A function's values, and the replica and device for which its ops run. Nested regions get changed copies."""

    run: Run
    frame: dict[Value, Any]
    replicas: Replicas | None = None
    replica: int = 0
    exported_from: str = ""
    """After export, which has no `replicas`, its name for the replicate op."""
    device: str = ""
    is_on_host: bool = False
    """Placed on the host, whose variables all replicas share."""
    is_under_xla: bool = False
    """In a function that TensorFlow would compile."""
    endpoint: Hashable = None
    """In a device program that is evaluated op by op, the name by which the host knows this replica."""
    clusters: dict[str, Replicas] = field(default_factory=dict)
    """The replicas of the annotated clusters that have begun, by name."""
    depth: int = 0
    """How many function calls are under way around this scope."""
    calls: tuple[int, ...] = ()
    """In a run with a monitor, the ids of the ops that called this function, outermost first."""

    def variables_for(self, op: Op, operands: Sequence[Any]) -> Sequence[Any]:
        """`operands`, with each variable as this replica sees it."""
        if self.replicas is None or self.is_on_host or OUTSIDE_COMPILATION in op:
            return operands
        view = self.replicas.view
        return [view(value, self.replica) if isinstance(value, Variable) else value for value in operands]

    def called_by(self, op: Op) -> Scope:
        """Return the scope for the functions that `op` calls."""
        answer = self.run.settings.prepared(_under_xla, op)[0]
        inner = replace(self, calls=(*self.calls, op.id)) if self.run.monitor else self
        return inner if answer in (None, self.is_under_xla) else replace(inner, is_under_xla=bool(answer))

    def compute(self, op: Op, operands: Sequence[Any], kernel: Kernel) -> Sequence[Any]:
        """Return what `kernel` makes of `operands`, or what the run's monitor puts in its place."""
        return self.run.monitor.evaluate(op, operands, self, kernel) if self.run.monitor else kernel(operands)

    def add_replica(self, error: WorkbenchError) -> None:
        if self.replicas is not None or self.exported_from:
            error.note(f"in replica {self.replica}")

    def record(self, op: Op, start: float, label: str | None = None) -> None:
        """Add host work that ends now to the timeline."""
        if len(events := self.run.events) < MAX_HOST_EVENTS:
            lane = f"{HOST}, replica {self.replica}" if self.replica else HOST
            events.append((lane, label or op.name, op.id, start, perf_counter()))


def _under_xla(op: Op, settings: Settings) -> tuple[bool | None]:
    return (is_under_xla(op),)  # In a tuple, since `prepared` does not keep None.
