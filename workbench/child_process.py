"""Calling functions in a child process, where an abort is an ordinary error and a call can be interrupted."""

from __future__ import annotations

import atexit
import itertools
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from workbench.ir import UNKNOWN, WorkbenchError, source_position

Answer = TypeVar("Answer")

_SERVE = f"from {__name__} import serve; serve()"
_FATAL_LINE = re.compile(r"(?:F\d{4} |.*: F )[^\]]*\] (.*)|(LLVM ERROR: .*)")
_LONGEST_CAUSE = 500


class ChildDied(WorkbenchError):
    """The child ended during a task. The message is the cause: a failed check, a signal, or its last words."""


class ChildProcess:
    """Runs picklable tasks, one at a time. It starts on first use and after a death, and ends with this process.

    It is kept between tasks, so that it imports its libraries once. `environment` gives its variables at each start.
    """

    def __init__(self, environment: Callable[[], Mapping[str, str]]) -> None:
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = os.getpid()
        self._sending = threading.Lock()

    @property
    def is_running(self) -> bool:
        # A fork of this process inherits the connection, and must not talk into it.
        return self._process is not None and self._owner == os.getpid() and self._process.poll() is None

    def call(self, task: Callable[[], Answer], callbacks: Sequence[Callable[..., Any]] = ()) -> Answer:
        """Return what `task` returns in the child. Whatever it raises there is a `WorkbenchError` here.

        The task can reach `callbacks`, which must not raise, through `call_parent`.
        """
        try:
            self.send(task)
            answer: Answer = self.receive(callbacks)
        except WorkbenchError:
            raise
        except BaseException:
            self.stop()
            raise
        return answer

    def send(self, task: Callable[[], object]) -> None:
        """Start `task`, in this process's working directory. Follow it with `receive`, or else with `stop`."""
        if not self.is_running:
            self._start()
        self._log.truncate(0)
        self._post(None, (os.path.realpath(os.curdir), pickle.dumps(task)))

    def receive(self, callbacks: Sequence[Callable[..., Any]] = ()) -> Any:
        """Wait for the task that was sent, and return its answer. Raises `ChildDied` if there is none."""
        assert self._process is not None
        try:
            while (message := self._connection.recv())[0] == "callback":
                _, request, number, operands = message
                # One replica's callback may wait for another's.
                threading.Thread(target=self._answer, args=(request, callbacks[number], operands), daemon=True).start()
        except (EOFError, OSError):
            raise ChildDied(_cause_of_death(self._process.wait(), self.log())) from None
        if message[0] == "error":
            raise WorkbenchError(message[1], message[2] or UNKNOWN)
        return message[1]

    def log(self) -> str:
        """Return what the child has printed since the last task was sent."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def stop(self) -> None:
        atexit.unregister(self.stop)
        process, self._process = self._process, None
        if process is not None:
            if self._owner == os.getpid():
                process.kill()
                process.wait()
            self._files.close()

    def _start(self) -> None:
        self.stop()
        self._owner, self._files = os.getpid(), ExitStack()
        self._log = self._files.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115 (`stop` closes it)
        (self._connection, theirs), (lifeline, held) = Pipe(), Pipe(duplex=False)
        self._files.enter_context(self._connection)
        self._files.enter_context(held)
        path = os.pathsep.join(map(os.path.realpath, sys.path))
        with theirs, lifeline:
            passed = [theirs.fileno(), lifeline.fileno()]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE, *map(str, passed)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env={**self._environment(), "PYTHONPATH": path},
                pass_fds=passed,
                start_new_session=True,  # An interrupt of the notebook is not meant for it.
            )
        atexit.register(self.stop)

    def _post(self, request: int | None, content: object) -> None:
        with self._sending, suppress(OSError):  # `receive` reports a child that has died.
            self._connection.send((request, content))

    def _answer(self, request: int, callback: Callable[..., Any], operands: Sequence[Any]) -> None:
        self._post(request, callback(*operands))


def _cause_of_death(status: int, log: str) -> str:
    lines = log.strip().splitlines()
    if fatal := next(filter(None, map(_FATAL_LINE.match, lines)), None):
        return (fatal[1] or fatal[2] or fatal[0])[:_LONGEST_CAUSE]
    ending = signal.strsignal(-status) or f"signal {-status}" if status < 0 else f"exit status {status}"
    return f"{ending}, after {lines[-1][:_LONGEST_CAUSE]!r}" if lines else ending


# In the child


class _Parent:
    def __init__(self, connection: Connection) -> None:
        self.tasks = queue.SimpleQueue[Any]()
        self._connection, self._sending = connection, threading.Lock()
        self._answers: dict[int, queue.SimpleQueue[Any]] = {}
        self._requests = itertools.count()

    def listen(self) -> None:
        try:
            while True:
                request, content = self._connection.recv()
                (self.tasks if request is None else self._answers.pop(request)).put(content)
        except Exception as problem:
            print(problem, flush=True)
            os._exit(1)

    def send(self, *message: object) -> None:
        with self._sending:
            self._connection.send(message)

    def ask(self, number: int, operands: Sequence[Any]) -> Any:
        request = next(self._requests)
        answer = self._answers[request] = queue.SimpleQueue()
        self.send("callback", request, number, operands)
        return answer.get()


_parents: list[_Parent] = []


def call_parent(number: int, *operands: Any) -> Any:
    """In a child, and from any thread: return what that one of the call's `callbacks` gives for `operands`."""
    return _parents[0].ask(number, operands)


def serve() -> None:
    """The child's main program."""
    import fcntl
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection, lifeline = map(int, sys.argv[1:])
    # When the parent's end closes, the signal ends even a loop that holds Python's lock, which `listen` cannot.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    _parents.append(parent := _Parent(Connection(connection)))
    threading.Thread(target=parent.listen, daemon=True).start()
    while True:
        directory, task = parent.tasks.get()
        try:
            os.chdir(directory)
            parent.send("result", pickle.loads(task)())
        except WorkbenchError as error:
            parent.send("error", error.message, source_position(error.location))
        except Exception as problem:
            parent.send("error", f"{type(problem).__name__}: {problem}", None)
