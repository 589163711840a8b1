"""The runtime's values as TensorFlow's tensors and back, for the length of one run."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np

from workbench.importers.host_kernels.resources import (
    CapturedIterator,
    CapturedQueue,
    CapturedTable,
    CapturedVariant,
    is_table,
    save_table,
)
from workbench.ir import Op, WorkbenchError, reachable_functions
from workbench.ops.handles import ForeignValue, OptionalValue, StaticTable, TensorList, Variable
from workbench.ops.interfaces import ChangesTable


class Tensors:
    """Gives TensorFlow copies of datasets, iterators and variables. Closing `cleanup` puts tables back."""

    def __init__(self, tf: Any, cleanup: ExitStack) -> None:
        self.tf, self._cleanup = tf, cleanup
        self._handles: dict[ForeignValue | StaticTable, Any] = {}
        self._saved: set[ForeignValue] = set()
        self._variables: dict[Variable, tuple[Any, Any]] = {}
        """For each variable that TensorFlow was given, its copy there and the value that both last had."""

    def tensor(self, value: Any, dtype: int | None = None) -> Any:
        """Return `value` as an eager tensor, whose `dtype` is by default that of the array."""
        tf = self.tf
        match value:
            case ForeignValue() | StaticTable():
                if value not in self._handles:
                    self._handles[value] = self._handle(value)
                return self._handles[value]
            case Variable():
                if value not in self._variables:
                    copy = tf.Variable(self.tensor(value.read()), shape=tf.TensorShape(None))
                    self._variables[value] = copy, value.value
                return self._variables[value][0].handle
            case OptionalValue(components=None):
                return tf.raw_ops.OptionalNone()
            case OptionalValue():
                return tf.raw_ops.OptionalFromValue(components=[self.tensor(part) for part in value.components or ()])
            case TensorList():
                return self._list(value)
        array = np.asarray(value)
        return tf.constant(array, dtype or (tf.string if array.dtype == object else None))

    def value(self, tensor: Any) -> Any:
        """Return a result of TensorFlow's as a NumPy array if there is such an array."""
        if tensor.dtype in (self.tf.resource, self.tf.variant):
            return ForeignValue(tensor)
        return np.asarray(tensor.numpy(), object if tensor.dtype == self.tf.string else None)

    def save_tables(self, values: Iterable[Any]) -> None:
        """Arrange for the tables among `values` to get back the entries that they have now."""
        for value in values:
            if type(value) is ForeignValue and value not in self._saved and is_table(value.tensor):
                self._saved.add(value)
                self._cleanup.callback(save_table(value.tensor))

    def send_variables(self) -> None:
        """Bring the copies up to date. A dataset may hold one, and use it in any later op."""
        for variable, (copy, last) in self._variables.items():
            if variable.value is not last:
                copy.assign(self.tensor(variable.read()))
                self._variables[variable] = copy, variable.value

    def receive(self) -> None:
        """Take over what TensorFlow has written to its copies of variables and of tables that had no entries."""
        for variable, (copy, last) in self._variables.items():
            new = self.value(copy.read_value())
            if not (isinstance(new, np.ndarray) and np.array_equal(new, last)):
                variable.value = new
                self._variables[variable] = copy, variable.value
        for table, handle in self._handles.items():
            if type(table) is StaticTable and table.entries is None:
                table.entries = CapturedTable(handle, *self._types(table)).entries

    def _handle(self, value: ForeignValue | StaticTable) -> Any:
        if isinstance(value, CapturedIterator | CapturedVariant):
            return value.copy()
        if isinstance(value, CapturedQueue):
            raise WorkbenchError("running the program would use up your queue or distributed iterator")
        if isinstance(value, ForeignValue | CapturedTable):
            return value.tensor
        key_type, value_type = self._types(value)
        handle = self.tf.raw_ops.AnonymousHashTable(key_dtype=key_type, value_dtype=value_type)
        if value.entries is not None:
            keys, values = map(self.tensor, value.export())
            self.tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=keys, values=values)
        return handle

    def _types(self, table: StaticTable) -> list[Any]:
        return [self.tf.as_dtype(dtype) for dtype in (table.key_dtype, table.value_dtype)]

    def _list(self, value: TensorList) -> Any:
        raw = self.tf.raw_ops
        shape = -1 if value.element_shape is None else [-1 if size is None else size for size in value.element_shape]
        dtype = self.tf.variant if value.dtype is None else value.dtype
        handle = raw.TensorListReserve(
            element_shape=np.array(shape, np.int32), num_elements=len(value.items), element_dtype=dtype
        )
        for index, item in enumerate(value.items):
            if item is not None:
                handle = raw.TensorListSetItem(input_handle=handle, index=index, item=self.tensor(item))
        return handle


def may_change_tables(op: Op) -> bool:
    """Return whether `op`, or anything that it holds or calls, inserts into a table or removes from one."""
    holders = [op, *reachable_functions([op])]
    return op.has(ChangesTable) or any(any(holder.walk(*ChangesTable.names())) for holder in holders)
