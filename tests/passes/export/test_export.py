import pytest

from tests.effectful_programs import TO_ISLANDS, UNKNOWN, assign, contents, edges, graph, nodes, program
from tests.helpers import assert_becomes, assert_unchanged, transformed
from workbench.dialects.tf import constant_value
from workbench.ir import WorkbenchError

REPLICAS, REGIONS, LAUNCHES = (
    "tf-replicate-to-island",
    "tf-parallel-execute-to-islands",
    "tf-launch-to-device-attribute",
)
EXPAND = ",".join([TO_ISLANDS, *(name + "{legacy-graph-export=false}" for name in (REPLICAS, REGIONS, LAUNCHES))])
EXPORT = f"{EXPAND},tf-executor-update-control-dependencies,tf-verify-for-export"
CORE = "TPU_REPLICATED_CORE_0"
ORDINAL = '"tf._TPUDeviceOrdinalPlaceholder"() {{logical_core = {}}} : () -> tensor<i64>'


def replicate(*lines):
    attributes = f'{{n = 2 : i32, devices = {{{CORE} = ["/device:TPU:4", "/device:TPU:6"]}}}}'
    return "\n".join([f"tf_device.replicate([%a, %b] as %v: !h) {attributes} {{", *lines, "tf_device.return }"])


def launch(device, *lines):
    return "\n".join(['"tf_device.launch"() ({', *lines, f'tf_device.return }}) {{device = "{device}"}} : () -> ()'])


def parallel(*lines):
    regions = ", ".join(f"{{ {line}\n tf_device.return }}" for line in lines)
    return f'"tf_device.parallel_execute"() ({regions}) : () -> ()'


def test_replicas_and_regions_become_placed_ops_that_do_not_wait_for_each_other():
    step = replicate(parallel(launch("/device:CPU:0", UNKNOWN), launch(CORE, assign("%v"))))
    module = transformed(program(UNKNOWN, step, UNKNOWN), EXPORT)
    ops = [node.wrapped for node in nodes(module)[1:5]]
    assert [(op["_parallel_execution_ids"], op["device"]) for op in ops] == [
        ("r0:0,p0:0", "/device:CPU:0"),
        ("r0:0,p0:1", "/device:TPU:4"),
        ("r0:1,p0:0", "/device:CPU:0"),
        ("r0:1,p0:1", "/device:TPU:6"),
    ]
    assert [op.operands[0].index for op in ops[1::2]] == [0, 1]
    assert edges(module) == [[], [0], [0], [0], [0], [1, 2, 3, 4], [5]]


def test_one_parallel_execute_waits_for_the_one_before():
    both = parallel(assign("%a"), assign("%b"))
    assert edges(transformed(program(both, both), EXPORT)) == [[], [], [0], [1], [2, 3]]


@pytest.mark.parametrize(("name", "op"), [(REPLICAS, replicate(UNKNOWN)), (REGIONS, parallel(UNKNOWN, UNKNOWN))])
def test_legacy_export_keeps_control_edges_and_fetches_the_rest(name, op):
    islands = (
        f"%c0 = tf_executor.island wraps {UNKNOWN}",
        f"%c1 = tf_executor.island(%c0) {{ {op}\n tf_executor.yield }}",
    )
    assert edges(transformed(graph(*islands), name)) == [[], [0], [0], [1, 2]]
    module = transformed(graph(*islands, fetch="%c1 : !tf_executor.control"), name)
    assert edges(module) == [[], [0], [0], [1, 2], [3]]
    assert contents(module)[3] == []


def test_each_replica_learns_its_device_ordinal():
    module = transformed(program(replicate(ORDINAL.format(0))), EXPAND)
    assert [constant_value(op.result) for op in module.walk("tf.Const")] == [4, 6]


def test_enqueue_ops_learn_their_replica():
    enqueue = '"tf.EnqueueTPUEmbeddingArbitraryTensorBatch"(%s) {device_ordinal = -1} : (!s) -> ()'
    module = transformed(program(replicate(enqueue)), EXPAND)
    module["tf.devices"] = ["/device:CPU:0", "/device:TPU:0", "/device:TPU:1"]
    module = transformed(str(module), "tf-replica-id-to-device-ordinal")
    assert [node.wrapped["device_ordinal"] for node in nodes(module)[:-1]] == [0, 1]


@pytest.mark.parametrize(
    ("text", "pipeline", "message"),
    [
        (program(replicate(ORDINAL.format(1))), EXPAND, "TPU_REPLICATED_CORE_1, which"),
        (program(launch("/CPU:0", launch("/GPU:0", UNKNOWN))), LAUNCHES, "is on '/CPU:0', but holds an op whose device is '/GPU:0'"),
        (program(UNKNOWN), "tf-verify-for-export", "outside a tf_executor.graph"),
        ("func.func private @elsewhere()", "tf-verify-for-export", "needs a body"),
    ],
)  # fmt: skip
def test_errors(text, pipeline, message):
    with pytest.raises(WorkbenchError, match=message):
        transformed(text, pipeline)


def test_devices_survive_a_trip_through_launches():
    text = program('%0 = "tf.Sin"(%x) {device = "/GPU:0"} : (!f) -> !f', '"tf.Cos"(%0) {device = ""} : (!f) -> !f')
    assert len(list(transformed(text, "tf-device-attribute-to-launch").walk("tf_device.launch"))) == 1
    assert_becomes(text, f"tf-device-attribute-to-launch,{LAUNCHES}", text)


def placed(name, device):
    return f'{name}, {name}_done = tf_executor.island wraps "tf.Sin"(%x) {{device = "/device:{device}"}} : (!f) -> !f'


@pytest.mark.parametrize(
    ("devices", "expected"), [(["TPU:1", "TPU:1"], "/device:TPU:1"), (["TPU:0", "TPU:1"], None), (["CPU:0"] * 2, None)]
)
def test_an_identity_follows_operands_that_share_a_tpu(devices, expected):
    identity = 'tf_executor.island wraps "tf.IdentityN"(%u, %v) : (!f, !f) -> (!f, !f)'
    module = transformed(graph(*map(placed, ["%u", "%v"], devices), identity), "tf-tpu-device-propagation")
    assert nodes(module)[2].wrapped.get("device") == expected


def test_a_tpu_device_travels_around_a_loop_but_not_to_ops_that_compute():
    text = graph(
        "%next, %token, %c0 = tf_executor.NextIteration.Source : !f",
        'tf_executor.island wraps "tf.Identity"(%next) : (!f) -> !f',
        placed("%u", "TPU:1"),
        "tf_executor.NextIteration.Sink[%token] %u : !f",
    )
    assert nodes(transformed(text, "tf-tpu-device-propagation"))[1].wrapped["device"] == "/device:TPU:1"
    cosine = 'tf_executor.island wraps "tf.Cos"(%u) : (!f) -> !f'
    assert_unchanged(graph(placed("%u", "TPU:1"), cosine), "tf-tpu-device-propagation")
