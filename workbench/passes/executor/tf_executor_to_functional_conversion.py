from workbench.dialects.tf_executor import Graph, Island
from workbench.ir import Function, Module
from workbench.passes import FunctionPass, register_pass
from workbench.passes.executor.feed_order import order_around_feeds


@register_pass("tf-executor-to-functional-conversion")
class LiftOpsOutOfGraphs(FunctionPass):
    """Replace each graph by the ops of its islands, whose order stands in for the control edges.

    Unlike in TensorFlow, the host's infeed ops go as early as the edges allow, and its outfeed ops as late.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %sine, %c0 = tf_executor.island wraps "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
            %size, %c1 = tf_executor.island(%c0) wraps "tf.Abs"(%sine) : (tensor<f32>) -> tensor<f32>
            tf_executor.fetch %size : tensor<f32>
          }
          return %0 : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %sine = "tf.Sin"(%x) : (tensor<f32>) -> tensor<f32>
          %size = "tf.Abs"(%sine) : (tensor<f32>) -> tensor<f32>
          return %size : tensor<f32>
        }
    """

    def apply(self, module: Module) -> None:
        order_around_feeds(module)
        super().apply(module)

    def run(self, function: Function) -> None:
        for graph in function.walk(Graph, post_order=True):
            for node in graph.body.ops_without_terminator:
                if not isinstance(node, Island):
                    raise node.error("is V1 control flow; run workbench-raise-v1-control-flow first")
                *ops, last = node.body.ops
                for op in ops:
                    op.move_before(graph)
                for value in node.outputs:
                    value.replace_uses(last.operands[value.index])
            graph.replace_with(graph.fetch.operands[: len(graph.results)])
