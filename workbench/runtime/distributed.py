"""Several processes, as on a TPU pod. Each evaluates the whole host module, and drives its own share of the devices."""

import io
import ipaddress
import json
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.interrupts import import_uninterrupted
from workbench.ir import WorkbenchError
from workbench.xla import Devices, choose_devices

JOIN_SECONDS = 120


def join_job(coordinator: str | None = None, processes: int | None = None, process_id: int | None = None) -> int:
    """Make this process part of a job, and return its index. A TPU pod needs no arguments.

    `coordinator` is the `host:port` at which process 0 listens. Call this before JAX is first used.
    """
    from workbench.xla import jaxlib

    given = [value is not None for value in (coordinator, processes, process_id)]
    if not all(given) and (any(given) or not jaxlib.is_tpu_machine()):
        raise WorkbenchError("a job needs a coordinator, a number of processes and a process id, except on a TPU pod")
    if processes is not None and process_id not in range(processes):
        raise WorkbenchError(f"a job of {processes} processes has no process {process_id}")
    jax = import_uninterrupted("jax")
    host = (coordinator or "").rpartition(":")[0].strip("[]")
    if coordinator is not None and not (host and coordinator.rpartition(":")[2].isdecimal()):
        raise WorkbenchError(f"the coordinator '{coordinator}' is not of the form host:port")
    # JAX listens on every interface, which a job within one machine has no use for.
    stays_local = _is_loopback(host) and "JAX_COORDINATOR_BIND_ADDRESS" not in os.environ
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if stays_local else None,
            initialization_timeout=JOIN_SECONDS,
        )
    except (RuntimeError, ValueError) as problem:
        raise WorkbenchError(f"cannot join the job: {problem}") from None
    if stays_local:
        jaxlib.bind_cpu_collectives(host)
    jaxlib.prepare_jax()
    return int(jax.process_index())


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def devices_for(count: int, kind: str | None, assignment: Sequence[int] = ()) -> Devices:
    """Devices across the job. For a program too small for that, or assigned to one host, devices in this process."""
    devices = choose_devices(count, kind, assignment)
    client = devices.members[0].client
    processes = {device.process_index for device in client.devices()}
    owners = {device.process_index for device in devices.members}
    if assignment and devices.kind == "tpu" and len(processes) > 1:
        if len(owners) > 1:
            return devices
        # Each process runs a copy, on the chips that are in the same places on its own host.
        theirs = [device for device in client.devices() if device.process_index in owners]
        twins = dict(zip(theirs, client.local_devices(), strict=True))
        return replace(devices, members=tuple(twins[device] for device in devices.members))
    if count >= len(processes):
        return devices
    if count > len(local := client.local_devices()):
        raise WorkbenchError(
            f"{count} devices are more than one process has, but too few to spread over {len(processes)} processes"
        )
    return replace(devices, members=tuple(local[:count]))


def from_all_processes(local: Sequence[Sequence[Any]], devices: Devices) -> list[list[Any]]:
    """The results of every device, given those of this process's devices, of which it may have none."""
    messages = _all_gather_bytes(pack(local), devices.members[0].client)
    results = {process: iter(unpack(message)) for process, message in messages.items()}
    return [next(results[device.process_index]) for device in devices.members]


def pack(groups: Sequence[Sequence[Any]]) -> bytes:
    """Return a line of JSON with each array's dtype and shape, followed by their bytes."""

    def contents(array: Any) -> bytes:
        if array.dtype != object:
            return bytes(array.tobytes())
        return b"".join(len(text).to_bytes(8) + text for text in array.flat)

    arrays = [[np.asarray(value) for value in own] for own in groups]
    header = json.dumps([[(array.dtype.name, array.shape) for array in own] for own in arrays])
    return b"".join([header.encode(), b"\n", *(contents(array) for own in arrays for array in own)])


def unpack(message: bytes) -> list[list[Any]]:
    stream = io.BytesIO(message)

    def read(dtype: str, shape: list[int]) -> Any:
        if dtype == "object":
            texts = [stream.read(int.from_bytes(stream.read(8))) for _ in range(math.prod(shape))]
            return np.array(texts, object).reshape(shape)
        data = stream.read(np.dtype(dtype).itemsize * math.prod(shape))
        return np.frombuffer(data, dtype).reshape(shape).copy()

    return [[read(dtype, shape) for dtype, shape in own] for own in json.loads(stream.readline())]


def _all_gather_bytes(message: bytes, client: Any) -> dict[int, bytes]:
    """Every process's `message`, by its index in `client`: each backend numbers the processes its own way."""
    sizes = _all_gather(len(message).to_bytes(8), client)
    lengths = {process: int.from_bytes(size) for process, size in sizes.items()}
    padded = _all_gather(message.ljust(max(lengths.values())), client)
    return {process: padded[process][:length] for process, length in lengths.items()}


def _all_gather(data: bytes, client: Any) -> dict[int, bytes]:
    """As `_all_gather_bytes`, for data that is equally long in all processes."""
    import jax

    processes = sorted({device.process_index for device in client.devices()})
    grid = [[device for device in client.devices() if device.process_index == process] for process in processes]
    mesh = jax.sharding.Mesh(np.array(grid), ("processes", "devices"))
    row = np.frombuffer(data, np.uint8)[None]
    by_process, replicated = (jax.NamedSharding(mesh, spec) for spec in (jax.P("processes"), jax.P()))  # type: ignore[no-untyped-call]
    rows = jax.make_array_from_callback((len(processes), len(data)), by_process, lambda index: row)
    gathered = np.asarray(jax.jit(_identity, out_shardings=replicated)(rows).addressable_data(0))
    return {process: received.tobytes() for process, received in zip(processes, gathered, strict=True)}


def _identity(array: Any) -> Any:
    return array
