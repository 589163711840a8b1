"""Resizing images. Each method is a matrix of weights for each of the two axes; a gradient is their transpose."""

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, Constant, Library, aligned, integers, require
from workbench.ops.definition import VALUE, kernel
from workbench.ops.interfaces import PerExample
from workbench.ops.partial import Partial

Weights = Callable[[int, int, bool, bool], Constant]
"""From the old size, the new size, `align_corners` and `half_pixel_centers` to a matrix of shape [new, old]."""

_CUBIC_STEPS = 1024
"""TensorFlow looks cubic weights up in a table."""


def _scale(old: int, new: int, align_corners: bool) -> np.float32:
    return np.float32(old - 1) / np.float32(new - 1) if align_corners and new > 1 else np.float32(old) / np.float32(new)


def _sources(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Constant:
    """Where each new pixel lies in the old image. In float32, as in TensorFlow, so that ties fall the same way."""
    half = np.float32(half_pixel_centers / 2)
    return (np.arange(new, dtype=np.float32) + half) * _scale(old, new, align_corners) - half


def _matrix(old: int, places: Constant, weights: Constant) -> Constant:
    matrix = np.zeros((len(places), old), np.float32)
    np.add.at(matrix, (np.arange(len(places))[:, None], np.clip(places, 0, old - 1).astype(int)), weights)
    return matrix


def _nearest(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Constant:
    sources = (np.arange(new, dtype=np.float32) + half_pixel_centers / 2) * _scale(old, new, align_corners)
    return _matrix(old, np.floor(sources + align_corners / 2)[:, None], np.ones(1))


def _bilinear(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Constant:
    below, fraction = np.divmod(_sources(old, new, align_corners, half_pixel_centers)[:, None], 1)
    return _matrix(old, below + np.arange(2), np.hstack([1 - fraction, fraction]))


def _cubic(distance: Constant, a: float) -> Constant:
    near, far = ((a + 2) * distance - (a + 3)) * distance**2 + 1, (((distance - 5) * distance + 8) * distance - 4) * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _bicubic(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Constant:
    below, fraction = np.divmod(_sources(old, new, align_corners, half_pixel_centers)[:, None], 1)
    taps = np.arange(-1, 3)
    weights = _cubic(abs(taps - np.rint(fraction * _CUBIC_STEPS) / _CUBIC_STEPS), -0.5 if half_pixel_centers else -0.75)
    if half_pixel_centers:  # Pixels beyond the edge do not count, where otherwise the edge stands in for them.
        weights = np.where((below + taps >= 0) & (below + taps < old), weights, 0)
        weights /= weights.sum(1, keepdims=True)
    return _matrix(old, below + taps, weights)


def _area(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Constant:
    if old == 1:
        return np.ones((new, 1), np.float32)
    scale = _scale(old, new, align_corners)
    starts = np.arange(new, dtype=np.float32)[:, None] * scale
    places = np.floor(starts) + np.arange(int(scale) + 2)
    return _matrix(
        old, places, np.maximum(np.minimum(places + 1, starts + scale) - np.maximum(places, starts), 0) / scale
    )


def _resample(images: Array, matrices: list[Constant], xp: Library) -> Array:
    """Apply the matrices by gathering their few weights, since a product would spread a NaN over a whole row."""
    images = images if images.dtype == np.float64 else images.astype(np.float32)
    for axis, matrix in enumerate(matrices, 1):
        places = np.argsort(matrix == 0, kind="stable")[:, : max(np.count_nonzero(matrix, 1).max(), 1)]
        total = 0
        for column, weights in zip(places.T, np.take_along_axis(matrix, places, 1).T, strict=True):
            spread = aligned(weights, axis, 4)
            total += xp.where(spread == 0, 0, xp.take(images, column, axis, mode="clip") * spread)
        images = total
    return images


def _matrices(weights: Weights, old: tuple[int, ...], new: tuple[int, ...], flags: dict[str, Any]) -> list[Constant]:
    require(
        len(old) == len(new) == 2 and min(*old, *new) > 0, "images must have rank 4, and a positive height and width"
    )
    corners, centers = flags["align_corners"], flags.get("half_pixel_centers", False)
    require(not (corners and centers), "align_corners and half_pixel_centers exclude each other")
    return [weights(*sizes, corners, centers) for sizes in zip(old, new, strict=True)]


def _resized(images: Partial, size: Partial, *others: Partial) -> Shape:
    batch, _, _, channels = images.sizes(4)
    return (batch, *(size.as_shape() or (None, None)), channels)


def _register(name: str, weights: Weights, has_gradient: bool = True) -> None:
    @kernel(name, needs={"size": VALUE}, shape=_resized, traits=[PerExample()])
    def resize(images: Array, size: Constant, *, xp: Library, **flags: Any) -> Array:
        return _resample(images, _matrices(weights, images.shape[1:-1], integers(size), flags), xp)

    def gradient(dy: Array, images: Array, *, xp: Library, **flags: Any) -> Array:
        return _resample(dy, [matrix.T for matrix in _matrices(weights, images.shape[1:-1], dy.shape[1:-1], flags)], xp)

    if has_gradient:
        kernel(f"{name}Grad", shape=lambda dy, images: images.shape, traits=[PerExample((0, 1))])(gradient)


_register("tf.ResizeBilinear", _bilinear)
_register("tf.ResizeBicubic", _bicubic)
_register("tf.ResizeArea", _area, has_gradient=False)


@kernel("tf.ResizeNearestNeighbor", needs={"size": VALUE}, shape=_resized, traits=[PerExample()])
def resize_nearest(images: Array, size: Constant, *, xp: Library, **flags: Any) -> Array:
    for axis, matrix in enumerate(_matrices(_nearest, images.shape[1:-1], integers(size), flags), 1):
        images = xp.take(images, matrix.argmax(1), axis, mode="clip")
    return images


@kernel("tf.ResizeNearestNeighborGrad", needs={"size": VALUE}, shape=_resized, traits=[PerExample()])
def resize_nearest_grad(dy: Array, size: Constant, *, xp: Library, **flags: Any) -> Array:
    return _resample(dy, [matrix.T for matrix in _matrices(_nearest, integers(size), dy.shape[1:-1], flags)], xp)


def _mitchell(x: Constant) -> Constant:
    return np.select([x < 1, x < 2], [(7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9])


_FILTERS: dict[str, Callable[[Constant], Constant]] = {
    "box": lambda x: np.select([x < 0.5, x == 0.5], [1, 0.5]),
    "gaussian": lambda x: np.exp(-2 * x * x) * (x < 1.5),
    "keyscubic": lambda x: _cubic(x, -0.5),
    "lanczos1": lambda x: np.sinc(x) ** 2 * (x <= 1),
    "lanczos3": lambda x: np.sinc(x) * np.sinc(x / 3) * (x <= 3),
    "lanczos5": lambda x: np.sinc(x) * np.sinc(x / 5) * (x <= 5),
    "mitchellcubic": _mitchell,
    "triangle": lambda x: np.maximum(1 - x, 0),
}


def _filtered(old: int, new: int, scale: Any, shift: Any, kernel_type: str, antialias: bool) -> Constant:
    require(
        scale > 0 and kernel_type in _FILTERS, f"the scale must be positive, and the filter one of {list(_FILTERS)}"
    )
    step = 1 / scale
    centers = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * step - step * shift
    distances = abs(np.arange(old, dtype=np.float32) + 0.5 - centers) * (1 / max(step, 1) if antialias else 1)
    weights = _FILTERS[kernel_type](distances) * ((centers >= 0) & (centers <= old))
    totals = weights.sum(1, keepdims=True)
    return np.asarray(weights / np.where(totals == 0, 1, totals), np.float32)


@kernel(
    "tf.ScaleAndTranslate", needs={"size": VALUE, "scale": VALUE, "shift": VALUE}, shape=_resized, traits=[PerExample()]
)
def scale_and_translate(
    images: Array, size: Constant, scale: Constant, shift: Constant, *, kernel_type: str, antialias: bool, xp: Library
) -> Array:
    axes = zip(images.shape[1:-1], integers(size), scale, shift, strict=True)
    return _resample(images, [_filtered(*axis, kernel_type, antialias) for axis in axes], xp)


@kernel(
    "tf.ScaleAndTranslateGrad",
    needs={"scale": VALUE, "shift": VALUE},
    shape=lambda dy, images, *_: images.shape,
    traits=[PerExample((0, 1))],
)
def scale_and_translate_grad(
    dy: Array, images: Array, scale: Constant, shift: Constant, *, kernel_type: str, antialias: bool, xp: Library
) -> Array:
    axes = zip(images.shape[1:-1], dy.shape[1:-1], scale, shift, strict=True)
    return _resample(dy, [_filtered(*axis, kernel_type, antialias).T for axis in axes], xp)
