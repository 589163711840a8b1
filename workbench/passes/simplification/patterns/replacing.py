"""What patterns share: replacing an op by a value, or by a simpler op."""

from collections.abc import Iterable, Mapping

from workbench.dialects.tf.placement import inherited_attributes, placement
from workbench.ir import EMPTY, Builder, Dense, Op, Type, Value


def forward(op: Op, value: Value, reason: str) -> None:
    """Replace `op` by `value`, unless that would lose a shape or a sharding."""
    if value.type is op.result.type and "_XlaSharding" not in op:
        op.replace_with(value, reason)


def rebuild(op: Op, name: str, operands: Iterable[Value], attributes: Mapping[str, object] = EMPTY) -> None:
    """Replace `op` by another that has its result types, its device and its internal attributes."""
    op.replace_with(Builder.before(op).op(name, operands, op.result_types, {**inherited_attributes(op), **attributes}))


def constant_for(op: Op, value: Dense, declared: Type | None = None) -> Value:
    """A constant that is placed as `op` is. A result keeps its `declared` type, which a return may depend on."""
    return Builder.before(op).value("tf.Const", [], declared or value.type, placement(op).updated({"value": value}))


def neighbour(op: Op, value: Value, *names: str) -> Op | None:
    """The producer of `value`, if it has one of `names` and may be merged into `op`."""
    producer = value.producer(*names)
    if producer is None or "_XlaSharding" in producer or placement(producer) is not placement(op):
        return None
    return producer if producer.block is op.block else None
