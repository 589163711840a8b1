import numpy as np
import pytest

from tests.helpers import names, only, transformed
from tests.passes.resources.variable_programs import HANDLE, Program, T, assert_same_values, in_cluster
from workbench import parse
from workbench.ir import WorkbenchError

ENDS = "tf-extract-head-tail-outside-compilation"
EXTRACT = "tf-extract-outside-compilation"
VERIFY = "verify-no-outside-compilation-markers"
LIFT = "tf-device-decompose-resource-ops-in-cluster,workbench-expose-variable-updates,tf-resource-op-lifting"
HOST = '{_xla_outside_compilation = "0"}'
MAPPED = '{_xla_outside_compilation = "0", _xla_map_outside_compilation = true}'
SOME, TEXT = "tensor<?xf32>", "tensor<2x!tf_type.string>"


@pytest.mark.parametrize("seed", range(24))
def test_extraction_keeps_values(seed):
    program = Program(seed, host_share=0.4)
    extracted = transformed(program.text, f"{LIFT},{ENDS},{EXTRACT},{VERIFY}" if seed % 2 else f"{LIFT},{EXTRACT}")
    assert_same_values(parse(program.text), parse(str(extracted)), program.inputs)


def test_a_host_op_waits_for_all_the_effects_before_it():
    body = f"""
        "tf.AssignVariableOp"(%a, %x) : ({HANDLE}, {T}) -> ()
        "tf.AssignVariableOp"(%b, %x) {HOST} : ({HANDLE}, {T}) -> ()
        "tf.Homemade"() {HOST} : () -> ()
        "tf.AssignVariableOp"(%a, %x) : ({HANDLE}, {T}) -> ()"""
    unique = "{tf._resource_arg_unique_id = %d}"
    module = transformed(in_cluster(f"%a: {HANDLE} {unique % 0}, %b: {HANDLE} {unique % 1}, %x: {T}", body), ENDS)
    assert names(only(module, "tf_device.launch")) == ["tf.AssignVariableOp", "tf_device.return"]
    assert only(module, "tf.Homemade").parent.name == "tf_device.cluster"


def test_a_shape_that_only_the_host_needs_does_not_pass_through_the_device():
    body = f"""
        %0 = "tf.Exp"(%x) : ({T}) -> {T}
        %values, %places = "tf.Unique"(%0) {HOST} : ({T}) -> ({SOME}, tensor<2xi32>)
        %1 = "tf.Sin"(%0) {HOST} : ({T}) -> {T}
        %2 = "tf.L2Loss"(%values) {HOST} : ({SOME}) -> tensor<f32>
        %out = "tf.Mul"(%1, %2) : ({T}, tensor<f32>) -> {T}"""
    text = in_cluster(f"%x: {T}", body, T)
    module = transformed(text, EXTRACT)
    assert all(type_.is_static for op in module.walk("tf._XlaHostComputeMlir") for type_ in op.result_types)
    assert_same_values(parse(text), module, [np.float32([1, 1])])


def test_the_shape_function_stands_alone():
    body = f"""
        %axis = "tf.Const"() {{value = dense<0> : tensor<i32>}} : () -> tensor<i32>
        %0 = "tf.Cumsum"(%x, %axis) {HOST} : ({SOME}, tensor<i32>) -> {SOME}
        %1 = "tf.Homemade"(%0, %text) {HOST} : ({SOME}, {TEXT}) -> {SOME}
        %out = "tf.Exp"(%1) : ({SOME}) -> {SOME}"""
    module = transformed(in_cluster(f"%x: {SOME}, %text: {TEXT}", body, SOME), EXTRACT)
    transfer = only(module, "tf._XlaHostComputeMlir")
    function = parse(transfer["host_mlir_module"]).entry("host_func")
    assert function.signature.inputs == transfer.operand_types
    assert names(function) == ["tf.Const", "tf.Cumsum", "tf.Placeholder", "tf.Homemade", "func.return"]


