"""A TPU for TensorFlow scripts on a machine that has none."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Generic, Self, TypeVar
from weakref import WeakSet

from workbench.dialects.tf.replication import METADATA
from workbench.importers.tensorflow_package import import_tensorflow
from workbench.importers.virtual_tpu import internals
from workbench.importers.virtual_tpu.discovery import TpuSystem
from workbench.importers.virtual_tpu.feeds import Feeds
from workbench.importers.virtual_tpu.functions import TpuFunction
from workbench.importers.virtual_tpu.variables import Variables
from workbench.ir import Diagnostic, Module, WorkbenchError
from workbench.stages import Compilation
from workbench.wording import counted
from workbench.xla.devices import MAX_CPU_DEVICES, choose_devices

AnyTrace = TypeVar("AnyTrace", bound=Compilation)


class VirtualTpu(Generic[AnyTrace]):
    """A context in which the workbench compiles and runs every function that TensorFlow would send to a TPU."""

    _is_any_open = False

    def __init__(
        self, cores: int, cores_per_replica: int, device: str | None, compile_: Callable[[Module], AnyTrace]
    ) -> None:
        for name, count in (("cores", cores), ("cores_per_replica", cores_per_replica)):
            if type(count) is not int or not 1 <= count <= MAX_CPU_DEVICES:
                raise WorkbenchError(f"{name} is a whole number from 1 to {MAX_CPU_DEVICES}, not {count!r}")
        if cores % cores_per_replica:
            raise WorkbenchError(f"{cores} cores cannot be divided into replicas of {cores_per_replica}")
        if device is not None:
            choose_devices(cores, device)
        self.cores, self.cores_per_replica = cores, cores_per_replica
        self.traces: list[AnyTrace] = []
        """One for each TPU function, in the order of their first calls, and with the inputs of those calls."""
        self.devices: tuple[str, ...] = ()
        """Where the programs have really run, such as `8 virtual CPU devices`."""
        self.tensorflow_kernels: tuple[str, ...] = ()
        """The host ops of those functions that ran in TensorFlow's own kernels."""
        self._device, self._compile = device, compile_
        self._system = TpuSystem(import_tensorflow("a virtual TPU"), cores)
        self._variables = Variables(self._system.tf)
        self._feeds = Feeds(self._system.tf, cores)
        self._tpu_ops = {METADATA.removeprefix("tf."), *self._feeds.op_names}
        self._functions: dict[Any, TpuFunction] = {}
        self._others: WeakSet[Any] = WeakSet()
        self._warned: set[Diagnostic] = set()
        self._patches: ExitStack | None = None

    @cached_property
    def strategy(self) -> Any:
        """A `tf.distribute.TPUStrategy` over all the cores. It works only inside the `with` block."""
        if self._patches is None:
            raise WorkbenchError("a virtual TPU has a strategy only inside `with wb.virtual_tpu() as tpu:`")
        return self._system.strategy(self.cores_per_replica)

    def __enter__(self) -> Self:
        if VirtualTpu._is_any_open:
            raise WorkbenchError("a virtual TPU is open already, and a process can have only one at a time")
        internals.require_support(self._system.tf)
        with ExitStack() as patches:
            patches.callback(setattr, VirtualTpu, "_is_any_open", False)
            VirtualTpu._is_any_open = True
            patches.enter_context(internals.answering_discovery(self._system.answers()))
            patches.enter_context(internals.placing_on_the_host(self._variables.requested_device))
            patches.enter_context(internals.allowing_partly_known_batches())
            patches.enter_context(internals.watching_eager_ops(self._variables))
            patches.enter_context(internals.answering_eager_ops(self._feeds.op_names, self._feeds.run))
            patches.enter_context(internals.intercepting_calls(self._call))
            patches.callback(self._variables.hand_back)
            self._patches = patches.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        patches, self._patches = self._patches, None
        self._functions.clear()
        if patches is not None:
            patches.close()

    @property
    def summary(self) -> str:
        """How many TPU functions have run, on which devices, and with which of TensorFlow's kernels."""
        if not self.devices:
            return "no TPU function ran"
        kernels = ", ".join(self.tensorflow_kernels)
        ran = f"{counted(len(self.traces), 'function')} ran on {' and '.join(self.devices)}"
        return f"{ran}, with TensorFlow's kernels for {kernels}" if kernels else ran

    def __repr__(self) -> str:
        return f"<virtual TPU of {counted(self.cores, 'core')}: {self.summary}>"

    def _call(self, concrete: Any, tensors: Sequence[Any]) -> list[Any] | None:
        """Return the flat results of a TPU function, or None for any other, which is left to TensorFlow."""
        if (function := self._functions.get(concrete)) is None:
            if concrete in self._others or not internals.has_any_op(concrete, self._tpu_ops):
                self._others.add(concrete)
                return None
            function = TpuFunction(
                self._system.tf, concrete, tensors, self._variables, self._feeds.queues, self._keep_trace, self._device
            )
            self._functions[concrete] = function
        outputs, result = function.call(tensors)
        self.devices = tuple(dict.fromkeys([*self.devices, *result.devices]))
        self.tensorflow_kernels = tuple(dict.fromkeys([*self.tensorflow_kernels, *result.tensorflow_kernels]))
        for warning in result.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                warnings.warn(str(warning), stacklevel=2)
        return outputs

    def _keep_trace(self, module: Module) -> AnyTrace:
        """Compile `module`. A trace in which a pass fails is kept too, since that is the one to look into."""
        self.traces.append(self._compile(module))
        return self.traces[-1]
