"""Which nodes of an executor graph run, and which goes first when several are ready.

Only edges order a graph. So that a missing edge shows, the choice goes against the written order wherever it can.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum

from workbench.dialects.tf import is_resource
from workbench.dialects.tf_executor import Graph
from workbench.ir import Function, Op, Value

ASSERT = "tf.TPUCompileSucceededAssert"
_ALWAYS_RUN = (ASSERT, "tf._InternalTestMustExecuteTrait_")
_READS = ("tf.ReadVariableOp", "tf.VariableShape", "tf.VarIsInitializedOp", "tf.ResourceGather", "tf.ResourceGatherNd")


class Urgency(IntEnum):
    CHECKS_COMPILATION = 0
    TOUCHES_NO_VARIABLE = 1
    TOUCHES_VARIABLE = 2
    RACES = 3
    """A later node uses the same variable, one of the two writes it, and no path leads from this one to that."""


def producers(node: Op, graph: Graph) -> list[Op]:
    inputs = [*node.operands, *(node.captured_values() if node.regions else ())]
    return list(dict.fromkeys(value.op for value in inputs if value.op and value.op.parent is graph))


def live_nodes(graph: Graph) -> list[Op]:
    """The nodes that lead to a fetch. A V1 `main` that names no fetches runs whole, as in TensorFlow."""
    nodes, function = graph.body.ops_without_terminator, graph.enclosing(Function)
    if function and function.symbol == "main" and "tf.entry_function" not in function:
        return nodes
    pending = [graph.fetch, *(node for node in nodes if any(node.walk(*_ALWAYS_RUN)))]
    live = set(pending)
    while pending:
        found = [node for node in producers(pending.pop(), graph) if node not in live]
        live.update(found)
        pending += found
    return [node for node in nodes if node in live]


def running_order(nodes: Sequence[Op], predecessors: Sequence[Sequence[int]]) -> list[int]:
    """The indices of `nodes` from the most urgent to the least; among equals, the last one first."""
    urgencies = []
    last_write: dict[Value, int] = {}
    reads: dict[Value, list[int]] = {}
    for index, node in enumerate(nodes):
        writes, conflicts = _handles(node), set()
        for handle, is_write in writes.items():
            conflicts.update([last_write[handle]] if handle in last_write else [])
            if is_write:
                conflicts.update(reads.pop(handle, ()))
                last_write[handle] = index
            else:
                reads.setdefault(handle, []).append(index)
        plain = Urgency.CHECKS_COMPILATION if any(node.walk(ASSERT)) else Urgency.TOUCHES_NO_VARIABLE
        urgencies.append(Urgency.TOUCHES_VARIABLE if writes else plain)
        for earlier in _not_before(index, conflicts, predecessors):
            urgencies[earlier] = Urgency.RACES
    return sorted(range(len(nodes)), key=lambda index: (urgencies[index], -index))


def _handles(node: Op) -> dict[Value, bool]:
    """The resource handles that `node` uses, and for each whether it may write."""
    writes: dict[Value, bool] = {}
    for op in node.walk():
        for value in op.operands:
            if is_resource(value.type):
                writes[value] = writes.get(value, False) or op.name not in _READS
    return writes


def _not_before(node: int, others: Iterable[int], predecessors: Sequence[Sequence[int]]) -> set[int]:
    """Those of `others` from which no path leads to `node`."""
    missing, pending, seen = set(others), [node], {node}
    first = min(missing, default=node)
    for current in pending:
        if not missing:
            break
        found = [index for index in predecessors[current] if index >= first and index not in seen]
        missing.difference_update(found)
        seen.update(found)
        pending += found
    return missing
