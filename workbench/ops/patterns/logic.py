"""Comparisons, truth values and assertions."""

from workbench.dialects.tf import attribute, constant_value, is_string
from workbench.ir import I1, Dense, Op, is_integer
from workbench.ops.patterns.editing import build_for, constant_for, dense_of, forward, replace_by_constants, splat_of
from workbench.ops.patterns.rules import canonicalization, fold
from workbench.ops.patterns.terms import equation, tf, x, y

_SHAPE_ERROR = "incompatible_shape_error"
_OPPOSITE = "the opposite comparison needs no negation"
# A NaN is neither less than a number nor greater or equal.
_ordered = x.where(lambda value: is_integer(value.type))

equation("invert_comparison", tf.LogicalNot(tf.Equal(x, y)), tf.NotEqual(x, y), _OPPOSITE)
equation("invert_comparison", tf.LogicalNot(tf.NotEqual(x, y)), tf.Equal(x, y), _OPPOSITE)
equation("invert_comparison", tf.LogicalNot(tf.Less(_ordered, y)), tf.GreaterEqual(x, y), _OPPOSITE)
equation("invert_comparison", tf.LogicalNot(tf.LessEqual(_ordered, y)), tf.Greater(x, y), _OPPOSITE)
equation("invert_comparison", tf.LogicalNot(tf.Greater(_ordered, y)), tf.LessEqual(x, y), _OPPOSITE)
equation("invert_comparison", tf.LogicalNot(tf.GreaterEqual(_ordered, y)), tf.Less(x, y), _OPPOSITE)


@fold("tf.LogicalAnd")
def fold_false_conjunction(op: Op) -> None:
    for dense in filter(None, map(dense_of, op.operands)):
        if dense.is_splat and dense.type is op.result.type and not dense.array.flat[0]:
            replace_by_constants(op, [dense], "one of its operands is false")
            return


@canonicalization("tf.Equal", "tf.NotEqual")
def require_compatible_shapes(op: Op) -> None:
    """Operands that cannot be broadcast give a scalar, so a result of another rank shows that they can."""
    rank = op.result.type.rank
    if not attribute(op, _SHAPE_ERROR) and (rank or all(type_.rank == rank == 0 for type_ in op.operand_types)):
        strict = build_for(op, op.name, op.operands, op.result_types, {_SHAPE_ERROR: True})
        op.replace_with(strict, "its result's type shows that the shapes are compatible")


@canonicalization("tf.ToBool")
def spell_out_truth(op: Op) -> None:
    (value,) = op.operands
    if value.type.shape == () and value.type.element is I1:
        forward(op, value, "its operand is a truth value already")
    elif value.type.shape == () and value.type.dtype is not None:
        nothing = constant_for(op, Dense("" if is_string(value.type) else 0, value.type))
        test = build_for(op, "tf.NotEqual", [value, nothing], op.result_types, {_SHAPE_ERROR: True})
        op.replace_with(test, "a scalar is true unless it is zero or empty")
    elif value.type.shape and (value.type.is_static or 0 in value.type.shape):
        replace_by_constants(op, [Dense(0 not in value.type.shape, I1)], "a tensor is true unless it is empty")


@canonicalization("tf.Assert")
def erase_true_assertion(op: Op) -> None:
    condition = constant_value(op.operands[0])
    if condition is not None and condition.size == 1 and splat_of(op.operands[0]):
        op.erase("its condition is always true")
