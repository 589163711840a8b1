"""What is in the attributes that print as escaped bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench import protos
from workbench.debug.tables import Finding, Table
from workbench.ir import Dictionary, Op, OpRecord, TensorType, WorkbenchError, parse_module


@dataclass(frozen=True, repr=False)
class Blob(Finding):
    name: str
    """The attribute's."""
    value: Any
    """A protobuf message, a list of them, a `Module`, or None if the attribute is corrupt."""
    content: Sequence[str | Table]

    def parts(self) -> Sequence[str | Table]:
        return self.content


class Blobs(Finding, dict[str, Blob]):
    """An op's decoded attributes, by name."""

    def parts(self) -> Sequence[str | Table]:
        return [part for name, blob in self.items() for part in (f"{name}:", *blob.content)] or ["nothing to decode"]


def decode(op: Op | OpRecord) -> Blobs:
    """Compile metadata, shardings, topology, device assignment, padding maps and embedded modules."""
    blobs = Blobs()
    for name, value in _attributes(op.attributes):
        decoder = _DECODERS.get(name.rpartition(" ")[2])
        if decoder and value and (name != "metadata" or "Compile" in op.name):
            try:
                blobs[name] = Blob(name, *decoder(value, op.attributes))
            except WorkbenchError as error:
                blobs[name] = Blob(name, None, [f"cannot be decoded: {error.message}"])
    return blobs


def _attributes(attributes: Dictionary) -> Iterator[tuple[str, Any]]:
    yield from attributes.items()
    for side, kind in ("arg_attrs", "argument"), ("res_attrs", "result"):
        for index, dictionary in enumerate(attributes.get(side, ())):
            yield from ((f"{kind} {index} {name}", value) for name, value in dictionary.items())


def _message(kind: Any, value: object) -> Any:
    if not isinstance(value, str) or (message := protos.decode_either(kind, value)) is None:
        raise WorkbenchError(f"it is not a {kind.DESCRIPTOR.name}")
    return message


def _listed(value: object) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def metadata_type(argument: Any) -> str:
    element = protos.element_of(argument.dtype)
    return str(TensorType(protos.shape_of(argument.shape), element)) if element else "?"


def _metadata(value: object, attributes: Mapping[str, Any]) -> tuple[Any, list[str | Table]]:
    metadata = _message(protos.TPUCompileMetadataProto, value)
    settings = [
        (field.name, field.enum_type.values_by_number[item].name if _is_named(field, item) else str(item).strip())
        for field, item in metadata.ListFields()
        if field.name not in _NOT_SETTINGS and str(item)
    ]
    arguments = [
        (str(index), metadata_type(arg), protos.sharding_text(arg.sharding), "yes" * arg.is_same_data_across_replicas)
        for index, arg in enumerate(metadata.args)
    ]
    results = [(str(index), protos.sharding_text(result.sharding)) for index, result in enumerate(metadata.retvals)]
    devices = [
        (str(core), ", ".join(map(str, computation.replica_device_ids)))
        for core, computation in enumerate(metadata.device_assignment.computation_devices)
    ]
    tables = [
        Table((), settings),
        Table(("arg", "type", "sharding", "same in all replicas"), arguments),
        Table(("result", "sharding"), results),
        Table(("core", "device of each replica"), devices),
        _padding_table(metadata.padding_maps),
    ]
    return metadata, [table for table in tables if table.rows]


def _is_named(field: Any, item: Any) -> bool:
    return field.enum_type is not None and item in field.enum_type.values_by_number


def _padding_table(maps: Sequence[Any]) -> Table:
    rows = [(str(entry.arg_index), str(entry.shape_index), str(entry.padding_arg_index)) for entry in maps]
    return Table(("padded arg", "dimension", "arg with the true size"), rows)


def _padding(value: object, attributes: Mapping[str, Any]) -> tuple[Any, list[str | Table]]:
    maps = [_message(protos.PaddingMap, item) for item in _listed(value)]
    return maps, [_padding_table(maps)]


def _shardings(value: object, attributes: Mapping[str, Any]) -> tuple[Any, list[str | Table]]:
    shardings = [protos.decode_sharding(item) if isinstance(item, str) else None for item in _listed(value)]
    texts = [protos.sharding_text(sharding) for sharding in shardings if sharding is not None]
    if len(texts) < len(shardings):
        raise WorkbenchError("it is not an OpSharding")
    if not isinstance(value, tuple):
        return shardings[0], [texts[0]]
    return shardings, [Table(("#", "sharding"), [(str(index), text) for index, text in enumerate(texts)])]


def _points(numbers: Sequence[object]) -> list[str]:
    return [str(tuple(numbers[start : start + 4])) for start in range(0, len(numbers), 4)]


def _topology(value: object, attributes: Mapping[str, Any]) -> tuple[Any, list[str | Table]]:
    topology = _message(protos.TopologyProto, value)
    per_task = max(1, topology.num_tpu_devices_per_task)
    points = enumerate(_points(topology.device_coordinates))
    rows = [(str(index // per_task), f"TPU:{index % per_task}", point) for index, point in points]
    mesh = "x".join(map(str, topology.mesh_shape))
    return topology, [f"a {mesh} mesh", Table(("task", "device", "(x, y, z, core)"), rows)]


def _assignment(value: object, attributes: Mapping[str, Any]) -> tuple[Any, list[str | Table]]:
    cores = attributes.get("num_cores_per_replica")
    cores = cores if isinstance(cores, int) and cores > 0 else 1
    rows = [(str(index // cores), str(index % cores), point) for index, point in enumerate(_points(_listed(value)))]
    return value, [Table(("replica", "core", "(x, y, z, core)"), rows)]


def _module(value: object, attributes: Mapping[str, Any]) -> tuple[Any, list[str | Table]]:
    module = parse_module(str(value), "<embedded>")
    return module, [str(module).rstrip()]


# These get tables of their own, except the fingerprint, which tells a reader nothing.
_NOT_SETTINGS = ("args", "retvals", "device_assignment", "padding_maps", "mlir_fingerprint")
_SHARDING_NAMES = ("_XlaSharding", "_XlaShardingV2", "sharding", "mhlo.sharding", "manual_sharding")
_DECODERS: dict[str, Callable[[object, Mapping[str, Any]], tuple[Any, list[str | Table]]]] = {
    "metadata": _metadata,
    "mlir_module": _module,
    "host_mlir_module": _module,
    "topology": _topology,
    "device_assignment": _assignment,
    "padding_map": _padding,
    **dict.fromkeys((*_SHARDING_NAMES, "input_sharding_configuration", "output_sharding_configuration"), _shardings),
}
