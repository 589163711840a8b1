"""The child's part of compiling for a target. For a TPU, this is where libtpu is loaded."""

from typing import Any, NamedTuple

from workbench.ir import WorkbenchError, to_bytes
from workbench.xla.devices import choose_devices

PRESENT_KINDS = ("cpu", "gpu")
"""The targets whose compilers need the devices themselves."""


class Request(NamedTuple):
    program: str
    target: str
    replicas: int
    cores: int
    passes: bool
    folder: str
    """Where XLA writes its dump."""


def compile_request(request: Request) -> dict[str, Any]:
    """Return the `chip`, its `capacity`, and either `jaxlib.statistics`, a `verdict` or a `failure`."""
    from workbench.xla import jaxlib

    devices = _devices(request)
    capacity = None if request.target in PRESENT_KINDS else devices[0].device_memory_bytes_limit
    answer = {"chip": devices[0].device_kind, "capacity": capacity}
    flags: dict[str, str | bool] = {"xla_dump_to": request.folder}
    if request.passes:
        flags |= {"xla_dump_hlo_pass_re": ".*", "xla_dump_large_constants": True}
    try:
        compiled = jaxlib.compile_only(to_bytes(request.program), devices, request.replicas, request.cores, flags)
    except jaxlib.XlaError as problem:
        return answer | {"verdict" if "RESOURCE_EXHAUSTED" in str(problem) else "failure": jaxlib.summary(problem)}
    return answer | jaxlib.statistics(compiled)


def _devices(request: Request) -> list[Any]:
    from workbench.xla import jaxlib

    target, count = request.target, request.replicas * request.cores
    if target in PRESENT_KINDS:
        return list(choose_devices(count, target).members)
    try:
        devices = jaxlib.topology_devices(target)
    except RuntimeError as problem:
        raise WorkbenchError(f"libtpu does not know the target {target}: {jaxlib.summary(problem)}") from None
    if len(devices) < count:
        needed = f"{count} ({request.replicas} replicas of {request.cores}); choose a larger one"
        raise WorkbenchError(f"the target {target} has {len(devices)} devices, but the program needs {needed}")
    return devices[:count]
