"""StableHLO programs on devices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from workbench.dialects.stablehlo import TOKEN, fields_of
from workbench.ir import Diagnostic, Module, Op, Type, WorkbenchError
from workbench.ir.embedding import digest_of
from workbench.passes.legalization.workbench_legalize_host_transfers import (
    CORES,
    FRONTEND_ATTRIBUTES,
    NUMBER,
    RECEIVE_KEY,
    SEND_KEY,
)
from workbench.runtime.distributed import from_all_processes
from workbench.runtime.divergence import COLLECTIVES, WHILE
from workbench.runtime.instrumenting import Instrumented
from workbench.runtime.job import is_in_job
from workbench.runtime.rules import Values
from workbench.runtime.shard_results import with_shard_results
from workbench.runtime.trip_counts import most_iterations
from workbench.xla import Devices
from workbench.xla.hlo.running import ISOLATED

if TYPE_CHECKING:
    from workbench.xla.executable import Executable, HostCallback
    from workbench.xla.isolated import IsolatedExecutable

HLO_DIALECTS = ("stablehlo", "chlo", "mhlo", "xla_hlo", "sdy")
MOST_UNINTERRUPTED_ITERATIONS = 10_000
"""A program that donates cannot be abandoned, so it may loop only as long as a recurrent layer does."""


def is_stablehlo(module: Module) -> bool:
    """Whether XLA can take `module` as it is."""
    return not any(op.dialect.startswith("tf") or op.dialect == "workbench" for op in module.walk())


@dataclass
class Transfer:
    """One callback of a program, as workbench-legalize-host-transfers describes it."""

    op: Op
    keys: tuple[str | None, str | None]
    sends: dict[int, Type] = field(default_factory=dict)
    receives: dict[int, Type] = field(default_factory=dict)
    """By channel on a TPU, and by position elsewhere."""

    @property
    def mapped_cores(self) -> int:
        """How many cores have a row of their own in all that travels; 0 if the tensors are whole."""
        return int(self.op[FRONTEND_ATTRIBUTES].get(CORES, 0))

    def zeros(self) -> Values:
        return [np.zeros(type_.static_shape or (), type_.dtype) for type_ in self.receives.values()]


Answer = Callable[[Transfer, int, Values], Values | None]
"""From a transfer, the replica and what it sends, to what it receives, or None for zeros. It never raises."""


@dataclass(frozen=True)
class _Code:
    """Equal for programs that XLA compiles alike. Most stages of a trace hold the same ones, so caches are shared."""

    digest: str
    devices: Devices
    cores: int
    donated: tuple[int, ...]
    module: Module = field(compare=False)
    in_background: bool = field(default=False, compare=False)

    def load(self, devices: Devices, callbacks: Sequence[HostCallback] = ()) -> Executable | IsolatedExecutable:
        from workbench.xla.executable import Executable
        from workbench.xla.isolated import IsolatedExecutable

        replicas = len(devices) // self.cores
        module = with_shard_results(self.module) if replicas > 1 and self.cores > 1 else self.module
        if ISOLATED in module:
            return IsolatedExecutable(module, devices, replicas, self.cores, callbacks)
        return Executable(
            module, devices, replicas, self.cores, callbacks, self.donated, in_background=self.in_background
        )


class _Instance(NamedTuple):
    """An executable that serves one launch at a time."""

    executable: Executable | IsolatedExecutable
    handlers: list[Callable[[int, Values], Values | None]]
    """During a launch, one for each transfer."""


@lru_cache(maxsize=256)
def _shared_executable(code: _Code) -> Executable | IsolatedExecutable:
    return code.load(code.devices)


@lru_cache(maxsize=8)  # On a CPU, each instance has threads of its own.
def _idle_instances(code: _Code) -> list[_Instance]:
    return []


class LoadedProgram:
    def __init__(
        self,
        module: Module,
        devices: Devices,
        cores: int = 1,
        warnings: Iterable[Diagnostic] = (),
        *,
        donate: bool = False,
    ) -> None:
        """With `donate`, the program takes over the memory of the variables that it updates, where that is safe."""
        self.module, self.devices, self.cores, self.warnings = module, devices, cores, tuple(warnings)
        self.replicas = len(devices) // cores
        self.transfers = _find_transfers(module)
        self.collective = next(module.walk(*COLLECTIVES), None)
        self._local = devices.local
        self.spans_processes = len(self._local) < len(devices)
        self.instrumented = Instrumented(module, self.replicas, cores)
        compiled = self.instrumented.module
        is_long = most_iterations(module) > MOST_UNINTERRUPTED_ITERATIONS if donate else any(module.walk(WHILE))
        may_block = bool(self.transfers) or is_long
        # In a job, a thread costs messages to the other processes, which a loop alone is not worth.
        self.needs_thread = bool(self.transfers) or (may_block and not is_in_job())
        """It talks to the host, or may never end; and a thread that is inside XLA cannot be interrupted."""
        # A launch that is abandoned or tried again needs its arguments, and a core holds only a part of a variable.
        may_donate = donate and not may_block and cores == 1 and not self.instrumented.has_votes
        self.donated = _aliased_arguments(module) if may_donate else ()
        """The arguments that do not outlive a launch."""
        self._code = _Code(digest_of(compiled), devices, cores, self.donated, compiled)
        self._idle = _idle_instances(self._code) if self.needs_thread else []

    @cached_property
    def _executable(self) -> Executable | IsolatedExecutable:
        return _shared_executable(self._code)

    def prepare(self, *, in_background: bool = False) -> None:
        """Have XLA compile the program now, and not when it first runs. `in_background` returns without waiting."""
        if in_background:
            self._code = replace(self._code, in_background=True)
        if self.needs_thread and not self._idle:
            self._idle.append(self._new_instance())
        executable = self._idle[-1].executable if self.needs_thread else self._executable
        if not in_background:
            executable.wait()

    def run(self, arguments: Sequence[Values]) -> Sequence[Values]:
        """From the arguments of each device, its results. Both end with the state of `instrumented`."""
        return self.of_all_devices(self._executable.run([arguments[index] for index in self._local]))

    def of_all_devices(self, local: Sequence[Values]) -> Sequence[Values]:
        """Return the results of every device, given those of this process's."""
        return from_all_processes(local, self.devices) if self.spans_processes else local

    def reserve(self, answer: Answer) -> Callable[[Sequence[Values]], Sequence[Values]]:
        """As `run`, for one launch of a program that needs a thread. It gives the results of this process only."""
        try:
            instance = self._idle.pop()
        except IndexError:
            instance = self._new_instance()
        instance.handlers[:] = [partial(answer, transfer) for transfer in self.transfers]

        def run(arguments: Sequence[Values]) -> Sequence[Values]:
            results = instance.executable.run([arguments[index] for index in self._local])
            instance.handlers.clear()
            self._idle.append(instance)
            return results

        return run

    def _new_instance(self) -> _Instance:
        from workbench.xla import jaxlib
        from workbench.xla.executable import HostCallback

        devices = self.devices
        if devices.kind == "cpu" and not self.spans_processes:
            # A program that waits or never ends holds its client's threads, which all other work would wait for.
            devices = replace(devices, members=tuple(jaxlib.new_cpu_devices(len(devices))))
        handlers: list[Callable[[int, Values], Values | None]] = []

        def callback(number: int, transfer: Transfer, *operands: Any) -> Values:
            tokens = [] if devices.kind == "tpu" else [operands[0]]
            replica, *sent = operands[len(tokens) :]
            return [*tokens, *(handlers[number](int(replica), sent) or transfer.zeros())]

        callbacks = [
            HostCallback(partial(callback, number, transfer), transfer.sends, transfer.receives)
            for number, transfer in enumerate(self.transfers)
        ]
        return _Instance(self._code.load(devices, callbacks), handlers)


