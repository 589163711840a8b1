"""Calling functions in a child process, so that an abort inside TensorFlow is an ordinary error here."""

import atexit
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar

from workbench.ir import WorkbenchError

Answer = TypeVar("Answer")

_FATAL_LINE = re.compile(r"(?:F\d{4} |.*: F )[^\]]*\] (.*)|(LLVM ERROR: .*)")
_LONGEST_CAUSE = 300


class ChildDied(WorkbenchError):
    """The child ended during a task. The message is the cause: a failed check, a signal, or its last words."""


class ChildProcess:
    """Runs picklable tasks, one at a time. It starts on first use and after a death, and ends with this process.

    It is kept between tasks, so that it imports TensorFlow once.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._lifeline: IO[bytes] | None = None
        self._owner = os.getpid()
        atexit.register(self.stop)

    @property
    def is_running(self) -> bool:
        # A fork of this process inherits the pipes, and must not talk into them.
        return self._process is not None and self._owner == os.getpid() and self._process.poll() is None

    def call(self, task: Callable[[], Answer]) -> Answer:
        """Return what `task` returns in the child. Whatever it raises there is a `WorkbenchError` here."""
        try:
            self.send(task)
            answer: Answer = self.receive()
        except KeyboardInterrupt:
            self.stop()
            raise
        return answer

    def send(self, task: Callable[[], object]) -> None:
        """Start `task`, in this process's working directory. Follow it with `receive`, or else with `stop`."""
        if not self.is_running:
            self._start()
        assert self._process and self._process.stdin and self._log
        self._log.truncate(0)
        with suppress(BrokenPipeError):  # `receive` reports it.
            pickle.dump((os.path.realpath(os.curdir), pickle.dumps(task)), self._process.stdin)
            self._process.stdin.flush()

    def receive(self) -> Any:
        """Wait for the task that was sent, and return its answer. Raises `ChildDied` if there is none."""
        assert self._process and self._process.stdout
        try:
            answer, failure = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise ChildDied(_cause_of_death(self._process.wait(), self.log())) from None
        if failure is not None:
            raise WorkbenchError(failure)
        return answer

    def log(self) -> str:
        """Return what the child has printed since the last task was sent."""
        assert self._log
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def stop(self) -> None:
        process, log, self._process, self._log = self._process, self._log, None, None
        if process and log and self._lifeline and self._owner == os.getpid():
            with suppress(BrokenPipeError), process, log, self._lifeline:
                process.kill()

    def _start(self) -> None:
        self.stop()
        self._owner = os.getpid()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (it lives as long as the child)
        # The child finds modules where this process does, and takes no GPU's memory.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": ""}
        lifeline, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(lifeline)],
            pass_fds=[lifeline],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment,
            start_new_session=True,  # An interrupt of the notebook is not meant for it.
        )
        os.close(lifeline)


def _cause_of_death(status: int, log: str) -> str:
    lines = log.splitlines()
    if fatal := next(filter(None, map(_FATAL_LINE.match, lines)), None):
        return (fatal[1] or fatal[2] or fatal[0])[:_LONGEST_CAUSE]
    if status < 0:
        return signal.strsignal(-status) or f"signal {-status}"
    return lines[-1][:_LONGEST_CAUSE] if lines else f"exit status {status}"


def _end_with_parent(lifeline: int) -> None:
    """Have the system end this process when the pipe's other end closes, even in a loop that holds Python's lock."""
    import fcntl

    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _serve() -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _end_with_parent(int(sys.argv[1]))
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A task may print.
    tasks = os.fdopen(sys.stdin.fileno(), "rb")
    while tasks.peek(1):
        directory, task = pickle.load(tasks)
        try:
            os.chdir(directory)
            reply = pickle.dumps((pickle.loads(task)(), None))
        except WorkbenchError as error:
            reply = pickle.dumps((None, error.message))
        except Exception as error:
            reply = pickle.dumps((None, f"{type(error).__name__}: {error}"))
        answers.write(reply)
        answers.flush()
    os._exit(0)  # TensorFlow's destructors are slow, and not all are sound.


if __name__ == "__main__":
    _serve()
