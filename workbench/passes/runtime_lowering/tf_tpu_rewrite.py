from dataclasses import dataclass

from workbench.dialects.tf.execution import COMPILATION_RESULT
from workbench.dialects.tf.replication import (
    OLD_CLUSTER_NAME,
    REPLICATED_INPUT,
    REPLICATED_OUTPUT,
    cluster_name,
    forward_if_single,
)
from workbench.dialects.tf_device import CLUSTER_FUNC, LAUNCH_FUNC
from workbench.ir import Function, Module, Op
from workbench.passes import ModulePass, register_pass
from workbench.passes.runtime_lowering.cluster_func_lowering import lower_cluster_func
from workbench.passes.runtime_lowering.launch_func_lowering import lower_launch_func

_STATUS_OF = "_tpu_compilation_status"


@register_pass("tf-tpu-rewrite")
@dataclass(frozen=True)
class RewriteTPUClusters(ModulePass):
    r"""Replace each TPU cluster by an op that compiles it at run time and ops that execute the program.

    The compile op carries the cluster's function as the text of a module, and a `TPUCompileMetadataProto`. A
    `tf_device.cluster_func` gets an execute op on each logical core, with its inputs split and its outputs joined
    as they are sharded. The older `tf_device.launch_func`, shown here, gets one, on no particular device.
    `tpu-compile-metadata-debug` writes the metadata as text, not binary.

    Before:
        func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
          %0 = "tf_device.launch_func"(%x) {_tpu_replicate = "step", device = "", func = @step, num_cores_per_replica = 1, num_replicas = 1, padding_map = [], step_marker_location = ""} : (tensor<?xf32>) -> tensor<?xf32> loc("step")
          return %0 : tensor<?xf32>
        }
        func.func private @step(%x: tensor<?xf32> loc("step")) -> tensor<?xf32> {
          return %x : tensor<?xf32> loc("step")
        } loc("step")

    After:
        func.func @main(%arg0: tensor<?xf32>) -> tensor<?xf32> {
          %0 = "tf.Shape"(%arg0) : (tensor<?xf32>) -> tensor<?xi64>
          %compilation_status, %program = "tf._TPUCompileMlir"(%0) <{metadata = "\0A\1D\08\01\12\0D\12\0B\08\FF\FF\FF\FF\FF\FF\FF\FF\FF\01\18\01\22\08\08\01\1A\01\01\22\01\00\12\0A\0A\08\08\01\1A\01\01\22\01\00\18\01 \01", mlir_module = "#loc = loc(\22step\22)\0Amodule {\0A  func.func @main(%arg0: tensor<?xf32> loc(\22step\22)) -> tensor<?xf32> {\0A    return %arg0 : tensor<?xf32> loc(#loc)\0A  } loc(#loc)\0A} loc(#loc)"}> {NumDynamicShapes = 1 : i64} : (tensor<?xi64>) -> (tensor<!tf_type.string>, tensor<!tf_type.string>)
          "tf.TPUCompileSucceededAssert"(%compilation_status) : (tensor<!tf_type.string>) -> ()
          %1 = "tf.TPUExecute"(%arg0, %program) {Targs = [tensor<?xf32>], Tresults = [tensor<?xf32>]} : (tensor<?xf32>, tensor<!tf_type.string>) -> tensor<?xf32>
          return %1 : tensor<?xf32>
        }
        func.func private @step(%arg0: tensor<?xf32>) -> tensor<?xf32> {
          return %arg0 : tensor<?xf32>
        }
    """

    tpu_compile_metadata_debug: bool = False

    def run(self, module: Module) -> None:
        for function in module.functions:
            self._rewrite(function)

    def _rewrite(self, function: Function) -> None:
        ops = list(function.walk(CLUSTER_FUNC, LAUNCH_FUNC, COMPILATION_RESULT, REPLICATED_INPUT, REPLICATED_OUTPUT))
        placeholders: dict[str, list[Op]] = {}
        for op in ops:
            if op.name == COMPILATION_RESULT:
                placeholders.setdefault(op.get(_STATUS_OF, op.get(OLD_CLUSTER_NAME)), []).append(op)

        as_text, has_launches = self.tpu_compile_metadata_debug, False
        for op in ops:
            if op.name == CLUSTER_FUNC and (name := cluster_name(op)):
                lower_cluster_func(op, placeholders.get(name, []), text_metadata=as_text)
            elif op.name == LAUNCH_FUNC and isinstance(name := op.get(OLD_CLUSTER_NAME), str):
                beside = [other for other in placeholders.get(name, []) if other.block is op.block]
                lower_launch_func(op, beside, text_metadata=as_text)
                has_launches = True

        for op in ops:
            if op.name in (REPLICATED_INPUT, REPLICATED_OUTPUT):
                forward_if_single(op)
            elif op.name == COMPILATION_RESULT and not has_launches:  # The older form leaves them to be pruned.
                _erase_placeholder(op)


def _erase_placeholder(op: Op) -> None:
    name = op.require(_STATUS_OF, str)
    if op.is_used:
        raise op.error(f"asks how cluster '{name}' compiled, but its function has no such cluster")
    op.erase("the compile op reports its own status")
