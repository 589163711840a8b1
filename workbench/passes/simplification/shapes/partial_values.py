"""Shape arithmetic on vectors of which only some elements are known, as in Shape -> StridedSlice -> Pack."""

from collections.abc import Sequence

import numpy as np

from workbench.ir import Op, Type
from workbench.ops.arrays import Constant
from workbench.ops.definition import definition
from workbench.ops.infer import fold
from workbench.passes.simplification.shapes.knowledge import UNKNOWN_SIZE, Known, is_worth_evaluating, may_have_gaps

_FIRST = slice(0, 1)
_MOVED_OPERANDS = {
    "tf.Pack": slice(None),
    "tf.ConcatV2": slice(0, -1),
    "tf.Split": slice(1, 2),
    **dict.fromkeys(("tf.StridedSlice", "tf.Slice", "tf.GatherV2", "tf.Unpack", "tf.SplitV", "tf.ReverseV2"), _FIRST),
    **dict.fromkeys(("tf.Reshape", "tf.Squeeze", "tf.ExpandDims", "tf.Cast"), _FIRST),
}
"""For the ops that only rearrange elements, the operands that those come from."""

_ELEMENTWISE = ("tf.Add", "tf.AddV2", "tf.Sub", "tf.Mul", "tf.FloorDiv", "tf.FloorMod", "tf.Maximum", "tf.Minimum")
_SHAPE_OPERANDS = ("shape", "dims", "input_sizes", "filter_sizes", "orig_input_shape")


def shape_elements(type_: Type) -> Constant | None:
    """What `tf.Shape` gives for a tensor of this type."""
    if type_.shape is None:
        return None
    return np.array([UNKNOWN_SIZE if size is None else size for size in type_.shape], np.int64)


def fold_partly(op: Op, operands: Sequence[Known]) -> Sequence[Constant | None] | None:
    """The results of `op`, with `UNKNOWN_SIZE` for each element that depends on an unknown one."""
    if not all(map(may_have_gaps, op.result_types)):
        return None
    if op.name in ("tf.Shape", "tf.ShapeN"):
        return [shape_elements(operand.type) for operand in operands]
    is_elementwise = op.name in _ELEMENTWISE
    if not is_elementwise and op.name not in _MOVED_OPERANDS:
        return None
    data = range(len(operands))[_MOVED_OPERANDS.get(op.name, slice(None))]
    if all(operands[index].elements is None for index in data):
        return None
    arrays = {}
    for index, operand in enumerate(operands):
        if (array := _with_gaps(operand) if index in data else operand.constant) is None:
            return None
        arrays[index] = array
    if not is_elementwise:
        return fold(op, arrays)
    gaps = [array == UNKNOWN_SIZE for array in arrays.values()]
    results = fold(op, {index: np.where(gaps[index], 1, array) for index, array in arrays.items()})
    return results and [np.where(gaps[0] | gaps[1], UNKNOWN_SIZE, results[0])]


def _with_gaps(operand: Known) -> Constant | None:
    if not may_have_gaps(operand.type) or not is_worth_evaluating(operand.type):
        return None
    if operand.elements is not None:
        return operand.elements
    return np.full(operand.type.static_shape or (), UNKNOWN_SIZE, operand.type.dtype)


def partial_shapes(op: Op, operands: Sequence[Known]) -> dict[int, Constant]:
    """The partly known operands that spell a shape, with -1 in their gaps. Elsewhere -1 would mean something."""
    declared = definition(op.name).facts
    if definition(op.name).shape is None or len(declared.operands) != len(operands):
        return {}
    return {
        index: np.where(operand.elements == UNKNOWN_SIZE, -1, operand.elements)
        for index, operand in enumerate(operands)
        if operand.elements is not None and not operand.is_complete and declared.operands[index] in _SHAPE_OPERANDS
    }
