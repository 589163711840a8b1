"""The attributes that mark an op for a cluster, which it loses inside."""

from workbench.analysis.devices import replicated_core
from workbench.dialects.tf.replication import CLUSTER_NAME, DEVICE_TYPE
from workbench.dialects.tf_device import Launch
from workbench.ir import Op


def discard_marks(op: Op, *more: str) -> None:
    """A device stays if it picks a logical core, or if it is a launch's."""
    device = op.get("device")
    keeps_device = isinstance(op, Launch) or (
        device and isinstance(device, str) and replicated_core(device) is not None
    )
    op.discard(CLUSTER_NAME, DEVICE_TYPE, *more, *(() if keeps_device else ("device",)))
