from workbench.ir import Module
from workbench.passes import ModulePass, register_pass
from workbench.passes.executor.islands import exportable_graphs


@register_pass("tf-verify-for-export")
class VerifyForExport(ModulePass):
    """Check that each function is one graph whose islands are single ops, as a `GraphDef` needs.

    Before:
        func.func @main() {
          tf_executor.graph {
            %control = tf_executor.island wraps "tf.NoOp"() : () -> ()
            tf_executor.fetch %control : !tf_executor.control
          }
          return
        }

    After:
        func.func @main() {
          tf_executor.graph {
            %control = tf_executor.island wraps "tf.NoOp"() : () -> ()
            tf_executor.fetch %control : !tf_executor.control
          }
          return
        }
    """

    def run(self, module: Module) -> None:
        exportable_graphs(module)
