import pytest

from tests.helpers import names, only, transformed
from tests.passes.tpu_modules import F, V, mark, metadata
from workbench import parse
from workbench.ir import WorkbenchError
from workbench.passes import find_pass, run_pass

PASS = "tf-tpu-cluster-formation"


def main(*lines):
    return f"func.func @main(%x: {F}, %y: {F}, %v: {V}, %w: {V}) {{\n" + "\n".join(lines) + "\nreturn\n}"


def unary(result, name, operand, attributes=""):
    return f'%{result} = "tf.{name}"(%{operand}) {attributes} : ({F}) -> {F}'


def assign(variable, attributes=""):
    return f'"tf.AssignVariableOp"(%{variable}, %x) {attributes} : ({V}, {F}) -> ()'


def formed(*lines):
    module = parse(main(*lines))
    return module.entry(), run_pass(find_pass(PASS)(), module)


def top_level(function):
    return [op.name.partition(".")[2] for op in function.body.ops_without_terminator]


def test_ops_in_between_go_to_the_side_that_their_data_needs_and_say_why():
    function, journal = formed(
        metadata(),
        unary("a", "Neg", "x", mark()),
        unary("b", "Exp", "a"),
        unary("c", "Sin", "y"),
        unary("d", "Log", "b"),
        unary("e", "Cos", "c", mark()),
    )
    assert top_level(function) == ["Sin", "cluster", "Exp", "Log"]
    assert names(only(function, "tf_device.cluster")) == ["tf.Neg", "tf.Cos", "tf_device.return"]
    reasons = [journal.reasons[only(function, f"tf.{name}").id][0] for name in ("Exp", "Log", "Sin")]
    assert reasons[0] == "comes after cluster 'a': it uses a result of tf.Neg, which is in it"
    assert reasons[1] == "comes after cluster 'a': it uses a result of tf.Exp, which comes after it too"
    assert reasons[2].startswith("comes before cluster 'a'")


def test_only_a_write_to_the_same_variable_waits_for_the_cluster():
    function, journal = formed(
        metadata(), assign("v", mark()), assign("v"), assign("w"), unary("a", "Neg", "x", mark())
    )
    before, cluster, after, _ = function.body.ops
    assert (before.operands[0].index, cluster.name, after.operands[0].index) == (3, "tf_device.cluster", 2)
    assert "wait for the effects" in journal.reasons[after.id][0]


def test_a_read_of_what_the_cluster_wrote_goes_behind_a_later_call_that_only_reads_it_too():
    callee = f"""func.func private @copy(%from: {V}, %to: {V}) {{
      %value = "tf.ReadVariableOp"(%from) : ({V}) -> {F}
      "tf.AssignVariableOp"(%to, %value) : ({V}, {F}) -> ()
      return
    }}"""
    call = f'"tf.LegacyCall"(%v, %w) {mark()[:-1]}, f = @copy}} : ({V}, {V}) -> ()'
    read = f'%r = "tf.ReadVariableOp"(%v) : ({V}) -> {F}'
    module = transformed(main(metadata(), assign("v", mark()), read, call, assign("w")) + callee, PASS)
    assert top_level(module.entry()) == ["cluster", "ReadVariableOp", "AssignVariableOp"]


def test_an_op_with_unknown_effects_in_the_cluster_does_not_decide_the_side_of_a_read():
    anything = f'"tf.Anything"() {mark()} : () -> ()'
    read = f'%r = "tf.ReadVariableOp"(%v) : ({V}) -> {F}'
    function, journal = formed(metadata(), assign("v", mark()), anything, read, unary("a", "Neg", "r"), anything)
    assert top_level(function) == ["cluster", "ReadVariableOp", "Neg"]
    assert not journal.diagnostics
    function, _ = formed(metadata(), anything, read, anything, assign("v", mark()))
    assert top_level(function) == ["ReadVariableOp", "cluster"]


