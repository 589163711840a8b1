from workbench.analysis.devices_of_clusters import core_count
from workbench.dialects.tf import held_type
from workbench.dialects.tf.replication import PARTITIONED_INPUT, PARTITIONED_OUTPUT, require_inputs
from workbench.dialects.tf.variables import ASSIGN, READ
from workbench.dialects.tf_device import CLUSTER_FUNC, ParallelExecute
from workbench.ir import Builder, Function, Op, Type, Value
from workbench.passes import FunctionPass, register_pass
from workbench.passes.partitioning.shardings import REPLICATED, USES_SPMD, annotation, are_equivalent

_LAYOUT = ("partition_dims", "_XlaSharding", "_XlaShardingV2")


@register_pass("tf-tpu-resource-partition")
class PartitionResources(FunctionPass):
    """Read and write each core's part of a partitioned variable by itself, and partition the values instead.

    Before:
        !part = tensor<!tf_type.resource<tensor<2xf32>>>
        !whole = tensor<!tf_type.resource<tensor<4xf32>>>
        func.func @main(%a: !part, %b: !part) {
          %v = "tf.TPUPartitionedInputV2"(%a, %b) {partition_dims = [2]} : (!part, !part) -> !whole
          %old = "tf.ReadVariableOp"(%v) : (!whole) -> tensor<4xf32>
          %new = "tf_device.cluster_func"(%old) {func = @step, use_spmd_for_xla_partitioning = true} : (tensor<4xf32>) -> tensor<4xf32>
          "tf.AssignVariableOp"(%v, %new) : (!whole, tensor<4xf32>) -> ()
          return
        }
        func.func private @step(tensor<4xf32>) -> tensor<4xf32>

    After:
        !part = tensor<!tf_type.resource<tensor<2xf32>>>
        func.func @main(%a: !part, %b: !part) {
          %0 = "tf.ReadVariableOp"(%a) : (!part) -> tensor<2xf32>
          %1 = "tf.ReadVariableOp"(%b) : (!part) -> tensor<2xf32>
          %old = "tf.TPUPartitionedInputV2"(%0, %1) {partition_dims = [2]} : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
          %new = "tf_device.cluster_func"(%old) {func = @step, use_spmd_for_xla_partitioning = true} : (tensor<4xf32>) -> tensor<4xf32>
          %2:2 = "tf.TPUPartitionedOutputV2"(%new) {partition_dims = [2]} : (tensor<4xf32>) -> (tensor<2xf32>, tensor<2xf32>)
          "tf.AssignVariableOp"(%a, %2#0) {validate_shape = false} : (!part, tensor<2xf32>) -> ()
          "tf.AssignVariableOp"(%b, %2#1) {validate_shape = false} : (!part, tensor<2xf32>) -> ()
          return
        }
        func.func private @step(tensor<4xf32>) -> tensor<4xf32>
    """

    def run(self, function: Function) -> None:
        for cluster in function.walk(CLUSTER_FUNC):
            if not cluster.get(USES_SPMD):
                continue
            for result in (cluster.parent if isinstance(cluster.parent, ParallelExecute) else cluster).results:
                if result.use_count == 1 and (user := result.users[0]).name == ASSIGN:
                    _partition_write(user, cluster)
            for read in dict.fromkeys(value.producer(READ) for value in cluster.operands):
                if read:
                    _partition_read(read, function)


def _parts(access: Op) -> tuple[Op, list[tuple[Value, Type]]] | None:
    """The partitioned input that `access` uses, with the handle and the type of each part, if those are known."""
    if (variable := access.operands[0].producer(PARTITIONED_INPUT)) is None:
        return None
    parts = [(handle, type_) for handle in variable.operands if (type_ := held_type(handle.type))]
    if len(parts) != len(variable.operands):
        access.explain("stays whole: the types of its variable's parts are not known")
        return None
    return variable, parts


def _partition_write(write: Op, cluster: Op) -> None:
    if (found := _parts(write)) is None:
        return
    variable, parts = found
    if "num_cores_per_replica" in cluster:
        require_inputs(variable, core_count(cluster), "core")
        parts *= core_count(cluster) // len(parts)
    elif variable.get("is_packed"):
        raise variable.error("is packed, and its cluster has no 'num_cores_per_replica' to say for how many cores")
    builder = Builder.before(write)
    types = [type_ for _, type_ in parts]
    split = builder.op(PARTITIONED_OUTPUT, write.operands[1:], types, variable.attributes.only(_LAYOUT))
    attributes = {"validate_shape": False, **write.attributes}
    for (handle, _), value in zip(parts, split.results, strict=True):
        write.record_replacement(builder.op(ASSIGN, [handle, value], (), attributes))
    write.erase()
    if not variable.is_used:
        variable.erase()


def _partition_read(read: Op, function: Function) -> None:
    if (found := _parts(read)) is None:
        return
    variable, parts = found
    builder = Builder.before(read)
    values = {handle: builder.value(read.name, [handle], type_) for handle, type_ in dict(parts).items()}
    operands = [values[handle] for handle, _ in parts]
    attributes = variable.attributes.only([*_LAYOUT, "is_packed"])
    joined = Builder.before(read, variable).value(PARTITIONED_INPUT, operands, read.result.type, attributes)
    read.result.replace_uses(joined, where=lambda user: user.name == CLUSTER_FUNC)
    if read.is_used:
        _require_whole_copy(variable, read.users[0], function)
    read.replace_with(operands[0])
    if not variable.is_used:
        variable.erase()


def _require_whole_copy(variable: Op, host_user: Op, function: Function) -> None:
    """The host reads the first part in place of the whole."""
    first = variable.operands[0]
    device = function.argument_attributes[first.index].get("tf.device", "") if first.owner is function.body else ""
    is_cut = any(count != 1 for count in variable.get("partition_dims", ()))
    if is_cut or not are_equivalent(annotation(variable) or REPLICATED, REPLICATED):
        problem = "is split among cores"
    elif "COMPOSITE" in str(device):
        problem = "is packed on a composite device"
    else:
        return
    error = variable.error(f"{problem}; the host can only read a variable of which each core has its own full copy")
    raise error.note("it is read here", host_user)
