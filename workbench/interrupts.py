"""Holding back Ctrl-C during work that cannot be started a second time."""

import importlib
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred_interrupts() -> Iterator[None]:
    """Let the block finish, and only then deliver an interrupt that arrived during it."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield  # No KeyboardInterrupt can be raised here.
        return
    arrived: list[int] = []
    signal.signal(signal.SIGINT, lambda number, frame: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(signal.SIGINT, None)


def import_uninterrupted(name: str) -> Any:
    """Import a library and return it. Half imported, JAX, TensorFlow and SciPy stay broken until Python restarts."""
    with deferred_interrupts():
        return importlib.import_module(name)
