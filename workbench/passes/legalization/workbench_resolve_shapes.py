from dataclasses import dataclass

from workbench.ir import Module
from workbench.passes import ModulePass, register_pass
from workbench.passes.legalization.shape_resolver import resolve_shapes


@register_pass("workbench-resolve-shapes")
@dataclass(frozen=True)
class ResolveShapes(ModulePass):
    """Give every value of a device program its static shape, or say what stands in the way.

    An operand that is needed at compile time becomes a constant, a branch that is known takes the place of its
    If or Case, loops lose the values that they never change, an optional becomes the tensor that it holds, and
    each tensor list gets the type of its items.

    A tensor whose size is known only at run time is padded to a bound, and ops on it are written out so that the
    padding changes nothing. If results are padded, a last one gives their true sizes. With `pads=false`, such a size
    is an error.

    Before:
        func.func @main(%x: tensor<2x3xf32>) -> tensor<*xf32> {
          %size = "tf.Size"(%x) : (tensor<2x3xf32>) -> tensor<*xi32>
          %shape = "tf.Pack"(%size) {axis = 0 : i64} : (tensor<*xi32>) -> tensor<*xi32>
          %0 = "tf.Reshape"(%x, %shape) : (tensor<2x3xf32>, tensor<*xi32>) -> tensor<*xf32>
          return %0 : tensor<*xf32>
        }

    After:
        func.func @main(%x: tensor<2x3xf32>) -> tensor<6xf32> {
          %shape = "tf.Const"() {value = dense<6> : tensor<1xi32>} : () -> tensor<1xi32>
          %0 = "tf.Reshape"(%x, %shape) : (tensor<2x3xf32>, tensor<1xi32>) -> tensor<6xf32>
          return %0 : tensor<6xf32>
        }
    """

    pads: bool = True

    def run(self, module: Module) -> None:
        resolve_shapes(module.entry(), pads=self.pads)
