"""Replicas before anything is compiled: annotations, and the tf_device ops."""

import numpy as np
import pytest

from tests.runtime.building import f32, module, outputs, run
from workbench.ir import WorkbenchError
from workbench.kernels import kernel
from workbench.ops.interfaces import Exchange
from workbench.runtime import Runner

ON_TPU = '_tpu_replicate = "c"'
METADATA = f'"tf.TPUReplicateMetadata"() {{{ON_TPU}, num_replicas = 2 : i64}} : () -> ()'
SUM = """%groups = "tf.Const"() {value = dense<[[0, 1]]> : tensor<1x2xi32>} : () -> tensor<1x2xi32>
  %sum = "tf.CrossReplicaSum"(%x, %groups) NOTE : ($T, tensor<1x2xi32>) -> $T"""


def annotated(body, handles=""):
    return f"""func.func @main(%a: $T, %b: $T, %v: $R, %w: $R) {{
      {METADATA}
      %x = "tf.TPUReplicatedInput"(%a, %b) : ($T, $T) -> $T
      {handles}
      {body.replace("NOTE", f"{{{ON_TPU}}}")}
      return
    }}"""


def replicated(body, handles=""):
    return f"""func.func @main(%a: $T, %b: $T, %v: $R, %w: $R) {{
      tf_device.replicate([%a, %b] as %x: $T{handles}) {{n = 2 : i32}} {{
        {body.replace("NOTE", "")}
      }}
      return
    }}"""


def variables(text):
    return [value.tolist() for value in run(text, f32(1, 2), f32(10, 20), f32(0, 0), f32(5, 5)).variables.values()]


@pytest.mark.parametrize("form", [annotated, replicated])
def test_an_unreplicated_variable_is_updated_once(form):
    assert variables(form(SUM + '\n"tf.AssignSubVariableOp"(%v, %sum) NOTE : ($R, $T) -> ()'))[0] == [-11, -22]


ADD = '"tf.AssignAddVariableOp"(%m, %x) NOTE : ($R, $T) -> ()'


@pytest.mark.parametrize(
    "text",
    [
        annotated(ADD, '%m = "tf.TPUReplicatedInput"(%v, %w) {is_mirrored_variable = true} : ($R, $R) -> $R'),
        replicated(ADD, ", [%v, %w] as %m: $R"),
    ],
)
def test_mirrored_variables_stay_separate(text):
    assert variables(text) == [[1, 2], [15, 25]]


@pytest.mark.parametrize(
    "text",
    [
        annotated(ADD, '%m = "tf.TPUReplicatedInput"(%v) {is_packed = true} : ($R) -> $R'),
        replicated(ADD, ", %v as %m: $R"),
    ],
)
def test_a_packed_variable_ends_as_replica_0_leaves_it(text):
    assert variables(text)[0] == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        annotated(f'"tf.AssignAddVariableOp"(%v, %x) {{{ON_TPU}, _xla_outside_compilation = "0"}} : ($R, $T) -> ()'),
        replicated("""\"tf_device.launch"() ({
          "tf.AssignAddVariableOp"(%v, %x) : ($R, $T) -> ()
          tf_device.return
        }) {device = "TPU_REPLICATED_HOST_0"} : () -> ()"""),
    ],
)
def test_on_the_host_all_replicas_share_a_variable(text):
    assert variables(text)[0] == [11, 22]


def test_the_observer_sees_each_replica():
    seen = {}
    runner = Runner(module(annotated('%y = "tf.Neg"(%x) NOTE : ($T) -> $T')))
    runner.run([f32(1, 2), f32(3, 4), 0.0, 0.0], lambda op, replica, values: seen.update({(op.name, replica): values}))
    assert [seen["tf.Neg", replica][0].tolist() for replica in (0, 1)] == [[-1, -2], [-3, -4]]


