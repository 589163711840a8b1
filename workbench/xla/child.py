"""Calling XLA in a child process, where an abort is an ordinary error and a call can be interrupted.

A child is started on first use and kept, so that it imports JAX once. It ends when this process does.
"""

from __future__ import annotations

import atexit
import itertools
import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from workbench.ir import UNKNOWN, WorkbenchError, source_position
from workbench.xla import tpu_library

Result = TypeVar("Result")

_ENVIRONMENTS = {
    "cpu": {"JAX_PLATFORMS": "cpu"},
    "gpu": {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    # libtpu's lock is for the chips, which compiling leaves alone.
    "tpu": {**tpu_library.OFFLINE_ENVIRONMENT, "JAX_PLATFORMS": "cpu", "ALLOW_MULTIPLE_LIBTPU_LOAD": "1"},
}
_SERVE = f"from {__name__} import serve; serve()"
_LONGEST_CAUSE = 500

_idle: dict[str, list[_Child]] = {kind: [] for kind in _ENVIRONMENTS}


def call(
    function: Callable[..., Result], *arguments: Any, kind: str = "cpu", callbacks: Sequence[Callable[..., Any]] = ()
) -> Result:
    """Return `function(*arguments)`, computed in a child that is set up for devices of `kind`.

    All three must be picklable. Whatever the function raises, and the child's death, is a `WorkbenchError` here.
    The function can reach `callbacks`, which must not raise, through `call_parent`.
    """
    child = _take(kind)
    try:
        outcome, *details = child.converse(function, arguments, callbacks)
    except BaseException:
        child.stop()
        raise
    if kind == "tpu":  # libtpu holds on to much memory, and to the first topology's flags.
        child.stop()
    else:
        _idle[kind].append(child)
    if outcome == "error":
        raise WorkbenchError(details[0], details[1] or UNKNOWN)
    result: Result = details[0]
    return result


def _take(kind: str) -> _Child:
    with suppress(IndexError):
        while True:
            child = _idle[kind].pop()
            if child.owner != os.getpid():  # It came along in a fork.
                continue
            if child.process.poll() is None:
                return child
            child.stop()
    return _Child(kind)


class _Child:
    def __init__(self, kind: str) -> None:
        environment = os.environ | _ENVIRONMENTS[kind]
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.realpath, sys.path))
        if "XLA_FLAGS" in environment:  # The child numbers its modules from 0 too, and would overwrite their dumps.
            environment["XLA_FLAGS"] = re.sub(
                r"""--xla_dump\w*(=("[^"]*"|'[^']*'|\S*))?""", "", environment["XLA_FLAGS"]
            )
        self.owner = os.getpid()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (it lives as long as the child)
        self._sending = threading.Lock()
        self._connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # An interrupt of the notebook is not meant for it.
            )
        atexit.register(self.stop)

    def converse(
        self, function: Callable[..., Any], arguments: Sequence[Any], callbacks: Sequence[Callable[..., Any]]
    ) -> Sequence[Any]:
        self._log.truncate(0)
        try:
            self._send(None, (function, arguments))
            while (message := self._connection.recv())[0] == "callback":
                _, ticket, number, operands = message
                # One replica's callback may wait for another's.
                threading.Thread(target=self._answer, args=(ticket, callbacks[number], operands), daemon=True).start()
        except (EOFError, OSError):
            raise WorkbenchError(f"XLA crashed: {self._cause_of_death()}") from None
        return tuple(message)

    def stop(self) -> None:
        atexit.unregister(self.stop)
        if self.owner == os.getpid():
            self.process.kill()
            self.process.wait()
        self._connection.close()
        self._log.close()

    def _send(self, ticket: int | None, content: object) -> None:
        with self._sending:
            self._connection.send((ticket, content))

    def _answer(self, ticket: int, callback: Callable[..., Any], operands: Sequence[Any]) -> None:
        answer = callback(*operands)
        with suppress(OSError):  # `converse` reports a child that has died.
            self._send(ticket, answer)

    def _cause_of_death(self) -> str:
        status = self.process.wait()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        if failed_check := next((line for line in lines if re.match(r"F[0-9]{4} |.*: F ", line)), None):
            return failed_check.partition("] ")[2][:_LONGEST_CAUSE] or failed_check[:_LONGEST_CAUSE]
        ending = signal.strsignal(-status) or f"signal {-status}" if status < 0 else f"exit status {status}"
        return f"{ending}, after {lines[-1][:_LONGEST_CAUSE]!r}" if lines else ending


# In the child


class _Parent:
    def __init__(self, connection: Connection) -> None:
        self.tasks = queue.SimpleQueue[Any]()
        self._connection, self._sending = connection, threading.Lock()
        self._answers: dict[int, queue.SimpleQueue[Any]] = {}
        self._tickets = itertools.count()

    def listen(self) -> None:
        try:
            while True:
                ticket, content = self._connection.recv()
                (self.tasks if ticket is None else self._answers.pop(ticket)).put(content)
        except Exception as problem:
            print(problem, flush=True)
            os._exit(1)  # Even a program that never ends must not outlive the parent.

    def send(self, *message: object) -> None:
        with self._sending:
            self._connection.send(message)

    def ask(self, number: int, operands: Sequence[Any]) -> Any:
        ticket = next(self._tickets)
        answer = self._answers[ticket] = queue.SimpleQueue()
        self.send("callback", ticket, number, operands)
        return answer.get()


_parents: list[_Parent] = []


def call_parent(number: int, *operands: Any) -> Any:
    """In a child, and from any thread: return what that one of the `callbacks` of `call` gives for `operands`."""
    return _parents[0].ask(number, operands)


def serve() -> None:
    """The child's main program."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _parents.append(parent := _Parent(Connection(int(sys.argv[1]))))
    threading.Thread(target=parent.listen, daemon=True).start()
    while True:
        function, arguments = parent.tasks.get()
        try:
            parent.send("result", function(*arguments))
        except WorkbenchError as error:
            parent.send("error", error.message, source_position(error.location))
        except Exception as problem:
            parent.send("error", f"XLA failed with {type(problem).__name__}: {problem}", None)
