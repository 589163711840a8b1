"""The attributes that send an op of a cluster to the host, and what such an op exchanges with the rest."""

from workbench.dialects.tf import is_resource, is_string
from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.ir import Op, Type, Value

MAP_MARKER = "_xla_map_outside_compilation"
"""On a marked op: each core's host runs it on that core's shard."""


def is_marked(op: Op) -> bool:
    return OUTSIDE_COMPILATION in op


def marked_ancestor(op: Op) -> Op | None:
    return next(filter(is_marked, op.ancestors()), None)


def inputs(op: Op) -> list[Value]:
    """What the regions of `op` capture, then its operands: the order in which TensorFlow passes them."""
    return list(dict.fromkeys([*op.captured_values(), *op.operands] if op.regions else op.operands))


def can_transfer(type_: Type) -> bool:
    """Whether values of `type_` can pass between host and device."""
    return not (is_string(type_) or is_resource(type_))
