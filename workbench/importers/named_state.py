"""The reference variables and tables of a TensorFlow 1 SavedModel.

Its graph finds them by name, in the process that restored them. Here they become arguments, like captured variables.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.dialects.tf import is_resource, without_ref
from workbench.dialects.tf_executor import Island
from workbench.importers.host_kernels.nodes import node_of, type_number
from workbench.importers.host_kernels.resources import captured_resource, is_table
from workbench.importers.host_kernels.values import Tensors
from workbench.importers.tensorflow_package import execute_op, reporting
from workbench.ir import Builder, Module, Op
from workbench.ops.handles import Variable

_RESTORED = re.compile(r".*_load_[\d_]+", re.DOTALL)
"""The shared names that `tf.saved_model.load` gives."""


def capture_named_state(tf: Any, module: Module) -> None:
    """Add an argument to the entry, and its value to the sample, for each variable and table that a load restored."""
    entry, sample = module.entry(), module.sample
    named = [op for op in entry.walk() if not op.operands and _RESTORED.fullmatch(str(op.get("shared_name", "")))]
    if sample is None or not named:
        return
    with reporting("TensorFlow cannot read the model's variables and tables"):
        references = [op for op in named if op.name in ("tf.VariableV2", "tf.Variable")]
        variables = _ReferenceVariables(tf, references)
        found: dict[Op, Any] = variables.read() if references else {}
        for op in named:
            if op.name != "tf.VarHandleOp" and len(op.results) == 1 and is_resource(op.result.type):
                node = node_of(op, str)
                (handle,) = execute_op(node.definition.name, [], node.attributes, 1)
                found |= {op: captured_resource(handle, list)} if is_table(handle) else {}
    variables = _ReferenceVariables(tf, [op for op in references if op in found])
    for op in found:
        type_, island = op.result.type, op.parent
        assert isinstance(island, Island)
        argument = entry.add_argument(type_)
        island.outputs[0].replace_uses(argument)
        if island.control.is_used:
            Builder.before(op).op("tf.NoOp")
            island.body.terminator.operands = []
            island.erase_results([0])
            op.erase()
        else:
            island.erase()
    if names := entry.get("tf.entry_function"):
        inputs = ",".join(filter(None, [names["inputs"], *(f"restored_{index}" for index in range(len(found)))]))
        entry["tf.entry_function"] = names.updated({"inputs": inputs})
    reference = sample.reference and _Reference(sample.reference, len(sample.inputs), variables)
    module.sample = sample._replace(
        inputs=(*sample.inputs, *found.values()), reference=reference, captured=sample.captured + len(found)
    )


class _ReferenceVariables:
    """Only a graph can touch a reference variable."""

    def __init__(self, tf: Any, ops: Sequence[Op]) -> None:
        self.tf, self.ops = tf, list(ops)
        self._specs = [
            {
                "shape": op["shape"].shape,
                "dtype": tf.as_dtype(type_number(op, without_ref(op.result.type))),
                "container": op.get("container", ""),
                "shared_name": op["shared_name"],
            }
            for op in ops
        ]

    def read(self) -> dict[Op, Any]:
        """Return the values of those that are initialized."""
        tf = self.tf
        are_set = self._for_each(lambda index, ref: tf.raw_ops.IsVariableInitialized(ref=ref))
        values = self._for_each(lambda index, ref: ref if are_set[index] else tf.constant(0))
        return {op: value for op, value, is_set in zip(self.ops, values, are_set, strict=True) if is_set}

    def write(self, values: Sequence[Any]) -> None:
        tf = self.tf
        tensors = [tf.constant(value, spec["dtype"]) for value, spec in zip(values, self._specs, strict=True)]
        self._for_each(lambda index, ref: tf.raw_ops.Assign(ref=ref, value=tensors[index], validate_shape=False))

    def _for_each(self, build: Callable[[int, Any], Any]) -> list[Any]:
        tf = self.tf

        def graph() -> list[Any]:
            return [tf.identity(build(index, tf.raw_ops.VariableV2(**spec))) for index, spec in enumerate(self._specs)]

        results = tf.compat.v1.wrap_function(graph, [])() if self._specs else []
        return [np.array(result.numpy(), object if result.dtype == tf.string else None) for result in results]


@dataclass(frozen=True, eq=False)
class _Reference:
    """Runs `function` with the given values in the variables, and then puts the variables and tables back."""

    function: Callable[[Sequence[Any]], tuple[Sequence[Any], Mapping[int, Any]]]
    own_inputs: int
    variables: _ReferenceVariables

    def __call__(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Mapping[int, Any]]:
        variables, state = self.variables, inputs[self.own_inputs :]
        with reporting("TensorFlow fails to run the function"), ExitStack() as cleanup:
            Tensors(variables.tf, cleanup).save_tables(state)
            cleanup.callback(variables.write, list(variables.read().values()))
            values = [given.value if isinstance(given, Variable) else given for given in state]
            variables.write(values[: len(variables.ops)])
            outputs, finals = self.function(inputs[: self.own_inputs])
            return outputs, {**finals, **dict(enumerate(variables.read().values(), self.own_inputs))}
