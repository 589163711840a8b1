import pytest

from tests.helpers import assert_unchanged, names, only, transformed
from tests.passes.tpu_modules import F, V, mark, metadata
from workbench.ir import WorkbenchError
from workbench.passes.partitioning.shardings import are_equivalent, on_core, read_sharding

M = "tensor<4x6xf32>"
ROWS, COLUMNS = "{devices=[2,1]0,1}", "{devices=[1,2]0,1}"


def identified(body, returned="%0", argument="", rest=""):
    """The cluster of a function from %x and %bias to one result."""
    text = f"""func.func @main(%x: {M}, %bias: tensor<6xf32>) {{
      %0 = "tf_device.cluster_func"(%x, %bias) {{func = @step, num_cores_per_replica = 2, use_spmd_for_xla_partitioning = true}} : ({M}, tensor<6xf32>) -> {M}
      return
    }}
    func.func private @step(%x: {M} {argument}, %bias: tensor<6xf32>) -> {M} {{
      {body}
      return {returned} : {M}
    }} {rest}"""
    op = only(transformed(text, "tf-tpu-sharding-identification"), "tf_device.cluster_func")
    return [
        *op["input_sharding_configuration"],
        *op["output_sharding_configuration"],
        op["use_spmd_for_xla_partitioning"],
    ]


def annotated(result, operand, sharding, more=""):
    return f'\n%{result} = "tf.XlaSharding"(%{operand}) {{_XlaSharding = "{sharding}"{more}}} : ({M}) -> {M}\n'


def test_partial_tiling_is_read_in_every_spelling():
    sharding = read_sharding("{devices=[1,2,2]<=[2,2]T(1,0) last_tile_dim_replicate}")
    assert (sharding.splits, sharding.copies, sharding.cores) == ({1: 2}, 2, (0, 2, 1, 3))
    assert are_equivalent("", "{devices=[1,2]0,1 last_tile_dims={replicated}}")
    assert are_equivalent(ROWS, "{devices=[2,1]<=[2]}")
    assert not are_equivalent(ROWS, "{devices=[2,1]1,0}")


def test_a_sharding_spreads_through_elementwise_ops_but_not_to_what_is_broadcast():
    body = f'%sum = "tf.AddV2"(%x, %bias) : ({M}, tensor<6xf32>) -> {M}' + annotated("s", "sum", ROWS)
    assert identified(body + f'%0 = "tf.Tanh"(%s) : ({M}) -> {M}') == [ROWS, "", ROWS, True]


def test_a_sharding_is_found_in_a_callee():
    rest = f"func.func private @f(%x: {M}) -> {M} {{ {annotated(0, 'x', COLUMNS)} return %0 : {M} }}"
    assert identified(f"%0 = func.call @f(%x) : ({M}) -> {M}", rest=rest) == [COLUMNS, "", COLUMNS, True]


def test_an_input_and_the_output_in_its_buffer_share_a_sharding():
    body = f'%y = "tf.Mix"(%x) : ({M}) -> {M}' + annotated(0, "y", ROWS)
    assert identified(body) == ["", "", ROWS, True]
    assert identified(body, argument="{tf.aliasing_output = 0}") == [ROWS, "", ROWS, True]
    with pytest.raises(WorkbenchError, match="shards them differently"):
        identified(body + annotated("z", "x", COLUMNS), argument="{tf.aliasing_output = 0}")


@pytest.mark.parametrize(
    "body",
    [
        annotated(0, "x", "{devices=[1,1,2]0,1}"),
        f'%0 = "tf.Identity"(%x) {{device = "/device:TPU_REPLICATED_CORE:1"}} : ({M}) -> {M}',
    ],
)
def test_what_spmd_cannot_do_turns_it_off(body):
    assert identified(body) == [on_core(0)] * 3 + [False]


def test_the_two_spellings_of_an_annotation_must_agree():
    with pytest.raises(WorkbenchError, match="two shardings that differ"):
        identified(annotated(0, "x", ROWS, f', _XlaShardingV2 = "{COLUMNS}"'))


@pytest.mark.parametrize(("dimension", "parts"), [(-1, ()), (0, (2, 1))])
def test_an_old_partitioned_output(dimension, parts):
    op = f'"tf.TPUPartitionedOutput"(%x) {{partition_dim = {dimension}}} : ({M}) -> (tensor<*xf32>, tensor<*xf32>)'
    module = transformed(f"func.func @main(%x: {M}) {{\n%0:2 = {op}\nreturn }}", "tf-tpu-partitioned-op-conversion")
    assert only(module, "tf.TPUPartitionedOutputV2")["partition_dims"] == parts


def test_a_packed_input_is_unpacked_for_the_cores_of_its_own_cluster():
    text = f"""func.func @main(%x: {F}) {{
      {metadata("other", replicas=2, cores=2)}
      {metadata("a", replicas=2, cores=3)}
      %p = "tf.TPUPartitionedInputV2"(%x) {{is_packed = true, partition_dims = []}} : ({F}) -> {F}
      %r = "tf.TPUReplicatedInput"(%p, %p) : ({F}, {F}) -> {F}
      %y = "tf.Neg"(%r) {mark("a")} : ({F}) -> {F}
      return
    }}"""
    joined = only(transformed(text, "tf-tpu-reorder-replicate-partitioned-inputs"), "tf.TPUPartitionedInputV2")
    assert [(len(value.op.operands), value.op["is_packed"]) for value in joined.operands] == [(1, True)] * 3


def variable_with_host_reader(sharding, uses_spmd="true"):
    return f"""func.func @main(%a: {V}, %b: {V}) {{
      %v = "tf.TPUPartitionedInputV2"(%a, %b) {{_XlaSharding = "{sharding}", partition_dims = []}} : ({V}, {V}) -> {V}
      %x = "tf.ReadVariableOp"(%v) : ({V}) -> {F}
      "tf.Log"(%x) : ({F}) -> {F}
      "tf_device.cluster_func"(%x) {{func = @step, use_spmd_for_xla_partitioning = {uses_spmd}}} : ({F}) -> ()
      return
    }}
    func.func private @step({F})"""


def test_the_host_reads_the_first_copy_of_a_replicated_variable_only():
    function = transformed(variable_with_host_reader(""), "tf-tpu-resource-partition").entry()
    assert only(function, "tf.Log").operands[0].op.operands == function.arguments[:1]
    assert names(function).count("tf.ReadVariableOp") == 2
    with pytest.raises(WorkbenchError, match="split among cores"):
        transformed(variable_with_host_reader(ROWS), "tf-tpu-resource-partition")
    assert_unchanged(variable_with_host_reader(ROWS, uses_spmd="false"), "tf-tpu-resource-partition")


def test_only_annotated_inputs_are_dynamic():
    text = f"""func.func @main(%x: {M}) {{
      %0:2 = "tf_device.launch"() ({{
        %1 = "tf.TPUAnnotateTensorsWithDynamicShape"(%x) : ({M}) -> {M}
        tf_device.return %x, %1 : {M}, {M}
      }}) {{device = ""}} : () -> ({M}, {M})
      "tf_device.cluster_func"(%0#0, %x, %0#1) {{_replication_info = "a", func = @step}} : ({M}, {M}, {M}) -> ()
      return
    }}
    func.func private @step(%a: {M}, %b: {M}, %c: {M}) {{ return }}"""
    module = transformed(text, "tf-tpu-annotate-dynamic-shape-inputs")
    assert only(module, "tf_device.cluster_func")["_dynamic_arg_index"] == (2,)
