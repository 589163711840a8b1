"""The `tf` dialect, with the `tf_type` types and attributes."""

from workbench.dialects.tf.attributes import FunctionAttribute, ShapeAttribute
from workbench.dialects.tf.constants import cast, cast_like, constant, constant_value, is_constant
from workbench.dialects.tf.facts import OpFacts, attribute, facts, op_names, operand_groups
from workbench.dialects.tf.types import (
    RESOURCE,
    VARIANT,
    HandleType,
    are_cast_compatible,
    held_type,
    is_resource,
    is_string,
    is_variant,
    most_general,
    most_refined,
    resource_of,
    variant_of,
    without_ref,
)

__all__ = [
    "RESOURCE",
    "VARIANT",
    "FunctionAttribute",
    "HandleType",
    "OpFacts",
    "ShapeAttribute",
    "are_cast_compatible",
    "attribute",
    "cast",
    "cast_like",
    "constant",
    "constant_value",
    "facts",
    "held_type",
    "is_constant",
    "is_resource",
    "is_string",
    "is_variant",
    "most_general",
    "most_refined",
    "op_names",
    "operand_groups",
    "resource_of",
    "variant_of",
    "without_ref",
]
