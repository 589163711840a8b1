"""Clusters, launches, graphs and islands that wrap less than they seem to."""

from workbench.dialects.tf import is_string
from workbench.dialects.tf.variables import ASSIGN
from workbench.dialects.tf_device import Cluster, Launch
from workbench.dialects.tf_executor import Graph, Island
from workbench.ir import Op, types_of
from workbench.ops.patterns.rules import canonicalization
from workbench.ops.rewiring import erase_yielded


@canonicalization(Cluster.NAME)
def bypass_cluster(op: Op) -> None:
    """A string from outside does not pass through the device, which has no strings.

    One that is assigned to a variable does, so that the assignment can be merged into the execution.
    """
    if len(op.results) != len(op.body.terminator.operands):
        return
    passed = []
    for result, value in zip(op.results, op.body.terminator.operands, strict=True):
        is_outer_string = is_string(value.type) and value.block is not op.body and value.type is result.type
        if is_outer_string and all(user.name != ASSIGN for user in result.users):
            result.replace_uses(value)
            passed.append(result.index)
    erase_yielded(op, passed)


@canonicalization(Launch.NAME, Graph.NAME)
def drop_empty_wrapper(op: Op) -> None:
    last = op.body.terminator
    if op.body.first is last and types_of(last.operands) == op.result_types:
        op.replace_with(last.operands, "it holds no op")


@canonicalization(Graph.NAME)
def unwrap_single_island(graph: Op) -> None:
    island, fetch = graph.body.first, graph.body.terminator
    if isinstance(island, Island) and island.next is fetch:
        yielded = dict(zip(island.outputs, island.yielded, strict=True))
        graph.block.extend(island.body.ops_without_terminator, before=graph)
        fetched = fetch.operands[: len(graph.results)]
        graph.replace_with([yielded.get(value, value) for value in fetched], "one island needs no graph around it")


@canonicalization(Island.NAME)
def drop_empty_island(island: Op) -> None:
    assert isinstance(island, Island)
    if island.body.first is not island.body.last:
        return
    if not island.operands and not island.outputs:
        _erase_control_source(island)
    elif len(island.operands) == 1 and not island.outputs:
        island.replace_with(island.operands, "it only waits for one other op")
    elif not island.operands and len(island.outputs) == 1 and not island.control.is_used:
        island.outputs[0].replace_uses(island.yielded[0])
        island.erase("it holds no op")


@canonicalization("tf_executor.ControlTrigger")
def drop_idle_trigger(op: Op) -> None:
    if not op.operands:
        _erase_control_source(op)


def _erase_control_source(op: Op) -> None:
    for user in op.users:
        user.operands = [operand for operand in user.operands if operand is not op.result]
    op.erase("it does nothing and waits for nothing")
