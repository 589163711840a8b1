"""TensorFlow's TPU compiler as a Python library: step through its passes, inspect and run each stage."""

from workbench import dialects as _dialects  # noqa: F401  (registers their syntax)
from workbench.importers.text import parse

__all__ = ["parse"]