def collective(op, table="[[0, 1], [3, 2]]", result="$T", extra=""):
    return f"""func.func @main(%a: $T, %b: $T, %c: $T, %d: $T) -> ({", ".join([result] * 4)}) {{
      %table = "tf.Const"() {{value = dense<{table}> : tensor<2x2xi32>}} : () -> tensor<2x2xi32>
      %zero = "tf.Const"() {{value = dense<0> : $I}} : () -> $I
      %0:4 = tf_device.replicate([%a, %b, %c, %d] as %x: $T) {{n = 4 : i32}} {{
        {extra}
        %y = {op} -> {result}
        tf_device.return %y : {result}
      }}
      return %0#0, %0#1, %0#2, %0#3 : {", ".join([result] * 4)}
    }}"""


BY_TABLE = "(%x, %table) {} : ($T, tensor<2x2xi32>)"
KEYS = """%id = "tf.XlaReplicaId"() : () -> $I
  %size, %key = "tf.CollectiveAssignGroupV2"(%table, %id, %zero) : (tensor<2x2xi32>, $I, $I) -> ($I, $I)"""
FOUR = [f32(1, 2), f32(3, 4), f32(5, 6), f32(7, 8)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (collective('"tf.CrossReplicaSum"' + BY_TABLE.format("")), [[4, 6], [4, 6], [12, 14], [12, 14]]),
        (collective('"tf.CollectivePermute"' + BY_TABLE.format("")), [[0, 0], [1, 2], [7, 8], [0, 0]]),
        (
            collective(
                '"tf.AllToAll"' + BY_TABLE.format("{concat_dimension = 0, split_dimension = 0, split_count = 2}")
            ),
            [[1, 3], [2, 4], [8, 6], [7, 5]],
        ),
        (
            collective('"tf.XlaAllReduce"' + BY_TABLE.format('{reduce_op = "Mean", mode = "CrossReplica"}')),
            [[2, 3], [2, 3], [6, 7], [6, 7]],
        ),
        (
            collective(
                '"tf.XlaReduceScatter"(%x, %table, %zero) {reduce_op = "Max"} : ($T, tensor<2x2xi32>, $I)', result="$D"
            ),
            [[3], [4], [8], [7]],
        ),
        (
            collective(
                '"tf.CollectiveReduceV2"(%x, %size, %key, %zero) {merge_op = "Mul", final_op = "Id"} : ($T, $I, $I, $I)',
                extra=KEYS,
            ),
            [[3, 8], [3, 8], [35, 48], [35, 48]],
        ),
    ],
)
def test_collectives(text, expected):
    assert outputs(text, *FOUR) == expected


def test_groups_must_hold_each_replica_once():
    with pytest.raises(WorkbenchError, match="must hold each of 4 replicas once"):
        run(collective('"tf.CrossReplicaSum"' + BY_TABLE.format(""), "[[0, 1], [1, 2]]"), *FOUR)


def test_a_collective_that_one_replica_skips_is_an_error():
    body = f"""%id = "tf.XlaReplicaId"() : () -> $I
      "tf.CaseRegion"(%id) ({{
        {SUM}
        "tf.Yield"() : () -> ()
      }}, {{
        "tf.Yield"() : () -> ()
      }}) {{is_stateless = false}} : ($I) -> ()"""
    with pytest.raises(WorkbenchError, match="CrossReplicaSum' op waits for replica 1 of 2 to reach it"):
        variables(replicated(body))


def test_a_failing_replica_names_itself_and_what_waited_for_it():
    check = """%id = "tf.XlaReplicaId"() : () -> $I
      %one = "tf.Const"() {value = dense<1> : $I} : () -> $I
      %gap = "tf.Sub"(%one, %id) : ($I, $I) -> $I
      %ratio = "tf.Div"(%one, %gap) : ($I, $I) -> $I
    """
    with pytest.raises(WorkbenchError, match=r"(?s)'tf.Div' op failed.*in replica 1.*CrossReplicaSum' was waiting"):
        variables(replicated(check + SUM))


