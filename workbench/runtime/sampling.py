"""Stateless random ops, whose values depend on whether TensorFlow would compile them."""

from workbench.ir import Block, Op
from workbench.ops.binding import UPDATE
from workbench.ops.xla_sampling import XLA_SAMPLING, SamplesOtherwiseUnderXla, is_undecided, is_under_xla
from workbench.runtime.rules import Values, call_kernel, rule
from workbench.runtime.scopes import Scope, Settings


@rule(SamplesOtherwiseUnderXla, UPDATE)
def sample(op: Op, operands: Values, scope: Scope) -> Values:
    if is_undecided(op) and is_under_xla(op, scope.is_under_xla):
        op = scope.run.settings.prepared(_as_under_xla, op)
    return call_kernel(op, operands, scope)


def _as_under_xla(op: Op, settings: Settings) -> Op:
    """Return a copy of `op` that is in no module, and stands for it in errors and in the timeline."""
    attributes = op.attributes.updated({XLA_SAMPLING: True})
    copy = Op.create(op.name, Block(op.operand_types).arguments, op.result_types, attributes, location=op.location)
    copy.id = op.id
    return copy
