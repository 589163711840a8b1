"""Running a StableHLO module in a child process, for programs on which XLA may abort."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.child_process import call_parent
from workbench.ir import Module, WorkbenchError, parse_module
from workbench.xla import child
from workbench.xla.devices import Devices, choose_devices
from workbench.xla.executable import Executable, HostCallback
from workbench.xla.hlo.partitions import keep_only_shardys_shardings


class IsolatedExecutable:
    """As `Executable`, but compiled when it first runs, on the child's own devices of the same kind and number."""

    def __init__(
        self, module: Module, devices: Devices, replicas: int, cores: int, callbacks: Sequence[HostCallback] = ()
    ) -> None:
        if devices.kind == "tpu" or len(devices.local) < len(devices):
            message = f"HLO runs in a child process, which cannot share {devices} with this one; use the device 'cpu'"
            raise WorkbenchError(message, module.location)
        self._kind, self._callbacks = devices.kind, [callback.function for callback in callbacks]
        self._recipe = (module.text(locations=True), devices.kind, int(replicas), int(cores), len(callbacks))

    def wait(self) -> None:
        """Return at once: the child compiles when the program first runs."""

    def run(self, arguments: Sequence[Sequence[Any]]) -> list[list[NDArray[Any]]]:
        """From the arguments of each device, its results."""
        return child.call(_run, self._recipe, _on_host(arguments), kind=self._kind, callbacks=self._callbacks)


def _run(recipe: tuple[str, str, int, int, int], arguments: Sequence[Sequence[Any]]) -> list[list[NDArray[Any]]]:
    return _on_host(_executable(*recipe).run(arguments))


@lru_cache(maxsize=8)
def _executable(text: str, kind: str, replicas: int, cores: int, callback_count: int) -> Executable:
    callbacks = [HostCallback(partial(call_parent, number)) for number in range(callback_count)]
    module = parse_module(text)
    keep_only_shardys_shardings(module)
    return Executable(module, choose_devices(replicas * cores, kind), replicas, cores, callbacks)


def _on_host(arrays: Sequence[Sequence[Any]]) -> list[list[NDArray[Any]]]:
    return [[np.asarray(array) for array in own] for own in arrays]
