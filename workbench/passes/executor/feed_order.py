"""Ordering the nodes of a graph so that, run one by one, none waits for a queue that a later one fills.

A graph need not have edges from an enqueue op to the computation that it feeds, since its nodes run side by side.
"""

from workbench.analysis.ordering import stable_order
from workbench.dialects.tf_executor import Graph
from workbench.dialects.tf_executor.ops import has_v1_control_flow
from workbench.ir import Module, Op
from workbench.ops.feeds import INFEED, OUTFEED, HostFeed
from workbench.passes.legalization.state_threading import holders_of


def order_around_feeds(module: Module) -> None:
    """As far as the edges allow, put first what fills an infeed, and last what waits for an outfeed."""
    if not (feeds := list(HostFeed.within(module))):
        return
    filling, waiting = (holders_of([feed.op for feed in feeds if feed.key == key], module) for key in (INFEED, OUTFEED))
    for graph in module.walk(Graph):
        if (graph in filling or graph in waiting) and not has_v1_control_flow(graph):
            _reorder(graph, filling, waiting)


def _reorder(graph: Graph, filling: set[Op], waiting: set[Op]) -> None:
    nodes = graph.body.ops_without_terminator
    sources = {node: [value.op for value in node.inputs if value.op and value.block is graph.body] for node in nodes}
    early = filling.intersection(nodes)
    for node in reversed(nodes):
        early.update(sources[node] if node in early else ())
    preferred = sorted(nodes, key=lambda node: (node in waiting, node not in early))
    rank = {node: number for number, node in enumerate(preferred)}
    for number in stable_order({rank[node]: [rank[source] for source in sources[node]] for node in nodes}):
        preferred[number].move_before(graph.fetch)
