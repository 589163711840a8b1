"""Colour spaces, and adjusting an image's hue, saturation and contrast. A hue is a fraction of a turn."""

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, Library, assume, require
from workbench.ops.definition import kernel
from workbench.ops.interfaces import PerExample
from workbench.ops.partial import Partial
from workbench.ops.tf.reductions import mean_over


def _pixels(images: Partial) -> Shape | None:
    if images.shape is None:
        return None
    assume(images.shape and images.shape[-1] in (3, None), "the last dimension must have 3 channels")
    return (*images.shape[:-1], 3)


def _images(images: Partial, amount: Partial) -> Shape | None:
    assume(images.shape is None or len(images.shape) >= 3, "the images must have a rank of 3 or more")
    assume(not amount.shape, "the adjustment must be a scalar")
    return images.shape


def _channels(images: Array) -> list[Array]:
    require(images.shape[-1:] == (3,), "the last dimension must have 3 channels")
    return [images[..., channel] for channel in range(3)]


def _hue_and_range(images: Array, xp: Library) -> tuple[Array, Array, Array]:
    """Return the hue of each pixel, its brightest channel, and how far below that its darkest one is."""
    red, green, blue = _channels(images)
    value = xp.maximum(xp.maximum(red, green), blue)
    chroma = value - xp.minimum(xp.minimum(red, green), blue)
    sixth = 1 / 6 / chroma
    hue = xp.where(green == value, sixth * (blue - red) + 2 / 6, sixth * (red - green) + 4 / 6)
    hue = xp.where(chroma > 0, xp.where(red == value, sixth * (green - blue), hue), 0)
    return xp.where(hue < 0, hue + 1, hue), value, chroma


def _hsv(images: Array, xp: Library) -> list[Array]:
    hue, value, chroma = _hue_and_range(images, xp)
    return [hue, xp.where(value > 0, chroma / value, 0), value]


def _pure_color(hue: Array, xp: Library) -> Array:
    """Return the brightest and most saturated colour of each hue."""
    sector = 6 * hue
    return xp.clip(xp.stack([abs(sector - 3) - 1, 2 - abs(sector - 2), 2 - abs(sector - 4)], -1), 0, 1)


def _rgb(hue: Array, saturation: Array, value: Array, xp: Library) -> Array:
    saturation = saturation[..., None]
    return (1 - saturation + saturation * _pure_color(hue, xp)) * value[..., None]


@kernel("tf.RGBToHSV", shape=_pixels, widens=True, traits=[PerExample()])
def rgb_to_hsv(images: Array, *, xp: Library) -> Array:
    return xp.stack(_hsv(images, xp), -1)


@kernel("tf.HSVToRGB", shape=_pixels, widens=True, traits=[PerExample()])
def hsv_to_rgb(images: Array, *, xp: Library) -> Array:
    hue, saturation, value = _channels(images)
    return _rgb(hue, saturation, value, xp)


def _require_images(images: Array, amount: Array) -> None:
    _images(Partial(images.shape), Partial(amount.shape))


@kernel("tf.AdjustHue", shape=_images, widens=True, traits=[PerExample()])
def adjust_hue(images: Array, delta: Array, *, xp: Library) -> Array:
    """The CPU kernel keeps a pixel's range. XLA keeps its saturation, so one with no positive channel turns grey."""
    _require_images(images, delta)
    if xp is np:
        hue, value, chroma = _hue_and_range(images, xp)
        return (value - chroma)[..., None] + chroma[..., None] * _pure_color((hue + delta) % 1, xp)
    hue, saturation, value = _hsv(images, xp)
    return _rgb((hue + delta) % 1, saturation, value, xp)


@kernel("tf.AdjustSaturation", shape=_images, widens=True, traits=[PerExample()])
def adjust_saturation(images: Array, scale: Array, *, xp: Library) -> Array:
    _require_images(images, scale)
    hue, saturation, value = _hsv(images, xp)
    return _rgb(hue, xp.clip(saturation * scale, 0, 1), value, xp)


@kernel("tf.AdjustContrastv2", shape=_images, widens=True, traits=[PerExample()])
def adjust_contrast(images: Array, factor: Array, *, xp: Library) -> Array:
    _require_images(images, factor)
    mean = mean_over(images, (images.ndim - 3, images.ndim - 2), xp)[..., None, None, :]
    return (images - mean) * factor + mean if xp is np else images * factor + mean * (1 - factor)