def test_a_cluster_that_is_already_formed_moves_behind_what_it_waits_for():
    function, _ = formed(
        metadata("a"),
        metadata("b"),
        unary("early", "Neg", "x", mark("a")),
        assign("v", mark("b")),
        assign("v", mark("a")),
        unary("late", "Exp", "x", mark("b")),
    )
    assert [op["_replication_info"] for op in function.walk("tf_device.cluster")] == ["b", "a"]


def test_an_effect_in_a_cycle_is_a_warning_and_a_value_in_one_an_error():
    _, journal = formed(metadata(), assign("v", mark()), assign("v"), assign("v", mark()))
    assert ["cycle" in diagnostic.message for diagnostic in journal.diagnostics] == [True]
    with pytest.raises(WorkbenchError, match=r"4:\d+: error: 'tf.Exp' op is not in cluster 'a'"):
        formed(metadata(), unary("a", "Neg", "x", mark()), unary("b", "Exp", "a"), unary("c", "Sin", "b", mark()))


def test_packed_inputs_come_last_and_mirrored_ones_are_listed():
    function, _ = formed(
        metadata(replicas=2),
        f'%p = "tf.TPUReplicatedInput"(%v) {{is_mirrored_variable = true, is_packed = true}} : ({V}) -> {V}',
        f'%r = "tf.TPUReplicatedInput"(%x, %y) : ({F}, {F}) -> {F}',
        f'"tf.AssignVariableOp"(%p, %r) {mark()} : ({V}, {F}) -> ()',
    )
    replicate = only(function, "tf_device.replicate")
    assert replicate.operands == function.arguments[:3]
    assert replicate["_mirrored_variable_indices"] == (1,)
    assert only(function, "tf.AssignVariableOp").operands == replicate.body.arguments[::-1]


def test_batches_of_different_sizes_get_one_type_that_prints_and_parses():
    text = f"""func.func @main(%a: tensor<3x2xf32>, %b: tensor<5x2xf32>) {{
      {metadata(replicas=2)}
      %x = "tf.TPUReplicatedInput"(%a, %b) : (tensor<3x2xf32>, tensor<5x2xf32>) -> tensor<*xf32>
      %y = "tf.Neg"(%x) {mark()} : (tensor<*xf32>) -> tensor<*xf32>
      return
    }}"""
    replicate = only(parse(str(transformed(text, PASS))), "tf_device.replicate")
    assert str(replicate.body.arguments[0].type) == "tensor<?x2xf32>"


def test_partitioning_moves_inside_the_replicate_op():
    split = f'"tf.TPUPartitionedOutputV2"(%%%s) {{partition_dims = []}} : ({F}) -> ({F}, {F})'
    function, _ = formed(
        metadata(replicas=2, cores=2),
        f'%c0 = "tf.TPUReplicatedInput"(%x, %y) : ({F}, {F}) -> {F}',
        f'%c1 = "tf.TPUReplicatedInput"(%y, %x) : ({F}, {F}) -> {F}',
        f'%in = "tf.TPUPartitionedInputV2"(%c0, %c1) {{partition_dims = []}} : ({F}, {F}) -> {F}',
        unary("a", "Neg", "in", mark()),
        f'%out:2 = "tf.TPUReplicatedOutput"(%a) : ({F}) -> ({F}, {F})',
        unary("copy", "Identity", "out#1"),
        "%r0:2 = " + split % "out#0",
        "%r1:2 = " + split % "copy",
        f'"tf.Use"(%r0#0, %r0#1, %r1#0, %r1#1) : ({F}, {F}, {F}, {F}) -> ()',
    )
    assert top_level(function) == ["replicate", "Use"]
    inside = [op.name for op in only(function, "tf_device.replicate").body.ops_without_terminator]
    assert inside == ["tf.TPUPartitionedInputV2", "tf_device.cluster", "tf.TPUPartitionedOutputV2"]
    assert [value.index for value in only(function, "tf.Use").operands] == [0, 2, 1, 3]


