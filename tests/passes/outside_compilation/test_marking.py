import pytest

from tests.passes.resources.variable_programs import HANDLE, T, in_cluster
from workbench import parse
from workbench.ir import WorkbenchError
from workbench.passes import find_pass, run_pass

SOFT = "allow_soft_placement = true"
HOST = '{_xla_outside_compilation = "0"}'
TEXT = "tensor<2x!tf_type.string>"


def reasons(text, name="tf-mark-ops-for-outside-compilation"):
    """For the name of each op that ends up marked, why."""
    module = parse(text)
    journal = run_pass(find_pass(name)(), module)
    marked = [op for op in module.walk() if "_xla_outside_compilation" in op]
    return {op.name: " ".join(journal.reasons.get(op.id, ())) for op in marked}


def test_each_marked_op_has_its_reason():
    body = f"""
        %0 = "tf.Sin"(%x) : ({T}) -> {T}
        %1 = "tf.Cos"(%0) {HOST} : ({T}) -> {T}
        %2 = "tf.Homemade"(%1) : ({T}) -> {T}
        %3 = "tf.AsString"(%2) : ({T}) -> {TEXT}"""
    assert reasons(in_cluster(f"%x: {T}", body, attributes=SOFT)) == {
        "tf.Cos": "it runs on the host: the program asks for outside compilation",
        "tf.Homemade": "it runs on the host: tf.Homemade has no kernel",
        "tf.AsString": "it runs on the host: tf.AsString works on strings, which XLA does not have",
    }


def test_without_soft_placement_every_unsupported_op_is_reported():
    body = f'%0 = "tf.Homemade"(%x) : ({T}) -> {T}\n%1 = "tf.AsString"(%0) : ({T}) -> {TEXT}'
    with pytest.raises(WorkbenchError, match=r"(?s)Homemade.*no kernel; allow soft.*AsString.*strings"):
        reasons(in_cluster(f"%x: {T}", body))


def test_a_call_is_judged_by_its_function():
    call = in_cluster(f"%x: {T}", f'"tf.PartitionedCall"(%x) {{f = @f}} : ({T}) -> ()', attributes=SOFT).rstrip("}")

    def calling(name):
        return f'{call} func.func @f(%x: {T}) {{ %0 = "{name}"(%x) : ({T}) -> {T} return }} }}'

    assert reasons(calling("tf.Sin")) == {}
    assert "calls @f, in which tf.Homemade has no kernel" in reasons(calling("tf.Homemade"))["tf.PartitionedCall"]


def test_a_shape_that_the_device_cannot_pad_stays_on_the_host_until_it_is_known():
    body = f"""
        %values, %places = "tf.Unique"(%x) : ({T}) -> (tensor<?xf32>, tensor<2xi32>)
        %0 = "tf.Neg"(%places) : (tensor<2xi32>) -> tensor<2xi32>
        %1 = "tf.Exp"(%values) : (tensor<?xf32>) -> tensor<?xf32>
        %2 = "tf.L2Loss"(%1) : (tensor<?xf32>) -> tensor<f32>
        %out = "tf.Sqrt"(%2) : (tensor<f32>) -> tensor<f32>"""
    assert reasons(in_cluster(f"%x: {T}", body, "tensor<f32>")) == {}
    found = reasons(in_cluster(f"%x: {T}", body.replace("tf.Exp", "tf.RandomShuffle"), "tensor<f32>"))
    assert list(found) == ["tf.Unique", "tf.RandomShuffle", "tf.L2Loss"]
    assert "which tf.RandomShuffle cannot take" in found["tf.Unique"]
    assert "depends on the data of tf.Unique" in found["tf.L2Loss"]
    found = reasons(in_cluster(f"%x: {T}", body.replace("(%values) :", f"(%values) {HOST} :"), "tensor<f32>"))
    assert "tf.Exp takes that on the host" in found["tf.Unique"]


def test_a_variable_that_the_host_uses_stays_on_the_host():
    body = f"""
        "tf.AssignVariableOp"(%v, %x) : ({HANDLE}, {T}) -> ()
        "tf.Homemade"(%v) {HOST} : ({HANDLE}) -> ()
        %0 = "tf.ReadVariableOp"(%other) : ({HANDLE}) -> {T}"""
    found = reasons(in_cluster(f"%v: {HANDLE}, %other: {HANDLE}, %x: {T}", body))
    assert list(found) == ["tf.AssignVariableOp", "tf.Homemade"]


def test_an_assertion_follows_only_the_strings_that_the_host_makes():
    def asserting(data):
        body = f'%made = "tf.AsString"(%x) : ({T}) -> {TEXT}\n"tf.Assert"(%p, {data}) : (tensor<i1>, {TEXT}) -> ()'
        return reasons(in_cluster(f"%x: {T}, %p: tensor<i1>, %given: {TEXT}", body, attributes=SOFT))

    assert "tf.Assert" in asserting("%made")
    assert "tf.Assert" not in asserting("%given")


def test_expansion_leaves_a_cast_that_the_device_needs():
    body = f"""
        %0 = "tf.Identity"(%x) : ({T}) -> {T}
        %1 = "tf.Cast"(%x) : ({T}) -> {T}
        %2 = "tf.Sub"(%0, %1) {HOST} : ({T}, {T}) -> {T}
        %3 = "tf.Exp"(%1) : ({T}) -> {T}"""
    assert list(reasons(in_cluster(f"%x: {T}", body), "tf-tpu-host-computation-expansion")) == ["tf.Identity", "tf.Sub"]