def test_a_shape_from_outside_a_branch_reaches_the_shape_function_inside():
    body = f"""
        %0 = "tf.Sin"(%x) {HOST} : ({SOME}) -> {SOME}
        "tf.IfRegion"(%p) ({{
          %1 = "tf.Cos"(%0) {HOST} : ({SOME}) -> {SOME}
          %2 = "tf.Exp"(%1) : ({SOME}) -> {SOME}
          "tf.Yield"() : () -> ()
        }}, {{ "tf.Yield"() : () -> () }}) {{is_stateless = true}} : (tensor<i1>) -> ()"""
    module = transformed(in_cluster(f"%x: {SOME}, %p: tensor<i1>", body), EXTRACT)
    outer, inner = module.walk("tf._XlaHostComputeMlir")
    assert inner.operands == outer.results


def mapped(rows=4, sharding='_XlaSharding = "{devices=[2]0,1}"', second=MAPPED):
    type_ = f"tensor<{rows}xf32>"
    body = f"""
        %0 = "tf.Exp"(%x) {{{sharding}}} : ({type_}) -> {type_}
        %1 = "tf.Sin"(%0) {MAPPED} : ({type_}) -> {type_}
        %out = "tf.Cos"(%1) {second} : ({type_}) -> {type_}"""
    return in_cluster(f"%x: {type_}", body, type_, "num_cores_per_replica = 2")


def test_mapped_ops_run_once_for_each_core_and_return_through_the_device():
    module = transformed(mapped(), EXTRACT)
    launches = list(module.walk("tf_device.launch"))
    assert [only(launch, "tf._XlaSendFromHost")["device_ordinal"] for launch in launches] == [0, 1]
    joined = only(module, "tf_device.cluster").body.terminator.operands[0].op
    assert (joined.name, joined.operand_types[0].shape) == ("tf.XlaSpmdShardToFullShape", (2,))


@pytest.mark.parametrize("device_type", [None, "CPU"])
def test_transfers_name_a_device_type_if_their_cluster_does(device_type):
    module = parse(mapped())
    only(module, "tf_device.cluster").update({"_xla_compile_device_type": device_type} if device_type else {})
    sends = transformed(str(module), EXTRACT).walk("tf._XlaSendFromHost")
    assert [send.get("device_type") for send in sends] == [device_type] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (mapped(rows=3), "2 cores cannot share the 3 rows"),
        (mapped(rows="?"), "first dimension of known size"),
        (mapped(sharding=""), "has no '_XlaSharding'"),
        (mapped(second=HOST), "mixes mapped and ordinary"),
        (
            in_cluster(f"%x: {T}", f'%0 = "tf.AsString"(%x) {HOST} : ({T}) -> {TEXT} "tf.Use"(%0) : ({TEXT}) -> ()'),
            r"'tf.Use' op is on the device, which cannot get a tensor<2x!tf_type.string>",
        ),
        (
            in_cluster(f"%x: {T}", f'%0 = "tf.AsString"(%x) : ({T}) -> {TEXT} "tf.Use"(%0) {HOST} : ({TEXT}) -> ()'),
            r"'tf.Use' op is on the host, which cannot get a tensor<2x!tf_type.string>",
        ),
    ],
    ids=["uneven", "unknown rows", "unsharded", "mixed", "string to device", "string to host"],
)
def test_what_cannot_be_transferred_is_refused(text, message):
    with pytest.raises(WorkbenchError, match=message):
        transformed(text, EXTRACT)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f'"tf.NoOp"() {HOST} : () -> ()', "still has '_xla_outside_compilation'"),
        ('"tf_device.launch"() ({ tf_device.return }) {device = "CPU"} : () -> ()', "holds a launch"),
    ],
)
def test_leftovers_are_reported(body, message):
    with pytest.raises(WorkbenchError, match=message):
        transformed(in_cluster("", body), VERIFY)
