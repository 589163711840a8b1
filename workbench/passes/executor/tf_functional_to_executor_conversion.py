from workbench.dialects.tf_executor import FETCH, Graph, Island
from workbench.ir import Block, Builder, Function, types_of
from workbench.passes import FunctionPass, register_pass


@register_pass("tf-functional-to-executor-conversion")
class WrapInGraph(FunctionPass):
    """Put each function's ops in one island of a graph.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %sine = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
          %size = "tf.Abs"(%sine) : (tensor<f32>) -> tensor<f32>
          return %size : tensor<f32>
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
        terminator = function.body.terminator
        if len(function.blocks) > 1 or terminator.name != "func.return" or Graph.of(function):
            return
        ops, returned = function.body.ops_without_terminator, terminator.operands
        graph = Builder.before(terminator, function).typed(Graph, (), types_of(returned), regions=[Block()])
        builder = Builder.at_end(graph.body, function)
        island = Island.build(builder, ops, returned)
        builder.op(FETCH, island.outputs or [island.control])
        terminator.operands = graph.results
