"""One evaluator for every stage of a program, from the imported graph to the exported one."""

# Importing these registers their rules.
from workbench.runtime import (  # noqa: F401
    checks,
    collectives,
    device_regions,
    execute_ops,
    graphs,
    manual_sharding,
    sampling,
    shortcuts,
)
from workbench.runtime.compiling import Replacement
from workbench.runtime.distributed import join_job
from workbench.runtime.npz import read_inputs, write_result
from workbench.runtime.programs import DeviceProgram, Specialization, device_programs
from workbench.runtime.result import Event, Result
from workbench.runtime.runner import Runner
from workbench.runtime.scopes import Observer

__all__ = [
    "DeviceProgram",
    "Event",
    "Observer",
    "Replacement",
    "Result",
    "Runner",
    "Specialization",
    "device_programs",
    "join_job",
    "read_inputs",
    "write_result",
]
