from collections import deque
from heapq import heappop, heappush

from workbench.dialects.tf_executor import Graph, Island, is_control
from workbench.ir import Builder, Function, Op, erase_all, fuse
from workbench.passes import FunctionPass, register_pass
from workbench.passes.executor.islands import input_nodes

_Groups = dict[Op, deque[Op]]
"""The nodes to merge, in order, by the one whose place they take."""


@register_pass("tf-executor-island-coarsening")
class CoarsenIslands(FunctionPass):
    """Merge islands that depend on each other, or that the graph fetches together.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %sine, %c0 = tf_executor.island wraps "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
            %size, %c1 = tf_executor.island wraps "tf.Abs"(%sine) : (tensor<f32>) -> tensor<f32>
            tf_executor.fetch %size : tensor<f32>
          }
          return %0 : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %output, %control = tf_executor.island {
              %sine = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
              %size = "tf.Abs"(%sine) : (tensor<f32>) -> tensor<f32>
              tf_executor.yield %size : tensor<f32>
            }
            tf_executor.fetch %output : tensor<f32>
          }
          return %0 : tensor<f32>
        }
    """

    def run(self, function: Function) -> None:
        for graph in function.walk(Graph, post_order=True):
            _coarsen(graph)  # First by itself, so that independent chains are not interleaved.
            _gather_fetches(graph.fetch)
            _coarsen(graph)


def _coarsen(graph: Graph) -> None:
    for host, members in _groups(graph).items():
        if len(members) > 1:
            _merge([island for island in members if isinstance(island, Island)], host)


def _gather_fetches(fetch: Op) -> None:
    """Pass all that is fetched through one island, which then draws the others to it."""
    controls = [operand for operand in fetch.operands if is_control(operand)]
    outputs = [operand for operand in fetch.operands if not is_control(operand)]
    island = Island.build(Builder.before(fetch), [], outputs, controls)
    fetch.operands = island.results if controls else island.outputs


def _groups(graph: Graph) -> _Groups:
    inputs = {node: input_nodes(node) for node in graph.body.ops}
    users: dict[Op, list[Op]] = {node: [] for node in inputs}
    for node, others in inputs.items():
        for other in others:
            users[other].append(node)
    groups, count = {node: deque([node]) for node in inputs}, 0
    while count != len(groups):
        count = len(groups)
        _join_nearest(groups, inputs, backward=True)
        _join_nearest(groups, users, backward=False)
    return groups


def _join_nearest(groups: _Groups, edges: dict[Op, list[Op]], *, backward: bool) -> None:
    """Let each island join its latest input, or its earliest user. Nothing lies between, so no cycle can form."""
    hosts = list(reversed(groups) if backward else groups)
    rank = {node: index for index, host in enumerate(hosts) for node in groups[host]}
    heaps = [sorted({rank[other] for node in groups[host] for other in edges[node]}) for host in hosts]
    for index, host in enumerate(hosts):
        heap = heaps[index]
        while heap and heap[0] <= index:
            heappop(heap)
        if heap and isinstance(host, Island) and isinstance(target := hosts[nearest := heap[0]], Island):
            # Always the smaller into the larger, or a long chain would take quadratic time.
            smaller, heaps[nearest] = sorted([heap, heaps[nearest]], key=len)
            for neighbour in smaller:
                heappush(heaps[nearest], neighbour)
            moved = groups.pop(host)
            groups[target] = _chained(groups[target], moved) if backward else _chained(moved, groups[target])


def _chained(front: deque[Op], back: deque[Op]) -> deque[Op]:
    if len(front) >= len(back):
        front.extend(back)
        return front
    back.extendleft(reversed(front))
    return back


def _merge(members: list[Island], host: Op) -> None:
    group, graph = set(members), host.block
    escaping = []
    for island in members:
        for index, output in enumerate(island.outputs):
            inside = {user for user in output.users if graph.ancestor_of(user) in group}
            output.replace_uses(island.yielded[index], where=inside.__contains__)
            if output.is_used:
                escaping.append((output, island.yielded[index]))
    controls = dict.fromkeys(value for island in members for value in island.operands if value.owner not in group)
    ops = [op for island in members for op in island.body.ops_without_terminator]
    merged = Island.build(Builder.before(host, [host, *members]), ops, [value for _, value in escaping], controls)
    merged.location = fuse([members[0].location, members[-1].location])
    for (output, _), result in zip(escaping, merged.outputs, strict=True):
        output.replace_uses(result)
    for island in members:
        island.control.replace_uses(merged.control)
    erase_all(members)
    for user in merged.control.users:
        data = [operand for operand in user.operands if not is_control(operand)]
        user.operands = [*data, *dict.fromkeys(user.operands[len(data) :])]
