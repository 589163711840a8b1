from workbench.ir import Module
from workbench.passes import ModulePass, register_pass
from workbench.passes.shapes.inference import infer_shapes


@register_pass("workbench-prove-shapes")
class ProveShapes(ModulePass):
    """Refine the types of values and functions to all that follows from the arguments and the constants.

    It looks through calls, branches, loops, variables, tensor lists and optionals, and evaluates shape arithmetic
    on the way. Only types change. A value whose shape differs between iterations or branches keeps what they share.
    It finds more than `tf-shape-inference`, and placement needs that to tell what a device can run.

    Before:
        func.func @main(%x: tensor<?x3xf32>, %w: tensor<3x5xf32>) -> tensor<*xf32> {
          %0 = "tf.MatMul"(%x, %w) : (tensor<?x3xf32>, tensor<3x5xf32>) -> tensor<*xf32>
          return %0 : tensor<*xf32>
        }

    After:
        func.func @main(%x: tensor<?x3xf32>, %w: tensor<3x5xf32>) -> tensor<?x5xf32> {
          %0 = "tf.MatMul"(%x, %w) : (tensor<?x3xf32>, tensor<3x5xf32>) -> tensor<?x5xf32>
          return %0 : tensor<?x5xf32>
        }
    """

    def run(self, module: Module) -> None:
        infer_shapes(module)
