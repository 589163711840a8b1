"""Resident memory, as Linux counts it, in a process that does nothing else."""

import gc
import json
import re
import subprocess
import sys
import time
from pathlib import Path


class Meter:
    """Counts seconds and megabytes from the moment that it is made."""

    def __init__(self):
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        self._megabytes, self._start = _status("VmRSS"), time.perf_counter()

    def seconds(self):
        return time.perf_counter() - self._start

    def held(self):
        return _status("VmRSS") - self._megabytes

    def peak(self):
        return _status("VmHWM") - self._megabytes


def _status(field):
    return int(re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def in_new_process(module, *arguments):
    """Run `python -m module`, and return what it gives to `report`."""
    finished = subprocess.run([sys.executable, "-m", module, *arguments], capture_output=True, text=True, check=False)
    if finished.returncode:
        raise RuntimeError(f"{module} failed:\n{finished.stderr[-4000:]}")
    return json.loads(finished.stdout.splitlines()[-1])


def report(figures):
    print(json.dumps(figures))
