"""What the processes of a job tell each other during one run, so that all of them evaluate it alike."""

from __future__ import annotations

import hashlib
import json
import queue
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from workbench.ir import Module, WorkbenchError, from_bytes, to_bytes
from workbench.runtime.distributed import pack, unpack

ABSENCE_SECONDS = 600.0
"""How long a process waits for another that has not begun the same run."""
_POLL_SECONDS = 0.25

Listener = Callable[[Any, Sequence[Any]], object]
"""Called with the subject of an announcement and its arrays."""

_runs_so_far: Counter[str] = Counter()


def is_in_job() -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and bool(jax.distributed.is_initialized())


def digest_in_job(module: Module) -> str:
    """Return a name for `module` that is the same in every process, where paths and numbered symbols may differ."""
    return hashlib.sha256(to_bytes(" ".join(op.name for op in module.walk()))).hexdigest()


class Peers:
    """The other processes of the job, as one run sees them. Each has the same run under way, or is about to.

    It is also the inbox of the run's scheduler. Since every process hears all announcements in one order, and is
    otherwise deterministic, all evaluate the same ops in the same order on the same values.
    """

    def __init__(self, digest: str) -> None:
        from workbench.xla.jaxlib import JobStore

        self._store = JobStore()
        self.process, self.processes = self._store.process, self._store.processes
        self._others = [process for process in range(self.processes) if process != self.process]
        # Counted for each module, so that one which only some processes run leaves the others in step.
        _runs_so_far[digest] += 1
        self._run = f"workbench/{digest}/{_runs_so_far[digest]}"
        self._has_joined = False
        self._sent: Counter[str] = Counter()
        self._listeners: list[Listener] = []
        self._heard, self._last_heard = 0, time.monotonic()

    @contextmanager
    def taking_part(self) -> Iterator[None]:
        """Enclose the run. If it fails or is interrupted, a process that waits for this one fails too."""
        try:
            yield
        except BaseException as error:
            with suppress(WorkbenchError):
                cause = f"process {self.process} of the job has failed: {str(error) or type(error).__name__}"
                self._store.put(f"{self._run}/failure", to_bytes(cause))
            raise
        if self._has_joined:
            self._store.delete(f"{self._run}/present/{self.process}")

    def from_one(self, topic: str, compute: Callable[[], Sequence[Any]] | None) -> Sequence[Any]:
        """Return in every process the arrays that `compute` gives in one. All the others pass None."""
        self._join()
        self._sent[topic] += 1
        key = f"{topic}/{self._sent[topic]}"
        if compute is not None:
            arrays = compute()
            self._send(key, pack([arrays]), self._others)
            return arrays
        while (message := self._receive(key, _POLL_SECONDS)) is None:
            pass
        return unpack(message)[0]

    def listen(self, listener: Listener) -> Callable[[Any, Sequence[Any]], None]:
        """Return a function, for any thread, that has `listener` and its twin in each other process called."""
        self._join()
        self._listeners.append(listener)
        return partial(self._announce, len(self._listeners) - 1)

    def get(self, *, timeout: float = _POLL_SECONDS) -> Callable[[], object]:
        """Return the call of a listener that comes next, or raise `queue.Empty`."""
        if (message := self._receive(f"announcement/{self._heard + 1}", timeout)) is None:
            raise queue.Empty
        self._heard += 1
        header, _, arrays = message.partition(b"\n")
        listener, subject = json.loads(header)
        return partial(self._listeners[listener], subject, unpack(arrays)[0])

    def empty(self) -> bool:
        """Always true: what has arrived so far differs from process to process, so nothing may depend on it."""
        return True

    def _announce(self, listener: int, subject: Any, arrays: Sequence[Any]) -> None:
        message = json.dumps([listener, subject]).encode() + b"\n" + pack([arrays])
        self._send(f"announcement/{self._store.count(f'{self._run}/announced')}", message, range(self.processes))

    def _join(self) -> None:
        self._last_heard = time.monotonic()
        if not self._has_joined:
            self._store.put(f"{self._run}/present/{self.process}", b"")
            self._has_joined = True

    def _send(self, key: str, message: bytes, receivers: Sequence[int]) -> None:
        for process in receivers:  # Each deletes its own copy, so that a long job leaves nothing with the coordinator.
            self._store.put(f"{self._run}/{key}/{process}", message)

    def _receive(self, key: str, timeout: float) -> bytes | None:
        own = f"{self._run}/{key}/{self.process}"
        if (message := self._store.get(own, timeout)) is None:
            problem = self._problem()
            # What a process sent before it failed still counts, so that an error of all is reported alike in all.
            if problem and (message := self._store.get(own)) is None:
                raise WorkbenchError(problem)
        if message is not None:
            self._store.delete(own)
            self._last_heard = time.monotonic()
        return message

    def _problem(self) -> str:
        if (failure := self._store.get(f"{self._run}/failure")) is not None:
            return from_bytes(failure)
        if time.monotonic() - self._last_heard > ABSENCE_SECONDS:
            self._last_heard = time.monotonic()
            for process in self._others:
                if self._store.get(f"{self._run}/present/{process}") is None:
                    return (
                        f"process {process} of the job has not run this program in {ABSENCE_SECONDS:g} s; "
                        "every process must run a program that has host transfers or uses TensorFlow's kernels"
                    )
        return ""
