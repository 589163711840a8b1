from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.ir import Function
from workbench.passes import FunctionPass, register_pass

_DIALECTS = ("tf", "tf_device", "func", "builtin", "arith", "workbench")


@register_pass("verify-clustering-pass")
class VerifyClustering(FunctionPass):
    """Check that clustering is complete: no executor op is left, and no op still waits to be moved to the host.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }
    """

    def run(self, function: Function) -> None:
        for op in function.walk():
            if op.dialect not in _DIALECTS:
                raise op.error(f"cannot remain after clustering, which leaves only ops of {', '.join(_DIALECTS)}")
            if OUTSIDE_COMPILATION in op:
                raise op.error(f"is still marked with '{OUTSIDE_COMPILATION}', but was not moved to the host")
