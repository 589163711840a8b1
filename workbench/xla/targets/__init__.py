"""XLA's compilation for a CPU, a GPU, or a TPU that need not be there."""

from workbench.xla.targets.compilation import Buffer, Memory, TargetCompilation
from workbench.xla.targets.compiler import compile_for

__all__ = ["Buffer", "Memory", "TargetCompilation", "compile_for"]
