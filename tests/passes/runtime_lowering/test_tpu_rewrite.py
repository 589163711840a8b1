import numpy as np
import pytest

from tests.helpers import names, only, transformed
from tests.passes.tpu_modules import F, cluster_attributes, device, system
from workbench import parse
from workbench.ir import WorkbenchError
from workbench.passes import find_pass, run_pass
from workbench.protos import TPUCompileMetadataProto, decode, from_text, sharding_text
from workbench.runtime import Runner

PASS = "tf-tpu-rewrite"
STATUS = "tensor<!tf_type.string>"


def program(type_=F, sharding="", cores=1, **changes):
    """One cluster that negates %x."""
    return f"""module attributes {system(cores)} {{
      func.func @main(%x: {type_}) -> {type_} {{
        %0 = "tf_device.cluster_func"(%x) {cluster_attributes([sharding], [sharding], cores, **changes)} : ({type_}) -> {type_}
        return %0 : {type_}
      }}
      func.func private @step(%x: {type_}) -> {type_} {{
        %0 = "tf.Neg"(%x) : ({type_}) -> {type_}
        return %0 : {type_}
      }}
    }}"""


def host(body, cores=1, replicas=1, step=f"return %x : {F}", rest=""):
    return f"""module attributes {system(cores * replicas)} {{
      func.func @main(%x: {F}) {{\n{body}\nreturn\n}}
      func.func private @step(%x: {F}) -> {F} {{\n{step}\n}}
      {rest}
    }}"""


def cluster(operand="%x", sharding="", **options):
    return f'"tf_device.cluster_func"({operand}) {cluster_attributes([sharding], [sharding], **options)} : ({F}) -> {F}'


def status_of(name, attribute="_tpu_compilation_status"):
    return f'"tf.TPUCompilationResult"() {{{attribute} = "{name}"}} : () -> {STATUS}'


def test_metadata_is_the_same_message_in_binary_and_as_text():
    text = program("tensor<4x?xf32>", "{devices=[2,1]1,0}", cores=2, step_marker_location="STEP_MARK_NONE")
    binary, debug = (
        only(transformed(text, name), "tf._TPUCompileMlir") for name in (PASS, PASS + "{tpu-compile-metadata-debug}")
    )
    metadata = decode(TPUCompileMetadataProto, binary["metadata"])
    assert metadata == from_text(TPUCompileMetadataProto, debug["metadata"])
    assert [dim.size for dim in metadata.args[0].shape.dim] == [4, -1]
    assert sharding_text(metadata.retvals[0].sharding) == "{devices=[2,1]1,0}"
    assert [list(core.replica_device_ids) for core in metadata.device_assignment.computation_devices] == [[0], [1]]
    assert "STEP_MARK_NONE" in debug["metadata"]
    assert [value.op.name for value in binary.operands] == ["tf.Shape"]


def test_the_embedded_module_stands_alone_and_keeps_lineage():
    rest = "func.func @helper() {\nfunc.call @helper() : () -> ()\nreturn }\nfunc.func @unused() { return }"
    step = f'"tf.Refer"() {{to = [@helper, {{again = @step, host = @main}}]}} : () -> ()\nreturn %x : {F}'
    module = parse(host("%0 = " + cluster(), step=step, rest=rest))
    original = only(module, "tf.Refer")
    journal = run_pass(find_pass(PASS)(), module)
    text = only(module, "tf._TPUCompileMlir")["mlir_module"]
    embedded = parse(text)
    assert [(f.symbol, f.is_public) for f in embedded.functions] == [
        ("main", True),
        ("main_0", False),
        ("helper", False),
    ]
    assert str(only(embedded, "tf.Refer")["to"]) == "(@helper, {again = @main, host = @main_0})"
    assert [op.origins for op in journal.embedded[text].walk() if op.name == "tf.Refer"] == [(original.id,)]


@pytest.mark.parametrize(
    ("shape", "sharding", "cores", "tile"),
    [
        ((4, 6), "{devices=[2,2]3,1,2,0}", 4, "2x3"),
        ((5, 3), "{devices=[2,2]<=[4]}", 4, "3x2"),
        ((4, 6), "{devices=[1,2,2]0,2,1,3 last_tile_dim_replicate}", 4, "4x3"),
        ((4, 6), "{replicated}", 2, "4x6"),
    ],
)
def test_tiles_are_cut_and_joined_so_that_the_result_is_the_same(shape, sharding, cores, tile):
    module = transformed(program(f"tensor<{shape[0]}x{shape[1]}xf32>", sharding, cores), PASS)
    executes = list(module.walk("tf.TPUExecute"))
    assert [str(op.operands[0].type) for op in executes] == [f"tensor<{tile}xf32>"] * cores
    assert [op.parent.device for op in executes] == [device(f"TPU:{core}") for core in range(cores)]
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    np.testing.assert_array_equal(Runner(module, device="cpu").run([x]).outputs[0], -x)


def test_a_maximal_value_goes_to_its_core_alone():
    module = transformed(program(sharding="{maximal device=1}", cores=2), PASS)
    assert [(len(op.operands), len(op.results)) for op in module.walk("tf.TPUExecute")] == [(1, 0), (2, 1)]


