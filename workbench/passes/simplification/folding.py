"""Which ops may be computed at compile time."""

from functools import cache

from workbench.dialects.tf import facts
from workbench.ir import Op
from workbench.ops.effects import is_effect_free
from workbench.ops.xla_sampling import is_undecided


def may_fold(op: Op) -> bool:
    return _is_foldable(op.name) and not op.regions and not op.attributes.symbols and not is_undecided(op)


@cache
def _is_foldable(name: str) -> bool:
    declared = facts(name)
    return declared is not None and is_effect_free(name) and "no_constant_fold" not in declared.traits
