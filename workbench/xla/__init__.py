"""The border to XLA: devices, jaxlib's MLIR, HLO export, and compiling for a TPU target.

Importing this package does not import JAX; importing its `jaxlib` or `executable` does.
"""

from workbench.xla import tpu_library
from workbench.xla.devices import Devices, choose_devices, prepare_jax
from workbench.xla.export import Export, export_hlo, to_hlo
from workbench.xla.hlo import from_hlo, hlo_text
from workbench.xla.targets import Compilation, compile_for

__all__ = [
    "Compilation",
    "Devices",
    "Export",
    "choose_devices",
    "compile_for",
    "export_hlo",
    "from_hlo",
    "hlo_text",
    "prepare_jax",
    "to_hlo",
]

tpu_library.guard()
