"""The traits of ops on tensor lists and optionals, the two containers that a variant tensor can be."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from workbench.dialects.tf import HandleType, is_variant, most_refined
from workbench.ir import Op, TensorType, Type, Value
from workbench.ops.definition import Trait, definition
from workbench.ops.list_buffers import Buffer
from workbench.ops.partial import Partial


@dataclass(kw_only=True)
class Container(Trait):
    """The op makes a container, or works on the one that is its first operand."""

    makes: bool = False
    updates: bool = False
    """Its first result is the container that it is given, changed."""
    writes: Callable[..., Sequence[Partial]] | None = None
    """From the operands, what the op puts in: an item of a list, or the components of an optional."""

    @property
    def container(self) -> Value:
        return self.op.results[0] if self.makes else self.op.operands[0]


class OptionalOp(Container):
    """On a device, an optional is the one tensor that it holds."""


@dataclass(kw_only=True)
class ListOp(Container):
    """On a device, a tensor list is a `Buffer`."""

    decompose: Callable[..., Sequence[Buffer | Value]]
    """Builds the op's results out of tensor ops, from a builder, the op and, unless it makes one, the list's buffer.

    A list that the op writes as an item follows as a second buffer.
    """
    reads: Literal["item", "items", "concatenation"] | None = None
    """What the last result is: one item, or several that are stacked. A concatenation is followed by the lengths."""
    counted_by: int = 0
    """For an op that makes a list and fills it, the operand that is as long as the list."""
    measures: Literal["length", "item shape"] | None = None
    """What the result tells of the list."""
    is_stack_op: bool = False
    """It starts a list empty, pushes or pops, so that the list's length is known only at run time."""
    misuse: Callable[[Op, Sequence[ListOp]], str | None] | None = None
    """Given all the ops that may work on its list: why no buffer can serve the op, as words that follow its name."""

    @property
    def element_shape(self) -> int | None:
        """The index of the operand that states the items' shape."""
        names = definition(self.op.name).facts.operands
        return names.index("element_shape") if "element_shape" in names else None


class Itemwise(Trait):
    """The op is arithmetic that is applied to containers, and so to each of their items, as gradients do."""

    def applies_to(self, op: Op) -> bool:
        return bool(op.operands) and any(map(is_variant, op.result_types))


class Placeholder(Trait):
    """The result is what a branch yields in place of a value that only the other branch's gradient reads.

    Nothing looks at it, so any value of the right type can take its place.
    """


def is_placeholder(value: Value) -> bool:
    return value.op is not None and value.op.has(Placeholder)


def holding(container: Type, held: Iterable[Type]) -> Type:
    """`container`, refined to hold tensors of these types unless it is declared to hold others."""
    return most_refined(container, TensorType((), HandleType("variant", held))) or container
