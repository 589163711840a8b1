import pytest

from tests.effectful_programs import program, read
from tests.helpers import assert_unchanged, transformed
from workbench.ir import WorkbenchError

PASS = "tf-annotate-parameter-replication"
DEVICE = "func.func private @device(%0: !f, %1: !f, %2: !f) { return }"
CLUSTER = '"tf_device.cluster_func"({}) {{func = @device}} : (!f, !f, !f) -> ()'


def test_mirrored_and_shared_values_are_marked():
    text = program(
        "tf_device.replicate([%a, %b] as %own: !h, [%a, %b] as %mirrored: !h)",
        "{n = 2 : i32, _mirrored_variable_indices = [1]} {",
        read("%own", "%0"),
        read("%mirrored", "%1"),
        '%2 = "tf.Identity"(%x) : (!f) -> !f',
        CLUSTER.format("%0, %1, %2"),
        "tf_device.return }",
        functions=DEVICE,
    )
    marks = transformed(text, PASS).lookup("device").argument_attributes
    assert [own.get("mhlo.is_same_data_across_replicas") for own in marks] == [None, True, True]


def test_nothing_is_marked_without_replicas():
    assert_unchanged(program(CLUSTER.format("%x, %x, %y"), functions=DEVICE), PASS)


def test_a_function_with_too_few_arguments_is_an_error():
    lines = "tf_device.replicate {n = 2 : i32} {", CLUSTER.format("%x, %x, %y"), "tf_device.return }"
    with pytest.raises(WorkbenchError, match="has 3 operands, but @device takes 0"):
        transformed(program(*lines, functions="func.func private @device() { return }"), PASS)
