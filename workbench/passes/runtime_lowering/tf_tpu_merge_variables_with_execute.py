from collections.abc import Iterator

from workbench.analysis.resource_aliases import Resource, ResourceAliases
from workbench.dialects.tf import is_resource
from workbench.dialects.tf.execution import EXECUTE, EXECUTE_AND_UPDATE
from workbench.dialects.tf.variables import ASSIGN, READ, used_handles
from workbench.dialects.tf_device import Launch, ParallelExecute, Replicate
from workbench.ir import Builder, Function, Op, Value, erase_all, omit
from workbench.passes import FunctionPass, register_pass


@register_pass("tf-tpu-merge-variables-with-execute")
class MergeVariablesWithExecute(FunctionPass):
    """Let an execute op read and update the variables on its own device in place.

    A read or a write merges only if no op between it and the execute op may touch the same variable.

    Before:
        !variable = tensor<!tf_type.resource<tensor<f32>>>
        func.func @main(%v: !variable {tf.device = "/device:TPU:0"}, %key: tensor<3x!tf_type.string>) {
          %old = "tf.ReadVariableOp"(%v) : (!variable) -> tensor<f32>
          %new = "tf_device.launch"() ({
            %0 = "tf.TPUExecute"(%old, %key) : (tensor<f32>, tensor<3x!tf_type.string>) -> tensor<f32>
            tf_device.return %0 : tensor<f32>
          }) {device = "/device:TPU:0"} : () -> tensor<f32>
          "tf.AssignVariableOp"(%v, %new) : (!variable, tensor<f32>) -> ()
          return
        }

    After:
        !variable = tensor<!tf_type.resource<tensor<f32>>>
        func.func @main(%v: !variable {tf.device = "/device:TPU:0"}, %key: tensor<3x!tf_type.string>) {
          "tf_device.launch"() ({
            "tf.TPUExecuteAndUpdateVariables"(%v, %key) {device_var_reads_indices = [0], device_var_updates_indices = [0]} : (!variable, tensor<3x!tf_type.string>) -> ()
            tf_device.return
          }) {device = "/device:TPU:0"} : () -> ()
          return
        }
    """

    def run(self, function: Function) -> None:
        aliases = ResourceAliases(function)
        pairs = zip(function.arguments, function.argument_attributes, strict=True)
        devices = {argument: attributes.get("tf.device") for argument, attributes in pairs}
        for launch in function.walk(Launch):
            if (execute := launch.wrapped) and execute.name == EXECUTE:
                _Merger(launch, execute, aliases, devices).run()


class _Merger:
    def __init__(self, launch: Launch, execute: Op, aliases: ResourceAliases, devices: dict[Value, object]) -> None:
        self.launch = launch
        self.execute = execute
        self.aliases = aliases
        self.argument_devices = devices
        self.outer: Op = launch
        self.outputs = launch.results
        parent = launch.parent
        if isinstance(parent, ParallelExecute) and launch.block.terminator.operands == launch.results:
            self.outer, self.outputs = parent, parent.results_of(parent.blocks.index(launch.block))

    def run(self) -> None:
        reads = {index: read for index, value in enumerate(self.execute.operands) if (read := self._local_read(value))}
        if len({read.operands[0] for read in reads.values()}) < len(reads):
            self.execute.explain("keeps its reads and writes apart: it reads one variable twice")
            return
        if not (reads := self._undisturbed(reads, is_forward=False)):
            return
        handles = {index: read.operands[0] for index, read in reads.items()}
        writes = dict(self._writes(set(handles.values())))
        if len({write.operands[0] for write in writes.values()}) < len(writes):
            self.execute.explain("keeps its reads and writes apart: it writes one variable twice")
            return
        self._merge(reads, self._undisturbed(writes, is_forward=True))

    def _local_read(self, value: Value) -> Op | None:
        read = value.producer(READ)
        if read is None or read.block is not self.outer.block:
            return None
        handle = read.operands[0]
        device = handle.op.get("device") if handle.op else self.argument_devices.get(handle)
        # What a replica reads in its own region is on its own device.
        if isinstance(self.outer.parent, Replicate) or device == self.launch.device:
            return read
        read.explain(f"stays apart from the execute op: its variable is not known to be on {self.launch.device}")
        return None

    def _writes(self, handles: set[Value]) -> Iterator[tuple[int, Op]]:
        for index, output in enumerate(self.outputs):
            if output.use_count == 1:
                [user] = output.users
                if user.name == ASSIGN and user.operands[0] in handles and user.block is self.outer.block:
                    yield index, user

    def _undisturbed(self, accesses: dict[int, Op], *, is_forward: bool) -> dict[int, Op]:
        """Those of `accesses` whose variable no op between them and the execute op may touch."""
        pending, safe = set(accesses.values()), set()
        touched: dict[Resource, Op] = {}
        unknown: Op | None = None
        op: Op | None = self.outer
        while pending and op and (op := op.next if is_forward else op.previous):
            if op in pending:
                pending.remove(op)
                handle = op.operands[0]
                resources = touched if self.aliases.is_unknown(handle) else self.aliases.resources(handle)
                if conflict := unknown or next((touched[item] for item in resources if item in touched), None):
                    op.explain(f"stays apart from the execute op: {conflict.name} between them may use the variable")
                else:
                    safe.add(op)
            for handle in used_handles(op):
                unknown = op if self.aliases.is_unknown(handle) else unknown
                touched |= dict.fromkeys(self.aliases.resources(handle), op)
        return {index: access for index, access in accesses.items() if access in safe}

    def _merge(self, reads: dict[int, Op], writes: dict[int, Op]) -> None:
        execute, terminator = self.execute, self.launch.body.terminator
        for index, operand in enumerate(execute.operands):
            if is_resource(operand.type):
                raise execute.error(f"has as operand {index} a variable whose reads and writes were not lifted out")
        operands = [
            reads[index].operands[0] if index in reads else value for index, value in enumerate(execute.operands)
        ]
        written = {write.operands[0]: index for index, write in writes.items()}
        attributes = {
            "device_var_reads_indices": list(reads),
            "device_var_updates_indices": [written.get(operands[index], -1) for index in reads],
        }
        builder = Builder.before(execute, [execute, *reads.values(), *writes.values()])
        merged = builder.op(EXECUTE_AND_UPDATE, operands, omit(execute.result_types, writes), attributes)
        terminator.operands = merged.results
        for op in (execute, *reads.values(), *writes.values()):
            op.record_replacement(merged)
        execute.erase()
        erase_all(
            [*writes.values(), *(read for read in reads.values() if not read.is_used)],
            "the execute op does it in place",
        )
        if self.outer is not self.launch:
            self.launch.block.terminator.operands = omit(self.launch.results, writes)
            self.outer.erase_results([self.outputs[index].index for index in writes])
        self.launch.erase_results(writes)
