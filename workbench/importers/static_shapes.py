"""The shapes that TensorFlow inferred while tracing, for the ops of which the workbench has no shape rule."""

from collections.abc import Iterator
from typing import Any

from workbench.dialects.tf import HandleType
from workbench.dialects.tf_executor import Island
from workbench.ir import Module, TensorType, node_name
from workbench.ops.definition import definition
from workbench.protos import shape_of
from workbench.runtime.rules import find_rule


def record_shapes(concrete: Any, module: Module) -> None:
    """Give result shapes to the ops that only TensorFlow can run, so that a device program can receive their results.

    The locations of `module` must still be TensorFlow's, which name each node's function.
    """
    islands = [island for island in module.walk(Island) if _lacks_a_rule(island)]
    shapes = dict(_shapes_by_node(concrete)) if islands else {}
    for island in islands:
        op = island.body.ops[0]
        for index, shape in enumerate(shapes.get(node_name(op.location) or "", ())[: len(op.results)]):
            old = op.results[index].type
            if old.shape is None and not isinstance(old.element, HandleType):
                op.results[index].type = island.results[index].type = TensorType(shape_of(shape), old.element)


def _lacks_a_rule(island: Island) -> bool:
    op = island.wrapped
    return op is not None and not (find_rule(op) or definition(op.name).compute or definition(op.name).shape)


def _shapes_by_node(concrete: Any) -> Iterator[tuple[str, Any]]:
    graph = concrete.graph.as_graph_def(add_shapes=True)
    functions = [(f"@{function.signature.name}", function.node_def) for function in graph.library.function]
    for suffix, nodes in [("", graph.node), *functions]:
        for node in nodes:
            if "_output_shapes" in node.attr:
                yield node.name + suffix, node.attr["_output_shapes"].list.shape
