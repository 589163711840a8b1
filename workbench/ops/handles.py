"""The values of resource and variant tensors."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from workbench.ir import Shape
from workbench.ir.frozen import frozen, is_big
from workbench.ops.arrays import Array, DType, require


class Variable:
    """What a resource handle points to. `value` can be replaced, but never written into.

    A NumPy array is copied as it is assigned, so its owner may go on using it.
    """

    def __init__(self, value: Array | None = None, name: str = "") -> None:
        self.value = value
        self.name = name

    @property
    def value(self) -> Any:
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        # A read-only view is not safe: the array behind it can still change.
        if isinstance(value, np.ndarray) and (value.flags.writeable or not value.flags.owndata):
            value = unshared(value)
            value.flags.writeable = False
        self._value = value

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


@dataclass(eq=False)
class ItemStore:
    """What the handle of a stack or a TensorArray points to on the host: a list that is changed in place."""

    contents: TensorList
    may_grow: bool = False
    has_one_shape: bool = False
    """Whether the first item that is written decides the shape of all."""
    accumulates: bool = False
    """Whether a write adds to what is there, as it does for a gradient."""
    gradients: dict[str, ItemStore] = field(default_factory=dict, repr=False)


class StaticTable:
    """A lookup table that is filled once. `entries` is None until then."""

    entries: dict[Any, Any] | None = None

    def __init__(self, key_dtype: DType, value_dtype: DType) -> None:
        self.key_dtype = key_dtype
        self.value_dtype = value_dtype

    def read(self) -> dict[Any, Any]:
        require(self.entries is not None, "the table is not initialized")
        return self.entries or {}

    def export(self) -> tuple[Array, Array]:
        """Return the keys and the values."""
        entries = self.read()
        return np.array(list(entries), self.key_dtype), np.array(list(entries.values()), self.value_dtype)

    def __repr__(self) -> str:
        key, value = ("string" if dtype.kind == "O" else dtype for dtype in (self.key_dtype, self.value_dtype))
        return f"table from {key} to {value}"


class ForeignValue:
    """A tensor that only TensorFlow's kernels can read, such as a dataset, or the handle of an iterator."""

    is_repeatable = True
    """False if one run may see other contents than the next."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __repr__(self) -> str:
        return f"<TensorFlow's {self.tensor.dtype.name}>"


HANDLES = (Variable, TensorList, OptionalValue, ItemStore, StaticTable, ForeignValue)


def unshared(value: Any) -> Any:
    """Return `value` with its NumPy arrays copied, or frozen if big. Variables stay, and JAX's arrays cannot change."""
    if isinstance(value, np.ndarray):
        return frozen(value) if is_big(value) else np.array(value)
    if isinstance(value, TensorList):
        return replace(value, items=unshared(value.items))
    if isinstance(value, OptionalValue):
        return OptionalValue(unshared(value.components))
    return type(value)(map(unshared, value)) if type(value) in (list, tuple) else value
