"""What a kernel of your own needs: the decorator, and the types of its arguments."""

from workbench.ops.arrays import Array, Constant, Library
from workbench.ops.context import Context
from workbench.ops.definition import RANK, SHAPE, VALUE, kernel
from workbench.ops.handles import OptionalValue, TensorList, Variable
from workbench.ops.interfaces import Elementwise, PerExample
from workbench.ops.partial import Partial

__all__ = [
    "RANK",
    "SHAPE",
    "VALUE",
    "Array",
    "Constant",
    "Context",
    "Elementwise",
    "Library",
    "OptionalValue",
    "Partial",
    "PerExample",
    "TensorList",
    "Variable",
    "kernel",
]
