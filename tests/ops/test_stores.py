"""The host's kernels for stacks and TensorArrays."""

import numpy as np
import pytest

from tests.ops.single_ops import on_host
from tests.ops.table import f32, i32, ints
from workbench import WorkbenchError
from workbench.dialects.tf import RESOURCE
from workbench.ir import TensorType

HANDLE = TensorType(None, RESOURCE)
FLOW = np.zeros((), f32)
ROWS = np.arange(6, dtype=f32).reshape(3, 2)


def number(value):
    return np.array(value, i32)


def new_array(size, **attributes):
    return on_host("tf.TensorArrayV3", number(size), results=[HANDLE, f32], **attributes)[0]


def write(array, index, item):
    on_host("tf.TensorArrayWriteV3", array, number(index), item, FLOW, results=[f32])


def read(array, index):
    return on_host("tf.TensorArrayReadV3", array, number(index), FLOW, results=[f32])[0].tolist()


def size(array):
    return on_host("tf.TensorArraySizeV3", array, FLOW, results=[i32])[0]


def gradient(array, source):
    return on_host("tf.TensorArrayGradV3", array, FLOW, results=[HANDLE, f32], source=source)[0]


def test_a_stack_gives_its_items_back_last_first():
    (stack,) = on_host("tf.StackV2", number(2), results=[HANDLE])
    for item in ROWS[0], ROWS:
        on_host("tf.StackPushV2", stack, item, results=[f32])
    with pytest.raises(WorkbenchError, match="full at 2 items"):
        on_host("tf.StackPushV2", stack, ROWS, results=[f32])
    assert [on_host("tf.StackPopV2", stack, results=[f32])[0].shape for _ in range(2)] == [(3, 2), (2,)]
    with pytest.raises(WorkbenchError, match="the stack is empty"):
        on_host("tf.StackPopV2", stack, results=[f32])
    assert on_host("tf.StackCloseV2", stack, results=[]) == []


def test_only_a_dynamic_array_grows_and_its_gaps_are_zeros():
    array = new_array(0, dynamic_size=True)
    on_host("tf.TensorArrayScatterV3", array, ints(3, 0, 1), ROWS, FLOW, results=[f32])
    gathered = on_host("tf.TensorArrayGatherV3", array, ints(2, 3), FLOW, results=[f32])[0]
    assert (size(array), gathered.tolist()) == (4, [[0, 0], [0, 1]])
    with pytest.raises(WorkbenchError, match="1"):
        write(new_array(1), 1, ROWS)
    assert on_host("tf.TensorArrayCloseV3", array, results=[]) == []


def test_pieces_may_differ_in_length_unless_the_array_has_one_shape():
    def split(array):
        on_host("tf.TensorArraySplitV3", array, ROWS, np.array([2, 1]), FLOW, results=[f32])
        return on_host("tf.TensorArrayConcatV3", array, FLOW, results=[f32, np.dtype(np.int64)])

    assert [part.tolist() for part in split(new_array(2))] == [ROWS.tolist(), [2, 1]]
    with pytest.raises(WorkbenchError, match=r"holds items of \[2, 2\]"):
        split(new_array(2, identical_element_shapes=True))
    with pytest.raises(WorkbenchError, match="2 lengths for 3 items"):
        split(new_array(3))


def test_each_source_has_one_gradient_which_adds_up_what_is_written():
    array = new_array(2)
    write(array, 0, ROWS[1])
    write(array, 1, ROWS[0, :1])
    for _ in range(2):
        write(gradient(array, "a"), 0, ROWS[1])
    assert [read(gradient(array, "a"), index) for index in (0, 1)] == [[4, 6], [0]]
    assert (read(gradient(array, "b"), 0), read(array, 0)) == ([0, 0], [2, 3])
    wider, _ = on_host("tf.TensorArrayGradWithShape", array, FLOW, ints(3), results=[HANDLE, f32], source="c")
    assert read(wider, 1) == [[0]] * 3
