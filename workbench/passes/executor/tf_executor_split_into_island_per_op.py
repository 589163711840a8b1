from workbench.dialects.tf_executor import Island
from workbench.ir import Function
from workbench.passes import FunctionPass, register_pass
from workbench.passes.executor.islands import only_graph, set_controls, split


@register_pass("tf-executor-split-into-island-per-op")
class SplitIntoIslandPerOp(FunctionPass):
    """Give each op of a graph's one island an island of its own, with no control edges.

    `tf-executor-update-control-dependencies` adds those later.

    Before:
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

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %sine, %c0 = tf_executor.island wraps "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
            %size, %c1 = tf_executor.island wraps "tf.Abs"(%sine) : (tensor<f32>) -> tensor<f32>
            tf_executor.fetch %size : tensor<f32>
          }
          return %0 : tensor<f32>
        }
    """

    def run(self, function: Function) -> None:
        graph = only_graph(function)
        island = graph.body.first
        if not isinstance(island, Island) or island.next is not graph.fetch:
            raise graph.error("must hold one island and its fetch; for several, use tf-executor-break-up-islands")
        set_controls(graph.fetch, [])
        split(island)
