"""The border to XLA: devices, jaxlib's MLIR, HLO export, and compiling for a target.

Importing this package imports neither JAX nor protobuf; importing its `jaxlib` or `executable` imports JAX.
"""

import importlib
from typing import TYPE_CHECKING

from workbench.xla.devices import Devices, choose_devices

if TYPE_CHECKING:
    from workbench.xla.export import Export, export_hlo, to_hlo
    from workbench.xla.hlo.protos import from_hlo, hlo_text
    from workbench.xla.targets import TargetCompilation, compile_for
else:
    _HOMES = {
        **dict.fromkeys(("Export", "export_hlo", "to_hlo"), "export"),
        **dict.fromkeys(("from_hlo", "hlo_text"), "hlo.protos"),
        **dict.fromkeys(("TargetCompilation", "compile_for"), "targets"),
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


__all__ = [
    "Devices",
    "Export",
    "TargetCompilation",
    "choose_devices",
    "compile_for",
    "export_hlo",
    "from_hlo",
    "hlo_text",
    "to_hlo",
]
