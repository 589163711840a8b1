"""Copies of the user's datasets. Reading the original would start its next epoch, or update the variables in it."""

from functools import cached_property
from typing import Any

from workbench.importers.graph_defs import all_nodes, producer_name
from workbench.importers.tensorflow_package import import_tensorflow, op_definition
from workbench.ir import WorkbenchError
from workbench.ops.interfaces import CallsPython

IGNORE_EXTERNAL_STATE = 1


class DatasetCopies:
    """Copies of the variant `tensor`. Each is at its first epoch, and has the variables as the first copy had them."""

    def __init__(self, tensor: Any) -> None:
        self._tf, self._tensor = import_tensorflow("reading a dataset"), tensor

    @property
    def are_needed(self) -> bool:
        """Whether the tensor is a dataset that holds a resource, which reading may change."""
        return self._mutable_graph is not None

    def new(self) -> Any:
        return self._tf.raw_ops.DatasetFromGraph(graph_def=self._mutable_graph)

    def portable_graph(self) -> bytes | None:
        """Return what `DatasetFromGraph` takes to make a copy in another process; None if it needs this one."""
        if (graph := self._graph()) is None:
            return None
        _replace_resources(graph, "cache", "DummyMemoryCache")
        for node in all_nodes(graph):
            is_handle = node.op == "Const" and node.attr["dtype"].type == self._tf.resource
            if is_handle or f"tf.{node.op}" in CallsPython.names():
                return None
        return bytes(graph.SerializeToString())

    @cached_property
    def _mutable_graph(self) -> bytes | None:
        graph = self._graph()
        made = (result.type for node in (graph.node if graph else ()) for result in op_definition(node.op).output_arg)
        return bytes(graph.SerializeToString()) if self._tf.resource.as_datatype_enum in made else None

    def _graph(self) -> Any:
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
        _replace_resources(graph, "seed_generator", "DummySeedGenerator")
        return graph


def _replace_resources(graph: Any, operand: str, dummy: str) -> None:
    """Put the op `dummy` behind every input called `operand`. Given that, a dataset makes a resource of its own."""
    sources = set()
    for node in graph.node:
        names = [declared.name for declared in op_definition(node.op).input_arg]
        if operand in names:
            sources.add(producer_name(node.input[names.index(operand)]))
    for node in graph.node:
        if node.name in sources:
            node.op = dummy
            node.ClearField("attr")
