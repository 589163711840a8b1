"""What rules share: recognizing constants, and replacing an op by a value, a constant or another op."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from workbench.dialects.tf import constant_value, facts
from workbench.dialects.tf.constants import CONSTANT_OPS
from workbench.dialects.tf.placement import inherited_attributes
from workbench.ir import EMPTY, Builder, Dense, Op, Type, Value, is_float, is_integer


def dense_of(value: Value) -> Dense | None:
    """Return the attribute of the constant op that defines `value`, if there is one and its elements can be read."""
    op = value.producer(*CONSTANT_OPS)
    return dense if op and isinstance(dense := op.get("value"), Dense) else None


def splat_of(value: Value) -> Any:
    """Return the one element that fills `value` if that is a constant, and otherwise None."""
    dense = dense_of(value)
    return _first_element(dense) if dense and dense.is_splat else None


@lru_cache(maxsize=1024)
def _first_element(dense: Dense) -> Any:
    return dense.array.flat[0]


def is_all(value: Value, number: int) -> bool:
    """Return whether `value` is a constant of integers or real numbers that all are `number`. -0.0 is not 0."""
    if (element := splat_of(value)) is None or not (is_float(value.type) or is_integer(value.type)):
        return False
    return element == number and repr(float(element)) == repr(float(number))


def integers_of(value: Value) -> list[int] | None:
    """Return the elements of `value` in order, if it is a constant of integers."""
    array = constant_value(value) if is_integer(value.type) else None
    return None if array is None else array.ravel().tolist()


def is_complex(type_: Type) -> bool:
    return type_.element.text.startswith("complex")


def may_broadcast(narrow: Value, other: Value) -> bool:
    """Return whether broadcasting with `other` could change the shape of `narrow`."""
    ours, theirs = narrow.type.shape, other.type.shape
    if theirs is None or ours is None or len(theirs) > len(ours):
        return theirs != ()
    return not all(b == 1 or (b is not None and a == b) for a, b in zip(ours[::-1], theirs[::-1], strict=False))


def can_replace(result: Value, value: Value) -> bool:
    """Return whether the users of `result` accept `value`. Only tf ops take a type that says more or less."""
    if value.type is result.type:
        return True
    return value.type.element is result.type.element and all(user.dialect == "tf" for user in result.users)


def forward(op: Op, value: Value, reason: str) -> None:
    """Replace `op` by `value`, if its users accept that."""
    if can_replace(op.result, value):
        op.replace_with(value, reason)


def constant_for(op: Op, value: Dense, declared: Type | None = None) -> Value:
    """Make a constant before `op`. A result keeps its `declared` type, which a return may depend on."""
    return Builder.before(op).value("tf.Const", [], declared or value.type, {"value": value})


def replace_by_constants(op: Op, values: Sequence[Dense], reason: str) -> None:
    op.replace_with([constant_for(op, *pair) for pair in zip(values, op.result_types, strict=True)], reason)


def build_for(
    op: Op, name: str, operands: Iterable[Value], types: Iterable[Type], attributes: Mapping[str, object] = EMPTY
) -> Op:
    """Make an op that does part of the work of `op`: it gets its device, and its attributes that begin with `_`."""
    return Builder.before(op).op(name, operands, types, {**inherited_attributes(op), **attributes})


def carried_attributes(name: str, *sources: Op) -> dict[str, object]:
    """Return the attributes that an op called `name` defines: as the first of `sources` has each, or by default."""
    known = facts(name)
    assert known is not None
    given = [*(source.attributes for source in sources), known.defaults]
    return {key: values[key] for values in reversed(given) for key in known.inherent if key in values}
