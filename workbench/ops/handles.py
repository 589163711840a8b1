"""The values of resource and variant tensors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, DType, require


class Variable:
    """What a resource handle points to. Kernels replace `value`, and never write into the array."""

    def __init__(self, value: Array | None = None, name: str = "") -> None:
        self.value = value
        self.name = name

    def read(self) -> Array:
        require(self.value is not None, f"the variable {self.name or 'that it reads'} is not initialized")
        return self.value

    def update(self, value: Array) -> None:
        """Replace the value by one of the same shape, keeping the element type."""
        old = self.read()
        require(value.shape == old.shape, f"a variable of shape {list(old.shape)} cannot become {list(value.shape)}")
        self.value = (np.asarray(value) if isinstance(value, np.generic) else value).astype(old.dtype, copy=False)

    def __repr__(self) -> str:
        return f"Variable({self.value!r})"


class Reference(Variable):
    """A V1 variable. A kernel gets its value, unless its op declares `TakesReference`."""


@dataclass(frozen=True, eq=False)
class TensorList:
    """The value of a tensor list. An item that is None was reserved but never set."""

    items: tuple[Array | None, ...]
    dtype: DType | None
    element_shape: Shape | None
    capacity: int | None = None


@dataclass(frozen=True, eq=False)
class OptionalValue:
    components: tuple[Array, ...] | None


HANDLES = (Variable, TensorList, OptionalValue)
