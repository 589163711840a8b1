"""Big arrays: frozen, so that everybody may share them, and gone through in pieces, so that nobody copies them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

BIG_BYTES = 2**18
"""From this size on, an array is worth holding only once."""

_ALIGNMENT = 64
"""XLA and TensorFlow compute on a CPU buffer where it lies only if it starts at a multiple of this."""


class _ReadOnlyMemory:
    """The base of a frozen array. NumPy refuses to make a view of it writeable."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array
        data = (array.ctypes.data, True)
        self.__array_interface__ = {"data": data, "shape": (array.nbytes,), "typestr": "|u1", "version": 3}


def is_big(array: NDArray[Any]) -> bool:
    """Return whether `array` holds numbers, and at least `BIG_BYTES` of them."""
    return array.nbytes >= BIG_BYTES and array.dtype.kind not in "OSU"


def in_pieces(array: NDArray[Any]) -> list[NDArray[Any]]:
    """Return the elements in the order of memory, in flat parts that fit a cache: views, if `array` is contiguous."""
    flat, step = array.ravel("K"), BIG_BYTES // array.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Return an uninitialized array that XLA and TensorFlow can take without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def freeze(array: NDArray[Any]) -> NDArray[Any]:
    """Return a frozen view of `array`, which is C-contiguous, holds numbers, and will never be written again."""
    assert array.flags.c_contiguous
    return np.asarray(_ReadOnlyMemory(array)).view(array.dtype).reshape(array.shape)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Return `array` if it is frozen, and else `frozen_copy(array)`."""
    return array if is_frozen(array) else frozen_copy(array)


def frozen_copy(array: NDArray[Any]) -> NDArray[Any]:
    """Return an aligned, frozen copy of `array`, which holds numbers."""
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return freeze(copy)


def is_frozen(array: NDArray[Any]) -> bool:
    """Return whether `array` is the whole of a frozen array, in order. A part would keep the rest alive."""
    memory = _memory_of(array)
    return memory is not None and array.flags.c_contiguous and array.nbytes == memory.array.nbytes


def unguarded(array: NDArray[Any]) -> NDArray[Any]:
    """Return the memory of a frozen array without its flag, for a library that only reads but refuses the flag."""
    memory = _memory_of(array)
    assert memory is not None
    return memory.array.reshape(-1).view(array.dtype).reshape(array.shape)


def _memory_of(array: NDArray[Any]) -> _ReadOnlyMemory | None:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, _ReadOnlyMemory) else None
