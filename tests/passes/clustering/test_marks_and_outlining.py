import pytest

from tests.helpers import assert_unchanged, names, only, transformed
from tests.passes.tpu_modules import F, V
from workbench.ir import WorkbenchError

CANONICALIZE = "tf-canonicalize-compile-and-replicate-attributes"


def main(body, rest="", attributes="{}"):
    return f"func.func @main(%x: {F}, %v: {V}) attributes {attributes} {{\n{body}\nreturn\n}}\n{rest}"


def cluster(body, attributes=""):
    return f'"tf_device.cluster"() ({{\n{body}\ntf_device.return\n}}) {attributes} : () -> ()'


@pytest.mark.parametrize(
    ("before", "device_type"),
    [
        ("_XlaMustCompile = true", ""),
        ('_XlaMustCompile = true, device = "CPU:0"', "CPU"),
        ("_XlaMustCompile = false", None),
    ],
)
def test_must_compile_becomes_a_device_type(before, device_type):
    op = only(transformed(main(f'"tf.Work"() {{{before}}} : () -> ()'), CANONICALIZE), "tf.Work")
    assert (op.get("_xla_compile_device_type"), "_XlaMustCompile" in op) == (device_type, False)


@pytest.mark.parametrize("marks", ['false, _tpu_replicate = "a"', 'true, device = "/device:DSP:0"'])
def test_must_compile_that_cannot_hold(marks):
    with pytest.raises(WorkbenchError, match="compil"):
        transformed(main(f'"tf.Work"() {{_XlaMustCompile = {marks}}} : () -> ()'), CANONICALIZE)


def test_cleanup_reaches_callees_and_keeps_logical_cores():
    callee = 'func.func private @f() {\n"tf.Inner"() {_replication_info = "a", device = "/device:CPU:0"} : () -> ()\nreturn\n}'
    body = cluster('"tf.StatefulPartitionedCall"() {device = "/device:TPU_REPLICATED_CORE:1", f = @f} : () -> ()')
    module = transformed(main(body, callee), "tf-tpu-cleanup-cluster-attributes")
    assert not only(module, "tf.Inner").attributes
    assert only(module, "tf.StatefulPartitionedCall")["device"] == "/device:TPU_REPLICATED_CORE:1"


def test_outlined_functions_get_distinct_names_and_only_what_they_use():
    nested = f'"tf.Loop"() ({{\n"tf.Use"(%x, %x) : ({F}, {F}) -> ()\n}}) : () -> ()'
    body = "\n".join([cluster(nested), cluster(""), cluster("", '{_cluster_outlined_function_name = "main"}')])
    module = transformed(main(body), "tf-device-cluster-outlining")
    assert [(f.symbol, len(f.arguments)) for f in module.functions[1:]] == [("_func", 1), ("_func_0", 0), ("main_0", 0)]
    assert only(module, "tf.Use").operands == module.lookup("_func").arguments * 2
    assert [list(op.attributes) for op in module.walk("tf_device.cluster_func")] == [["func"]] * 3


def test_nested_launches_are_outlined_from_the_inside():
    launch = '"tf_device.launch"() ({\n%s\ntf_device.return\n}) {device = "/device:CPU:0"} : () -> ()'
    module = transformed(main(launch % (launch % f'"tf.Use"(%x) : ({F}) -> ()')), "tf-device-launch-outlining")
    assert [names(function)[0] for function in module.functions] == [
        "tf_device.launch_func",
        "tf.Use",
        "tf_device.launch_func",
    ]


@pytest.mark.parametrize(
    ("between", "launches"),
    [
        (f'%b = "tf.Exp"(%x) : ({F}) -> {F}', 1),
        (f'%b = "tf.ReadVariableOp"(%v) : ({V}) -> {F}', 2),
    ],
)
def test_a_launch_does_not_swallow_an_effect_in_its_middle(between, launches):
    write = f'"tf.AssignVariableOp"(%v, %x) {{device = "/device:GPU:0"}} : ({V}, {F}) -> ()'
    module = transformed(main("\n".join([write, between, write])), "tf-device-cluster-formation")
    assert len(list(module.walk("tf_device.launch"))) == launches


def test_only_the_outermost_compiled_call_becomes_a_launch_of_xla():
    call = '"tf.StatefulPartitionedCall"(%%v, %%x) {f = @%s%s} : ' + f"({V}, {F}) -> ()"
    marked = ', _xla_compile_device_type = "CPU"'
    bodies = {"host": call % ("outer", marked), "outer": call % ("inner", marked), "inner": ""}
    rest = "\n".join(
        f"func.func private @{name}(%v: {V}, %x: {F}) {{\n{body}\nreturn\n}}" for name, body in bodies.items()
    )
    text = main(call % ("host", ""), rest, "{tf.entry_function = {}}")
    module = transformed(text, "tf-xla-cluster-formation,tf-device-cluster-outlining,tf-xla-rewrite")
    launch = only(module, "tf.XlaLaunch")
    assert launch.parent.symbol == "host"
    assert [function.symbol for function in module.functions if "tf._noinline" in function] == ["host"]
    assert launch.operand_types == module.lookup(launch["function"].name).signature.inputs
    assert [str(type_) for type_ in launch.operand_types] == [F, V]


def test_a_marked_entry_function_is_clustered_whole():
    attributes = '{_xla_compile_device_type = "GPU", tf.entry_function = {}}'
    module = transformed(main('"tf.Work"() : () -> ()', attributes=attributes), "tf-xla-cluster-formation")
    assert only(module, "tf.Work").parent["_xla_compile_device_type"] == "GPU"
    assert "allow_soft_placement" not in only(module, "tf_device.cluster")


def test_the_xla_rewrite_leaves_tpu_clusters():
    assert_unchanged(
        main('"tf_device.cluster_func"() {_replication_info = "a", func = @main} : () -> ()'), "tf-xla-rewrite"
    )


@pytest.mark.parametrize(
    "op", ["tf_executor.graph {\ntf_executor.fetch\n}", '"tf.Work"() {_xla_outside_compilation = "0"} : () -> ()']
)
def test_unfinished_clustering_is_refused(op):
    with pytest.raises(WorkbenchError, match=r"after clustering|not moved to the host"):
        transformed(main(op), "verify-clustering-pass")
