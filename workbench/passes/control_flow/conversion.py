"""What the two forms of control flow have in common."""

from workbench.dialects.tf import facts
from workbench.ir import Op

GENERATOR_FUNCTIONS = ("init_func", "next_func", "finalize_func")


def carried_attributes(op: Op, new_name: str) -> dict[str, object]:
    """The attributes of `op` that its other form keeps: the device, internal ones, and those that both define."""
    known = facts(new_name)
    shared = {"device", *(known.inherent if known else ())}
    kept = {name: value for name, value in op.attributes.items() if name in shared or name.startswith("_")}
    if "parallel_iterations" in shared:
        kept.setdefault("parallel_iterations", 10)
    return kept
