"""Which nodes of an executor graph run, and which goes first when several are ready.

Only edges order a graph. So that a missing edge shows, the choice goes against the written order wherever it can.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum

from workbench.analysis.frames import sink_of
from workbench.analysis.side_effects import SideEffects, is_pure, must_execute
from workbench.dialects.tf import is_resource
from workbench.dialects.tf.execution import ASSERT_COMPILED, COMPILE
from workbench.dialects.tf_executor import Graph, is_control
from workbench.dialects.tf_executor.ops import SOURCE
from workbench.ir import Function, Module, Op, Value
from workbench.ops.interfaces import Reads
from workbench.passes.executor.islands import input_nodes


class Urgency(IntEnum):
    CHECKS_COMPILATION = 0
    TOUCHES_NO_VARIABLE = 1
    TOUCHES_VARIABLE = 2
    RACES = 3
    """A later node uses the same variable, one of the two writes it, and no path leads from this one to that."""


def live_nodes(graph: Graph, trust_edges: bool) -> dict[Op, list[Op]]:
    """The nodes that lead to a fetch, each with those that it waits for.

    As in TensorFlow, a V1 `main` that names no fetches runs whole.
    """
    nodes, function = graph.body.ops, graph.enclosing(Function) or graph
    needs = {node: input_nodes(node) for node in nodes}
    if not trust_edges and _is_being_exported(graph, function):
        effects = SideEffects(function)
        needs = {node: list(dict.fromkeys([*needs[node], *effects.predecessors(node)])) for node in nodes}
    is_whole = function.get("sym_name") == "main" and "tf.entry_function" not in function
    pending = [node for node in nodes if is_whole or node is graph.fetch or any(map(must_execute, node.walk()))]
    live = set(pending)
    while pending:
        current = pending.pop()
        sources = [sink_of(current)] if current.name == SOURCE else needs[current]
        found = [node for node in sources if node not in live]
        live.update(found)
        pending += found
    return {node: needs[node] for node in nodes[:-1] if node in live}


def awaits_control_edges(module: Module) -> bool:
    """Return whether `module` has a graph that looks as if export had yet to add its control edges."""
    return any(_is_being_exported(graph, graph.enclosing(Function) or graph) for graph in module.walk(Graph))


def _is_being_exported(graph: Graph, function: Op) -> bool:
    """Export splits a function into islands several passes before it adds control edges.

    Until then effects happen in the order written. Such a graph has effects, but not one control edge. So has an
    imported one whose effects nobody asked for, but that names no control outputs and has no device ops.
    """
    if any(is_control(operand) for node in graph.body.ops for operand in node.operands) or is_pure(graph):
        return False
    is_lowered = any(op.dialect == "tf_device" or op.name == COMPILE for op in graph.walk())
    return is_lowered or function.get("tf.entry_function", {}).get("control_outputs") != ""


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
        plain = Urgency.CHECKS_COMPILATION if any(node.walk(ASSERT_COMPILED)) else Urgency.TOUCHES_NO_VARIABLE
        urgencies.append(Urgency.TOUCHES_VARIABLE if writes else plain)
        for earlier in _not_before(index, conflicts, predecessors):
            urgencies[earlier] = Urgency.RACES
    for index in reversed(range(len(nodes))):
        if urgencies[index] is Urgency.CHECKS_COMPILATION:
            for source in predecessors[index]:
                if urgencies[source] is Urgency.TOUCHES_NO_VARIABLE:
                    urgencies[source] = Urgency.CHECKS_COMPILATION
    return sorted(range(len(nodes)), key=lambda index: (urgencies[index], -index))


def _handles(node: Op) -> dict[Value, bool]:
    """The resource handles that `node` uses, and for each whether it may write."""
    writes: dict[Value, bool] = {}
    for op in node.walk():
        for value in op.operands:
            if is_resource(value.type):
                writes[value] = writes.get(value, False) or not op.has(Reads)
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
