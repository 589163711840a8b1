"""The message classes. Their pool is private, so that TensorFlow can define the same names in this process."""

from __future__ import annotations

from importlib.resources import files
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

_pool = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString((files(__package__) / "descriptors.binpb").read_bytes()).file:
    _pool.Add(_file)
    for _name, _descriptor in _pool.FindFileByName(_file.name).message_types_by_name.items():
        globals()[_name] = message_factory.GetMessageClass(_descriptor)


def _enum(name: str) -> Any:
    return EnumTypeWrapper(_pool.FindEnumTypeByName(name))


DataType = _enum("tensorflow.DataType")
PrimitiveType = _enum("xla.PrimitiveType")
StepMarkerLocation = _enum("xla.DebugOptions.StepMarkerLocation")

if TYPE_CHECKING:
    # Each class is a type of its own to a checker; the fields are checked by protobuf when they are used.

    class _OpenClass(type):
        def __getattr__(cls, name: str) -> Any: ...

    class _Open(message.Message, metaclass=_OpenClass):
        def __init__(self, **fields: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    class DeviceAssignmentProto(_Open): ...

    class HloComputationProto(_Open): ...

    class HloInstructionProto(_Open): ...

    class HloModuleProto(_Open): ...

    class HloProto(_Open): ...

    class LiteralProto(_Open): ...

    class OpSharding(_Open): ...

    class PaddingMap(_Open): ...

    class PrecisionConfig(_Open): ...

    class QuantizedConvolutionDimensions(_Open): ...

    class ShapeProto(_Open): ...

    class TensorProto(_Open): ...

    class TensorShapeProto(_Open): ...

    class TopologyProto(_Open): ...

    class TPUCompileMetadataProto(_Open): ...
