"""A TPU function of TensorFlow's, compiled by the workbench and called with TensorFlow's tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from workbench.importers.functions import _value_of, load_concrete
from workbench.importers.python_locations import source_lines
from workbench.importers.virtual_tpu.internals import variable_dtype
from workbench.importers.virtual_tpu.variables import SharedVariable, Variables
from workbench.ir import Module
from workbench.ir.provenance import Provenance
from workbench.runtime import Result
from workbench.stages import Compilation


class TpuFunction:
    def __init__(
        self,
        tf: Any,
        concrete: Any,
        tensors: Sequence[Any],
        compile_: Callable[[Module], Compilation],
        device: str | None,
    ) -> None:
        """`tensors` are the inputs of the first call: the function's own, and then those that it captures."""
        self._tf, self._dtypes = tf, [output.dtype for output in concrete.outputs]
        module = load_concrete(tf, concrete, tensors[: len(tensors) - len(concrete.captured_inputs)], concrete)
        module.provenance = Provenance(source_lines=source_lines(module))
        self._runner = compile_(module).last.runner(device, donate=True)

    def call(self, tensors: Sequence[Any], variables: Variables) -> tuple[list[Any], Result]:
        inputs = [variables.get(tensor) or self._input(tensor, variables) for tensor in tensors]
        unwatched = [value for value in inputs if isinstance(value, SharedVariable) and not value.is_watched]
        for variable in unwatched:
            variable.store()
            variable.invalidate()
        try:
            result = self._runner.run(inputs)
        finally:
            for variable in unwatched:
                variable.store()
        return [
            self._tf.constant(value, dtype) for value, dtype in zip(result.outputs, self._dtypes, strict=True)
        ], result

    def _input(self, tensor: Any, variables: Variables) -> Any:
        if tensor.dtype == self._tf.resource and variable_dtype(self._tf, tensor):
            return variables.adopt(tensor)
        return _value_of(self._tf, tensor)
