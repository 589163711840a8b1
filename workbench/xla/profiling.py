"""Timing the instructions of a program that runs on the CPU, with XLA's own profiler."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from workbench.xla.marks import Marked

PROFILED = "workbench.profiled"
"""A module's attribute: when the module is compiled, what XLA made of it goes into `built` under the module's name."""


class Built(NamedTuple):
    hlo: str
    marked: Marked
    devices: int


built: dict[str, Built] = {}


def instruction_nanoseconds(run: Callable[[], object], module_name: str) -> Counter[str]:
    """Call `run`, and return the time in each instruction of the module of that name, summed over devices."""
    from workbench.xla import jaxlib

    events = jaxlib.profiled_events(run)
    # An instruction that hands its work to other threads returns early. The event that continues it marks its end.
    ends = {stats["_c"]: start for start, _, stats in events if "_c" in stats}
    times = Counter[str]()
    for start, end, stats in events:
        if stats.get("hlo_module") == module_name and "hlo_op" in stats:
            times[stats["hlo_op"]] += round(max(end, ends.get(stats.get("_p"), end)) - start)
    return times