def test_partitioned_variables_are_seen_as_one():
    text = """func.func @main(%v: $R, %w: $R, %x: tensor<4xf32>) -> ($T, $T) {
      %both = "tf.TPUPartitionedInputV2"(%v, %w) {partition_dims = [2]} : ($R, $R) -> $R
      "tf.AssignAddVariableOp"(%both, %x) {_tpu_replicate = "c"} : ($R, tensor<4xf32>) -> ()
      %0:2 = "tf.TPUPartitionedOutput"(%x) {partition_dim = 0 : i64, _XlaSharding = "{devices=[2]1,0}"} : (tensor<4xf32>) -> ($T, $T)
      return %0#0, %0#1 : $T, $T
    }"""
    result = run(text, f32(1, 2), f32(3, 4), f32(10, 20, 30, 40))
    np.testing.assert_equal(result.variables, {0: [11, 22], 1: [33, 44]})
    np.testing.assert_equal(result.outputs, [[30, 40], [10, 20]])


@pytest.mark.parametrize(("dimension", "expected"), [(-1, [[1, 2], [3, 4]]), (1, [[1, 2], [4, 6]])])
def test_under_manual_sharding_each_core_computes_by_itself(dimension, expected):
    matrix, manual = "tensor<2x2xf32>", f'dim = {dimension} : i64, manual_sharding = "{{devices=[2,2]0,1,2,3}}"'
    text = f"""func.func @main(%x: {matrix}) -> {matrix} {{
      %axis = "tf.Const"() {{value = dense<0> : $I}} : () -> $I
      %0 = "tf.XlaSpmdFullToShardShape"(%x) {{{manual}}} : ({matrix}) -> tensor<*xf32>
      %1 = "tf.Cumsum"(%0, %axis) : (tensor<*xf32>, $I) -> tensor<*xf32>
      %2 = "tf.XlaSpmdShardToFullShape"(%1) {{{manual}, full_shape = #tf_type.shape<2x2>}} : (tensor<*xf32>) -> {matrix}
      return %2 : {matrix}
    }}"""
    assert outputs(text, [[1.0, 2.0], [3.0, 4.0]]) == [expected]


def test_a_padding_map_cuts_each_replica_to_its_size():
    text = f"""func.func @main(%a: $D, %b: $D, %m: $I, %n: $I) -> ($D, $D) {{
      "tf.TPUReplicateMetadata"() {{{ON_TPU}, num_replicas = 2 : i64, padding_map = ["\\18\\01"]}} : () -> ()
      %x = "tf.TPUReplicatedInput"(%a, %b) {{index = 0 : i64}} : ($D, $D) -> $D
      %size = "tf.TPUReplicatedInput"(%m, %n) {{index = 1 : i64}} : ($I, $I) -> $I
      %y = "tf.Neg"(%x) {{{ON_TPU}}} : ($D) -> $D
      %0:2 = "tf.TPUReplicatedOutput"(%y) : ($D) -> ($D, $D)
      return %0#0, %0#1 : $D, $D
    }}"""
    assert outputs(text, f32(1, 2, 0), f32(3, 0, 0), 2, 1) == [[-1, -2], [-3]]


def test_a_collective_that_is_defined_after_the_runtime_was_imported_gets_the_rule_of_its_trait(no_added_kernels):
    swap = Exchange(lambda op, operands: [own[0] for own in reversed(operands)])
    kernel("tf.SwapReplicas", traits=[swap])(lambda x: x)
    text = """func.func @main(%a: $T, %b: $T) -> ($T, $T) {
      %r:2 = tf_device.replicate([%a, %b] as %x: $T) {n = 2 : i32} {
        %y = "tf.SwapReplicas"(%x) : ($T) -> $T
        tf_device.return %y : $T
      }
      return %r#0, %r#1 : $T, $T
    }"""
    assert outputs(text, f32(1, 2), f32(3, 4)) == [[3, 4], [1, 2]]
