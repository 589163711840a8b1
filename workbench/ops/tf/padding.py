"""Padding with a value or with a mirror image."""

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, Constant, Library, along, require, zeros
from workbench.ops.definition import VALUE, kernel
from workbench.ops.lazy_jax import lax
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import total, unknown


def _padded(x: Partial, paddings: Partial, *value: Partial) -> Shape | None:
    if paddings.value is None:
        return unknown(paddings.length if x.rank is None else x.rank)
    added = paddings.value.sum(1).tolist()
    return tuple(map(total, zip(x.sizes(len(added)), added, strict=True)))


def _margins(x: Array, paddings: Constant) -> list[list[int]]:
    require(paddings.shape == (x.ndim, 2), "the paddings must have two numbers for each dimension")
    require((paddings >= 0).all(), "the paddings must not be negative")
    margins: list[list[int]] = paddings.tolist()
    return margins


@kernel("tf.PadV2", needs={"paddings": VALUE}, shape=_padded)
def pad_with(x: Array, paddings: Constant, value: Array, *, xp: Library) -> Array:
    margins = _margins(x, paddings)
    if xp is not np:
        return lax.pad(x, value, [(low, high, 0) for low, high in margins])
    padded = np.full(x.shape + paddings.sum(1), value, x.dtype)
    padded[*[slice(low, low + size) for size, (low, _) in zip(x.shape, margins, strict=True)]] = x
    return padded


@kernel("tf.Pad", needs={"paddings": VALUE}, shape=_padded)
def pad(x: Array, paddings: Constant, *, xp: Library) -> Array:
    return pad_with(x, paddings, zeros((), x.dtype), xp=xp)


@kernel("tf.MirrorPad", needs={"paddings": VALUE}, shape=_padded)
def mirror_pad(x: Array, paddings: Constant, *, mode: str, xp: Library) -> Array:
    margins = _margins(x, paddings)
    fits = [max(pair) <= max(size - (mode == "REFLECT"), 0) for size, pair in zip(x.shape, margins, strict=True)]
    require(all(fits), f"the paddings are too large for mode {mode}")
    return xp.pad(x, margins, mode.lower()) if paddings.any() else x


@kernel("tf.MirrorPadGrad", needs={"paddings": VALUE})
def mirror_pad_grad(dy: Array, paddings: Constant, *, mode: str, xp: Library) -> Array:
    edge = int(mode == "REFLECT")
    for axis, (low, high) in enumerate(_margins(dy, paddings)):
        size = dy.shape[axis] - low - high
        folded = dy[along(axis, slice(low, low + size))]
        for start, length, offset in ((0, low, edge), (low + size, high, size - edge - high)):
            if length:
                placement = np.zeros_like(paddings)
                placement[axis] = offset, size - offset - length
                folded = folded + pad(xp.flip(dy[along(axis, slice(start, start + length))], axis), placement, xp=xp)
        dy = folded
    return dy
