from workbench.analysis.frames import frames_of
from workbench.analysis.side_effects import is_pure
from workbench.dialects import tf
from workbench.dialects.tf.replication import METADATA, REPLICATED_OUTPUT
from workbench.dialects.tf_executor import Graph, is_control
from workbench.dialects.tf_executor.ops import has_v1_control_flow
from workbench.ir import Block, Builder, Function, Module, Value, erase_all
from workbench.passes import ModulePass, register_pass
from workbench.passes.control_flow.guards import Guards
from workbench.passes.control_flow.raising import Writer, has_reference
from workbench.passes.control_flow.tf_region_control_flow_to_functional import RegionsToFunctional
from workbench.passes.executor.islands import isolate
from workbench.passes.executor.tf_executor_graph_pruning import PruneGraphs

_PRUNING = PruneGraphs((METADATA, REPLICATED_OUTPUT, "tf.TPUCompilationResult"))


@register_pass("workbench-raise-v1-control-flow")
class RaiseV1ControlFlow(ModulePass):
    """Replace TensorFlow 1's `Switch`, `Merge`, `Enter` and `Exit` nodes by `tf.If`, `tf.Case` and `tf.While`.

    A node goes into the branch whose decisions make it live, and each frame becomes a loop. A value that a later
    conditional reads from a branch, as a gradient does, becomes a further result, so no effect happens twice.

    Before:
        func.func @main(%x: tensor<f32>, %p: tensor<i1>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %no, %yes, %c0 = tf_executor.Switch %x, %p : tensor<f32>
            %sine, %c1 = tf_executor.island wraps "tf.Sin"(%yes) : (tensor<f32>) -> tensor<f32>
            %y, %index, %c2 = tf_executor.Merge %no, %sine : tensor<f32>
            tf_executor.fetch %y : tensor<f32>
          }
          return %0 : tensor<f32>
        }

    After:
        func.func private @tf.IfRegion_else(%arg0: tensor<f32>) -> tensor<f32> {
          return %arg0 : tensor<f32>
        }
        func.func private @tf.IfRegion_then(%arg0: tensor<f32>) -> tensor<f32> {
          %0 = "tf.Sin"(%arg0) : (tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }
        func.func @main(%arg0: tensor<f32>, %arg1: tensor<i1>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %outputs, %control = tf_executor.island wraps "tf.If"(%arg1, %arg0) <{else_branch = @tf.IfRegion_else, is_stateless = true, then_branch = @tf.IfRegion_then}> {_xla_propagate_compile_time_consts = true} : (tensor<i1>, tensor<f32>) -> tensor<f32>
            tf_executor.fetch %outputs : tensor<f32>
          }
          return %0 : tensor<f32>
        }
    """

    def run(self, module: Module) -> None:
        graphs = [graph for graph in module.walk(Graph) if has_v1_control_flow(graph)]
        for graph in graphs:
            if function := graph.enclosing(Function):
                _PRUNING.run(function)
            _raise(graph)
        if graphs:
            RegionsToFunctional().run(module)


def _raise(graph: Graph) -> None:
    nodes = graph.body.ops_without_terminator
    root = frames_of(graph, nodes)
    writer = Writer(Guards(root), Block())
    fetched = [value for value in graph.fetch.operands if not is_control(value)]
    if partial := next((value.op for value in fetched if writer.guards.of_value(value) != ()), None):
        raise partial.error("has no functional form: the graph fetches it, but it is live only in one branch")
    writer.write(root.members)
    end = Builder.at_end(writer.block, graph.fetch)
    graph.fetch.operands = [tf.cast(end, writer.copy_of(value), value.type) for value in fetched]

    # Each op gets an island again. Those with effects keep the order in which they were written.
    last_effect: list[Value] = []
    for op in writer.block.ops:
        is_ordered = not is_pure(op) or any(map(has_reference, (op, *op.walk())))
        island = isolate(op, graph.fetch, last_effect if is_ordered else [])
        last_effect = [island.control] if is_ordered else last_effect
    graph.fetch.operands += tuple(last_effect)
    erase_all(nodes, "its graph was rewritten with functional control flow")
