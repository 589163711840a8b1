from collections.abc import Sequence

from workbench.dialects import tf
from workbench.dialects.tf.constants import PREDICATE, to_predicate
from workbench.dialects.tf.replication import CLUSTER_NAME, METADATA, REPLICATED_INPUT
from workbench.ir import Block, Builder, Function, Module, Symbol, Value, callee, types_of
from workbench.passes import ModulePass, register_pass
from workbench.passes.embeddings.schedule import Schedule, Task, call
from workbench.passes.embeddings.step_parts import STATUS, STATUS_OF, Phase, Step

HOST, FORWARD, CORE, BACKWARD = Phase
_UNDER_WAY = ((HOST, 0), (FORWARD, 0), (CORE, 0), (HOST, 1), (FORWARD, 1))
"""What is done of the two unfinished steps whenever the new loop tests its condition."""


@register_pass("tf-embedding-pipelining")
class PipelineEmbeddings(ModulePass):
    """Overlap the steps of a loop with embeddings, so that the embedding cores and the TensorCores work at once.

    An iteration runs the backward pass of one step, the TensorCore's ops of the next, and the forward pass of the one
    after that. So a lookup misses the update of the step before it, and the loop needs at least two steps.
    A module that writes summaries is left to `tf-embedding-sequencing`.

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
          %cst = "tf.Const"() <{value = dense<"A loop whose embeddings are pipelined needs at least two steps."> : tensor<1x!tf_type.string>}> : () -> tensor<1x!tf_type.string>
          %0 = "tf.StatefulPartitionedCall"(%arg0) <{config = "", config_proto = "", executor_type = "", f = @more}> : (tensor<i32>) -> tensor<i1>
          "tf.Assert"(%0, %cst) <{summarize = 3 : i64}> : (tensor<i1>, tensor<1x!tf_type.string>) -> ()
          %1 = "tf.StatefulPartitionedCall"(%arg0) <{config = "", config_proto = "", executor_type = "", f = @non_tpu}> : (tensor<i32>) -> tensor<i32>
          %2 = "tf.StatefulPartitionedCall"(%arg0) <{config = "", config_proto = "", executor_type = "", f = @start_step_0}> : (tensor<i32>) -> tensor<i32>
          %cst_0 = "tf.Const"() <{value = dense<"A loop whose embeddings are pipelined needs at least two steps."> : tensor<1x!tf_type.string>}> : () -> tensor<1x!tf_type.string>
          %3 = "tf.StatefulPartitionedCall"(%1) <{config = "", config_proto = "", executor_type = "", f = @more}> : (tensor<i32>) -> tensor<i1>
          "tf.Assert"(%3, %cst_0) <{summarize = 3 : i64}> : (tensor<i1>, tensor<1x!tf_type.string>) -> ()
          %4 = "tf.StatefulPartitionedCall"(%1) <{config = "", config_proto = "", executor_type = "", f = @non_tpu}> : (tensor<i32>) -> tensor<i32>
          %5 = "tf.StatefulPartitionedCall"(%1) <{config = "", config_proto = "", executor_type = "", f = @start_step_1}> : (tensor<i32>) -> tensor<i32>
          %6 = "tf.StatefulPartitionedCall"(%4) <{config = "", config_proto = "", executor_type = "", f = @more}> : (tensor<i32>) -> tensor<i1>
          %7:6 = "tf.While"(%arg0, %1, %2, %4, %5, %6) <{body = @new_while_body, cond = @new_while_cond, is_stateless = false}> : (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i1>) -> (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i1>)
          "tf.StatefulPartitionedCall"() <{config = "", config_proto = "", executor_type = "", f = @finish_step_nm2}> : () -> ()
          "tf.StatefulPartitionedCall"(%7#4) <{config = "", config_proto = "", executor_type = "", f = @finish_step_nm1}> : (tensor<i32>) -> ()
          return %7#3 : tensor<i32>
        }
        func.func private @more(%arg0: tensor<i32>) -> tensor<i1> {
          %0 = "tf.ToBool"(%arg0) : (tensor<i32>) -> tensor<i1>
          return %0 : tensor<i1>
        }
        func.func private @non_tpu(%arg0: tensor<i32>) -> tensor<i32> {
          %0 = "tf.Invert"(%arg0) : (tensor<i32>) -> tensor<i32>
          return %0 : tensor<i32>
        }
        func.func private @start_step_0(%arg0: tensor<i32>) -> tensor<i32> {
          "tf.TPUReplicateMetadata"() <{num_replicas = 1 : i64}> {_replication_info = "start_step_0_c"} : () -> ()
          %0 = "tf.TPUCompilationResult"() {_tpu_compilation_status = "start_step_0_c"} : () -> tensor<!tf_type.string>
          %1 = "tf.Square"(%arg0) {_replication_info = "start_step_0_c"} : (tensor<i32>) -> tensor<i32>
          %2 = "tf.TPUReplicatedOutput"(%1) {device = ""} : (tensor<i32>) -> tensor<i32>
          %3 = "tf.Neg"(%1) {_replication_info = "start_step_0_c"} : (tensor<i32>) -> tensor<i32>
          return %2 : tensor<i32>
        }
        func.func private @start_step_1(%arg0: tensor<i32>) -> tensor<i32> {
          "tf.TPUReplicateMetadata"() <{num_replicas = 1 : i64}> {_replication_info = "start_step_1_c"} : () -> ()
          %0 = "tf.TPUCompilationResult"() {_tpu_compilation_status = "start_step_1_c"} : () -> tensor<!tf_type.string>
          %1 = "tf.Square"(%arg0) {_replication_info = "start_step_1_c"} : (tensor<i32>) -> tensor<i32>
          %2 = "tf.TPUReplicatedOutput"(%1) {device = ""} : (tensor<i32>) -> tensor<i32>
          return %2 : tensor<i32>
        }
        func.func private @new_while_cond(%arg0: tensor<i32>, %arg1: tensor<i32>, %arg2: tensor<i32>, %arg3: tensor<i32>, %arg4: tensor<i32>, %arg5: tensor<i1>) -> tensor<i1> {
          return %arg5 : tensor<i1>
        }
        func.func private @new_while_body(%arg0: tensor<i32>, %arg1: tensor<i32>, %arg2: tensor<i32>, %arg3: tensor<i32>, %arg4: tensor<i32>, %arg5: tensor<i1>) -> (tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i1>) {
          "tf.TPUReplicateMetadata"() <{num_replicas = 1 : i64}> {_replication_info = "new_while_body_c"} : () -> ()
          %0 = "tf.TPUCompilationResult"() {_tpu_compilation_status = "new_while_body_c"} : () -> tensor<!tf_type.string>
          %1 = "tf.TPUReplicatedInput"(%arg4) <{index = -1 : i64, is_mirrored_variable = false, is_packed = false}> {device = ""} : (tensor<i32>) -> tensor<i32>
          %2 = "tf.Neg"(%1) {_replication_info = "new_while_body_c"} : (tensor<i32>) -> tensor<i32>
          %3 = "tf.StatefulPartitionedCall"(%arg3) <{config = "", config_proto = "", executor_type = "", f = @non_tpu}> : (tensor<i32>) -> tensor<i32>
          %4 = "tf.Square"(%arg3) {_replication_info = "new_while_body_c"} : (tensor<i32>) -> tensor<i32>
          %5 = "tf.TPUReplicatedOutput"(%4) {device = ""} : (tensor<i32>) -> tensor<i32>
          %6 = "tf.StatefulPartitionedCall"(%3) <{config = "", config_proto = "", executor_type = "", f = @more}> : (tensor<i32>) -> tensor<i1>
          return %arg1, %arg3, %arg4, %3, %5, %6 : tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i32>, tensor<i1>
        }
        func.func private @finish_step_nm2() {
          return
        }
        func.func private @finish_step_nm1(%arg0: tensor<i32>) {
          "tf.TPUReplicateMetadata"() <{num_replicas = 1 : i64}> {_replication_info = "finish_step_nm1_c"} : () -> ()
          %0 = "tf.TPUCompilationResult"() {_tpu_compilation_status = "finish_step_nm1_c"} : () -> tensor<!tf_type.string>
          %1 = "tf.TPUReplicatedInput"(%arg0) <{index = -1 : i64, is_mirrored_variable = false, is_packed = false}> {device = ""} : (tensor<i32>) -> tensor<i32>
          %2 = "tf.Neg"(%1) {_replication_info = "finish_step_nm1_c"} : (tensor<i32>) -> tensor<i32>
          return
        }
    """

    def run(self, module: Module) -> None:
        if (step := Step.find(module)) is None or any(module.walk("tf.WriteSummary")):
            return
        _require_one_cluster(step)
        _require_packed_variables(step)
        _Pipeliner(module, step).rewrite()


