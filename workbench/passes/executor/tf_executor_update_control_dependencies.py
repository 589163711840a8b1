from workbench.analysis.side_effects import SideEffects
from workbench.dialects.tf_executor import Island
from workbench.ir import Module
from workbench.passes import ModulePass, register_pass
from workbench.passes.executor.islands import exportable_graphs, set_controls


@register_pass("tf-executor-update-control-dependencies")
class UpdateControlDependencies(ModulePass):
    """Replace a graph's control edges by those that its ops' side effects call for.

    Ops of different replicas, or of different regions of one `parallel_execute`, get no edges between
    them. A graph with V1 control flow keeps its edges, since they also say which branch an op is in.

    Before:
        func.func @main(%v: tensor<!tf_type.resource>, %x: tensor<f32>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %old, %c0 = tf_executor.island wraps "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
            %c1 = tf_executor.island wraps "tf.AssignVariableOp"(%v, %x)
              : (tensor<!tf_type.resource>, tensor<f32>) -> ()
            tf_executor.fetch %old : tensor<f32>
          }
          return %0 : tensor<f32>
        }

    After:
        func.func @main(%v: tensor<!tf_type.resource>, %x: tensor<f32>) -> tensor<f32> {
          %0 = tf_executor.graph {
            %old, %c0 = tf_executor.island wraps "tf.ReadVariableOp"(%v) : (tensor<!tf_type.resource>) -> tensor<f32>
            %c1 = tf_executor.island(%c0) wraps "tf.AssignVariableOp"(%v, %x)
              : (tensor<!tf_type.resource>, tensor<f32>) -> ()
            tf_executor.fetch %old, %c1 : tensor<f32>, !tf_executor.control
          }
          return %0 : tensor<f32>
        }
    """

    def run(self, module: Module) -> None:
        effects = SideEffects(module)
        for graph in exportable_graphs(module):
            if all(isinstance(node, Island) for node in graph.body.ops_without_terminator):
                for node in graph.body.ops:
                    set_controls(node, [island.results[-1] for island in effects.predecessors(node)])
