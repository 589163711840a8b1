"""Trying a task in a child process first, because TensorFlow answers some malformed graphs by aborting."""

import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from workbench.child_process import ChildDied
from workbench.importers.tensorflow_package import tensorflow_process
from workbench.ir import Module, WorkbenchError
from workbench.ir.provenance import Provenance
from workbench.time_limits import current_time_limit, time_limit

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


def rehearse_reference(module: Module, load: Callable[[], Module], path: Path) -> None:
    """Have `module`'s reference run in the child before it runs here.

    `load` is picklable, and makes the module again. It must not trust it: only what is harmless may run twice.
    """
    if not (module.sample and (reference := module.sample.reference)):
        return

    def rehearsed(inputs: Sequence[Any]) -> Any:
        task = partial(_run_reference, load, list(map(portable, inputs)), current_time_limit())
        with rehearsing(task, f"TensorFlow crashes when it runs {path}"):
            pass
        return reference(inputs)

    module.sample = module.sample._replace(reference=rehearsed)


def distrusting(provenance: Provenance, directory: Path) -> Provenance:
    """Return the provenance under which the child may repeat what this process does."""
    return provenance._replace(trusted=False, directory=provenance.directory or directory.resolve())


def portable(value: Any) -> Any:
    """Return `value` if the child can be given it; None if it lives in this process, as a table does."""
    try:
        pickle.dumps(value)
    except Exception:
        return None
    return value


def _run_reference(load: Callable[[], Module], inputs: Sequence[Any], seconds: float | None) -> None:
    if (sample := load().sample) and sample.reference:
        pairs = zip(inputs, sample.inputs, strict=True)
        with time_limit(seconds):
            sample.reference([own if given is None else given for given, own in pairs])


def _attempt(task: bytes) -> None:
    with suppress(Exception):
        pickle.loads(task)()
