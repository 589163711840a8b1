"""Trying a task in a child process first, because TensorFlow answers some malformed graphs by aborting."""

import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from workbench.child_process import ChildDied
from workbench.importers.tensorflow_package import tensorflow_process
from workbench.ir import WorkbenchError

_lock, _child = threading.Lock(), tensorflow_process()


@contextmanager
def rehearsing(task: Callable[[], object], what_failed: str) -> Iterator[None]:
    """Run the picklable `task` in the child while the block runs here; afterwards, raise if it killed the child.

    What the task returns or raises is dropped: the caller repeats it, and meets the same.
    """
    with _lock:
        try:
            _child.send(partial(_attempt, pickle.dumps(task)))
            yield
            _child.receive()
        except ChildDied as death:
            raise WorkbenchError(f"{what_failed}: {death.message}") from None
        except BaseException:
            _child.stop()
            raise


def _attempt(task: bytes) -> None:
    with suppress(Exception):
        pickle.loads(task)()
