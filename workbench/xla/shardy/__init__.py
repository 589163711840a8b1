"""Preparing a module for Shardy, XLA's partitioner."""

from workbench.xla.shardy.conversion import for_shardy, is_for_shardy
from workbench.xla.shardy.meshes import SHARDING, XLA_SHARDING, close_signature, partition_count

__all__ = ["SHARDING", "XLA_SHARDING", "close_signature", "for_shardy", "is_for_shardy", "partition_count"]