def test_partitioned_values_go_straight_to_and_from_the_cores():
    body = f"""%y = "tf.Exp"(%x) : ({F}) -> {F}
      %in = "tf.TPUPartitionedInputV2"(%x, %y) {{partition_dims = []}} : ({F}, {F}) -> {F}
      %0 = {cluster("%in", cores=2)}
      %out:2 = "tf.TPUPartitionedOutputV2"(%0) {{partition_dims = []}} : ({F}) -> ({F}, {F})
      "tf.Use"(%out#1, %out#0) : ({F}, {F}) -> ()"""
    module = transformed(host(body, cores=2), PASS)
    assert not [name for name in names(module) if "Partitioned" in name]
    assert [op.operands[0].op for op in module.walk("tf.TPUExecute")] == [None, only(module, "tf.Exp")]
    assert only(module, "tf.Use").operands == only(module, "tf_device.parallel_execute").results[::-1]


def test_the_cores_join_the_host_regions_and_give_them_the_key():
    body = f"""tf_device.replicate {{n = 2 : i32}} {{
      %0:2 = "tf_device.parallel_execute"() ({{
        %1 = {cluster(cores=2, replicas=2)}
        tf_device.return %1 : {F}
      }}, {{
        %key = "tf._XlaCompileMlirPlaceholderProgramKey"() : () -> tensor<3x!tf_type.string>
        %1 = "tf.Host"(%key) : (tensor<3x!tf_type.string>) -> {F}
        tf_device.return %1 : {F}
      }}) : () -> ({F}, {F})
      "tf.Use"(%0#0, %0#1) : ({F}, {F}) -> ()
      tf_device.return
    }}"""
    module = transformed(host(body, cores=2, replicas=2), PASS)
    assert [value.index for value in only(module, "tf.Use").operands] == [0, 2]
    assert only(module, "tf.Host").operands[0] is only(module, "tf._TPUCompileMlir").parent.results[1]
    assert only(module, "tf_device.replicate").devices["TPU_REPLICATED_CORE_1"] == (device("TPU:1"), device("TPU:3"))


def test_a_status_reaches_a_user_that_stood_before_the_replicas():
    body = f"""%status = {status_of("step")}
      "tf.Use"(%status) : ({STATUS}) -> ()
      tf_device.replicate {{n = 2 : i32}} {{
        %0 = {cluster(replicas=2)}
        tf_device.return
      }}"""
    replicate, use, _ = transformed(host(body, replicas=2), PASS).entry().body.ops
    assert use.operands == replicate.results[:1]
    assert replicate.body.terminator.operands[0].op.wrapped.name == "tf._TPUCompileMlir"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (program(topology=None), "requires attribute 'topology'"),
        (program(use_spmd_for_xla_partitioning=None), "use_spmd_for_xla_partitioning"),
        (program(step_marker_location="SOON"), "'SOON', which is none of"),
        (program(input_sharding_configuration=[]), "needs 1 shardings"),
        (program(sharding="halves"), "not a sharding"),
        (program(sharding="{maximal device=1}"), "does not fit"),
        (program("tensor<4xf32>", "{devices=[4]0,1,2,3}", cores=2), "does not fit"),
        (program("tensor<4xf32>", "{devices=[1,2]0,1}", cores=2), "shards dimension 1"),
        (program("tensor<5x?xf32>", "{devices=[2,1]0,1}", cores=2), "fully known shape"),
        (program("tensor<4xi7>").replace("tf.Neg", "tf.Unknown"), "cannot take"),
        (program(tpu_compile_options_proto="fast"), "TPUCompileOptions"),
        (host(f'%s = {status_of("gone")}\n"tf.Use"(%s) : ({STATUS}) -> ()'), "no such cluster"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_clusters_that_cannot_be_rewritten(text, message):
    with pytest.raises(WorkbenchError, match=message):
        transformed(text, PASS)


def launch(name, operand, padding="[]"):
    counts = "num_cores_per_replica = 1, num_replicas = 1"
    attributes = f'_tpu_replicate = "{name}", device = "", func = @step, {counts}, padding_map = {padding}, step_marker_location = ""'
    return f'"tf_device.launch_func"({operand}) {{{attributes}}} : (tensor<?xf32>) -> tensor<?xf32>'


def launches(padding="[]"):
    return f"""func.func @main(%x: tensor<?xf32>) -> (tensor<?xf32>, {STATUS}, {STATUS}) {{
      %in = "tf.TPUReplicatedInput"(%x) : (tensor<?xf32>) -> tensor<?xf32>
      %0 = {launch("a", "%in", padding)}
      %1 = {launch("b", "%0")}
      %b = {status_of("b", "_tpu_replicate")}
      %a = {status_of("a", "_tpu_replicate")}
      return %1, %a, %b : tensor<?xf32>, {STATUS}, {STATUS}
    }}
    func.func private @step(%x: tensor<?xf32>) -> tensor<?xf32> {{
      %0 = "tf.Square"(%x) : (tensor<?xf32>) -> tensor<?xf32>
      return %0 : tensor<?xf32>
    }}"""


def test_each_launch_reports_its_own_status_and_the_result_runs():
    module = transformed(launches(), PASS)
    assert [value.op for value in module.entry().returned[1:]] == list(module.walk("tf._TPUCompileMlir"))
    assert "tf.TPUReplicatedInput" not in names(module)
    np.testing.assert_array_equal(Runner(module, device="cpu").run([np.float32([2, 3])]).outputs[0], [16, 81])


def test_padding_maps_of_a_launch():
    first, _ = transformed(launches(r'["\10\01\18\04"]'), PASS).walk("tf._TPUCompileMlir")
    [padding] = decode(TPUCompileMetadataProto, first["metadata"]).padding_maps
    assert (padding.arg_index, padding.shape_index, padding.padding_arg_index) == (0, 1, 4)
    with pytest.raises(WorkbenchError, match="index 0 of 'padding_map'"):
        transformed(launches("[7]"), PASS)
