"""Resources that TensorFlow holds, and what keeps a run from changing those of the user."""

import re
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from workbench.dialects.tf import ShapeAttribute
from workbench.importers.host_kernels.datasets import IGNORE_EXTERNAL_STATE, DatasetCopies
from workbench.importers.tensorflow_package import (
    dataset_behind,
    generators_held_back,
    import_tensorflow,
    iterator_handle,
)
from workbench.ir import Op, WorkbenchError
from workbench.ops.handles import ForeignValue, StaticTable
from workbench.protos import data_type


class LiveResource(ForeignValue):
    """A resource that a run changes for good, as TensorFlow would."""

    is_repeatable = False


class CapturedVariant(ForeignValue):
    """A dataset, or another value whose inside is hidden: it may shuffle, or call Python."""

    is_repeatable = False

    def __init__(self, tensor: Any) -> None:
        super().__init__(tensor)
        self.copies = DatasetCopies(tensor)

    def copy(self) -> Any:
        """Return a tensor that a run may read without changing the user's."""
        return self.copies.new() if self.copies.are_needed else self.tensor


class CapturedQueue(ForeignValue):
    """A source of the user's that cannot be put back, so that no run may take from it."""


class CapturedTable(StaticTable):
    """One of TensorFlow's tables that can no longer change. Its entries are read when first needed."""

    def __init__(self, tensor: Any, key_type: Any, value_type: Any) -> None:
        super().__init__(np.dtype(key_type.as_numpy_dtype), np.dtype(value_type.as_numpy_dtype))
        self.tensor, self._types = tensor, (key_type, value_type)

    @cached_property
    def entries(self) -> dict[Any, Any] | None:  # type: ignore[override]
        contents = _export(self.tensor, self._types)
        return dict(zip(*(part.numpy().tolist() for part in contents), strict=True)) if contents else None


class CapturedIterator(ForeignValue):
    """The user's iterator, at the place where it was when it was captured.

    Every run reads the same elements from there on. One that no run has read yet is fetched by moving the iterator
    to it, and then back to where the user has it. If that would leave traces in its dataset, an iterator over a copy of
    the dataset is moved instead.

    readers: the program's ops that use the iterator, which tell what its elements are.
    """

    def __init__(self, tensor: Any, readers: Sequence[Op]) -> None:
        super().__init__(tensor)
        self._tf = import_tensorflow("reading an iterator")
        self.specs = next(filter(None, map(self._element_specs, readers)), None)
        self.elements: list[Sequence[Any]] = []
        self._has_ended, self._lock = False, threading.Lock()
        self._frontier, self._refusal = None, ""
        try:
            self._frontier = self._place(tensor)
        except self._tf.errors.OpError as error:
            self._refusal = f"TensorFlow cannot save its place ({without_node(error.message)})"
        self._source = None if self._refusal else dataset_behind(tensor)

    def copy(self) -> Any:
        """Return the handle of a new iterator over the same elements."""
        if self.specs is None:
            raise WorkbenchError("the program hands on an iterator without reading it, so it cannot be given a copy")
        if not self.elements:
            self._has(0)  # An error from within a dataset would lose its wording.
        return iterator_handle(self._replay)

    def recording(self) -> Any:
        """Return the handle of an iterator that really advances the user's. What it reads is what later runs see."""
        if self.specs is None:
            return self.tensor
        self.elements, self._has_ended = [], False
        self._frontier, self._refusal = None, "the run that it was recorded from read no further"
        return iterator_handle(self._dataset(lambda index: not self._has_ended and self._fetch(self.tensor)))

    @cached_property
    def _reader(self) -> Any:
        """The iterator from which elements are fetched."""
        if self._source is None or not (copies := DatasetCopies(self._source)).are_needed:
            return self.tensor
        handle = self._tf.raw_ops.AnonymousIteratorV3(**self._structure)
        self._tf.raw_ops.MakeIterator(dataset=copies.new(), iterator=handle)
        return handle

    @property
    def _structure(self) -> dict[str, list[Any]]:
        specs = self.specs or ()
        return {"output_types": [spec.dtype for spec in specs], "output_shapes": [spec.shape for spec in specs]}

    @cached_property
    def _replay(self) -> Any:
        return self._dataset(self._has)

    def _dataset(self, has: Callable[[int], bool]) -> Any:
        tf, specs = self._tf, self.specs or ()

        def element(index: Any) -> tuple[Any, ...]:
            parts = tf.py_function(lambda at: self.elements[int(at)], [index], [spec.dtype for spec in specs])
            return tuple(tf.ensure_shape(part, spec.shape) for part, spec in zip(parts, specs, strict=True))

        def exists(index: Any) -> Any:
            return tf.ensure_shape(tf.py_function(lambda at: has(int(at)), [index], tf.bool), ())

        options = tf.data.Options()  # Nothing may read ahead, on a thread that outlives the run.
        options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
        options.experimental_optimization.inject_prefetch = False
        exists, element = map(tf.autograph.experimental.do_not_convert, (exists, element))
        return tf.data.Dataset.range(np.iinfo(np.int64).max).take_while(exists).map(element).with_options(options)

    def _has(self, index: int) -> bool:
        with self._lock:
            if index >= len(self.elements) and not self._has_ended:
                if not self._refusal:
                    self._fetch_and_return()
                if self._refusal:
                    problem = f"running the program would use up your iterator, because {self._refusal}"
                    raise WorkbenchError(problem).note("pass the program a batch in place of the iterator")
            return index < len(self.elements)

    def _fetch_and_return(self) -> None:
        with generators_held_back() as generators:
            reader = self._reader
            users_place = self._place(reader) if reader is self.tensor else None
            try:
                self._move_to(reader, self._frontier)
                self._fetch(reader)
                if not generators:
                    self._frontier = self._place(reader)
            finally:
                if users_place is not None:
                    self._move_to(reader, users_place)
        if generators:
            self._has_ended, self._refusal = False, "it reads from a Python generator, which cannot be put back"

    def _fetch(self, iterator: Any) -> bool:
        try:
            self.elements.append(self._tf.raw_ops.IteratorGetNext(iterator=iterator, **self._structure))
        except self._tf.errors.OutOfRangeError:
            self._has_ended = True
        return not self._has_ended

    def _place(self, iterator: Any) -> Any:
        return self._tf.raw_ops.SerializeIterator(resource_handle=iterator, external_state_policy=IGNORE_EXTERNAL_STATE)

    def _move_to(self, iterator: Any, place: Any) -> None:
        self._tf.raw_ops.DeserializeIterator(resource_handle=iterator, serialized=place)

    def _element_specs(self, reader: Op) -> list[Any]:
        if not reader.name.startswith("tf.IteratorGetNext"):
            return []
        types = reader.get("output_types") or reader.result_types
        shapes = reader.get("output_shapes") or [ShapeAttribute(type_.shape) for type_ in types]
        pairs = zip(types, shapes, strict=True)
        return [self._tf.TensorSpec(shape.shape, self._tf.as_dtype(data_type(type_))) for type_, shape in pairs]


