import random

import pytest

from tests.helpers import names
from workbench import WorkbenchError, parse
from workbench.analysis.clusters import Cluster, create_cluster, create_clusters, find_clusters
from workbench.analysis.constraints import SHAPE, VALUE
from workbench.analysis.policies import find_policy, policy, register_policy
from workbench.ir import Journal, verify
from workbench.passes import expand, run_pass

XLA = find_policy("xla")
TYPES = "!f = tensor<4xf32>\n!i = tensor<i32>\n!v = tensor<!tf_type.resource<tensor<4xf32>>>\n"


def clustered(body, **options):
    """The op names of each cluster, and what each op was told."""
    main = parse(
        f"{TYPES}func.func @main(%x: !f, %n: !i, %v: !v, %big: tensor<999xi32>) {{\n{body}\nreturn\n}}"
    ).entry()
    with Journal().recording() as journal:
        clusters = find_clusters(main.body, XLA, **options)
    reasons = {op.name: " ".join(journal.reasons[op.id]) for op in main.walk() if op.id in journal.reasons}
    return [[op.name.removeprefix("tf.") for op in cluster.ops] for cluster in clusters], reasons


def test_a_path_through_the_host_splits_a_cluster():
    clusters, reasons = clustered("""%0 = "tf.Exp"(%x) : (!f) -> !f
      %1 = "tf.Mystery"(%0) : (!f) -> !f
      %2 = "tf.Mul"(%0, %1) : (!f, !f) -> !f
      %3 = "tf.Neg"(%0) : (!f) -> !f""")
    assert clusters == [["Exp", "Neg"], ["Mul"]]
    assert reasons["tf.Mystery"] == "stays on the host: it has no kernel"
    assert "waits for the host's tf.Mystery, which uses tf.Exp" in reasons["tf.Mul"]


def test_side_effects_keep_their_order():
    clusters, reasons = clustered("""%0 = "tf.Exp"(%x) : (!f) -> !f
      "tf.AssignVariableOp"(%v, %0) : (!v, !f) -> ()
      "tf.MysteriousUpdate"(%v) : (!v) -> ()
      %1 = "tf.ReadVariableOp"(%v) : (!v) -> !f
      %2 = "tf.Mul"(%0, %1) : (!f, !f) -> !f""")
    assert clusters == [["Exp", "AssignVariableOp"], ["ReadVariableOp", "Mul"]]
    assert "side effects order after tf.AssignVariableOp" in reasons["tf.Mul"]


def test_a_needed_value_is_not_computed_from_bulk_data_in_the_same_cluster():
    clusters, reasons = clustered("""%0 = "tf.Max"(%big, %n) : (tensor<999xi32>, !i) -> !i
      %1 = "tf.AddV2"(%0, %n) : (!i, !i) -> !i
      %2 = "tf.Range"(%n, %1, %n) : (!i, !i, !i) -> tensor<?xi32>""")
    assert clusters == [["Max"], ["AddV2", "Range"]]
    assert "its value is needed at compile time by tf.AddV2 -> tf.Range" in reasons["tf.Max"]


def test_a_cluster_knows_what_it_needs_of_its_inputs():
    main = parse(f"""{TYPES}func.func @main(%x: !f, %y: !f, %n: !i) {{
      %size = "tf.Size"(%y) : (!f) -> !i
      %axis = "tf.Sub"(%size, %n) : (!i, !i) -> !i
      %0 = "tf.Sum"(%x, %axis) : (!f, !i) -> tensor<f32>
      return
    }}""").entry()
    (cluster,) = find_clusters(main.body, XLA)
    assert [cluster.constraints[argument] for argument in main.arguments] == [SHAPE, SHAPE, VALUE]
    assert create_cluster(cluster, "mine")["policy"] == "mine"


def test_filters_strings_and_devices_are_reasons():
    clusters, reasons = clustered(
        """%0 = "tf.Exp"(%x) : (!f) -> !f
        %1 = "tf.AsString"(%x) : (!f) -> tensor<4x!tf_type.string>
        %2 = "tf.Neg"(%x) {device = "/device:CPU:0"} : (!f) -> !f""",
        where=lambda op: op.name != "tf.Exp",
    )
    assert clusters == []
    assert [word in reason for word, reason in zip(("filter", "strings", "CPU:0"), reasons.values(), strict=True)] == [
        True
    ] * 3


def test_a_shared_constant_joins_nothing():
    body = """%c = "tf.Const"() {value = dense<1.0> : !f} : () -> !f
      %0 = "tf.Mul"(%x, %c) : (!f, !f) -> !f
      %1 = "tf.Sub"(%x, %c) : (!f, !f) -> !f"""
    assert clustered(body)[0] == [["Mul"], ["Sub"]]
    assert clustered(body, connected=False)[0] == [["Const", "Mul", "Sub"]]


def test_a_cluster_with_a_cycle_is_not_made():
    main = parse(f"""{TYPES}func.func @main(%x: !f) {{
      %0 = "tf.Exp"(%x) : (!f) -> !f
      %1 = "tf.Neg"(%0) : (!f) -> !f
      %2 = "tf.Abs"(%1) : (!f) -> !f
      return
    }}""").entry()
    with pytest.raises(WorkbenchError, match="comes back"):
        create_cluster(Cluster(main.body.ops[:3:2]))
    assert names(main) == ["tf.Exp", "tf.Neg", "tf.Abs", "func.return"]


@pytest.mark.parametrize("connected", [True, False])
@pytest.mark.parametrize("seed", range(25))
def test_random_blocks_stay_valid_and_keep_the_order_of_writes(seed, connected):
    draw, lines, values = random.Random(seed), [], ["%x"]
    for number in range(30):
        first, second = draw.choices(values[-6:], k=2)
        device = draw.choice(["", "", "/device:CPU:0"])
        if draw.random() < 0.2:
            lines.append(f'"tf.AssignVariableOp"(%v, {first}) {{device = "{device}"}} : (!v, !f) -> ()')
        else:
            lines.append(f'%{number} = "tf.Mul"({first}, {second}) {{device = "{device}"}} : (!f, !f) -> !f')
            values.append(f"%{number}")
    module = parse(TYPES + "\n".join(["func.func @main(%x: !f, %v: !v) {", *lines, "return }"]))
    ops, writes = module.entry().body.ops_without_terminator, list(module.walk("tf.AssignVariableOp"))
    create_clusters(find_clusters(module.entry().body, XLA, connected=connected))
    verify(module)
    assert list(module.walk("tf.AssignVariableOp")) == writes
    assert [op.parent.name == "tf_device.cluster" for op in ops] == [not op["device"] for op in ops]


def test_registering_a_policy_again_replaces_it():
    for name in "tf.Exp", "tf.Neg":
        register_policy("only-one", policy(name)(lambda op, results: {}))
        module = parse(f"""{TYPES}func.func @main(%x: !f) -> !f {{
          %0 = "tf.Exp"(%x) : (!f) -> !f
          %1 = "tf.Neg"(%0) : (!f) -> !f
          return %1 : !f
        }}""")
        run_pass(expand("tf-cluster-ops-by-policy{policy=only-one}")[0].pass_, module)
        (cluster,) = module.walk("tf_device.cluster")
        assert (names(cluster), cluster["policy"]) == ([name, "tf_device.return"], "only-one")
