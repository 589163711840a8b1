"""Finding the code that runs on the device."""

from workbench.dialects.tf_device import Cluster
from workbench.ir import Module, Op, reachable_functions


def device_scopes(module: Module) -> list[Op]:
    """The clusters, and the functions that they call."""
    clusters = [cluster for cluster in module.walk(Cluster) if cluster.enclosing(Cluster) is None]
    return [*clusters, *reachable_functions(clusters)]
