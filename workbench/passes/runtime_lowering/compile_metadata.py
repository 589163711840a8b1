"""The `TPUCompileMetadataProto` of a cluster, from its attributes."""

from collections.abc import Sequence

from google.protobuf.message import DecodeError

from workbench.analysis.devices_of_clusters import Placement
from workbench.ir import Function, Op, to_bytes
from workbench.passes.partitioning.shardings import USES_SPMD, Sharding, read_sharding
from workbench.protos import (
    DataType,
    PaddingMap,
    StepMarkerLocation,
    TPUCompileMetadataProto,
    data_type,
    decode,
    shape_proto,
)

_TWO_BIT_TYPES = (DataType.DT_INT2, DataType.DT_UINT2)


def shardings(cluster: Op, attribute: str, count: int) -> list[Sharding]:
    """The `count` shardings that `attribute` lists."""
    values = cluster.require(attribute, tuple)
    if len(values) != count:
        raise cluster.error(f"needs {count} shardings in '{attribute}', not {len(values)}")
    found = []
    for index, value in enumerate(values):
        if not isinstance(value, str) or (sharding := read_sharding(value)) is None:
            raise cluster.error(f"has {value!r} at index {index} of '{attribute}', which is not a sharding")
        found.append(sharding)
    return found


def cluster_metadata(
    cluster: Op, function: Function, placement: Placement, inputs: Sequence[Sharding], outputs: Sequence[Sharding]
) -> TPUCompileMetadataProto:
    """For a `tf_device.cluster_func`."""
    replicas, cores = len(placement.cores), len(placement.cores[0])
    metadata = _common(cluster, replicas, cores, inputs, outputs)
    metadata.use_spmd_for_xla_partitioning = cluster.require(USES_SPMD, bool)
    metadata.use_shardy_partitioner = cluster.get("use_shardy_partitioner") is True
    if "tpu_compile_options_proto" in cluster:
        try:
            metadata.compile_options.ParseFromString(to_bytes(cluster.require("tpu_compile_options_proto", str)))
        except DecodeError:
            raise cluster.error(
                "has a 'tpu_compile_options_proto' that is not a serialized TPUCompileOptions"
            ) from None
        metadata.compile_options.SetInParent()
    if placement.ordinals:
        metadata.device_assignment.replica_count, metadata.device_assignment.computation_count = replicas, cores
        for ordinals in zip(*placement.ordinals, strict=True):
            metadata.device_assignment.computation_devices.add(replica_device_ids=ordinals)

    dynamic = set(cluster.require("_dynamic_arg_index", tuple) if "_dynamic_arg_index" in cluster else ())
    for index, (argument, attributes) in enumerate(zip(metadata.args, function.argument_attributes, strict=False)):
        argument.is_same_data_across_replicas = bool(attributes.get("mhlo.is_same_data_across_replicas"))
        argument.is_bounded_dynamic_dim.append(index in dynamic)
    return metadata


def launch_metadata(launch: Op, sharding: Sharding) -> TPUCompileMetadataProto:
    """For a `tf_device.launch_func`, whose values all have the same `sharding`."""
    replicas, cores = (_count(launch, name) for name in ("num_replicas", "num_cores_per_replica"))
    metadata = _common(launch, replicas, cores, [sharding] * len(launch.operands), [sharding] * len(launch.results))
    for index, value in enumerate(launch.require("padding_map", tuple)):
        if not isinstance(value, str) or (padding := decode(PaddingMap, value)) is None:
            raise launch.error(f"has {value!r} at index {index} of 'padding_map', which is not a serialized PaddingMap")
        metadata.padding_maps.append(padding)
    return metadata


def _count(op: Op, name: str) -> int:
    count = int(op.require(name, int))
    if not 0 <= count < 2**31:
        raise op.error(f"cannot have {count} as its '{name}'")
    return count


def _common(
    op: Op, replicas: int, cores: int, inputs: Sequence[Sharding], outputs: Sequence[Sharding]
) -> TPUCompileMetadataProto:
    marker, markers = op.require("step_marker_location", str) or "STEP_MARK_AT_ENTRY", StepMarkerLocation.keys()
    if marker not in markers:
        raise op.error(f"has the 'step_marker_location' {marker!r}, which is none of {', '.join(markers)}")
    metadata = TPUCompileMetadataProto(num_replicas=replicas, num_cores_per_replica=cores, step_marker_location=marker)
    for index, (type_, sharding) in enumerate(zip(op.operand_types, inputs, strict=True)):
        if (dtype := data_type(type_)) is None or dtype in _TWO_BIT_TYPES:
            raise op.error(f"has operand {index} of type {type_}, which a TPU program cannot take")
        kind = "VARIABLE" if dtype == DataType.DT_RESOURCE else "PARAMETER"
        metadata.args.add(dtype=dtype, kind=kind, shape=shape_proto(type_.shape), sharding=sharding.proto)
    for sharding in outputs:
        metadata.retvals.add(sharding=sharding.proto)
    return metadata
