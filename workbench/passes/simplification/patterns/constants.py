"""Computing at compile time, and keeping one copy of each constant."""

from collections.abc import Mapping, Sequence

import numpy as np

from workbench.dialects.tf import are_cast_compatible, constant_value, held_type
from workbench.dialects.tf.constants import CONSTANT_OPS
from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.dialects.tf_device import Launch
from workbench.dialects.tf_executor import Island
from workbench.ir import I32, I64, Block, Dense, Function, Op, Type, erase_all
from workbench.ops.arrays import Constant
from workbench.ops.infer import fold, infer_types
from workbench.ops.partial import UNKNOWN_SIZE, shape_elements
from workbench.passes import Pattern, pattern
from workbench.passes.simplification.folding import may_fold
from workbench.passes.simplification.patterns.replacing import constant_for

_SMALL_BYTES = 8192
"""Results up to this size are always folded; larger ones only if the operands are at least half as large."""
_LARGEST_OPERAND_BYTES = 1 << 27


def fold_pattern() -> Pattern:
    """Each pattern remembers its results, since a model does the same few sums once for each of its layers."""
    results: dict[object, list[Dense] | None] = {}

    @pattern()
    def fold_constants(op: Op) -> None:
        operands = op.operands
        if not operands or operands[0].producer(*CONSTANT_OPS) is None or not may_fold(op):
            return
        producers = [operand.producer(*CONSTANT_OPS) for operand in operands]
        values = [producer.get("value") for producer in producers if producer]
        if len(values) == len(operands) and all(isinstance(value, Dense) for value in values):
            key = (op.name, op.attributes, op.result_types, *values)
            if key not in results:
                results[key] = _evaluate(op, {index: value.array for index, value in enumerate(values)})
            if folded := results[key]:
                _replace_by_constants(op, folded, "its operands are constants")

    return fold_constants


def _evaluate(op: Op, operands: Mapping[int, Constant]) -> list[Dense] | None:
    given = sum(array.nbytes for array in operands.values())
    # A splat takes no room in the module, however many elements it has.
    limit = max(_SMALL_BYTES, 2 * sum(array.nbytes for array in operands.values() if any(array.strides)))
    is_splat = op.name in ("tf.Fill", "tf.BroadcastTo", "tf.Reshape") and not any(
        operands[op.name == "tf.Fill"].strides
    )
    if not is_splat:
        types = op.result_types if all(t.is_static for t in op.result_types) else infer_types(op, operands)
        if given > _LARGEST_OPERAND_BYTES or sum(map(_bytes, types or ())) > limit:
            return None
    arrays = fold(op, operands)
    if arrays is None or (not is_splat and sum(array.nbytes for array in arrays) > limit):
        return None
    folded = [Dense(np.asarray(array), type_.element) for array, type_ in zip(arrays, op.result_types, strict=True)]
    return folded if all(map(are_cast_compatible, [dense.type for dense in folded], op.result_types)) else None


def _bytes(type_: Type) -> int:
    return (type_.size or 0) * (type_.dtype.itemsize if type_.dtype else 1)


def _replace_by_constants(op: Op, values: Sequence[Dense], reason: str) -> None:
    if "_XlaSharding" not in op:
        op.replace_with([constant_for(op, *pair) for pair in zip(values, op.result_types, strict=True)], reason)


@pattern("tf.Shape", "tf.ShapeN", "tf.Size", "tf.Rank", "tf.VariableShape")
def fold_static_shape(op: Op) -> None:
    for operand, result in zip(op.operands, op.results, strict=False):
        type_ = held_type(operand.type) if op.name == "tf.VariableShape" else operand.type
        if type_ is None or not result.is_used or result.type.element not in (I32, I64):
            continue
        answer = {"tf.Size": type_.size, "tf.Rank": type_.rank}.get(op.name, type_.static_shape)
        if answer is not None and (result.type.element is I64 or np.max(answer, initial=0) < 2**31):
            op.explain(f"the type {type_} gives its result")
            result.replace_uses(constant_for(op, Dense(answer, result.type.element), result.type))


@pattern("tf.StridedSlice", "tf.Slice", "tf.GatherV2")
def fold_known_sizes(op: Op) -> None:
    """Sizes that are picked from a shape may be static although others are not."""
    shape = op.operands[0].producer("tf.Shape")
    if shape is None or (sizes := shape.operands[0].type.shape) is None:
        return
    arrays = [shape_elements(sizes).astype(shape.result.type.dtype), *map(constant_value, op.operands[1:])]
    operands = {index: array for index, array in enumerate(arrays) if array is not None}
    picked = fold(op, operands) if len(operands) == len(arrays) else None
    if picked and not (picked[0] == UNKNOWN_SIZE).any():
        _replace_by_constants(op, [Dense(picked[0], op.result.type.element)], "the sizes that it picks are static")


def gather_constants(function: Function) -> None:
    """Move constants to the start of the function, launch or island that they are in, and merge equal ones."""
    homes: dict[Block, Block] = {}
    kept: dict[object, Op] = {}
    leading: set[Op] = set()
    unused, repeated = [], []
    for op in function.walk(*CONSTANT_OPS):
        if not op.is_used:
            unused.append(op)
            continue
        if op.get(OUTSIDE_COMPILATION):  # The mark means something only inside its cluster.
            continue
        if (home := homes.get(op.block)) is None:
            home = homes[op.block] = (op.enclosing(Launch, Island) or function).body
        attributes = op.attributes if op.get("device") else op.attributes.without("device")
        first = kept.setdefault((home, op.name, attributes, op.result.type), op)
        if first is not op:
            op.result.replace_uses(first.result)
            repeated.append(op)
            continue
        if op.block is not home or not (op.previous is None or op.previous in leading):
            home.prepend(op)
        leading.add(op)
    erase_all(unused, "nothing uses it")
    erase_all(repeated, "an equal constant takes its place")


PATTERNS = [fold_static_shape, fold_known_sizes]
