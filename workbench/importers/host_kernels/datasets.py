"""Copies of the user's datasets. Reading the original would start its next epoch, or update the variables in it."""

from functools import cached_property
from typing import Any

from workbench.importers.graph_defs import producer_name
from workbench.importers.tensorflow_package import import_tensorflow, op_definition
from workbench.ir import WorkbenchError

IGNORE_EXTERNAL_STATE = 1
_MUTABLE = ("VarHandleOp", "MutableHashTableV2", "MutableHashTableOfTensorsV2", "MutableDenseHashTableV2")


class DatasetCopies:
    """Copies of the variant `tensor`. Each is at its first epoch, and has the variables as the first copy had them."""

    def __init__(self, tensor: Any) -> None:
        self._tf, self._tensor = import_tensorflow("reading a dataset"), tensor

    @property
    def are_needed(self) -> bool:
        """Whether the tensor is a dataset that changes when it is read."""
        return self._graph is not None

    def new(self) -> Any:
        return self._tf.raw_ops.DatasetFromGraph(graph_def=self._graph)

    @cached_property
    def _graph(self) -> bytes | None:
        tf, problem = self._tf, "it is too large"
        try:
            tf.raw_ops.DatasetCardinality(input_dataset=self._tensor)
        except tf.errors.InvalidArgumentError:  # A list, say, or an optional.
            return None
        graph = tf.compat.v1.GraphDef()
        try:
            data = tf.raw_ops.DatasetToGraphV2(input_dataset=self._tensor, external_state_policy=IGNORE_EXTERNAL_STATE)
            graph.ParseFromString(data.numpy())
        except tf.errors.OpError as error:
            problem = error.message
        if not graph.node:
            error_ = WorkbenchError(f"running the program could change your dataset, which cannot be copied: {problem}")
            raise error_.note("pass the program a batch in place of the dataset")
        generators = {name for node in graph.node if (name := _seed_generator(node))}
        for node in graph.node:
            if node.name in generators:  # With this in place of the user's, a dataset makes its own.
                node.op = "DummySeedGenerator"
                node.ClearField("attr")
        is_mutable = generators or any(node.op in _MUTABLE for node in graph.node)
        return bytes(graph.SerializeToString()) if is_mutable else None


def _seed_generator(node: Any) -> str | None:
    """Return the node that holds what `node` counts its epochs in, if it has such an input."""
    names = [operand.name for operand in op_definition(node.op).input_arg]
    return producer_name(node.input[names.index("seed_generator")]) if "seed_generator" in names else None
