"""Optionals and placeholders, in which a branch hands values on to its gradient."""

from typing import Any

from workbench.dialects.tf import HandleType
from workbench.ir import Shape
from workbench.ops.arrays import DType, Library, require, zeros
from workbench.ops.containers import OptionalOp, Placeholder
from workbench.ops.definition import kernel
from workbench.ops.handles import OptionalValue
from workbench.ops.partial import Partial, only_type
from workbench.ops.shape_rules import scalars


@kernel(
    "tf.OptionalFromValue", shape=scalars, forwards=True, traits=[OptionalOp(makes=True, writes=lambda *parts: parts)]
)
def optional_from_value(components: list[Any]) -> OptionalValue:
    return OptionalValue(tuple(components))


@kernel("tf.OptionalNone", shape=scalars, forwards=True, traits=[OptionalOp(makes=True), Placeholder()])
def optional_none() -> OptionalValue:
    return OptionalValue(None)


@kernel("tf.OptionalHasValue", shape=scalars, forwards=True)
def optional_has_value(optional: OptionalValue) -> bool:
    return optional.components is not None


def _components(optional: Partial) -> list[Partial]:
    element = optional.type.element
    return list(map(only_type, element.subtypes)) if isinstance(element, HandleType) else []


@kernel("tf.OptionalGetValue", shape=_components, forwards=True, traits=[OptionalOp()])
def optional_get_value(optional: OptionalValue) -> list[Any]:
    require(optional.components is not None, "the optional has no value")
    return list(optional.components or ())


@kernel("tf.FakeParam", shape=lambda *, shape: shape, traits=[Placeholder()])
def fake_param(*, shape: Shape | None, dtype: DType | None, xp: Library) -> Any:
    return OptionalValue(None) if dtype is None else zeros([size or 0 for size in shape or ()], dtype, xp)
