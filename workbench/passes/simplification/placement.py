"""The attributes that say where an op runs, which must outlive the op when others take over its work."""

from collections.abc import Iterable

from workbench.ir import Dictionary, Op

OUTSIDE_COMPILATION = "_xla_outside_compilation"
_PLACEMENT = ("device", OUTSIDE_COMPILATION, "_replication_info", "_tpu_replicate", "_xla_compile_device_type")


def placement(op: Op) -> Dictionary:
    """Those attributes of `op` that choose its device or its cluster. An empty one chooses nothing."""
    return op.attributes.only([name for name in _PLACEMENT if op.get(name)])


def inherit_placement(ops: Iterable[Op], source: Op) -> None:
    """Make `ops` run where `source` did, unless they say otherwise."""
    if inherited := placement(source):
        for op in ops:
            if op.dialect == "tf":
                op.update(inherited.updated(placement(op)))
