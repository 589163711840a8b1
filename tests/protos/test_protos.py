import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2

from workbench import protos
from workbench.ir import parse_type

ROOT = Path(__file__).parents[2]


def described(path):
    return descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes())


def test_the_descriptor_set_is_current(tmp_path):
    pytest.importorskip("grpc_tools")
    subprocess.run([sys.executable, ROOT / "scripts/compile_protos.py", "-o", tmp_path / "fresh"], check=True)
    assert described(tmp_path / "fresh") == described(ROOT / "workbench/protos/descriptors.binpb")


def test_fields_have_tensorflows_numbers_and_types():
    pytest.importorskip("tensorflow")
    from tensorflow.compiler.xla.service import hlo_pb2
    from tensorflow.core.framework import tensor_shape_pb2
    from tensorflow.core.protobuf.tpu import dynamic_padding_pb2, topology_pb2

    theirs = hlo_pb2.HloProto, tensor_shape_pb2.TensorShapeProto, dynamic_padding_pb2.PaddingMap
    pending = [
        (getattr(protos, kind.__name__).DESCRIPTOR, kind.DESCRIPTOR) for kind in (*theirs, topology_pb2.TopologyProto)
    ]
    seen = set()
    for ours, reference in pending:
        seen.add(ours.full_name)
        for field in ours.fields:
            other = reference.fields_by_name[field.name]
            assert (field.number, field.type, field.is_repeated) == (other.number, other.type, other.is_repeated)
            if field.message_type and field.message_type.full_name not in seen:
                pending.append((field.message_type, other.message_type))
    assert "xla.OpSharding" in seen


def test_metadata_reads_back_from_either_form():
    argument = {"dtype": "DT_FLOAT", "shape": protos.shape_proto((None, 3)), "kind": "PARAMETER"}
    metadata = protos.TPUCompileMetadataProto(args=[argument], num_replicas=200)
    assert "dim {\n      size: -1\n    }" in protos.to_text(metadata)
    for form in protos.encode(metadata), protos.to_text(metadata):
        assert protos.decode_either(protos.TPUCompileMetadataProto, form) == metadata
    assert protos.decode_either(protos.TPUCompileMetadataProto, "\x0a\x7fshort") is None


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("f32", "DT_FLOAT"),
        ("ui16", "DT_UINT16"),
        ("complex<f64>", "DT_COMPLEX128"),
        ("!tf_type.resource", "DT_RESOURCE"),
    ],
)
def test_element_types_map_both_ways(text, name):
    assert protos.data_type(parse_type(f"tensor<2x{text}>")) == protos.DataType.Value(name)
    assert protos.element_of(protos.DataType.Value(name)) is parse_type(text)


def test_handles_references_and_foreign_types():
    assert protos.data_type(parse_type("tensor<!tf_type.variant<tensor<f32>>>")) == protos.DataType.DT_VARIANT
    assert protos.data_type(parse_type("tensor<!tf_type.f32ref>")) == protos.DataType.DT_FLOAT_REF
    assert protos.data_type(parse_type("tensor<i7>")) is None


@pytest.mark.parametrize("shape", [None, (), (None, 0, 4)])
def test_shapes_map_both_ways(shape):
    assert protos.shape_of(protos.shape_proto(shape)) == shape


@pytest.mark.parametrize(
    "text",
    [
        "{replicated}",
        "{maximal device=1}",
        "{devices=[2,1]1,0}",
        "{devices=[2,2]<=[4]}",
        "{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}",
        "{devices=[1,2,2]0,1,2,3 last_tile_dims={manual, replicated}}",
        "{unknown shard_like 3}",
        "{{manual}, {devices=[2]0,1}}",
    ],
)
def test_sharding_text_reads_back(text):
    sharding = protos.parse_sharding(text)
    assert protos.sharding_text(sharding) == text
    assert protos.decode_sharding(protos.encode(sharding)) == sharding


def test_sharding_details():
    assert protos.sharding_devices(protos.parse_sharding("{devices=[2,3]<=[3,2]T(1,0)}")) == [0, 2, 4, 1, 3, 5]
    assert protos.parse_sharding('{manual metadata={op_name="a}"}}') == protos.parse_sharding("{manual}")


@pytest.mark.parametrize(
    "text", ["{tiled}", "{devices=[2,2]0,1}", "{devices=[4]<=[2,2]T(0,0)}", "{{manual} x}", "junk"]
)
def test_bad_shardings_are_refused(text):
    assert protos.decode_sharding(text) is None
