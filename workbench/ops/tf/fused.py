"""The ops that TensorFlow's graph optimizer makes of several others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.ir import Shape, Type
from workbench.ops.arrays import Array, DType, Library, aligned, is_integral, require, widened
from workbench.ops.definition import definition, kernel
from workbench.ops.lazy_jax import jnp
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_first
from workbench.ops.tf.convolution import convolve_batches
from workbench.ops.tf.normalization import batch_norm, batch_norm_shapes


def _elementwise(name: str, x: Array, xp: Library, **attributes: Any) -> Array:
    """Apply the kernel of an op that has one operand, in the way that it would run by itself."""
    found = definition(f"tf.{name}")
    if found.compute is None or found.shape is not like_first or len(found.facts.operands) != 1:
        raise ValueError(f"'{name}' is not an elementwise op of one operand")
    given = {key: value for key, value in {**attributes, "xp": xp}.items() if key in found.parameters}
    return found.compute(widened(x) if found.widens else x, **given).astype(x.dtype)


@kernel("tf._UnaryOpsComposition", shape=like_first)
def compose(x: Array, *, op_names: Sequence[str], xp: Library) -> Array:
    for name in op_names:
        x = _elementwise(name, x, xp)
    return x


def _normalized(x: Partial, scale: Partial, *others: Any, data_format: str, results: tuple[Type, ...]) -> list[Shape]:
    return [*batch_norm_shapes(x, scale, data_format=data_format, results=results)[:-1], (0,)]


@kernel("tf._FusedBatchNormEx", shape=_normalized)
def batch_norm_and_activate(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    side_inputs: list[Array],
    *,
    activation_mode: str,
    results: tuple[Type, ...],
    xp: Library,
    **attributes: Any,
) -> list[Array]:
    require(activation_mode in ("Identity", "Relu"), f"the activation must be Identity or Relu, not {activation_mode}")
    require(all(side.shape == x.shape for side in side_inputs), "a side input must have the shape of the input")
    own = {name: attributes[name] for name in ("epsilon", "exponential_avg_factor", "data_format", "is_training")}
    y, *statistics = batch_norm(widened(x), scale, offset, mean, variance, results=results, xp=xp, **own)
    return [_elementwise(activation_mode, sum(map(widened, side_inputs), y), xp), *statistics[:-1], np.zeros(0)]


def _finish(y: Array, channels: int, arguments: Sequence[Array], attributes: dict[str, Any]) -> Array:
    """Apply `fused_ops` to a product. Each takes what it needs of `arguments`."""
    remaining = list(map(widened, arguments))

    def take(*shape: int) -> Array:
        require(remaining, "the fused ops need more arguments")
        require(remaining[0].shape == shape, f"an argument of the fused ops must have the shape {list(shape)}")
        return remaining.pop(0)

    def per_channel() -> Array:
        return aligned(take(y.shape[channels]), channels, y.ndim)

    for name in attributes["fused_ops"]:
        if name == "BiasAdd":
            y = y + per_channel()
        elif name == "Add":
            y = y + take(*y.shape)
        elif name == "FusedBatchNorm":
            scale, offset, mean, variance = (per_channel() for _ in range(4))
            y = (y - mean) * (scale / jnp.sqrt(variance + attributes["epsilon"])) + offset
        else:
            y = _elementwise(name, y, jnp, alpha=attributes["leakyrelu_alpha"])
    require(not remaining, "the fused ops leave arguments unused")
    return y


def _unfolded(x: Array) -> Array:
    """Return NCHW for NCHW_VECT_C, and OIHW for OIHW_VECT_I."""
    require(x.ndim == 5, "a vectorized operand must have rank 5")
    return jnp.moveaxis(x, 4, 2).reshape(len(x), x.shape[1] * x.shape[4], *x.shape[2:4])


@kernel("tf._FusedConv2D")
def convolve_and_finish(
    x: Array, filters: Array, arguments: list[Array], scales: list[Array], *, dtype: DType, **attributes: Any
) -> Array:
    """For 8-bit integers, `scales` are those of the convolution and of a side input, which follows the bias."""
    layout, filter_layout = attributes["data_format"], attributes["filter_format"]
    lanes = x.shape[-1] if layout == "NCHW_VECT_C" else None
    x = _unfolded(x) if lanes else x
    filters = _unfolded(filters) if filter_layout == "OIHW_VECT_I" else filters
    filters = filters if filter_layout == "HWIO" else filters.transpose(2, 3, 1, 0)
    channels, is_quantized = 3 if layout == "NHWC" else 1, is_integral(x)
    x, filters = (operand.astype(np.int32) if is_quantized else widened(operand) for operand in (x, filters))
    y = convolve_batches(x, filters, xp=jnp, **attributes)
    if is_quantized:
        require(len(scales) == 2 and len(arguments) in (1, 2), "it needs two scales, a bias and at most one side input")
        y = y.astype(np.float32) * scales[0]
        for side in (side for side in arguments[1:] if side.size):
            y += (_unfolded(side) if lanes else side).astype(np.float32) * scales[1]
        y = jnp.clip(jnp.rint(_finish(y, channels, arguments[:1], attributes)), -128, 127)
    else:
        y = _finish(y, channels, arguments, attributes)
    if lanes:
        require(y.shape[1] % lanes == 0, f"the number of filters must be a multiple of {lanes}")
        y = jnp.moveaxis(y.reshape(len(y), y.shape[1] // lanes, lanes, *y.shape[2:]), 2, 4)
    return y.astype(dtype)