def _aliased_arguments(module: Module) -> tuple[int, ...]:
    main = module.entry("main")
    inputs, results = main.signature.inputs, main.signature.results
    aliases = enumerate(notes.get("tf.aliasing_output") for notes in main.argument_attributes)
    return tuple(index for index, result in aliases if result is not None and inputs[index] is results[result])


def _find_transfers(module: Module) -> list[Transfer]:
    found: dict[int, Transfer] = {}
    for op in module.walk("stablehlo.custom_call", "stablehlo.send", "stablehlo.recv"):
        notes = op.get(FRONTEND_ATTRIBUTES, {})
        if NUMBER not in notes:
            if op.name != "stablehlo.custom_call" or "xla_ffi_python" in op.get("call_target_name", ""):
                raise op.error("calls back into the Python process that made this module, so it cannot run here")
            continue
        transfer = found.setdefault(int(notes[NUMBER]), Transfer(op, (notes.get(SEND_KEY), notes.get(RECEIVE_KEY))))
        if op.name == "stablehlo.send":
            transfer.sends[fields_of(op["channel_handle"])["handle"]] = op.operand_types[0]
        elif op.name == "stablehlo.recv":
            transfer.receives[fields_of(op["channel_handle"])["handle"]] = op.result_types[0]
        else:
            types = [member for type_ in op.result_types for member in getattr(type_, "members", [type_])]
            transfer.receives.update(enumerate(type_ for type_ in types if type_ is not TOKEN))
    if sorted(found) != list(range(len(found))):
        raise WorkbenchError(f"the program's host callbacks are numbered {sorted(found)}", module.location)
    return [found[number] for number in range(len(found))]
