"""Packing, concatenating and unpacking, and the elementwise ops that can be done once for all the parts."""

from collections.abc import Sequence

from workbench.ir import I32, Dense, Op, TensorType, Value, is_float
from workbench.ops.patterns.editing import build_for, constant_for, integers_of
from workbench.ops.patterns.rules import canonicalization

# Of all elementwise ops, TensorFlow moves only these.
_UNARY = ("tf.Log1p", "tf.Neg")
_BINARY = ("tf.AddV2", "tf.Mul", "tf.RealDiv", "tf.Sub")
_NEUTRAL = {"tf.Mul": 1, "tf.RealDiv": 1, "tf.Sub": 0}
_ONCE = "one op does for all the parts what was done to each"


@canonicalization("tf.Pack")
def reshape_pack_of_one(op: Op) -> None:
    shape = op.result.type.static_shape
    if len(op.operands) == 1 and op.operands[0].type.is_static and shape is not None:
        operands = [op.operands[0], constant_for(op, Dense(shape, I32))]
        op.replace_with(build_for(op, "tf.Reshape", operands, op.result_types), "it only adds an axis")


@canonicalization("tf.Unpack")
def hoist_unary_out_of_unpack(op: Op) -> None:
    users = op.users
    if users and users[0].name in _UNARY and all(user.name == users[0].name for user in users):
        whole = build_for(op, users[0].name, op.operands, op.operand_types)
        parts = build_for(op, op.name, whole.results, op.result_types, {"axis": op.get("axis", 0)})
        for user in users:
            part = parts.results[user.operands[0].index]
            part.type = user.result.type
            user.replace_with(part, _ONCE)
        op.replace_with(parts, _ONCE)


@canonicalization("tf.ConcatV2")
def hoist_unary_out_of_concat(op: Op) -> None:
    *parts, axis = op.operands
    first = parts[0].producer(*_UNARY)
    makers = [maker for part in parts if first and (maker := part.producer(first.name))]
    if len(makers) == len(parts):
        joined = build_for(op, op.name, [*(maker.operands[0] for maker in makers), axis], op.result_types)
        op.replace_with(build_for(op, makers[0].name, joined.results, op.result_types), _ONCE)


@canonicalization("tf.ConcatV2")
def hoist_binary_out_of_concat(op: Op) -> None:
    """Columns that are each combined with a scalar are joined, and then combined with the vector of the scalars.

    Fewer than half of them may lack the op. Those get its neutral scalar.
    """
    *parts, axis_operand = op.operands
    first = parts[0].producer(*_BINARY)
    axes = integers_of(axis_operand) if first else None
    if first is None or not axes or axes[0] < 0 or op.result.type.shape is None:
        return
    makers = [part.producer(first.name) for part in parts]
    side = 1 if first.operands[1].type.shape == () else 0
    columns = [maker.operands[1 - side] if maker else part for maker, part in zip(makers, parts, strict=True)]
    if not _are_columns(columns, axes[0]) or any(maker and maker.operands[side].type.shape != () for maker in makers):
        return
    if lacking := makers.count(None):
        is_neutral = first.name in _NEUTRAL and (side == 1 or first.name == "tf.Mul")
        if 2 * lacking >= len(parts) or not is_neutral or not is_float(op.result.type):
            return
        neutral = constant_for(op, Dense(_NEUTRAL[first.name], op.result.type.element))
    scalars = [maker.operands[side] if maker else neutral for maker in makers]

    def join(index: int) -> Value:
        if index == side:
            vector = TensorType([len(parts)], op.result.type.element)
            return build_for(op, "tf.Pack", scalars, [vector], {"axis": 0}).result
        axis = constant_for(op, Dense(axes[0], axis_operand.type.element))
        return build_for(op, op.name, [*columns, axis], op.result_types).result

    op.replace_with(build_for(op, first.name, [join(0), join(1)], op.result_types), _ONCE)


def _are_columns(values: Sequence[Value], axis: int) -> bool:
    """Return whether `axis` is the last axis of each of `values`, and has size 1."""
    return all((value.type.shape or ())[axis:] == (1,) for value in values)
