"""Calling XLA in a child process. Idle children are kept for each kind of device, so that they import JAX once."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from workbench.child_process import Answer, ChildDied, ChildProcess
from workbench.ir import WorkbenchError
from workbench.xla import tpu_library

_ENVIRONMENTS = {
    "cpu": {"JAX_PLATFORMS": "cpu"},
    "gpu": {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    # libtpu's lock is for the chips, which compiling leaves alone.
    "tpu": {**tpu_library.OFFLINE_ENVIRONMENT, "JAX_PLATFORMS": "cpu", "ALLOW_MULTIPLE_LIBTPU_LOAD": "1"},
}
_DUMP_FLAG = re.compile(r"""--xla_dump\w*(=("[^"]*"|'[^']*'|\S*))?""")

_idle: dict[str, list[ChildProcess]] = {kind: [] for kind in _ENVIRONMENTS}


def call(
    function: Callable[..., Answer], *arguments: Any, kind: str = "cpu", callbacks: Sequence[Callable[..., Any]] = ()
) -> Answer:
    """Return `function(*arguments)` as `ChildProcess.call` does, from a child that is set up for devices of `kind`."""
    try:
        child = _idle[kind].pop()
    except IndexError:
        child = ChildProcess(partial(_environment, kind))
    try:
        return child.call(partial(function, *arguments), callbacks)
    except ChildDied as death:
        raise WorkbenchError(f"XLA crashed: {death.message}") from None
    finally:
        if kind == "tpu":  # libtpu holds on to much memory, and to the first topology's flags.
            child.stop()
        _idle[kind].append(child)


def _environment(kind: str) -> dict[str, str]:
    environment = os.environ | _ENVIRONMENTS[kind]
    if "XLA_FLAGS" in environment:  # The child numbers its modules from 0 too, and would overwrite their dumps.
        environment["XLA_FLAGS"] = _DUMP_FLAG.sub("", environment["XLA_FLAGS"])
    return environment
