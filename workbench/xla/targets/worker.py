"""The process that loads libtpu. It reads a request in its working folder, and writes its answer there."""

import json
from pathlib import Path
from typing import Any

from workbench.xla import jaxlib
from workbench.xla.targets.compiler import ANSWER, DUMP, PROGRAM, REQUEST


def _compile(target: str, replicas: int, cores: int, passes: bool) -> dict[str, Any]:
    try:
        devices = jaxlib.topology_devices(target)
    except RuntimeError as problem:
        return {"refusal": f"libtpu does not know the target {target}: {jaxlib.summary(problem)}"}
    if len(devices) < replicas * cores:
        needed = f"{replicas * cores} ({replicas} replicas of {cores}); choose a larger one"
        return {"refusal": f"the target {target} has {len(devices)} devices, but the program needs {needed}"}

    answer = {"chip": devices[0].device_kind, "capacity": devices[0].device_memory_bytes_limit}
    flags = {"xla_dump_to": str(Path(DUMP).resolve())} | ({"xla_dump_hlo_pass_re": ".*"} if passes else {})
    try:
        compiled = jaxlib.compile_only(Path(PROGRAM).read_bytes(), devices[: replicas * cores], replicas, cores, flags)
    except jaxlib.XlaError as problem:
        return answer | {"verdict" if "RESOURCE_EXHAUSTED" in str(problem) else "failure": jaxlib.summary(problem)}
    return answer | jaxlib.statistics(compiled)


if __name__ == "__main__":
    Path(ANSWER).write_text(json.dumps(_compile(**json.loads(Path(REQUEST).read_text()))))
