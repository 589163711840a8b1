"""Importing TensorFlow, which is optional, and reporting its failures."""

import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from workbench.interrupts import import_uninterrupted
from workbench.ir import WorkbenchError

MAX_REASON_LINES = 12
_STDERR = 2


def import_tensorflow(purpose: str) -> Any:
    """The `tensorflow` module. `purpose` says what needs it, should it be missing."""
    if loaded := sys.modules.get("tensorflow"):
        return loaded
    if importlib.util.find_spec("tensorflow") is None:
        raise WorkbenchError(f"{purpose} needs TensorFlow; install it with: pip install 'tpu-workbench[tensorflow]'")
    with _silenced(), reporting("TensorFlow cannot be imported"):
        return import_uninterrupted("tensorflow")


@contextmanager
def reporting(what_failed: str) -> Iterator[None]:
    """Turn whatever TensorFlow, or a user's function under it, raises into one error."""
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as problem:
        text = re.sub(r"\x1b\[\d+m", "", str(getattr(problem, "message", problem)))
        lines = [line.rstrip()[:300] for line in text.splitlines() if line.strip()]
        if len(lines) > MAX_REASON_LINES:
            lines[MAX_REASON_LINES // 2 : -MAX_REASON_LINES // 2] = ["..."]
        raise WorkbenchError(f"{what_failed}: {type(problem).__name__}: " + "\n  ".join(lines)) from problem


@contextmanager
def _silenced() -> Iterator[None]:
    """TensorFlow's C++ writes its start-up notices to the descriptor, before any of its log settings apply."""
    saved, sink = os.dup(_STDERR), os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, _STDERR)
    try:
        yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
        os.close(sink)
