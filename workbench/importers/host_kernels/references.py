"""Ops that update TensorFlow 1 references. Eager mode has no references, so each runs in a small graph of its own."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from workbench.importers.host_kernels.values import Tensors
from workbench.ops.arrays import require
from workbench.ops.handles import Variable


class ReferenceUpdate:
    """One op, by its `OpDef` and attributes. It takes the references first, and no list of tensors."""

    def __init__(self, tf: Any, definition: Any, attributes: Mapping[str, Any]) -> None:
        self._tf, self._definition, self._attributes = tf, definition, attributes
        self._count = sum(operand.is_ref for operand in definition.input_arg)
        self._function = cache(lambda *specs: tf.compat.v1.wrap_function(self._build, specs))

    def run(self, tensors: Tensors, operands: Sequence[Any], types: Sequence[int]) -> list[Any]:
        variables = operands[: self._count]
        require(all(isinstance(variable, Variable) for variable in variables), "it is given a value, not a variable")
        values = [operand.read() if isinstance(operand, Variable) else operand for operand in operands]
        inputs = list(map(tensors.tensor, values, types))
        result, *finals = map(tensors.value, self._function(*map(self._tf.TensorSpec.from_tensor, inputs))(*inputs))
        for variable, final in zip(variables, finals, strict=True):
            variable.value = final
        return [variables[0] if self._definition.output_arg[0].is_ref else result]

    def _build(self, *inputs: Any) -> list[Any]:
        tf, raw, definition = self._tf, self._tf.raw_ops, self._definition
        temporaries = [raw.TemporaryVariable(shape=value.shape, dtype=value.dtype) for value in inputs[: self._count]]
        references = [raw.Assign(ref=ref, value=value) for ref, value in zip(temporaries, inputs, strict=False)]
        names = [operand.name for operand in definition.input_arg]
        derived = {operand.type_attr for operand in definition.input_arg}
        result = getattr(raw, definition.name)(
            **dict(zip(names, [*references, *inputs[self._count :]], strict=True)),
            **{name: value for name, value in self._attributes.items() if name not in derived},
        )
        with tf.control_dependencies([result := tf.identity(result)]):
            return [result, *(raw.DestroyTemporaryVariable(ref=ref, var_name=ref.op.name) for ref in temporaries)]
