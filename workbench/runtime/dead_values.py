"""Graphs with TensorFlow 1 control flow, in which a `Switch` makes dead values and a `Merge` takes the live one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.analysis.frames import Frame, frames_of, inputs_of, sink_of
from workbench.dialects.tf_executor import Graph, Island, is_control
from workbench.dialects.tf_executor.ops import MERGE, SINK, SOURCE, SWITCH, SWITCH_N, TRIGGER
from workbench.ir import Op, Value
from workbench.ops.handles import Reference
from workbench.runtime.blocks import annotations_around, perform, perform_waiting, step_for
from workbench.runtime.graph_order import live_nodes
from workbench.runtime.rules import Values
from workbench.runtime.scopes import Scope, Settings

_SIGNAL = object()
"""The value of a live control token. A value that is dead is absent from the scope's frame."""


class _Plan:
    def __init__(self, graph: Graph, settings: Settings) -> None:
        nodes, annotations = list(live_nodes(graph, trust_edges=True)), annotations_around(graph.body, settings)
        self.root = frames_of(graph, nodes)
        self.steps = {node: step_for(node, annotations, settings) for node in nodes if isinstance(node, Island)}
        self.inputs = {node: inputs_of(node) for node in nodes}


async def evaluate_v1_graph(graph: Graph, scope: Scope) -> Values:
    """Return what `graph` fetches. Nodes run in the order written, and the iterations of a loop one after another."""
    plan = scope.run.settings.prepared(_Plan, graph)
    await _iteration(plan.root, plan, scope, {})
    fetched = [value for value in graph.fetch.operands if not is_control(value)]
    if dead := next((value.op for value in fetched if value not in scope.frame), None):
        raise dead.error("is in a branch that was not taken, so the graph cannot fetch it")
    return [scope.frame[value] for value in fetched]


async def _loop(frame: Frame, plan: _Plan, scope: Scope) -> None:
    values, exited = scope.frame, dict[Op, Values]()
    for enter in frame.enters:
        _set(enter, _forwarded(enter, plan, values), values)
    sources = [node for node in frame.members if isinstance(node, Op) and node.name == SOURCE]
    carried: dict[Op, Any] = {}
    while True:
        await _iteration(frame, plan, scope, carried)
        exited |= {node: [values[node.results[0]]] for node in frame.exits if node.results[0] in values}
        arrived = {source: _forwarded(sink_of(source), plan, values) for source in sources}
        if not (carried := {source: given[0] for source, given in arrived.items() if given}):
            break
        for enter in frame.enters:
            if not enter.get("is_constant"):
                _set(enter, None, values)
    for node in frame.exits:
        _set(node, exited.get(node), values)


async def _iteration(frame: Frame, plan: _Plan, scope: Scope, carried: Mapping[Op, Any]) -> None:
    values = scope.frame
    for node in frame.members:
        if isinstance(node, Frame):
            await _loop(node, plan, scope)
        elif node.name == SOURCE:
            _set(node, [carried[node], _SIGNAL] if node in carried else None, values)
        elif node.name == MERGE:
            live = next((index for index, value in enumerate(node.operands) if _is_live_data(value, values)), None)
            _set(node, None if live is None else [values[node.operands[live]], np.array(live, np.int32)], values)
        elif node.name == TRIGGER:
            _set(node, [], values)
        elif not all(value in values for value in plan.inputs[node]):
            _set(node, None, values)
        elif isinstance(node, Island):
            if (step := plan.steps[node]).may_wait:
                await perform_waiting(step, scope)
            else:
                perform(step, scope)
            values[node.control] = _SIGNAL
        elif node.name in (SWITCH, SWITCH_N):
            _set(node, None, values)
            values[node.results[_taken(node, values[node.operands[1]])]] = values[node.operands[0]]
            values[node.results[-1]] = _SIGNAL
        elif node.name != SINK:
            _set(node, _forwarded(node, plan, values), values)


def _taken(switch: Op, selector: Any) -> int:
    selector = selector.read() if isinstance(selector, Reference) else selector
    if np.shape(selector) != () or not hasattr(selector, "dtype"):
        raise switch.error("must decide by one scalar")
    last = len(switch.results) - 2
    return int(selector) if 0 <= int(selector) <= last else last


def _is_live_data(value: Value, values: Mapping[Value, Any]) -> bool:
    return value in values and not is_control(value)


def _forwarded(node: Op, plan: _Plan, values: Mapping[Value, Any]) -> Values | None:
    """Return the node's first input in a list; None if any of its inputs is dead."""
    inputs = plan.inputs[node]
    return [values[inputs[0]]] if all(value in values for value in inputs) else None


def _set(node: Op, outputs: Values | None, values: dict[Value, Any]) -> None:
    """Give the node these outputs and a live control token; with None, make all of them dead."""
    if outputs is None:
        for result in node.results:
            values.pop(result, None)
    else:
        values.update(zip(node.results, [*outputs, _SIGNAL], strict=True))
