"""Where the workbench has no kernel for a host op, a run borrows TensorFlow's from the importers."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from workbench.dialects.tf import facts
from workbench.ir import Op, reachable_functions
from workbench.ops.binding import computing_definition
from workbench.ops.handles import ForeignValue
from workbench.ops.interfaces import Forwards, Writes
from workbench.runtime.trust import Guard

if TYPE_CHECKING:
    from workbench.runtime.scopes import Run

_PROVIDER = "workbench.importers.host_kernels"


class Provider(Protocol):
    def has_kernel(self, op: Op) -> bool: ...

    def start(self, cleanup: ExitStack) -> Callable[[Op, Sequence[Any]], list[Any]]:
        """Return what evaluates ops in one run. It raises for any op that the program's guard objects to.

        Closing `cleanup` puts back what the run has changed of the user's resources.
        """


class TensorFlowKernels:
    """TensorFlow's kernels for one program. TensorFlow is imported only if the program needs one."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    @cached_property
    def provider(self) -> Provider:
        provider: Provider = importlib.import_module(_PROVIDER).Kernels(self._guard)
        return provider

    def has_kernel(self, op: Op) -> bool:
        # An op that TensorFlow does not declare may come from a plugin, which only a running TensorFlow has loaded.
        may_have = is_installed() if is_declared(op) else op.dialect == "tf" and sys.modules.get("tensorflow")
        return bool(may_have) and self.provider.has_kernel(op)


class BorrowedKernels:
    """The use that one run makes of TensorFlow's kernels."""

    def __init__(self, run: Run) -> None:
        self._used = run.tensorflow_kernels
        self._evaluate = run.settings.tensorflow.provider.start(run.cleanup)

    def evaluate(self, op: Op, operands: Sequence[Any]) -> list[Any]:
        self._used[op.name] = None
        for function in reachable_functions([op]):
            self._used.update({inner.name: None for inner in function.walk() if inner.dialect == "tf"})
        return self._evaluate(op, operands)


def is_installed() -> bool:
    if "tensorflow" in sys.modules:
        return sys.modules["tensorflow"] is not None
    return importlib.util.find_spec("tensorflow") is not None


def is_declared(op: Op) -> bool:
    return op.dialect == "tf" and facts(op.name) is not None


def needs_tensorflow(op: Op, operands: Sequence[Any]) -> bool:
    """Return whether `op` has no kernel of ours, or looks into a value that only TensorFlow can read."""
    defined = computing_definition(op)
    if defined.compute is None:
        return op.dialect == "tf"
    is_users = defined.options is not None
    has_foreign = any(isinstance(value, ForeignValue) for value in operands)
    return has_foreign and not (is_users or op.has(Forwards) or op.has(Writes))
