"""The `tf_device` dialect: clusters, launches, replication and parallel execution."""

from workbench.dialects.tf_device import specs as _specs  # Registers the ops.
from workbench.dialects.tf_device.ops import (
    CLUSTER_FUNC,
    LAUNCH_FUNC,
    RETURN,
    Cluster,
    Launch,
    ParallelExecute,
    Replicate,
    escaping_values,
    wrap,
)
