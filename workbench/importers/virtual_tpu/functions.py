"""A TPU function of TensorFlow's, compiled by the workbench and called with TensorFlow's tensors."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from workbench.dialects.tf.replication import METADATA
from workbench.importers.functions import load_concrete
from workbench.importers.host_kernels.resources import CapturedTable, live, resource_kind
from workbench.importers.host_kernels.values import Tensors
from workbench.importers.python_locations import source_lines
from workbench.importers.virtual_tpu.internals import writer_handle
from workbench.importers.virtual_tpu.variables import SharedVariable, Variables
from workbench.ir import InvalidArgumentError, Module, UnsupportedError, WorkbenchError
from workbench.ops.handles import ForeignValue
from workbench.runtime import Result
from workbench.runtime.feeds import Queues
from workbench.stages import Compilation

SUMMARY_WRITER = "SummaryWriterInterface"


class _ScratchWriter(ForeignValue):
    """A summary writer whose files are deleted with it."""

    def __init__(self, tf: Any) -> None:
        folder = tempfile.mkdtemp(prefix="workbench-summaries-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._writer = tf.summary.create_file_writer(folder)
        super().__init__(writer_handle(self._writer))


def _detached(tf: Any, value: Any) -> Any:
    """Return an input for the trace that outlasts the script's own objects, and adds nothing to its logs."""
    if isinstance(value, CapturedTable):
        _ = value.entries
    is_writer = isinstance(value, ForeignValue) and resource_kind(value.tensor) == SUMMARY_WRITER
    return _ScratchWriter(tf) if is_writer else value


class TpuFunction:
    def __init__(
        self,
        tf: Any,
        concrete: Any,
        tensors: Sequence[Any],
        variables: Variables,
        queues: Queues,
        compile_: Callable[[Module], Compilation],
        device: str | None,
    ) -> None:
        """`tensors` are the inputs of the first call: the function's own, and then those that it captures."""
        self._tf, self._dtypes = tf, [output.dtype for output in concrete.outputs]
        self._variables, self._converter = variables, Tensors(tf, ExitStack())
        self._queues = queues
        module = load_concrete(tf, concrete, tensors[: len(tensors) - len(concrete.captured_inputs)], concrete)
        module.provenance = module.provenance._replace(source_lines=source_lines(module), queued=queues.snapshot())
        assert module.sample is not None
        module.sample = module.sample._replace(inputs=tuple(_detached(tf, value) for value in module.sample.inputs))
        if any(op["num_replicas"] == 1 for op in module.walk(METADATA)):
            # Without replication, a program updates in place only the variables that are known to be on its device.
            devices = enumerate(map(variables.requested_device, tensors))
            module.entry().annotate_arguments("tf.device", {index: name for index, name in devices if name})
        last = compile_(module).last
        self._runner = last.runner(device, donate=True)
        self._recorders: Sequence[Any] | None = last.inputs_or_sample(())
        """Until the first call, the trace's inputs, which keep what that call reads from iterators."""

    def call(self, tensors: Sequence[Any]) -> tuple[list[Any], Result]:
        """Return the function's flat results. Variables, iterators and tables are changed for good."""
        recorders, self._recorders = self._recorders or [None] * len(tensors), None
        inputs = [
            self._variables.get(tensor) or self._input(tensor, recorder)
            for tensor, recorder in zip(tensors, recorders, strict=True)
        ]
        unwatched = [value for value in inputs if isinstance(value, SharedVariable) and not value.is_watched]
        for variable in unwatched:
            variable.store()
            variable.invalidate()
        try:
            with self._raising_as_tensorflow():
                result = self._runner.run(inputs, queues=self._queues)
        finally:
            for variable in unwatched:
                variable.store()
        return list(map(self._output, result.outputs, self._dtypes)), result

    def _input(self, tensor: Any, recorder: object) -> Any:
        if tensor.dtype not in (self._tf.resource, self._tf.variant):
            return self._converter.value(tensor)
        return self._variables.adopt(tensor) if resource_kind(tensor) == "Var" else live(tensor, recorder)

    def _output(self, array: Any, dtype: Any) -> Any:
        if dtype not in (self._tf.resource, self._tf.variant):
            return self._tf.constant(array, dtype)
        if array.dtype != object or array.shape:
            raise UnsupportedError("a function on a virtual TPU cannot return a variable's handle; return its value")
        return Tensors(self._tf, ExitStack()).tensor(array.item())

    @contextmanager
    def _raising_as_tensorflow(self) -> Iterator[None]:
        """Scripts catch TensorFlow's errors: an `OutOfRangeError` is how an epoch ends."""
        errors = self._tf.errors
        try:
            yield
        except WorkbenchError as error:
            cause = error.__cause__
            while cause is not None and not isinstance(cause, errors.OpError):
                cause = cause.__cause__
            if cause is None and not isinstance(error, InvalidArgumentError):
                raise
            kind = errors.InvalidArgumentError if cause is None else type(cause)
            raise kind(None, None, str(error)) from None
