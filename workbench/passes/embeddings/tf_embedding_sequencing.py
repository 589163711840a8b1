from workbench.dialects.tf.replication import CLUSTER_NAME, METADATA
from workbench.ir import Builder, Module, erase_all
from workbench.passes import ModulePass, register_pass
from workbench.passes.embeddings.schedule import Schedule, call
from workbench.passes.embeddings.step_parts import STATUS, Phase, Step


@register_pass("tf-embedding-sequencing")
class SequenceEmbeddings(ModulePass):
    """Split the body of a loop with embeddings into four functions, which it calls in turn.

    They hold the host's ops, the embeddings' forward pass, the TensorCore's ops and the backward pass. Each of the
    last three is a cluster of its own. This takes the loops that `tf-embedding-pipelining` has left.

    Before:
        func.func @main(%x: tensor<i32>) -> tensor<i32> {
          %0 = "tf.While"(%x) {body = @step, cond = @more, is_stateless = false} : (tensor<i32>) -> tensor<i32>
          return %0 : tensor<i32>
        }
        func.func private @more(%x: tensor<i32>) -> tensor<i1> {
          %0 = "tf.ToBool"(%x) : (tensor<i32>) -> tensor<i1>
          return %0 : tensor<i1>
        }
        func.func private @step(%x: tensor<i32>) -> tensor<i32> {
          "tf.TPUReplicateMetadata"() {_replication_info = "c", num_replicas = 1} : () -> ()
          %status = "tf.TPUCompilationResult"() {_tpu_compilation_status = "c"} : () -> tensor<!tf_type.string>
          %rows = "tf.Square"(%x) {_embedding_pipelining = "forward", _replication_info = "c"} : (tensor<i32>) -> tensor<i32>
          %loss = "tf.Neg"(%rows) {_replication_info = "c"} : (tensor<i32>) -> tensor<i32>
          %next = "tf.Invert"(%x) : (tensor<i32>) -> tensor<i32>
          return %next : tensor<i32>
        }

    After:
        func.func @main(%arg0: tensor<i32>) -> tensor<i32> {
          %0 = "tf.While"(%arg0) <{body = @step, cond = @more, is_stateless = false}> : (tensor<i32>) -> tensor<i32>
          return %0 : tensor<i32>
        }
        func.func private @more(%arg0: tensor<i32>) -> tensor<i1> {
          %0 = "tf.ToBool"(%arg0) : (tensor<i32>) -> tensor<i1>
          return %0 : tensor<i1>
        }
        func.func private @step(%arg0: tensor<i32>) -> tensor<i32> {
          %0 = "tf.StatefulPartitionedCall"(%arg0) <{config = "", config_proto = "", executor_type = "", f = @_func_non_tpu}> : (tensor<i32>) -> tensor<i32>
          %1 = "tf.StatefulPartitionedCall"(%arg0) <{config = "", config_proto = "", executor_type = "", f = @_func_sc_forward}> : (tensor<i32>) -> tensor<i32>
          "tf.StatefulPartitionedCall"(%1) <{config = "", config_proto = "", executor_type = "", f = @_func_core_tpu}> : (tensor<i32>) -> ()
          "tf.StatefulPartitionedCall"() <{config = "", config_proto = "", executor_type = "", f = @_func_sc_backward}> : () -> ()
          return %0 : tensor<i32>
        }
        func.func private @_func_non_tpu(%arg0: tensor<i32>) -> tensor<i32> {
          %0 = "tf.Invert"(%arg0) : (tensor<i32>) -> tensor<i32>
          return %0 : tensor<i32>
        }
        func.func private @_func_sc_forward(%arg0: tensor<i32>) -> tensor<i32> {
          "tf.TPUReplicateMetadata"() <{num_replicas = 1 : i64}> {_replication_info = "c_func_sc_forward"} : () -> ()
          %0 = "tf.TPUCompilationResult"() {_tpu_compilation_status = "c_func_sc_forward"} : () -> tensor<!tf_type.string>
          %1 = "tf.Square"(%arg0) {_replication_info = "c_func_sc_forward"} : (tensor<i32>) -> tensor<i32>
          %2 = "tf.TPUReplicatedOutput"(%1) {device = ""} : (tensor<i32>) -> tensor<i32>
          return %2 : tensor<i32>
        }
        func.func private @_func_core_tpu(%arg0: tensor<i32>) {
          "tf.TPUReplicateMetadata"() <{num_replicas = 1 : i64}> {_replication_info = "c_func_core_tpu"} : () -> ()
          %0 = "tf.TPUCompilationResult"() {_tpu_compilation_status = "c_func_core_tpu"} : () -> tensor<!tf_type.string>
          %1 = "tf.TPUReplicatedInput"(%arg0) <{index = -1 : i64, is_mirrored_variable = false, is_packed = false}> {device = ""} : (tensor<i32>) -> tensor<i32>
          %2 = "tf.Neg"(%1) {_replication_info = "c_func_core_tpu"} : (tensor<i32>) -> tensor<i32>
          return
        }
        func.func private @_func_sc_backward() {
          return
        }
    """

    def run(self, module: Module) -> None:
        if (step := Step.find(module)) is None:
            return
        step.require_one(METADATA)
        step.require_one(STATUS)
        parts, body = step.divide(), step.function.body
        originals, cluster = body.ops_without_terminator, step.header[0].require(CLUSTER_NAME, str)
        schedule = Schedule(step, parts, {(0, argument): argument for argument in body.arguments})
        builder = Builder.before(body.terminator, step.loop)
        for phase in Phase:
            name, tasks = f"_func_{phase.name.lower()}", [(phase, 0)]
            schedule.record(tasks, call(builder, *schedule.outline(name, tasks, cluster + name)))
        body.terminator.operands = [schedule.get(0, value) for value in body.terminator.operands]
        erase_all(originals, "it moved to the function of its phase")
