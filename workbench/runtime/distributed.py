"""Several processes, as on a TPU pod. Each evaluates the whole host module, and drives its own share of the devices."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir import WorkbenchError
from workbench.xla import Devices, choose_devices, prepare_jax, tpu_library

JOIN_SECONDS = 120


def join_job(coordinator: str | None = None, processes: int | None = None, process_id: int | None = None) -> int:
    """Make this process part of a job, and return its index. A TPU pod needs no arguments.

    `coordinator` is the `host:port` at which process 0 listens. Call this before JAX is first used.
    """
    given = [value is not None for value in (coordinator, processes, process_id)]
    if not all(given) and (any(given) or not tpu_library.is_tpu_machine()):
        raise WorkbenchError("a job needs a coordinator, a number of processes and a process id, except on a TPU pod")
    if processes is not None and process_id not in range(processes):
        raise WorkbenchError(f"a job of {processes} processes has no process {process_id}")
    import jax

    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,
            initialization_timeout=JOIN_SECONDS,
        )
    except (RuntimeError, ValueError) as problem:
        raise WorkbenchError(f"cannot join the job: {problem}") from None
    prepare_jax()
    return jax.process_index()


def devices_for(count: int, kind: str | None) -> Devices:
    """Devices in every process of the job; or, for a program too small for that, devices in this one."""
    devices = choose_devices(count, kind)
    client = devices.members[0].client
    processes = {device.process_index for device in client.devices()}
    if count >= len(processes):
        return devices
    if count > len(local := client.local_devices()):
        raise WorkbenchError(
            f"{count} devices are more than one process has, but too few to spread over {len(processes)} processes"
        )
    return Devices(devices.kind, tuple(local[:count]), devices.passed_over)


def from_all_processes(local: Sequence[Sequence[Any]], devices: Devices) -> list[list[Any]]:
    """The results of every device, from those of this process's devices, in one exchange."""
    from jax.experimental import multihost_utils

    models = [np.asarray(result) for result in local[0]]
    ends = np.cumsum([0, *(model.nbytes for model in models)])
    shares = Counter(device.process_index for device in devices.members)
    packed = np.zeros((max(shares.values()), max(ends[-1], 1)), np.uint8)
    for row, results in zip(packed, local, strict=False):
        row[: ends[-1]] = np.frombuffer(b"".join(np.asarray(result).tobytes() for result in results), np.uint8)
    rows = [iter(rows) for rows in multihost_utils.process_allgather(packed)]

    def unpacked(row: Any) -> list[Any]:
        pieces = zip(models, ends, ends[1:], strict=False)
        return [row[start:end].copy().view(model.dtype).reshape(model.shape) for model, start, end in pieces]

    return [unpacked(next(rows[device.process_index])) for device in devices.members]
