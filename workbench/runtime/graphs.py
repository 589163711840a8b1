"""Executor graphs: a node runs when its data and control inputs are there."""

from __future__ import annotations

from collections import Counter
from heapq import heappop, heappush
from typing import NamedTuple

from workbench.dialects.tf_executor import Graph, Island, is_control
from workbench.dialects.tf_executor.ops import has_v1_control_flow
from workbench.ir import Op, Value
from workbench.runtime.blocks import Step, annotations_around, evaluate_block, perform, perform_waiting, step_for
from workbench.runtime.dead_values import evaluate_v1_graph
from workbench.runtime.graph_order import live_nodes, running_order
from workbench.runtime.rules import Values, rule
from workbench.runtime.scheduling import Future
from workbench.runtime.scopes import Scope, Settings


class Node(NamedTuple):
    step: Step
    successors: list[int]
    inputs: list[Value]
    """Those that the graph itself computes."""


class Schedule:
    """The nodes that run, the most urgent first."""

    def __init__(self, graph: Op, settings: Settings) -> None:
        assert isinstance(graph, Graph)
        annotations, needs = annotations_around(graph.body, settings), live_nodes(graph, settings.trust_edges)
        ops = list(needs)
        steps = [step_for(op, annotations, settings) for op in ops]
        inputs = [[value for value in dict.fromkeys(step.inputs()) if value.block is graph.body] for step in steps]
        position = {op: index for index, op in enumerate(ops)}
        predecessors = []
        for op, values in zip(ops, inputs, strict=True):
            sources = dict.fromkeys([*needs[op], *(value.op for value in values if value.op)])
            if any(source not in position for source in sources):
                raise op.error("needs the real size of a padded input, from a node that leads to no fetch")
            predecessors.append([position[source] for source in sources])
        order = running_order(ops, predecessors)
        rank = {index: place for place, index in enumerate(order)}
        self.nodes = [Node(steps[index], [], inputs[index]) for index in order]
        for place, index in enumerate(order):
            for source in predecessors[index]:
                self.nodes[rank[source]].successors.append(place)
        self.missing = [len(predecessors[index]) for index in order]
        self.sources = [place for place, count in enumerate(self.missing) if not count]
        self.fetched = [value for value in graph.fetch.operands if not is_control(value)]
        self.readers = dict(Counter([*self.fetched, *(value for values in inputs for value in values)]))


def _is_v1(graph: Op, settings: Settings) -> bool:
    return has_v1_control_flow(graph)


@rule(Graph.NAME)
async def graph(op: Op, operands: Values, scope: Scope) -> Values:
    if scope.run.settings.prepared(_is_v1, op):
        assert isinstance(op, Graph)
        return await evaluate_v1_graph(op, scope)
    schedule, scheduler, frame = scope.run.settings.prepared(Schedule, op), scope.run.scheduler, scope.frame
    ready, missing, readers = schedule.sources.copy(), schedule.missing.copy(), schedule.readers.copy()
    progress: Future[None] | None = None
    unfinished = len(schedule.nodes)

    def finish(node: Node) -> None:
        nonlocal unfinished
        unfinished -= 1
        for successor in node.successors:
            missing[successor] -= 1
            if not missing[successor]:
                heappush(ready, successor)
        for value in node.inputs:
            readers[value] -= 1
            if not readers[value]:
                del frame[value]

    async def finish_later(node: Node) -> None:
        await perform_waiting(node.step, scope)
        finish(node)
        if progress is not None and not progress.is_done:
            scheduler.resolve(progress, None)

    while unfinished:
        if not ready:
            progress = Future()
            await progress
        elif (node := schedule.nodes[heappop(ready)]).step.may_wait:
            scheduler.start(finish_later(node))
        else:
            perform(node.step, scope)
            finish(node)
    return [frame[value] for value in schedule.fetched]


@rule(Island.NAME)
async def island(op: Op, operands: Values, scope: Scope) -> Values:
    return await evaluate_block(op.body, (), scope)


@rule("tf_executor.ControlTrigger")
def control_trigger(op: Op, operands: Values, scope: Scope) -> Values:
    return []
