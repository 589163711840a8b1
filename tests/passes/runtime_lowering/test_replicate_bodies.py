import pytest

from tests.effectful_programs import assign, program, read
from tests.helpers import assert_becomes, assert_unchanged

HOIST, COLOCATE = "tf-replicate-invariant-op-hoisting", "tf-tpu-colocate-composite-resource-ops"
CORE = "TPU_REPLICATED_CORE_0"


def replicate(*lines, inputs="[%x, %y] as %z: !f, %b as %packed: !h", alias=CORE):
    attributes = f'{{n = 2 : i32, devices = {{{alias} = ["/device:TPU:0", "/device:TPU:1"]}}}}'
    return "\n".join([f"tf_device.replicate({inputs}) {attributes} {{", *lines, "tf_device.return }"])


def on_core(line):
    return f'"tf_device.launch"() ({{ {line}\n tf_device.return }}) {{device = "{CORE}"}} : () -> ()'


def test_a_chain_of_invariant_ops_is_hoisted():
    chain, user = [read("%a", "%0"), '%1 = "tf.Sin"(%0) : (!f) -> !f'], '"tf.Mul"(%1, %z) : (!f, !f) -> !f'
    assert_becomes(program(replicate(*chain, user)), HOIST, program(*chain, replicate(user)))


def test_the_shape_of_a_variable_is_taken_from_the_first_replica():
    inputs, value = "[%a, %b] as %v: !h", read("%v", "%0")
    before = replicate(value, '"tf.Shape"(%0) : (!f) -> tensor<0xi32>', inputs=inputs)
    after = '"tf.VariableShape"(%a) : (!h) -> tensor<0xi32>', replicate(value, inputs=inputs)
    assert_becomes(program(before), HOIST, program(*after))


@pytest.mark.parametrize(
    "lines",
    [
        [assign("%a", "%z"), read("%a")],
        [on_core('"tf.Sin"(%x) : (!f) -> !f')],
        [on_core('"tf.Shape"(%z) : (!f) -> tensor<0xi32>')],
        ['"tf._TPUDeviceOrdinalPlaceholder"() {logical_core = 0} : () -> tensor<i64>'],
    ],
)
def test_what_depends_on_the_replica_stays(lines):
    assert_unchanged(program(replicate(*lines)), HOIST)


def test_packed_variables_are_colocated_through_identities_and_once():
    same = '%same = "tf.Identity"(%packed) : (!h) -> !h'
    before, after = (
        replicate(same, assign("%same"), assign("%a")),
        replicate(same, on_core(assign("%same")), assign("%a")),
    )
    assert_becomes(program(before), f"{COLOCATE},{COLOCATE}", program(after))


def test_replicas_that_are_not_on_tpus_are_not_colocated():
    assert_unchanged(program(replicate(assign("%packed"), alias="HOST")), COLOCATE)
