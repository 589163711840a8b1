"""Syntax, verifiers, facts and typed accessors for each dialect. Importing this registers them all."""

from workbench.dialects import early_hlo, func, hlo, stablehlo, standard, tf, tf_device, tf_executor

__all__ = ["early_hlo", "func", "hlo", "stablehlo", "standard", "tf", "tf_device", "tf_executor"]
