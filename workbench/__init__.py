"""TensorFlow's TPU compiler as a Python library: step through its passes, inspect and run each stage."""

import importlib
from typing import TYPE_CHECKING, Any

from workbench import dialects  # noqa: F401  (registers their syntax)
from workbench.importers.text import parse
from workbench.ir import Module, WorkbenchError
from workbench.ops import verify as _verify  # noqa: F401  (registers the tf ops)

if TYPE_CHECKING:
    from workbench.api import Trace, decode, load, reduce, to_hlo, trace, virtual_tpu
    from workbench.stages import Stage
else:

    def __getattr__(name: str) -> object:
        # `workbench opt` starts faster without these.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("workbench.api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Module",
    "Stage",
    "Trace",
    "WorkbenchError",
    "decode",
    "load",
    "parse",
    "reduce",
    "to_hlo",
    "trace",
    "virtual_tpu",
]


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext workbench` gives the `%%mlir` magic."""
    from workbench.magics import MlirMagics

    shell.register_magics(MlirMagics)
