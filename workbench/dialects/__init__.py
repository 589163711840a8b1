"""Syntax, verifiers, facts and typed accessors for each dialect. Importing this registers them all."""

from workbench.dialects import func, standard, tf, tf_device, tf_executor

__all__ = ["func", "standard", "tf", "tf_device", "tf_executor"]