def captured_resource(tensor: Any, users: Callable[[], Sequence[Op]]) -> ForeignValue | StaticTable:
    """Return the input for a handle that is no variable's. Runs leave the resource as they find it."""
    if tensor.dtype.name == "variant":
        return CapturedVariant(tensor)
    if resource_kind(tensor) == "IteratorResource":
        return CapturedIterator(tensor, users())
    if resource_kind(tensor) in ("MultiDeviceIterator", "QueueInterface"):
        return CapturedQueue(tensor)
    if is_table(tensor) and _is_static(tensor, types := _table_types(tensor)):
        return CapturedTable(tensor, *types)
    return ForeignValue(tensor)


def live(tensor: Any, recorded_in: object = None) -> LiveResource:
    """Return an input with which a run works on the resource itself: it advances an iterator, and changes a table.

    tensor: the eager handle of anything but a variable, or a variant such as a dataset.
    recorded_in: the program's own input for this argument. If that is the same iterator, it keeps the elements that
        the run reads, so that the run can be repeated and checked. This makes reading slower.
    """
    return LiveResource(recorded_in.recording() if isinstance(recorded_in, CapturedIterator) else tensor)


def resource_kind(tensor: Any) -> str:
    """Return the C++ class behind a resource handle, such as `Var`; empty if the tensor does not name one."""
    found = None if tensor.dtype.name != "resource" or tensor.is_packed else re.search(r'type="([^"]+)"', repr(tensor))
    return found[1].rpartition("::")[2] if found else ""


def is_table(tensor: Any) -> bool:
    return resource_kind(tensor) == "LookupInterface"


def save_table(tensor: Any) -> Callable[[], object]:
    """Return a function that gives the table the entries that it has now."""
    tf, types = import_tensorflow("saving a table"), _table_types(tensor)
    contents = None if _is_static(tensor, types) else _export(tensor, types)
    return lambda: (
        contents and tf.raw_ops.LookupTableImportV2(table_handle=tensor, keys=contents[0], values=contents[1])
    )


def without_node(message: str) -> str:
    """Return TensorFlow's error message without its labels for the node that failed."""
    return re.sub(r"\{\{function_node [^}]*\}\}|\[\[.*?\]\]|\[Op:\w+\]( name: *)?", "", message).strip()


def _table_types(tensor: Any) -> tuple[Any, Any]:
    """A handle does not tell them, and exporting with the wrong ones aborts. A lookup that is refused names them."""
    tf, no_such_type = import_tensorflow("reading a table"), np.zeros(0, np.complex64)
    try:
        tf.raw_ops.LookupTableFindV2(table_handle=tensor, keys=no_such_type, default_value=no_such_type)
    except tf.errors.InvalidArgumentError as error:
        if found := re.search(r"expected: resource, (\w+), (\w+)", error.message):
            key, value = (tf.as_dtype({"float": "float32"}.get(name, name)) for name in found.groups())
            return key, value
    raise WorkbenchError("this version of TensorFlow does not tell the types of a table's keys and values")


def _is_static(tensor: Any, types: tuple[Any, Any]) -> bool:
    tf = import_tensorflow("reading a table")
    try:
        tf.raw_ops.LookupTableRemoveV2(table_handle=tensor, keys=tf.zeros([0], types[0]))
    except tf.errors.OpError as error:
        return isinstance(error, tf.errors.UnimplementedError)
    return False


def _export(tensor: Any, types: tuple[Any, Any]) -> Sequence[Any] | None:
    """Return the keys and the values; None if the table is not initialized."""
    tf = import_tensorflow("reading a table")
    try:
        parts = tf.raw_ops.LookupTableExportV2(table_handle=tensor, Tkeys=types[0], Tvalues=types[1])
        return [tf.raw_ops.DeepCopy(x=part) for part in parts]  # A dense table gives the buffers that it writes into.
    except tf.errors.AbortedError:
        return None
