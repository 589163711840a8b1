"""The vocabulary of kernels: array types, checks, and axes."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A NumPy array on the host; a JAX array, perhaps a traced one, elsewhere."""
Constant: TypeAlias = NDArray[Any]
"""An operand whose value is known at compile time."""
Library: TypeAlias = Any
"""`numpy` on the host and `jax.numpy` on the device. A kernel that takes `xp` gets one of them."""
DType: TypeAlias = np.dtype[Any]

WIDE_TYPES = frozenset(map(np.dtype, (np.int64, np.uint64, np.float64, np.complex128)))

REFUSALS = (ValueError, IndexError, TypeError, ArithmeticError, NotImplementedError, MemoryError)
"""What `require`, NumPy and JAX raise for operands that do not fit. Anything else is a fault of the kernel."""


class RequirementError(ValueError):
    """Operands break a requirement that a kernel or a shape rule states."""


def require(condition: object, problem: str) -> None:
    """Refuse the operands. The caller of the kernel adds the op, its place and its operand types."""
    if not condition:
        raise RequirementError(problem)


def assume(condition: object, problem: str) -> None:
    """As `require`, for what TensorFlow finds only when it runs the op. The verifier lets it pass."""
    if not condition:
        raise ValueError(problem)


def require_indices(indices: Constant, size: int, name: str = "indices") -> None:
    """The error that TensorFlow's CPU kernels give for an index outside `range(size)`."""
    if len(outside := np.argwhere((indices < 0) | (indices >= size))):
        place = tuple(outside[0].tolist())
        raise ValueError(f"{name}{list(place) or ''} = {indices[place]} is not in [0, {size})")


def is_integral(x: Array) -> bool:
    return bool(x.dtype.kind in "iu")


def is_float(x: Array) -> bool:
    return bool(x.dtype.kind == "f" or _is_half(x.dtype))


def is_complex(x: Array) -> bool:
    return bool(x.dtype.kind == "c")


def _is_half(dtype: DType) -> bool:
    return dtype.type.__name__ in ("float16", "bfloat16")


def widened(x: Array) -> Array:
    """`x` as float32 if it has a 16-bit float type."""
    return x.astype(np.float32) if _is_half(x.dtype) else x


def float_info(dtype: DType) -> Any:
    """Like `numpy.finfo`, and also for bfloat16."""
    import ml_dtypes  # It takes longer to import than all the rest of `workbench opt`.

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def zeros(shape: Iterable[int], dtype: DType, xp: Library = np) -> Array:
    """Zeros, which for strings are empty ones."""
    return np.full(tuple(shape), b"", object) if dtype.kind == "O" else xp.zeros(tuple(shape), dtype)


def extremes(dtype: DType, *, finite: bool = False) -> tuple[Any, Any]:
    """The lowest and the highest value of `dtype`."""
    if dtype.kind == "b":
        return np.False_, np.True_
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min), dtype.type(np.iinfo(dtype).max)
    highest = float_info(dtype).max if finite else dtype.type(np.inf)
    return -highest, highest


def integers(values: Constant) -> tuple[int, ...]:
    return tuple(values.ravel().tolist())


def sizes_of(shape: Constant) -> tuple[int, ...]:
    """The sizes in an operand that gives a result's shape."""
    sizes = integers(shape)
    require(shape.ndim <= 1, f"a shape must be a vector, not of shape {list(shape.shape)}")
    require(min(sizes, default=0) >= 0, f"the shape {list(sizes)} has a negative size")
    return sizes


def axis_of(axis: Constant | int, rank: int) -> int:
    """`axis` counted from the front."""
    number = int(np.asarray(axis).item())
    require(-rank <= number < rank, f"axis {number} is not in [{-rank}, {rank})")
    return number % rank


def axes_of(axes: Constant, rank: int) -> tuple[int, ...]:
    found = [axis_of(axis, rank) for axis in integers(axes)]
    require(len(set(found)) == len(found), f"the axes {axes.tolist()} name one twice")
    return tuple(sorted(found))


def along(axis: int, index: object) -> tuple[Any, ...]:
    """The subscript that applies `index` to one axis."""
    return (*[slice(None)] * axis, index)


def aligned(vector: Array, axis: int, rank: int) -> Array:
    """`vector` shaped to broadcast along `axis` of a tensor."""
    return vector.reshape([vector.size if other == axis % rank else 1 for other in range(rank)])


def padded_to_rank(x: Array, rank: int) -> Array:
    """`x` with trailing axes of size 1, to broadcast from the left."""
    return x.reshape(x.shape + (1,) * (rank - x.ndim))
