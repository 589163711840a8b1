"""Giving up on a call into another library that may never return."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from workbench.ir import WorkbenchError

Answer = TypeVar("Answer")

_WIND_DOWN_SECONDS = 5.0

_limit: ContextVar[float | None] = ContextVar("time limit", default=None)


class TimeLimitError(WorkbenchError):
    """A call was given up. The message says for how long it had run."""


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Give each `call_within_limit` in the block this long; None means for ever."""
    token = _limit.set(seconds)
    try:
        yield
    finally:
        _limit.reset(token)


def current_time_limit() -> float | None:
    return _limit.get()


def call_within_limit(call: Callable[[], Answer], cancel: Callable[[], object]) -> Answer:
    """Return `call()`. At the time limit or an interrupt, `cancel` it; if that does not end it, it is left running."""
    if (seconds := _limit.get()) is None:
        return call()
    outcome: Future[Answer] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    thread, deadline = threading.Thread(target=work, daemon=True), time.monotonic() + seconds
    thread.start()
    try:
        while thread.is_alive() and time.monotonic() < deadline:
            thread.join(0.1)  # In short waits: an interrupt that another thread receives does not end one.
        if not outcome.done():
            raise TimeLimitError(f"had not finished after {seconds:.3g} s")
    finally:
        if not outcome.done():
            cancel()
            thread.join(_WIND_DOWN_SECONDS)
    return outcome.result()
