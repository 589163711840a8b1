"""Wire formats: compile metadata, sharding, topology and HLO.

After editing a `.proto` file, run scripts/compile_protos.py.
"""

from workbench.protos.encoding import decode, decode_either, encode, from_text, to_text
from workbench.protos.messages import (
    DataType,
    DeviceAssignmentProto,
    HloComputationProto,
    HloInstructionProto,
    HloModuleProto,
    HloProto,
    LiteralProto,
    OpSharding,
    PaddingMap,
    PrecisionConfig,
    PrimitiveType,
    ShapeProto,
    StepMarkerLocation,
    TensorShapeProto,
    TopologyProto,
    TPUCompileMetadataProto,
)
from workbench.protos.sharding import decode_sharding, parse_sharding, sharding_devices, sharding_text
from workbench.protos.tensors import data_type, element_of, shape_of, shape_proto
