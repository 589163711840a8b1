from workbench.analysis.jit_compile import ignored_checks
from workbench.ir import Module
from workbench.passes import ModulePass, register_pass


@register_pass("workbench-drop-checks-under-jit")
class DropChecksUnderJit(ModulePass):
    """Erase the assertions and numeric checks of `jit_compile=True` functions, which TensorFlow ignores there.

    Otherwise each would stay on the host, and split the function into several programs.

    Before:
        func.func @main(%ok: tensor<i1>, %x: tensor<f32>) -> tensor<f32> attributes {tf._XlaMustCompile = true} {
          "tf.Assert"(%ok, %x) : (tensor<i1>, tensor<f32>) -> ()
          return %x : tensor<f32>
        }

    After:
        func.func @main(%ok: tensor<i1>, %x: tensor<f32>) -> tensor<f32> attributes {tf._XlaMustCompile = true} {
          return %x : tensor<f32>
        }
    """

    def run(self, module: Module) -> None:
        for op in ignored_checks(module):
            op.report("warning", "is ignored, as in TensorFlow, because its function has jit_compile=True")
            op.replace_with(op.operands[: len(op.results)], "XLA ignores it in a function with jit_compile=True")
