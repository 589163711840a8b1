"""What each tf op computes. Running, folding, shape inference, placement and legalization all read this one table.

JAX is imported when a kernel first needs it, and not before.
"""

from workbench.kernels.arrays import Array, Constant, Library
from workbench.kernels.calls import Context
from workbench.kernels.execution import evaluate, trace
from workbench.kernels.handles import OptionalValue, TensorList, Variable
from workbench.kernels.inference import fold, infer_types
from workbench.kernels.registry import RANK, SHAPE, VALUE, Constraint, Kernel, built_in_kernels, find_kernel, kernel
from workbench.kernels.shape_rules import Partial
from workbench.kernels.support import device_obstacle, is_random, needs, require_kernels, unsupported_ops

__all__ = [
    "RANK",
    "SHAPE",
    "VALUE",
    "Array",
    "Constant",
    "Constraint",
    "Context",
    "Kernel",
    "Library",
    "OptionalValue",
    "Partial",
    "TensorList",
    "Variable",
    "built_in_kernels",
    "device_obstacle",
    "evaluate",
    "find_kernel",
    "fold",
    "infer_types",
    "is_random",
    "kernel",
    "needs",
    "require_kernels",
    "trace",
    "unsupported_ops",
]
