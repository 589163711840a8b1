"""Making and recognizing constants and casts."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike, NDArray

from workbench.ir import EMPTY, I1, Builder, Dense, TensorType, Type, Value

CONSTANT_OPS = ("tf.Const", "arith.constant")
PREDICATE = TensorType((), I1)


def is_constant(value: Value) -> bool:
    return value.producer(*CONSTANT_OPS) is not None


def constant_value(value: Value) -> NDArray[Any] | None:
    """The elements of `value`, read-only, if a constant op defines it."""
    op = value.producer(*CONSTANT_OPS)
    return op["value"].array if op and isinstance(op.get("value"), Dense) else None


def constant(builder: Builder, values: ArrayLike, type_: Type | None = None) -> Value:
    """A new `tf.Const`. `type_` is an element type, or a tensor type for a scalar to fill."""
    dense = Dense(values, type_)
    return builder.value("tf.Const", [], dense.type, {"value": dense})


def cast_like(builder: Builder, value: Value, model: Value) -> Value:
    return cast(builder, value, model.type)


def cast_if_needed(builder: Builder, value: Value, replaced: Value) -> Value:
    """`value`, to be used in place of `replaced`. It is cast only for users outside the tf dialect, which need that."""
    return cast(builder, value, replaced.type) if any(user.dialect != "tf" for user in replaced.users) else value


def cast(builder: Builder, value: Value, type_: Type) -> Value:
    """`value` as a `type_`, through a new `tf.Cast` if it is not one already."""
    return value if value.type is type_ else builder.value("tf.Cast", [value], type_, {"Truncate": False})


def to_predicate(builder: Builder, value: Value, attributes: Mapping[str, object] = EMPTY) -> Value:
    """`value` as a scalar boolean, through a new `tf.ToBool` if it is not one already."""
    return value if value.type is PREDICATE else builder.value("tf.ToBool", [value], PREDICATE, attributes)
