"""XLA's compilation for a CPU, a GPU, or a TPU that need not be there."""

from workbench.xla.targets.compilation import Buffer, Compilation, Memory
from workbench.xla.targets.compiler import compile_for

__all__ = ["Buffer", "Compilation", "Memory", "compile_for"]
