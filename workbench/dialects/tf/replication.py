"""The ops and attributes with which a graph says what is compiled together, replicated and partitioned."""

from workbench.ir import Op

METADATA = "tf.TPUReplicateMetadata"
REPLICATED_INPUT, REPLICATED_OUTPUT = "tf.TPUReplicatedInput", "tf.TPUReplicatedOutput"
PARTITIONED_INPUT, PARTITIONED_OUTPUT = "tf.TPUPartitionedInputV2", "tf.TPUPartitionedOutputV2"

CLUSTER_NAME, OLD_CLUSTER_NAME = "_replication_info", "_tpu_replicate"
DEVICE_TYPE = "_xla_compile_device_type"
DEVICE_TYPES = ("", "CPU", "GPU", "TPU")

MIRRORED_VARIABLES = "_mirrored_variable_indices"
"""On a `tf_device.replicate`: the arguments that are variables with the same value in each replica."""

BROADCAST_MARK = "_ici_weight_distribution_mlir_bridge_marker"
"""On the host ops that feed a tensor, or zeros in its place, for the TPUs to pass on among themselves."""


def cluster_name(op: Op) -> str | None:
    """The cluster that `op` is marked for; an error at `op` if its marks do not fit together."""
    if CLUSTER_NAME not in op and DEVICE_TYPE not in op:
        return None
    if (device_type := op.require(DEVICE_TYPE, str)) not in DEVICE_TYPES:
        raise op.error(f"cannot be compiled for '{device_type}': '{DEVICE_TYPE}' must be CPU, GPU, TPU or empty")
    name: str = op.require(CLUSTER_NAME, str)
    if not name:
        raise op.error(f"names no cluster: its '{CLUSTER_NAME}' is empty")
    return name


def require_inputs(op: Op, count: int, each: str) -> None:
    """Raise unless a replicated or partitioned input has `count` operands, or one that packs them all."""
    if op.get("is_packed") and len(op.operands) != 1:
        raise op.error(f"is packed, so it needs 1 operand, not {len(op.operands)}")
    if not op.get("is_packed") and len(op.operands) != count:
        raise op.error(f"needs {count} operands, one for each {each}, not {len(op.operands)}")


def require_outputs(op: Op, count: int, each: str) -> None:
    if len(op.results) != count:
        raise op.error(f"needs {count} results, one for each {each}, not {len(op.results)}")


def forward_if_single(op: Op) -> bool:
    """Erase a replicated input or output that has just one replica. Returns whether it did."""
    is_single = len(op.operands) == len(op.results) == 1
    if is_single:
        op.replace_with(op.operands, "with one replica, it only passes its operand on")
    return is_single
