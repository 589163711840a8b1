"""The attributes that say where an op runs, which must outlive the op when others take over its work."""

from collections.abc import Iterable

from workbench.dialects.tf.replication import CLUSTER_NAME, DEVICE_TYPE, OLD_CLUSTER_NAME
from workbench.ir import Dictionary, Op

OUTSIDE_COMPILATION = "_xla_outside_compilation"
"""On an op of a cluster: it runs on the host."""

_PLACEMENT = ("device", OUTSIDE_COMPILATION, CLUSTER_NAME, OLD_CLUSTER_NAME, DEVICE_TYPE)


def placement(op: Op) -> Dictionary:
    """Those attributes of `op` that choose its device or its cluster. An empty one chooses nothing."""
    return op.attributes.only([name for name in _PLACEMENT if op.get(name)])


def inherit_placement(ops: Iterable[Op], source: Op) -> None:
    """Make `ops` run where `source` did, unless they say otherwise."""
    if inherited := placement(source):
        for op in ops:
            if op.dialect == "tf":
                op.update(inherited.updated(placement(op)))


def inherited_attributes(op: Op) -> dict[str, object]:
    """What an op that takes the place of `op` has to carry on: its device, and all that begins with `_`."""
    return {name: value for name, value in op.attributes.items() if name == "device" or name.startswith("_")}
