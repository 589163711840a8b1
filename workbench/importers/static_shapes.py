"""The shapes that TensorFlow inferred while tracing, for the ops of which the workbench has no shape rule."""

from collections.abc import Iterator
from typing import Any

from workbench.dialects.tf import HandleType
from workbench.dialects.tf_executor import Island
from workbench.dialects.tf_executor.graph_syntax import wrapped_record
from workbench.ir import Module, TensorType, node_name
from workbench.ops.definition import definition
from workbench.protos import shape_of
from workbench.runtime.rules import rule_named


def record_shapes(concrete: Any, module: Module) -> None:
    """Give result shapes to the ops that only TensorFlow can run, so that a device program can receive their results.

    The locations of `module` must still be TensorFlow's, which name each node's function.
    """
    wrapped = filter(None, map(wrapped_record, module.snapshot().walk(Island.NAME)))
    if not (names := set(filter(_lacks_a_rule, {op.name for op in wrapped}))):
        return
    shapes = dict(_shapes_by_node(concrete))
    for island in module.walk(Island):
        if (op := island.wrapped) is None or op.name not in names:
            continue
        for index, shape in enumerate(shapes.get(node_name(op.location) or "", ())[: len(op.results)]):
            old = op.results[index].type
            if old.shape is None and not isinstance(old.element, HandleType):
                op.results[index].type = island.results[index].type = TensorType(shape_of(shape), old.element)


def _lacks_a_rule(name: str) -> bool:
    return not (rule_named(name) or definition(name).compute or definition(name).shape)


def _shapes_by_node(concrete: Any) -> Iterator[tuple[str, Any]]:
    graph = concrete.graph.as_graph_def(add_shapes=True)
    functions = [(f"@{function.signature.name}", function.node_def) for function in graph.library.function]
    for suffix, nodes in [("", graph.node), *functions]:
        for node in nodes:
            if "_output_shapes" in node.attr:
                yield node.name + suffix, node.attr["_output_shapes"].list.shape