def test_partitioned_outputs_say_themselves_how_many_parts_there_are():
    split = f'"tf.TPUPartitionedOutputV2"(%%%s) {{partition_dims = []}} : ({F}) -> ({F}, {F}, {F})'
    function, _ = formed(
        metadata(replicas=2),
        unary("a", "Neg", "x", mark()),
        f'%out:2 = "tf.TPUReplicatedOutput"(%a) : ({F}) -> ({F}, {F})',
        "%r0:3 = " + split % "out#0",
        "%r1:3 = " + split % "out#1",
        f'"tf.Use"(%r0#2, %r1#1) : ({F}, {F}) -> ()',
    )
    assert [value.index for value in only(function, "tf.Use").operands] == [4, 3]


def test_a_cluster_forms_inside_a_region():
    function, _ = formed(
        '"tf.Loop"() ({', metadata(), unary("a", "Neg", "x", mark()), '"tf.End"() : () -> ()', "}) : () -> ()"
    )
    assert only(function, "tf_device.cluster").parent.name == "tf.Loop"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([metadata(), metadata()], "a second time"),
        ([metadata(replicas=0), unary("a", "Neg", "x", mark())], "at least 1"),
        ([metadata(), unary("a", "Neg", "x", '{_replication_info = "a"}')], "_xla_compile_device_type"),
        ([metadata(), unary("a", "Neg", "x", '{_xla_compile_device_type = "GPU"}')], "'tf.Neg' op .*_replication_info"),
        (
            [metadata(), unary("a", "Neg", "x", mark()), unary("b", "Neg", "x", mark().replace("TPU", "GPU"))],
            "GPU and TPU",
        ),
        (
            [f'%r = "tf.TPUReplicatedInput"(%x, %y) : ({F}, {F}) -> {F}', unary("a", "Neg", "r")],
            "belongs to no cluster",
        ),
    ],
)
def test_bad_marks(lines, message):
    with pytest.raises(WorkbenchError, match=message):
        formed(*lines)


def island(results, op):
    return f"{results} = tf_executor.island wraps {op}"


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (f'"tf.TPUReplicatedInput"(%x, %y, %x) : ({F}, {F}, {F}) -> {F}', "needs 2 operands, one for each replica"),
        (f'"tf.TPUReplicatedInput"(%x, %y) {{is_packed = true}} : ({F}, {F}) -> {F}', "is packed"),
        (f'"tf.TPUPartitionedInput"(%x, %y) : ({F}, {F}) -> {F}', "needs 1 operands, one for each core"),
        (
            f'"tf.Abs"(%x) {{_XlaSharding = "{{maximal device=1}}", _tpu_replicate = "a"}} : ({F}) -> {F}',
            "only 1 cores",
        ),
        (f'"tf.Abs"(%x) {{_XlaSharding = "halves", _tpu_replicate = "a"}} : ({F}) -> {F}', "neither a serialized"),
    ],
)
def test_a_graph_is_validated_through_its_islands(op, message):
    graph = [
        "tf_executor.graph {",
        island("%m", '"tf.TPUReplicateMetadata"() {_tpu_replicate = "a", num_replicas = 2} : () -> ()'),
        island("%a, %c", op),
        island("%b, %d", f'"tf.Neg"(%a) {{_tpu_replicate = "a"}} : ({F}) -> {F}'),
        "tf_executor.fetch\n}",
    ]
    with pytest.raises(WorkbenchError, match=message):
        transformed(main(*graph), "tf-tpu-validate-inputs")


def test_marks_without_metadata_are_warned_of_once():
    module = parse(
        main(unary("a", "Neg", "x", '{_tpu_replicate = "a"}'), unary("b", "Neg", "a", '{_tpu_replicate = "a"}'))
    )
    [warning] = run_pass(find_pass("tf-tpu-validate-inputs")(), module).diagnostics
    assert "cluster 'a' has no tf.TPUReplicateMetadata" in warning.message
