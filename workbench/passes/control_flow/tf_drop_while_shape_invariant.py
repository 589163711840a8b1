from workbench.ir import Function, Op
from workbench.ops.control_flow import Loop
from workbench.passes import FunctionPass, register_pass


@register_pass("tf-drop-while-shape-invariant")
class DropShapeInvariant(FunctionPass):
    """Remove from every loop the mark that lets its values change shape between iterations.

    Before:
        func.func private @test(tensor<?xf32>) -> tensor<i1>
        func.func private @step(tensor<?xf32>) -> tensor<?xf32>
        func.func @main(%x: tensor<2xf32>) -> tensor<?xf32> {
          %0 = "tf.While"(%x) {cond = @test, body = @step, is_stateless = true, shape_invariant} : (tensor<2xf32>) -> tensor<?xf32>
          return %0 : tensor<?xf32>
        }

    After:
        func.func private @test(tensor<?xf32>) -> tensor<i1>
        func.func private @step(tensor<?xf32>) -> tensor<?xf32>
        func.func @main(%x: tensor<2xf32>) -> tensor<?xf32> {
          %0 = "tf.While"(%x) {cond = @test, body = @step, is_stateless = true} : (tensor<2xf32>) -> tensor<?xf32>
          return %0 : tensor<?xf32>
        }
    """

    def run(self, function: Function) -> None:
        drop_shape_invariants(function)


def drop_shape_invariants(scope: Op) -> None:
    for loop in scope.walk(*Loop.names()):
        loop.discard("shape_invariant")
