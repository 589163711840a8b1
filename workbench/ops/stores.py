"""Stacks and TensorArrays, the two collections behind a resource handle. On a device they are local variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from workbench.dialects.tf import held_type, is_resource, most_refined, resource_of
from workbench.dialects.tf.variables import ASSIGN, read
from workbench.ir import Builder, Op, TensorType, Type, Value
from workbench.ops.control_flow import forwarded_from
from workbench.ops.definition import Trait
from workbench.ops.list_buffers import known_operand, zeros

COUNT = "count"
"""The companion of a stack that says how many of its rows are in use."""


@dataclass(eq=False)
class Store:
    """A variable with a row for each item that a stack or a TensorArray may hold."""

    handle: Value
    accumulates: bool = False
    """Whether a write adds to what is there, as it does for a gradient."""
    companions: dict[str, Store] = field(default_factory=dict)
    """A stack's `COUNT`, or an array's gradients by their source."""

    @staticmethod
    def declared(builder: Builder, type_: Type) -> Store:
        """A variable that is yet to be assigned."""
        return Store(builder.value("tf.MlirLocalVarOp", [], resource_of(type_)))

    @property
    def type(self) -> Type:
        held = held_type(self.handle.type)
        assert held is not None
        return held

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.static_shape or ()

    def read(self, builder: Builder) -> Value:
        return read(builder, self.handle, self.type.element)

    def assign(self, builder: Builder, rows: Value) -> None:
        builder.op(ASSIGN, [self.handle, rows])

    def companion(self, builder: Builder, name: str) -> Store:
        """Return the companion `name`. One that does not exist yet is a gradient, which starts as zeros."""
        if name not in self.companions:
            gradient = self.companions[name] = Store.declared(builder, self.type)
            gradient.accumulates = True
            gradient.assign(builder, zeros(builder, self.shape, self.type.element))
        return self.companions[name]

    def require_room(self, op: Op, item: Type | None = None) -> None:
        """Raise at `op` unless there is a row, and one that an `item` fits."""
        if self.shape[0] == 0:
            raise op.error("uses an item where there is room for none; under XLA, the first size is final")
        if item and most_refined(item, row := TensorType(self.shape[1:], self.type.element)) is None:
            raise op.error(f"puts a {item} among items of {row}; under XLA, all items have one shape")


@dataclass(kw_only=True)
class StoreOp(Trait):
    """The op makes a stack or a TensorArray, or works on the one that is its first operand."""

    NOUN: ClassVar[str]
    ALWAYS_WITH: ClassVar[tuple[str, ...]] = ()
    """The companions that go wherever the store goes."""

    decompose: Callable[..., Sequence[Store | Value]]
    """Builds the op's results from a builder, the op and its store; or, if it makes one, the type of the rows."""
    element_attribute: str = ""
    """For an op that makes a store, the attribute with the element type."""
    item: Callable[[Op], Type | None] = lambda op: None
    """What the op tells of the items' type."""
    companion_attribute: str = ""
    """For an op whose first result is a companion, the attribute that names that."""
    measures: bool = False
    """The result is the store's size, which a device knows at compile time."""

    @property
    def makes(self) -> bool:
        return bool(self.element_attribute)

    @property
    def capacity(self) -> int | None:
        """How many items the store that the op makes can hold, if that is a constant and a limit."""
        known = known_operand(self.op, 0)
        return int(known.item()) if known is not None and known.size == 1 and known.item() >= 0 else None


class StackOp(StoreOp):
    NOUN = "stack"
    ALWAYS_WITH = (COUNT,)


class TensorArrayOp(StoreOp):
    NOUN = "TensorArray"


def is_store(handle: Value) -> bool:
    """Return whether `handle` is known to be that of a stack or a TensorArray."""
    return is_resource(handle.type) and (op := forwarded_from(handle).op) is not None and op.has(StoreOp)
