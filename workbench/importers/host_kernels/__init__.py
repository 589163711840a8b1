"""TensorFlow's own CPU kernels, for the host ops that the workbench has no kernel for.

The runtime loads this package by name when a program first needs it; `runtime/tensorflow_kernels.py` has the contract.
"""

from workbench.importers.host_kernels.resources import live
from workbench.importers.host_kernels.session import Kernels

__all__ = ["Kernels", "live"]
