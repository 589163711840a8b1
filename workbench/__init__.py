"""TensorFlow's TPU compiler as a Python library: step through its passes, inspect and run each stage."""

from typing import Any

# Importing `dialects` registers their syntax, and importing `xla` keeps libtpu off the network.
from workbench import dialects, xla  # noqa: F401
from workbench.api import Trace, decode, load, reduce, to_hlo, trace
from workbench.importers.text import parse
from workbench.ir import Module, WorkbenchError
from workbench.stages import Stage

__all__ = ["Module", "Stage", "Trace", "WorkbenchError", "decode", "load", "parse", "reduce", "to_hlo", "trace"]


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext workbench` gives the `%%mlir` magic."""
    from workbench.magics import MlirMagics

    shell.register_magics(MlirMagics)
