"""Convolutions on the host, as products of a matrix of patches and one of filters. Nothing is compiled for a shape."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from workbench.ops.arrays import Array, widened
from workbench.ops.numerics import flushed
from workbench.ops.windows import dilated

_MOST_PATCH_ELEMENTS = 2**23
"""Patches repeat an image once for each element of the window, so a batch is taken a few images at a time."""


@dataclass(frozen=True)
class Patches:
    """How a window slides over images, which are not empty and have their channels last.

    Filters have the shape `(*window, channels // groups, features)`. 16-bit floats give float32.
    """

    window: tuple[int, ...]
    strides: Sequence[int]
    dilations: Sequence[int]
    paddings: Sequence[tuple[int, int]]
    groups: int

    def convolve(self, x: Array, filters: Array) -> Array:
        patches, weights = self._of(self._padded(x)), self._weights(filters)
        products = [self._rows(patches[:, part]) @ weights for part in self._parts(patches)]
        y = products[0] if len(products) == 1 else np.concatenate(products, 1)
        return flushed(y).swapaxes(0, 1).reshape(*patches.shape[1 : x.ndim], -1)

    def input_gradient(self, shape: tuple[int, ...], filters: Array, dy: Array) -> Array:
        weights, dy = self._weights(filters).swapaxes(1, 2), _factor(dy)
        padded = np.zeros([size + sum(pair) for size, pair in zip(shape, self._margins, strict=True)], dy.dtype)
        patches = self._of(padded, writeable=True)
        for part in self._parts(patches):
            own = patches[:, part]
            terms = (self._by_group(dy[part]) @ weights).reshape(own.shape)
            for offset in np.ndindex(*self.window):  # At one offset, no two patches overlap.
                own[(..., *offset, slice(None))] += terms[(..., *offset, slice(None))]
        return padded[tuple(slice(low, low + size) for size, (low, _) in zip(shape, self._margins, strict=True))]

    def filter_gradient(self, x: Array, dy: Array) -> Array:
        patches, dy = self._of(self._padded(x)), _factor(dy)
        terms = (self._rows(patches[:, own]).swapaxes(1, 2) @ self._by_group(dy[own]) for own in self._parts(patches))
        return flushed(sum(terms, next(terms))).swapaxes(0, 1).reshape(*self.window, -1, dy.shape[-1])

    @property
    def _margins(self) -> list[tuple[int, int]]:
        return [(0, 0), *self.paddings, (0, 0)]

    def _padded(self, x: Array) -> Array:
        return np.pad(_factor(x), self._margins) if any(map(any, self.paddings)) else _factor(x)

    def _of(self, padded: Array, *, writeable: bool = False) -> Array:
        """Return a view whose axes are the group, the batch, the positions, the window and the group's channels."""
        rank = len(self.window)
        extents = list(map(dilated, self.window, self.dilations))
        grouped = padded.reshape(*padded.shape[:-1], self.groups, -1)
        view = sliding_window_view(grouped, extents, range(1, rank + 1), writeable=writeable)  # type: ignore[call-overload]
        view = view[tuple(slice(None, None, step) for step in (1, *self.strides, 1, 1, *self.dilations))]
        return view.transpose(rank + 1, *range(rank + 1), *range(rank + 3, 2 * rank + 3), rank + 2)

    def _parts(self, patches: Array) -> Iterator[slice]:
        step = max(1, _MOST_PATCH_ELEMENTS // patches[:, 0].size)
        return (slice(start, start + step) for start in range(0, patches.shape[1], step))

    def _rows(self, patches: Array) -> Array:
        """Return, for each group, a matrix with a row for each position."""
        return np.ascontiguousarray(patches).reshape(self.groups, -1, math.prod(self.window) * patches.shape[-1])

    def _weights(self, filters: Array) -> Array:
        return self._by_group(_factor(filters))

    def _by_group(self, array: Array) -> Array:
        """Return, for each group, the matrix of its features."""
        return array.reshape(-1, self.groups, array.shape[-1] // self.groups).swapaxes(0, 1)


def _factor(array: Array) -> Array:
    """BLAS has no 16-bit floats, and its threads do not flush denormals."""
    return flushed(widened(array))
