from workbench.dialects.tf.placement import inherited_attributes
from workbench.dialects.tf.replication import DEVICE_TYPE
from workbench.dialects.tf_device import Cluster, wrap
from workbench.ir import Builder, Function, Module, Op, callee, referenced_functions
from workbench.ops.control_flow import PartitionedCall
from workbench.passes import ModulePass, register_pass
from workbench.passes.clustering.outlining import FUNCTION_NAME

_SOFT_PLACEMENT = "allow_soft_placement"


@register_pass("tf-xla-cluster-formation")
class FormXlaClusters(ModulePass):
    """Put each outermost call of a `jit_compile=True` function in a cluster.

    The calls on the way there run asynchronously on the host, so their functions are kept from being inlined.

    Before:
        func.func @main(%x: tensor<f32>) -> tensor<f32> attributes {tf.entry_function = {}} {
          %0 = "tf.PartitionedCall"(%x) {_xla_compile_device_type = "CPU", f = @step} : (tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32>
        }
        func.func private @step(tensor<f32>) -> tensor<f32>

    After:
        func.func @main(%x: tensor<f32>) -> tensor<f32> attributes {tf.entry_function = {}} {
          %0 = "tf_device.cluster"() ({
            %1 = "tf.PartitionedCall"(%x) {_xla_compile_device_type = "CPU", f = @step} : (tensor<f32>) -> tensor<f32>
            tf_device.return %1 : tensor<f32>
          }) {_cluster_outlined_function_name = "step", _xla_compile_device_type = "CPU", allow_soft_placement = true} : () -> tensor<f32>
          return %0 : tensor<f32>
        }
        func.func private @step(tensor<f32>) -> tensor<f32>
    """

    def run(self, module: Module) -> None:
        entries = [f for f in module.functions if "tf.entry_function" in f or "tf_saved_model.initializer_type" in f]
        for entry in entries:
            if DEVICE_TYPE in entry:
                _cluster_body(entry)
        reached = [entry for entry in entries if DEVICE_TYPE not in entry]
        seen = set(entries)
        for function in reached:
            for op in function.walk():
                if op.has(PartitionedCall) and DEVICE_TYPE in op:
                    _cluster_call(op)
                    continue
                if op.has(PartitionedCall):
                    callee(op, "f")["tf._noinline"] = True
                for other in referenced_functions(op):
                    if other not in seen:
                        seen.add(other)
                        reached.append(other)


def _cluster_call(call: Op) -> None:
    if not call.enclosing(Cluster):
        own = {FUNCTION_NAME: callee(call, "f").symbol, _SOFT_PLACEMENT: True}
        wrap(Cluster, Builder.before(call), [call], inherited_attributes(call) | own, call.results)


def _cluster_body(function: Function) -> None:
    own = {FUNCTION_NAME: f"{function.symbol}_cluster_func", **function.attributes.only([_SOFT_PLACEMENT])}
    builder = Builder.before(function.body.terminator, function)
    wrap(Cluster, builder, function.body.ops_without_terminator, inherited_attributes(function) | own)
