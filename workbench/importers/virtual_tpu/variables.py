"""TensorFlow's variables, whose values stay on our devices until TensorFlow itself uses them."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from workbench.importers.virtual_tpu.internals import variable_dtype
from workbench.runtime.donation import LOCK, ResidentVariable


class _Transfers(threading.local):
    """Marks the eager ops with which values are copied, so that those are not taken for the script's own."""

    is_active = False

    @contextmanager
    def active(self) -> Iterator[None]:
        self.is_active = True
        try:
            yield
        finally:
            self.is_active = False


_transfers = _Transfers()


class SharedVariable(ResidentVariable):
    """One variable with two copies, TensorFlow's and ours. Each is brought up to date when it is next used."""

    def __init__(self, tf: Any, handle: weakref.ref[Any], device: str | None, is_watched: bool) -> None:
        super().__init__()
        self._tf, self._handle, self.requested_device = tf, handle, device
        self.is_watched = is_watched
        """Whether every use of it is seen. One that a dataset has captured, say, may be read at any time."""
        self._is_stale, self.is_modified = True, False

    def peek(self) -> Any:
        if self._is_stale:
            self._load()
        return super().peek()

    def assign(self, value: Any, *, is_exclusive: bool) -> None:
        super().assign(value, is_exclusive=is_exclusive)
        self._is_stale = False

    def store(self) -> None:
        """Bring TensorFlow's copy up to date."""
        with LOCK:
            if self.is_modified:
                with _transfers.active(), self._tf.init_scope(), self._tf.device("CPU:0"):
                    handle, value = self._handle(), super().peek()
                    if value is None:
                        self._tf.raw_ops.DestroyResourceOp(resource=handle)
                    else:
                        tensor = self._tf.constant(np.array(value), variable_dtype(self._tf, handle))
                        self._tf.raw_ops.AssignVariableOp(resource=handle, value=tensor)
                self.is_modified = False

    def invalidate(self) -> None:
        """Note that TensorFlow may have changed its copy."""
        with LOCK:
            if not self.is_modified:
                self._value, self._is_stale = None, True

    def _load(self) -> None:
        tf, handle = self._tf, self._handle()
        with LOCK, _transfers.active():
            if tf.raw_ops.VarIsInitializedOp(resource=handle):
                tensor = tf.raw_ops.ReadVariableOp(resource=handle, dtype=variable_dtype(tf, handle))
                self._value = np.asarray(tensor.numpy(), object if tensor.dtype == tf.string else None)
            self._is_stale = self.is_modified = False


class Variables:
    """The variables of one virtual TPU, by their handles. It keeps none of them alive."""

    def __init__(self, tf: Any) -> None:
        self._tf = tf
        self._by_handle: dict[int, SharedVariable] = {}

    def __contains__(self, handle: object) -> bool:
        return id(handle) in self._by_handle and not _transfers.is_active

    def get(self, handle: Any) -> SharedVariable | None:
        return self._by_handle.get(id(handle))

    def adopt(self, handle: Any) -> SharedVariable:
        """Return the variable for a handle that was made earlier, and so may be held anywhere."""
        return self.get(handle) or self._add(handle, None, is_watched=False)

    def created(self, handle: Any, device: str) -> None:
        self._add(handle, device if "TPU:" in device else None, is_watched=True)

    def requested_device(self, handle: Any) -> str | None:
        """Return the TPU core on which the script placed the variable; None if it placed it elsewhere."""
        variable = self.get(handle)
        return variable.requested_device if variable else None

    def lend(self, handles: Sequence[Any], is_read: bool, execute: Callable[[], Any]) -> Any:
        variables = [self._by_handle[id(handle)] for handle in handles]
        for variable in variables:
            variable.store()
        if is_read:
            return execute()
        try:
            results = execute()
        finally:
            for variable in variables:
                variable.invalidate()
        holders = (self._tf.resource, self._tf.variant)
        if any(getattr(result, "dtype", None) in holders for result in self._tf.nest.flatten(results)):
            for variable in variables:
                variable.is_watched = False
        return results

    def hand_back(self) -> None:
        """Leave every value with TensorFlow, and forget the variables."""
        for variable in list(self._by_handle.values()):
            variable.store()
        self._by_handle.clear()

    def _add(self, handle: Any, device: str | None, is_watched: bool) -> SharedVariable:
        key, known = id(handle), self._by_handle
        known[key] = SharedVariable(self._tf, weakref.ref(handle, lambda _: known.pop(key, None)), device, is_watched)
        return known[key]
