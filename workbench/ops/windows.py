"""How TensorFlow slides a window over an image: for convolutions, pooling and patches."""

from collections.abc import Sequence

from workbench.ops.arrays import require


def window_count(
    size: int | None, extent: int | None, stride: int, padding: str, explicit: Sequence[int]
) -> int | None:
    """How many windows that each span `extent` fit along one dimension."""
    if size is not None and padding == "SAME":
        return -(-size // stride)
    if size is None or extent is None:
        return None
    count = (size + sum(explicit) - extent + stride) // stride
    require(count >= 0, f"a window of {extent} does not fit a dimension of {size}")
    return count


def window_padding(size: int, extent: int, stride: int, padding: str, explicit: Sequence[int]) -> tuple[int, int]:
    """What to add before and after one dimension."""
    require(padding in ("SAME", "VALID", "EXPLICIT"), f"the padding '{padding}' is not SAME, VALID or EXPLICIT")
    if padding == "SAME":
        missing = max((-(-size // stride) - 1) * stride + extent - size, 0)
        return missing // 2, missing - missing // 2
    return (explicit[0], explicit[1]) if padding == "EXPLICIT" else (0, 0)


def pair_at(explicit_paddings: Sequence[int], axis: int) -> Sequence[int]:
    return explicit_paddings[2 * axis : 2 * axis + 2]


def dilated(size: int, dilation: int) -> int:
    return (size - 1) * dilation + 1
