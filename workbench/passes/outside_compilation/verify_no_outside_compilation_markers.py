from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.dialects.tf_device import Cluster, Launch
from workbench.ir import Function
from workbench.passes import FunctionPass, register_pass
from workbench.passes.outside_compilation.markers import is_marked


@register_pass("verify-no-outside-compilation-markers")
class VerifyNoOutsideCompilationMarkers(FunctionPass):
    """Check that extraction left no marked op, and no launch inside a cluster.

    Before:
        func.func @main() {
          "tf_device.cluster"() ({
            tf_device.return
          }) : () -> ()
          return
        }

    After:
        func.func @main() {
          "tf_device.cluster"() ({
            tf_device.return
          }) : () -> ()
          return
        }
    """

    def run(self, function: Function) -> None:
        for op in function.walk(post_order=True):
            if is_marked(op):
                raise op.error(
                    f"still has '{OUTSIDE_COMPILATION}'; tf-extract-outside-compilation moves such ops to the host"
                )
            for launch in op.walk(Launch) if isinstance(op, Cluster) else ():
                raise op.error("holds a launch, which a device program cannot").note("the launch is here", launch)
