"""Kinds of wrong results that people have reported against XLA compilation."""

import numpy as np
import pytest

from tests.ops.single_ops import on_device, on_host
from tests.ops.table import FLOATS, f32, i32, ints
from workbench import WorkbenchError
from workbench.dialects.tf import variant_of
from workbench.ir import I32, TensorType
from workbench.ops.handles import Variable

LIST = variant_of(TensorType((), I32))


def test_scatter_add_counts_a_repeated_row_twice():
    variable, operands = Variable(np.zeros((4, 2), f32)), (ints(1, 1, 3), np.ones((3, 2), f32))
    (compiled,) = on_device("workbench.update", variable.value, *operands, op="tf.ResourceScatterAdd", variables=[0])
    on_host("tf.ResourceScatterAdd", variable, *operands, results=[])
    assert variable.value.tolist() == compiled.tolist() == [[0, 0], [2, 2], [0, 0], [1, 1]]


@pytest.mark.parametrize("run", [on_host, on_device])
@pytest.mark.parametrize("name", ["tf.Max", "tf.Min"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("repeats", [1, 5000])
def test_extreme_of_a_nan_is_nan(run, name, dtype, repeats):
    values = np.array([7, np.nan, *[-2.5, 11] * repeats], dtype)
    assert np.isnan(run(name, values, np.int32(0))[0])


@pytest.mark.parametrize("run", [on_host, on_device])
def test_nan_survives_other_comparisons_of_long_tensors(run):
    values = np.float32([7, np.nan, *[-2.5, 11] * 5000])
    assert np.isnan(run("tf.Relu", values)[0][1])
    assert np.isnan(run("tf.Minimum", values[::-1], values)[0][[1, -2]]).all()
    assert np.isnan(run("tf.Softmax", values)[0]).all()


def test_gather_out_of_range_fails_on_the_host_and_clamps_on_the_device():
    operands = ints(10, 20, 30), ints(0, 7, -1), np.int32(0)
    with pytest.raises(WorkbenchError, match=r"indices\[1\] = 7 is not in \[0, 3\)"):
        on_host("tf.GatherV2", *operands)
    assert on_device("tf.GatherV2", *operands)[0].tolist() == [10, 30, 10]


def grown_list(may_grow):
    (items,) = on_host("tf.TensorListReserve", ints(), np.int32(0), results=[LIST])
    for i in np.arange(5, dtype=i32):
        (items,) = on_host(
            "tf.TensorListSetItem", items, i, i * i + 1, results=[LIST], resize_if_index_out_of_bounds=may_grow
        )
    return on_host("tf.TensorListStack", items, ints(), results=[i32])[0]


def test_list_of_size_zero_grows_or_fails():
    assert grown_list(True).tolist() == [1, 2, 5, 10, 17]
    with pytest.raises(WorkbenchError, match="index 0 is outside a list of 0 items"):
        grown_list(False)


def test_range_of_constants_compiles():
    assert on_device("tf.Range", *ints(0, 3, 1))[0].tolist() == [0, 1, 2]
