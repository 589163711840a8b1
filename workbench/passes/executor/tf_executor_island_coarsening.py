from collections import deque
from dataclasses import dataclass

from workbench.dialects.tf_executor import Graph, Island, is_control
from workbench.ir import Builder, Function, Op, erase_all, fuse
from workbench.passes import FunctionPass, register_pass
from workbench.passes.executor.islands import input_nodes


@register_pass("tf-executor-island-coarsening")
@dataclass(frozen=True)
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
            _gather_fetches(graph.fetch)
            for host, members in _Grouping(graph).groups().items():
                if len(members) > 1:
                    _merge(list(members), host)


def _gather_fetches(fetch: Op) -> None:
    """Pass all that is fetched through one island, which then draws the others to it."""
    controls = [operand for operand in fetch.operands if is_control(operand)]
    outputs = [operand for operand in fetch.operands if not is_control(operand)]
    island = Island.build(Builder.before(fetch), [], outputs, controls)
    fetch.operands = island.results if controls else island.outputs


class _Grouping:
    """An island joins its latest input or its earliest user. Nothing lies between the two, so no cycle can form."""

    def __init__(self, graph: Graph) -> None:
        nodes = graph.body.ops
        self.position = {node: index for index, node in enumerate(nodes)}
        self.host = {node: node for node in nodes}
        self.members = {node: deque([node]) for node in nodes if isinstance(node, Island)}
        self.inputs = {node: input_nodes(node) for node in nodes}
        self.users: dict[Op, list[Op]] = {node: [] for node in nodes}
        for node, inputs in self.inputs.items():
            for other in inputs:
                self.users[other].append(node)

    def groups(self) -> dict[Island, deque[Island]]:
        """The islands to merge, in order, by the one whose place they take."""
        count = None
        while count != len(self.members):
            count = len(self.members)
            for island in list(self.members):
                target = max(self._neighbours(island, self.inputs), key=self.position.__getitem__, default=None)
                if isinstance(target, Island):
                    self.members[target].extend(self._release(island, target))
            for island in reversed(list(self.members)):
                target = min(self._neighbours(island, self.users), key=self.position.__getitem__, default=None)
                if isinstance(target, Island):
                    self.members[target].extendleft(reversed(self._release(island, target)))
        return self.members

    def _neighbours(self, island: Island, edges: dict[Op, list[Op]]) -> list[Op]:
        edges[island] = [
            host for host in dict.fromkeys(map(self.host.__getitem__, edges[island])) if host is not island
        ]
        return edges[island]

    def _release(self, island: Island, target: Island) -> deque[Island]:
        self.inputs[target] += self.inputs.pop(island)
        self.users[target] += self.users.pop(island)
        self.host.update(dict.fromkeys(self.members[island], target))
        return self.members.pop(island)


def _merge(members: list[Island], host: Island) -> None:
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
