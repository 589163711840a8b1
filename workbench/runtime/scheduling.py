"""Concurrency without threads: coroutines that take turns in a fixed order.

Every wait is known here, so a run that cannot go on is recognized at once, and says what waits for what.
"""

from __future__ import annotations

import math
import queue
import time
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from workbench.ir import Op, WorkbenchError

Outcome = TypeVar("Outcome")
Job = Coroutine[Any, Any, Outcome]

PATIENCE_SECONDS = 15.0
"""How long background work may stay silent when it is not known whether it is stuck."""
MAX_LISTED_WAITS = 8


class Future(Generic[Outcome]):
    """A value that may not be there yet. `await` it."""

    __slots__ = ("callbacks", "is_done", "value")
    value: Outcome

    def __init__(self) -> None:
        self.is_done = False
        self.callbacks: list[Callable[[], None]] = []

    def __await__(self) -> Generator[Future[Outcome], None, Outcome]:
        if not self.is_done:
            yield self
        return self.value


class Wait(NamedTuple):
    op: Op
    describe: Callable[[], str]
    """Completes "waits for ..."."""
    go_ahead: Callable[[], bool] | None
    """Tries to do without what is missing, once nothing else can run; says whether it did."""


class Background(Protocol):
    """Work on another thread, which talks to the scheduler through `post`."""

    def is_waiting(self) -> bool:
        """Whether a part of it waits for the scheduler's jobs."""

    def is_stuck(self) -> bool:
        """Whether it is certain to wake no job."""

    def abandon(self) -> None: ...


class Inbox(Protocol):
    """What background work wants called on the scheduler's thread, once no job can run."""

    def get(self, *, timeout: float = ...) -> Callable[[], object]: ...

    def empty(self) -> bool: ...


class Scheduler:
    def __init__(self, inbox: Inbox | None = None) -> None:
        """With an `inbox`, background work speaks through that, and not through `post`."""
        self.background: dict[Background, None] = {}
        self._ready: deque[Callable[[], None]] = deque()
        self._posted: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._inbox = inbox or self._posted
        self._suspended: dict[Job[Any], None] = {}
        self._waits: dict[Future[Any], Wait] = {}

    def run(self, job: Job[Outcome]) -> Outcome:
        """Run `job` and all that it starts. The first error in any of them ends the run."""
        try:
            main = self.start(job)
            while not main.is_done:
                if self._ready:
                    self._ready.popleft()()
                else:
                    self._idle()
            return main.value
        except WorkbenchError as error:
            self._add_waits(error)
            raise
        finally:
            for work in self.background:
                work.abandon()
            for suspended in self._suspended:
                suspended.close()

    def start(self, job: Job[Outcome]) -> Future[Outcome]:
        """Run `job` until it first has to wait."""
        outcome: Future[Outcome] = Future()
        self._advance(job, outcome)
        return outcome

    def start_next(self, job: Job[Outcome]) -> Future[Outcome]:
        """Run `job` as soon as the present one waits, and so on an empty Python stack."""
        outcome: Future[Outcome] = Future()
        self._suspended[job] = None
        self._ready.appendleft(lambda: self._advance(job, outcome))
        return outcome

    async def gather(self, jobs: Iterable[Job[Outcome]]) -> list[Outcome]:
        return [await outcome for outcome in [self.start(job) for job in jobs]]

    def resolve(self, future: Future[Outcome], value: Outcome) -> None:
        future.value, future.is_done = value, True
        self.forget(future)
        self._ready.extend(future.callbacks)

    def wait(
        self, future: Future[Outcome], op: Op, describe: Callable[[], str], go_ahead: Callable[[], bool] | None = None
    ) -> Future[Outcome]:
        """`future`, noted as what `op` waits for."""
        if not future.is_done:
            self._waits[future] = Wait(op, describe, go_ahead)
        return future

    def forget(self, future: Future[Any]) -> None:
        """What `future` was noted to wait for has come, although its value has not."""
        self._waits.pop(future, None)

    def post(self, action: Callable[[], object]) -> None:
        """From any thread: have `action` called once no job can run."""
        self._posted.put(action)

    def _advance(self, job: Job[Outcome], outcome: Future[Outcome]) -> None:
        self._suspended.pop(job, None)
        try:
            awaited = job.send(None)
        except StopIteration as end:
            self.resolve(outcome, end.value)
        else:
            self._suspended[job] = None
            awaited.callbacks.append(lambda: self._advance(job, outcome))

    def _idle(self) -> None:
        if running := [work for work in self.background if not work.is_stuck()]:
            is_in_doubt = all(work.is_waiting() for work in running)
            self._next_posted(PATIENCE_SECONDS if is_in_doubt else math.inf)()
        elif not self._inbox.empty():
            self._inbox.get()()
        elif not any(wait.go_ahead and wait.go_ahead() for wait in list(self._waits.values())):
            raise self._deadlock("nothing else can run")

    def _next_posted(self, patience: float) -> Callable[[], object]:
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            # In short waits: an interrupt that another thread receives does not end one.
            with suppress(queue.Empty):
                return self._inbox.get(timeout=0.1)
        raise self._deadlock(f"nothing has moved for {patience:g} s")

    def _deadlock(self, evidence: str) -> WorkbenchError:
        wait = self._waits.pop(next(iter(self._waits)))
        return wait.op.error(f"waits for {wait.describe()}, and {evidence}")

    def _add_waits(self, error: WorkbenchError) -> None:
        lines = {
            (f"'{wait.op.name}' was waiting for {wait.describe()}", wait.op): None for wait in self._waits.values()
        }
        for message, op in list(lines)[:MAX_LISTED_WAITS]:
            error.note(message, op)
        if len(lines) > MAX_LISTED_WAITS:
            error.note(f"{len(lines) - MAX_LISTED_WAITS} more ops were waiting")
