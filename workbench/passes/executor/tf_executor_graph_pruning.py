from dataclasses import dataclass

from workbench.analysis.side_effects import must_execute
from workbench.dialects.tf_executor import TOKEN, Graph
from workbench.ir import Function, Op, erase_all
from workbench.passes import FunctionPass, register_pass
from workbench.passes.executor.islands import input_nodes


@register_pass("tf-executor-graph-pruning")
@dataclass(frozen=True)
class PruneGraphs(FunctionPass):
    """Erase the nodes of a graph that its fetch does not depend on.

    Ops that must execute, and those named in `ops-to-preserve`, stay with all that they need. A `main`
    without `tf.entry_function` is left alone: it may be a V1 graph whose fetches are not known yet.

    Before:
        func.func @step(%x: tensor<f32>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %sine, %c0 = tf_executor.island wraps "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
            %cosine, %c1 = tf_executor.island wraps "tf.Cos"(%x) : (tensor<f32>) -> tensor<f32>
            tf_executor.fetch %sine : tensor<f32>
          }
          return %0 : tensor<f32>
        }

    After:
        func.func @step(%x: tensor<f32>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %sine, %c0 = tf_executor.island wraps "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
            tf_executor.fetch %sine : tensor<f32>
          }
          return %0 : tensor<f32>
        }
    """

    ops_to_preserve: tuple[str, ...] = ()

    def run(self, function: Function) -> None:
        if function.symbol == "main" and "tf.entry_function" not in function:
            return
        for graph in function.walk(Graph, post_order=True):
            live: set[Op] = set()
            _mark(graph.fetch, live)
            for node in graph.body.ops:
                if node not in live and any(op.name in self.ops_to_preserve or must_execute(op) for op in node.walk()):
                    _mark(node, live)
            dead = [node for node in graph.body.ops if node not in live]
            reason = "nothing that the graph fetches depends on it"
            for node in dead:
                for op in node.body.ops_without_terminator if node.regions else ():
                    op.explain(reason)
            erase_all(dead, reason)


def _mark(root: Op, live: set[Op]) -> None:
    live.add(root)
    pending = [root]
    while pending:
        node = pending.pop()
        needed = input_nodes(node)
        if node.name == "tf_executor.NextIteration.Source":  # Its value comes from the sink that takes its token.
            needed += [sink for result in node.results if result.type is TOKEN for sink in result.users]
        pending += [other for other in needed if other not in live]
        live.update(needed)
