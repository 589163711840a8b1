"""The device programs that a host module holds, and what they are compiled for."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.dialects.tf import held_type, is_resource, most_refined
from workbench.dialects.tf.constants import constant_value
from workbench.dialects.tf.execution import COMPILE
from workbench.dialects.tf_device import Launch
from workbench.dialects.tf_executor import Island
from workbench.ir import (
    Module,
    Op,
    Shape,
    TensorType,
    Type,
    Value,
    WorkbenchError,
    restore,
    to_bytes,
)
from workbench.ir.attributes import DeferredString
from workbench.ir.embedding import read_embedded
from workbench.protos import TPUCompileMetadataProto, decode_either, element_of, shape_of


@dataclass(frozen=True)
class Specialization:
    """The types of a program's arguments, and the values of those that XLA must know."""

    argument_types: tuple[Type, ...]
    frozen_constants: tuple[tuple[int, bytes], ...] = ()

    @property
    def constants(self) -> Mapping[int, NDArray[Any]]:
        types = self.argument_types
        return {
            index: np.frombuffer(data, types[index].dtype).reshape(types[index].static_shape or ())
            for index, data in self.frozen_constants
        }


class DeviceProgram:
    """What one `tf._TPUCompileMlir` compiles."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.text: str | DeferredString = op.require("mlir_module", (str, DeferredString))
        metadata = decode_either(TPUCompileMetadataProto, op.require("metadata", str))
        if metadata is None:
            raise op.error("has a 'metadata' that is not a TPUCompileMetadataProto, in binary or in text")
        self.metadata = metadata
        self.replicas: int = max(metadata.num_replicas, 1)
        self.cores: int = max(metadata.num_cores_per_replica, 1)

    @property
    def module(self) -> Module:
        """A fresh copy of the embedded module."""
        try:
            return restore(read_embedded(self.text))
        except WorkbenchError as error:
            raise self.op.error(f"has an 'mlir_module' that cannot be read: {error}") from None

    @property
    def assignment(self) -> tuple[int, ...]:
        """The number of the TPU for each core of the first replica, then of the second...; empty if any will do."""
        cores = [core.replica_device_ids for core in self.metadata.device_assignment.computation_devices]
        numbers = tuple(number for replica in zip(*cores, strict=False) for number in replica)
        if cores and (
            [len(core) for core in cores] != [self.replicas] * self.cores or len(set(numbers)) < len(numbers)
        ):
            wanted = f"{self.replicas} replicas of {self.cores} cores"
            raise self.op.error(f"has a device assignment that does not give each core of {wanted} a device of its own")
        return numbers

    @cached_property
    def digest(self) -> str:
        """Equal for compile ops that are copies of each other."""
        text = self.text if isinstance(self.text, str) else self.text.key
        return hashlib.sha256(to_bytes(text + self.op["metadata"])).hexdigest()[:16]

    @cached_property
    def declared_types(self) -> tuple[Type, ...]:
        """The arguments' types as the metadata has them."""
        elements = [element_of(argument.dtype) for argument in self.metadata.args]
        if None in elements:
            raise self.op.error(f"has no valid dtype in its metadata for argument {elements.index(None)}")
        pairs = zip(self.metadata.args, elements, strict=True)
        return tuple(TensorType(shape_of(argument.shape), element) for argument, element in pairs if element)

    @property
    def argument_types(self) -> tuple[Type, ...]:
        """All that the host module says of the arguments' types before it runs."""
        return self.types_for([_known_shape(operand) for operand in self.op.operands])

    def types_for(self, shapes: Sequence[Shape | None]) -> tuple[Type, ...]:
        """The arguments' types if the op's operands are `shapes`: one for each argument whose shape is not static."""
        types = list(self.declared_types)
        dynamic = [index for index, type_ in enumerate(types) if not type_.is_static]
        if len(shapes) != len(dynamic):
            raise self.op.error(f"gets {len(shapes)} shapes, but {len(dynamic)} of its arguments have no static shape")
        for index, shape in zip(dynamic, shapes, strict=True):
            if (refined := most_refined(types[index], TensorType(shape, types[index].element))) is None:
                raise self.op.error(f"gets the shape {list(shape or ())} for argument {index}, a {types[index]}")
            types[index] = types[index] if is_resource(refined) else refined
        return tuple(types)


def device_programs(module: Module) -> list[DeviceProgram]:
    return [DeviceProgram(op) for op in module.walk(COMPILE)]


def _known_shape(value: Value) -> Shape | None:
    """What is known of the shape that `value` holds."""
    while (holder := value.producer(Island.NAME, Launch.NAME)) is not None:
        value = holder.body.terminator.operands[value.index]
    if (sizes := constant_value(value)) is not None:
        return tuple(sizes.ravel().tolist())
    if op := value.producer("tf.Shape", "tf.ShapeN"):
        return op.operands[value.index].type.shape
    if (op := value.producer("tf.VariableShape")) and (held := held_type(op.operands[0].type)):
        return held.shape
    return None
