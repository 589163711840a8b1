"""What the two forms of control flow have in common."""

from workbench.dialects.tf import OpFacts, facts
from workbench.dialects.tf.placement import inherited_attributes
from workbench.ir import Op

GENERATOR_FUNCTIONS = ("init_func", "next_func", "finalize_func")
_DEFAULTS = {"is_stateless": False, "parallel_iterations": 10}


def carried_attributes(op: Op, new_name: str) -> dict[str, object]:
    """The attributes of `op` that its other form keeps: the device, internal ones, and those that both define."""
    shared = (facts(new_name) or OpFacts()).inherent
    defaults = {name: value for name, value in _DEFAULTS.items() if name in shared}
    return {**defaults, **op.attributes.only(shared), **inherited_attributes(op)}
