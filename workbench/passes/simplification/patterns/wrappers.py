"""Clusters, launches, graphs and islands that wrap less than they seem to."""

from workbench.dialects.tf_device import Cluster, Launch
from workbench.dialects.tf_executor import Graph, Island
from workbench.ir import Op, types_of
from workbench.passes import pattern
from workbench.passes.rewiring import erase_unused_yields


@pattern(Cluster.NAME)
def bypass_cluster(op: Op) -> None:
    if len(op.results) != len(op.body.terminator.operands):
        return
    for result, value in zip(op.results, op.body.terminator.operands, strict=True):
        if value.block is not op.body and value.type is result.type:
            result.replace_uses(value)
    erase_unused_yields(op)


@pattern(Launch.NAME, Graph.NAME)
def drop_empty_wrapper(op: Op) -> None:
    last = op.body.terminator
    if op.body.first is last and types_of(last.operands) == op.result_types:
        op.replace_with(last.operands, "it holds no op")


@pattern(Graph.NAME)
def unwrap_single_island(graph: Op) -> None:
    island, fetch = graph.body.first, graph.body.terminator
    if isinstance(island, Island) and island.next is fetch:
        yielded = dict(zip(island.outputs, island.yielded, strict=True))
        graph.block.extend(island.body.ops_without_terminator, before=graph)
        fetched = fetch.operands[: len(graph.results)]
        graph.replace_with([yielded.get(value, value) for value in fetched], "one island needs no graph around it")


@pattern(Island.NAME)
def simplify_island(island: Op) -> None:
    assert isinstance(island, Island)
    if island.body.first is not island.body.last:
        # An island that wraps one op has all of its results, as a graph node does.
        if island.wrapped is None and island.body.ops[1] is not island.body.last:
            erase_unused_yields(island)
    elif not island.operands and not island.outputs:
        _erase_control_source(island)
    elif not island.operands and len(island.outputs) == 1 and not island.control.is_used:
        island.outputs[0].replace_uses(island.yielded[0])
        island.erase("it holds no op")


@pattern("tf_executor.ControlTrigger")
def drop_idle_trigger(op: Op) -> None:
    if not op.operands:
        _erase_control_source(op)


def _erase_control_source(op: Op) -> None:
    for user in op.users:
        user.operands = [operand for operand in user.operands if operand is not op.result]
    op.erase("it does nothing and waits for nothing")


PATTERNS = [bypass_cluster, drop_empty_wrapper, unwrap_single_island, simplify_island, drop_idle_trigger]