def _require_one_cluster(step: Step) -> None:
    if not step.named(METADATA):
        raise step.function.error(f"has embedding ops, but no {METADATA}")
    cluster = next(iter(step.marked)).require(CLUSTER_NAME, str)
    for name, attribute in (METADATA, CLUSTER_NAME), (STATUS, STATUS_OF):
        for op in step.named(name):
            if op.get(attribute) != cluster:
                raise op.error(f'is not part of the replication region "{cluster}" vs "{op.get(attribute, "")}"')


def _require_packed_variables(step: Step) -> None:
    inputs = step.named(REPLICATED_INPUT)
    for argument in step.function.arguments:
        users = [op for op in inputs if argument in op.operands] if tf.is_resource(argument.type) else []
        if len(users) > 1:
            raise users[0].error("unexpected multiple TPUReplicatedInputOp for single argument")
        if users and not users[0].get("is_packed"):
            raise users[0].error("unexpected variable input, not packed")


class _Pipeliner:
    def __init__(self, module: Module, step: Step) -> None:
        self.module, self.step, self.parts = module, step, step.divide()
        self.cluster: str = step.header[0][CLUSTER_NAME]
        self.condition = callee(step.loop, "cond")
        as_is = Schedule(step, self.parts, {(0, value): value for value in self.parts[HOST].inputs})
        self.host, self.host_inputs = as_is.outline("non_tpu", [(HOST, 0)], "")
        self.state = [*((0, argument) for argument in step.function.arguments), *as_is.outputs(_UNDER_WAY)]
        """What the new loop carries, before its flag: the older step's arguments, and the results of both."""

    def rewrite(self) -> None:
        loop, arguments = self.step.loop, self.step.function.arguments
        builder = Builder.before(loop)
        start = Schedule(self.step, self.parts, {(0, a): v for a, v in zip(arguments, loop.operands, strict=True)})
        for number, phases in enumerate([(FORWARD, CORE), (FORWARD,)]):
            message = tf.constant(builder, [b"A loop whose embeddings are pipelined needs at least two steps."])
            builder.op("tf.Assert", [self.continues(builder, start, number), message], [], {"summarize": 3})
            self.call_host(builder, start, number)
            self.call(builder, start, f"start_step_{number}", [(phase, number) for phase in phases])
        operands = [*(start.get(*key) for key in self.state), self.continues(builder, start, 2)]

        condition, body = self.new_condition(), self.new_body()
        attributes = loop.attributes.without("output_shapes").without("T")
        attributes = attributes.updated({"cond": Symbol(condition.symbol), "body": Symbol(body.symbol)})
        new = builder.op(loop.name, operands, body.signature.inputs, attributes)

        finish = self.resumed(new.results)
        self.call(builder, finish, "finish_step_nm2", [(BACKWARD, 0)])
        self.call(builder, finish, "finish_step_nm1", [(CORE, 1), (BACKWARD, 1)])
        results = zip(arguments, loop.result_types, strict=True)
        loop.replace_with([tf.cast(builder, finish.get(2, a), type_) for a, type_ in results], "its steps now overlap")
        self.step.function.erase("its phases are in the functions of the pipelined loop")

    def resumed(self, carried: Sequence[Value]) -> Schedule:
        return Schedule(self.step, self.parts, dict(zip(self.state, carried[:-1], strict=True)))

    def new_block(self) -> Block:
        values = [value for _, value in self.state]
        return Block([*types_of(values), PREDICATE], [*(value.location for value in values), self.step.loop.location])

    def new_condition(self) -> Function:
        block = self.new_block()
        Builder.at_end(block, self.step.loop).op("func.return", block.arguments[-1:])
        return self.module.add(Function.from_body("new_while_cond", block, origin=self.condition))

    def new_body(self) -> Function:
        block = self.new_block()
        builder, schedule = Builder.at_end(block, self.step.loop), self.resumed(block.arguments)
        schedule.copy_ops(builder, (BACKWARD, 0))
        schedule.copy_ops(builder, (CORE, 1))
        self.call_host(builder, schedule, 2)
        schedule.copy_ops(builder, (FORWARD, 2))
        carried = [schedule.get(number + 1, value) for number, value in self.state]
        builder.op("func.return", [*carried, self.continues(builder, schedule, 3)])
        schedule.unite(block, f"new_while_body_{self.cluster}")
        function = Function.from_body("new_while_body", block, origin=self.step.function)
        kept = self.step.function.argument_attributes
        function.argument_attributes = [*kept, *function.argument_attributes[len(kept) :]]
        return self.module.add(function)

    def call(self, builder: Builder, schedule: Schedule, name: str, tasks: Sequence[Task]) -> None:
        schedule.record(tasks, call(builder, *schedule.outline(name, tasks, f"{name}_{self.cluster}")))

    def call_host(self, builder: Builder, schedule: Schedule, number: int) -> None:
        operands = [schedule.get(number, value) for value in self.host_inputs]
        schedule.record([(HOST, number)], call(builder, self.host, operands))

    def continues(self, builder: Builder, schedule: Schedule, number: int) -> Value:
        """Whether the original loop would run the step `number`. The step before it has not finished."""
        operands = []
        for argument, own in zip(self.step.function.arguments, self.condition.arguments, strict=True):
            is_late = any(argument in self.parts[phase].inputs for phase in (CORE, BACKWARD))
            if own.is_used and is_late and tf.is_resource(argument.type):
                raise self.step.loop.error("cannot be pipelined: its condition reads a variable that the TPU uses")
            operands.append(schedule.get(number if own.is_used else 0, argument))
        [flag] = call(builder, self.condition, operands)
        return to_predicate(builder, flag)
