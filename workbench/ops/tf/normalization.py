"""Batch normalization and local response normalization."""

from typing import Any

import numpy as np

from workbench.ir import Shape, Type
from workbench.ops.arrays import Array, Library, aligned, require
from workbench.ops.definition import kernel
from workbench.ops.interfaces import PerExample
from workbench.ops.lazy_jax import jax, lax
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_image, replaced
from workbench.ops.tf.reductions import mean_over, sum_over
from workbench.ops.tf.unary import rsqrt

Results = tuple[Type, ...]


def _axes(x: Array, vectors: list[Array], data_format: str) -> tuple[int, tuple[int, ...]]:
    """The axis of the channels, and all others."""
    channels = 1 if data_format.startswith("NC") else x.ndim - 1
    require(x.ndim in (4, 5), "the input must have rank 4 or 5")
    require(
        all(vector.shape == (x.shape[channels],) for vector in vectors),
        "scale, offset, mean and variance must have one number for each channel",
    )
    return channels, tuple(axis for axis in range(x.ndim) if axis != channels)


def _image_and_channels(x: Partial, scale: Partial, data_format: str) -> tuple[Shape, Shape]:
    shape, axis = x.shape or (None,) * len(data_format), 1 if data_format.startswith("NC") else (x.rank or 0) - 1
    channels = shape[axis] if scale.sizes(1) == (None,) else scale.length
    return replaced(shape, axis % len(shape), channels) if shape[axis] is None else shape, (channels,)


def batch_norm_shapes(x: Partial, scale: Partial, *others: Partial, data_format: str, results: Results) -> list[Shape]:
    image, channels = _image_and_channels(x, scale, data_format)
    return [image, *[channels] * 4, ()][: len(results)]


@kernel("tf.FusedBatchNorm", "tf.FusedBatchNormV2", "tf.FusedBatchNormV3", shape=batch_norm_shapes, widens=True)
def batch_norm(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
    results: Results,
    xp: Library,
) -> list[Array]:
    """The result, the running mean and variance, and what the gradient needs: the mean and variance that were used."""
    takes_statistics = not is_training or exponential_avg_factor != 1
    channels, others = _axes(x, [scale, offset, *[mean, variance] * takes_statistics], data_format)
    used_mean = mean_over(x, others, xp) if is_training else mean
    centered = x - aligned(used_mean, channels, x.ndim)
    used_variance = mean_over(centered * centered, others, xp) if is_training else variance
    factor = rsqrt(used_variance + epsilon, xp=xp) * scale
    y = centered * aligned(factor, channels, x.ndim) + aligned(offset, channels, x.ndim)
    if is_training:
        count, new = x.size // max(scale.size, 1), exponential_avg_factor
        unbiased = used_variance * (count / max(count - 1, 1))
        mean = used_mean if new == 1 else (1 - new) * mean + new * used_mean
        variance = unbiased if new == 1 else (1 - new) * variance + new * unbiased
    return [y, mean, variance, used_mean, used_variance, xp.zeros((), scale.dtype)][: len(results)]


def _gradient_shapes(dy: Partial, x: Partial, scale: Partial, *saved: Partial, data_format: str) -> list[Shape]:
    image, channels = _image_and_channels(x, scale, data_format)
    return [image, channels, channels, (0,), (0,)]


@kernel(
    "tf.FusedBatchNormGrad", "tf.FusedBatchNormGradV2", "tf.FusedBatchNormGradV3", shape=_gradient_shapes, widens=True
)
def batch_norm_grad(
    dy: Array,
    x: Array,
    scale: Array,
    mean: Array,
    variance: Array,
    *unused: Array,
    epsilon: float,
    data_format: str,
    is_training: bool,
    xp: Library,
) -> list[Array]:
    channels, others = _axes(x, [scale, mean, variance], data_format)
    require(dy.shape == x.shape, "the gradient must have the shape of the input")

    def spread(vector: Array) -> Array:
        return aligned(vector, channels, x.ndim)

    inverse = rsqrt(variance + epsilon, xp=xp)
    normalized = (x - spread(mean)) * spread(inverse)
    d_scale, d_offset = sum_over(dy * normalized, others, xp), sum_over(dy, others, xp)
    if is_training:
        count = max(x.size // max(scale.size, 1), 1)
        dy = dy - spread(d_offset / count) - normalized * spread(d_scale / count)
    return [dy * spread(scale * inverse), d_scale, d_offset, np.zeros(0), np.zeros(0)]


@kernel("tf.LRN", shape=like_image, widens=True, traits=[PerExample()])
def local_response_norm(x: Array, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Array:
    window, paddings = (1, 1, 1, 2 * depth_radius + 1), [(0, 0)] * 3 + [(depth_radius, depth_radius)]
    return x * (bias + alpha * lax.reduce_window(x * x, x.dtype.type(0), lax.add, window, (1,) * 4, paddings)) ** -beta


@kernel("tf.LRNGrad", shape=like_image, widens=True, traits=[PerExample((0, 1, 2))])
def local_response_norm_grad(dy: Array, x: Array, y: Array, **attributes: Any) -> Array:
    require(dy.shape == x.shape == y.shape, "all operands must have the same shape")
    constants = {name: attributes[name] for name in ("depth_radius", "bias", "alpha", "beta")}
    return jax.vjp(lambda x: local_response_norm(x, **constants), x)[1](dy)[0]
