"""Choosing the devices that a program runs on, and saying truthfully which they are."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from workbench.ir import WorkbenchError
from workbench.wording import counted

KINDS = ("tpu", "gpu", "cpu")
"""Best first."""

MAX_CPU_DEVICES = 1024
"""Each virtual device costs threads."""

_SMALLEST_SHARED_CPU_CLIENT = 8
_ADVICE = {
    "tpu": "on a TPU machine, pip install 'tpu-workbench[tpu]'",
    "gpu": "on a machine with a GPU, pip install 'jax[cuda13]'",
}


@dataclass(frozen=True)
class Devices:
    """JAX devices of one kind. Core `c` of replica `r` runs on `members[r * cores + c]`."""

    kind: str
    members: tuple[Any, ...]
    remark: str = ""
    """How these differ from what would have been best, such as better devices that are there but too few."""

    @property
    def local(self) -> tuple[int, ...]:
        """The indices of the members that this process drives: all, unless under `jax.distributed`."""
        here = self.members[0].client.process_index()
        return tuple(index for index, device in enumerate(self.members) if device.process_index == here)

    def __len__(self) -> int:
        return len(self.members)

    def __str__(self) -> str:
        return _describe(self.kind, self.members) + (f" ({self.remark})" if self.remark else "")


def choose_devices(count: int = 1, kind: str | None = None, assignment: Sequence[int] = ()) -> Devices:
    """`count` devices of `kind`; by default, of the best kind that has so many.

    `assignment` has, for each of them, its number in a TPU slice. It means nothing on other devices.
    """
    if kind not in (None, *KINDS):
        raise WorkbenchError(f"there is no kind of device called '{kind}'; choose tpu, gpu or cpu")
    if count < 1:
        raise WorkbenchError(f"a program cannot run on {count} devices")
    present = present_devices()
    if kind == "cpu":
        return Devices(kind, _cpu_devices(count, present["cpu"]))
    accelerators = [name for name in ([kind] if kind else KINDS[:-1]) if present[name]]
    for name in accelerators:
        if len(present[name]) >= count:
            if name == "tpu" and assignment:
                return _assigned_tpus(present[name], assignment)
            return Devices(name, _spread(present[name], count))
    too_few = ", ".join(_describe(name, present[name]) for name in accelerators)
    if kind is None:
        return Devices("cpu", _cpu_devices(count, present["cpu"]), too_few and f"too few: {too_few}")
    there = " and ".join([*(_describe(name, present[name]) for name in KINDS[:-1] if present[name]), "the CPU"])
    if not too_few:
        raise WorkbenchError(f"there is no {kind.upper()}: JAX has only {there} here; {_ADVICE[kind]}")
    raise WorkbenchError(
        f"the program needs {counted(count, kind.upper() + ' device')}, but JAX has only {there} here; "
        "device 'cpu' has as many virtual devices as are needed"
    )


@cache
def host_device() -> Any:
    """A CPU device of this process, on which host ops are computed."""
    import jax

    from workbench.xla import jaxlib

    if not (present := present_devices()["cpu"]):
        raise WorkbenchError("JAX has started without its CPU backend; add cpu to JAX_PLATFORMS")
    # In a job, programs run on JAX's own devices, and may hold them while they wait for host ops.
    return jaxlib.private_cpu_devices(1)[0] if jax.distributed.is_initialized() else present[0]


def present_devices() -> dict[str, list[Any]]:
    """JAX's devices, by kind. This starts JAX."""
    from workbench.xla import jaxlib

    kinds = {"cuda": "gpu", "rocm": "gpu"}
    found = {kinds.get(backend.platform, backend.platform): backend.devices() for backend in jaxlib.start_backends()}
    return {kind: found.get(kind, []) for kind in KINDS}


def _assigned_tpus(present: Sequence[Any], assignment: Sequence[int]) -> Devices:
    by_number = sorted(present, key=lambda device: device.id)
    if all(0 <= number < len(by_number) for number in assignment):
        return Devices("tpu", tuple(by_number[number] for number in assignment))
    remark = f"not as in the device assignment, which is for a slice of more than {len(present)}"
    return Devices("tpu", _spread(present, len(assignment)), remark)


def _cpu_devices(count: int, present: Sequence[Any]) -> tuple[Any, ...]:
    import jax

    from workbench.xla import jaxlib

    if count > MAX_CPU_DEVICES:
        raise WorkbenchError(f"{count} virtual CPU devices are over the limit of {MAX_CPU_DEVICES}")
    if jax.distributed.is_initialized():
        if count <= len(present):
            return _spread(present, count)
        raise WorkbenchError(
            f"the program needs {count} CPU devices, but this job started with {len(present)}; "
            f"restart each process with JAX_NUM_CPU_DEVICES={-(-count // jax.process_count())} in its environment"
        )
    # Never JAX's own client: host ops need its threads while programs wait for them.
    # Few sizes, so that programs share a client and its arrays. But a client has a thread for each device, and a
    # program for one device is slower when it is spread over more threads than there are cores.
    size = 1 if count == 1 else max(_SMALLEST_SHARED_CPU_CLIENT, 1 << (count - 1).bit_length())
    return tuple(jaxlib.private_cpu_devices(size)[:count])


def _spread(present: Sequence[Any], count: int) -> tuple[Any, ...]:
    """As many devices from each process as from any other, neighbours together."""
    processes: dict[int, list[Any]] = {}
    for device in present:
        processes.setdefault(device.process_index, []).append(device)
    in_turns = [device for turn in itertools.zip_longest(*processes.values()) for device in turn if device]
    chosen = set(in_turns[:count])
    return tuple(device for device in present if device in chosen)


def _describe(kind: str, members: Sequence[Any]) -> str:
    if kind == "cpu":
        text = counted(len(members), "virtual CPU device" if len(members) > 1 else "CPU device")
    else:
        text = f"{counted(len(members), kind.upper() + ' device')} ({members[0].device_kind})"
    processes = len({device.process_index for device in members})
    return f"{text} in {processes} processes" if processes > 1 else text
