"""Trying a task in a child process first, because TensorFlow answers some malformed graphs by aborting.

The child is started on first use and kept, so that it imports TensorFlow once. It ends when this process does.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from workbench.ir import WorkbenchError

_SURVIVED = b"."
_lock = threading.Lock()


class _Child:
    def __init__(self) -> None:
        self.log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (it lives as long as the child)
        # The child finds modules where this process does, and takes no GPU's memory.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": ""}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=environment,
            start_new_session=True,  # An interrupt of the notebook is not meant for it.
        )
        atexit.register(self.stop)

    def send(self, task: Callable[[], object]) -> None:
        assert self.process.stdin is not None
        self.log.truncate(0)
        with suppress(BrokenPipeError):  # `cause_of_death` reports it.
            pickle.dump((os.path.realpath(os.curdir), pickle.dumps(task)), self.process.stdin)
            self.process.stdin.flush()

    def cause_of_death(self) -> str | None:
        """Wait for the task. Return None if the child survived it."""
        assert self.process.stdout is not None
        if self.process.stdout.read(1) == _SURVIVED:
            return None
        status = self.process.wait()
        self.log.seek(0)
        lines = self.log.read().decode(errors="replace").splitlines()
        if status >= 0:
            return lines[-1][:300] if lines else f"exit status {status}"
        failed_checks = [line.partition("] ")[2][:300] for line in lines if line.startswith("F0") or ": F " in line]
        return failed_checks[0] if failed_checks else signal.strsignal(-status) or f"signal {-status}"

    def stop(self) -> None:
        self.process.kill()
        self.log.close()
        with suppress(BrokenPipeError), self.process:  # This closes its pipes, and waits for it.
            atexit.unregister(self.stop)


@cache
def _child() -> _Child:
    return _Child()


@contextmanager
def rehearsing(task: Callable[[], object], what_failed: str) -> Iterator[None]:
    """Run the picklable `task` in the child while the block runs here; afterwards, raise if it killed the child.

    What the task returns or raises is dropped: the caller repeats it, and meets the same.
    """
    with _lock:
        if _child().process.poll() is not None:
            _child().stop()
            _child.cache_clear()
        child = _child()
        try:
            child.send(task)
            yield
            cause = child.cause_of_death()
        except BaseException:
            child.stop()
            raise
    if cause:
        raise WorkbenchError(f"{what_failed}: {cause}")


def _serve() -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answers = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A graph may print.
    while True:
        try:
            directory, task = pickle.load(sys.stdin.buffer)
        except EOFError:  # The parent has ended.
            return
        with suppress(Exception):
            os.chdir(directory)
            pickle.loads(task)()
        os.write(answers, _SURVIVED)


if __name__ == "__main__":
    _serve()
