"""Activations, biases and losses, with their gradients."""

import numpy as np

from workbench.ir import Shape, shapes_agree
from workbench.ops.arrays import Array, Library, aligned, require, require_indices
from workbench.ops.definition import kernel
from workbench.ops.interfaces import Elementwise
from workbench.ops.numerics import comparable
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import broadcasts, like_all, like_first, merge
from workbench.ops.tf.reductions import sum_over
from workbench.ops.tf.unary import sigmoid

_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = 1.7580993408473768


@kernel("tf.Relu", shape=like_first, traits=[Elementwise()])
def relu(x: Array, *, xp: Library) -> Array:
    return xp.maximum(comparable(x, xp), 0)


@kernel("tf.ReluGrad", shape=like_all, traits=[Elementwise()])
def relu_grad(dy: Array, x: Array, *, xp: Library) -> Array:
    return masked(dy, comparable(x, xp) > 0, xp)


@kernel("tf.Relu6", shape=like_first, traits=[Elementwise()])
def relu6(x: Array, *, xp: Library) -> Array:
    return xp.minimum(relu(x, xp=xp), 6)


@kernel("tf.Relu6Grad", shape=like_all, traits=[Elementwise()])
def relu6_grad(dy: Array, x: Array, *, xp: Library) -> Array:
    return masked(dy, (comparable(x, xp) > 0) & (x < 6), xp)


def masked(dy: Array, is_kept: Array, xp: Library) -> Array:
    """Return `dy` where `is_kept`, else 0. The CPU kernels multiply, which keeps a NaN; the XLA kernels select."""
    return dy * is_kept.astype(dy.dtype) if xp is np else xp.where(is_kept, dy, 0)


@kernel("tf.LeakyRelu", shape=like_first, traits=[Elementwise()])
def leaky_relu(x: Array, *, alpha: float, xp: Library) -> Array:
    return xp.where(comparable(x, xp) > 0, x, x * alpha)


@kernel("tf.LeakyReluGrad", shape=like_all, traits=[Elementwise()])
def leaky_relu_grad(dy: Array, x: Array, *, alpha: float, xp: Library) -> Array:
    return xp.where(comparable(x, xp) > 0, dy, dy * alpha)


@kernel("tf.Elu", shape=like_first, traits=[Elementwise()])
def elu(x: Array, *, xp: Library) -> Array:
    return xp.where(x < 0, xp.expm1(x), x)


@kernel("tf.EluGrad", shape=like_all, traits=[Elementwise()])
def elu_grad(dy: Array, y: Array, *, xp: Library) -> Array:
    return np.where(y < 0, (y + 1) * dy, dy) if xp is np else xp.where(y > 0, dy, (y + 1) * dy)


@kernel("tf.Selu", shape=like_first, widens=True, traits=[Elementwise()])
def selu(x: Array, *, xp: Library) -> Array:
    return xp.where(x < 0, _SELU_FLOOR * xp.expm1(x), _SELU_SCALE * x)


@kernel("tf.SeluGrad", shape=like_all, widens=True, traits=[Elementwise()])
def selu_grad(dy: Array, y: Array, *, xp: Library) -> Array:
    return xp.where(y >= 0 if xp is np else y > 0, dy * _SELU_SCALE, dy * (y + _SELU_FLOOR))


@kernel("tf.Softplus", shape=like_first, widens=True, traits=[Elementwise()])
def softplus(x: Array, *, xp: Library) -> Array:
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x)))


@kernel("tf.SoftplusGrad", shape=like_all, widens=True, traits=[Elementwise()])
def softplus_grad(dy: Array, x: Array, *, xp: Library) -> Array:
    return dy * sigmoid(x, xp=xp)


@kernel("tf.Softsign", shape=like_first, traits=[Elementwise()])
def softsign(x: Array, *, xp: Library) -> Array:
    return x / (xp.abs(x) + 1)


@kernel("tf.SoftsignGrad", shape=like_all, traits=[Elementwise()])
def softsign_grad(dy: Array, x: Array, *, xp: Library) -> Array:
    return dy / xp.square(xp.abs(x) + 1)


def _channel_axis(data_format: str) -> int:
    return 1 if data_format.startswith("NC") else -1


def _channels(x: Partial, *, data_format: str) -> Shape:
    require(x.rank is None or x.rank >= 2, "the operand must have a rank of 2 or more")
    return (None if x.shape is None else x.shape[_channel_axis(data_format)],)


def _biased(x: Partial, bias: Partial, *, data_format: str = "NHWC") -> Shape | None:
    require(shapes_agree(bias.shape, _channels(x, data_format=data_format)), "there must be one bias for each channel")
    return x.shape


@kernel("tf.BiasAdd", "tf.BiasAddV1", shape=_biased)
def bias_add(x: Array, bias: Array, *, data_format: str = "NHWC", xp: Library) -> Array:
    axis = _channel_axis(data_format)
    require(x.ndim >= 2 and bias.shape == (x.shape[axis],), "there must be one bias for each channel")
    return xp.add(x, aligned(bias, axis, x.ndim))


@kernel("tf.BiasAddGrad", shape=_channels)
def bias_add_grad(dy: Array, *, data_format: str, xp: Library) -> Array:
    require(dy.ndim >= 2, "the operand must have a rank of 2 or more")
    return sum_over(dy, tuple(axis for axis in range(dy.ndim) if axis != _channel_axis(data_format) % dy.ndim), xp)


def _shifted(logits: Array, xp: Library) -> Array:
    require(logits.ndim >= 1, "the logits must have a rank of 1 or more")
    return logits - xp.max(logits, -1, keepdims=True) if logits.size else logits


@kernel("tf.Softmax", shape=like_first, widens=True)
def softmax(logits: Array, *, xp: Library) -> Array:
    powers = xp.exp(_shifted(logits, xp))
    return powers / xp.sum(powers, -1, keepdims=True)


@kernel("tf.LogSoftmax", shape=like_first, widens=True)
def log_softmax(logits: Array, *, xp: Library) -> Array:
    shifted = _shifted(logits, xp)
    return shifted - xp.log(xp.sum(xp.exp(shifted), -1, keepdims=True))


def _loss_shapes(logits: Partial, labels: Partial) -> list[Shape]:
    shape = Partial(broadcasts(logits, labels)).sizes(2)
    return [shape[:1], shape]


@kernel("tf.SoftmaxCrossEntropyWithLogits", shape=_loss_shapes, widens=True)
def cross_entropy(logits: Array, labels: Array, *, xp: Library) -> list[Array]:
    logits, labels = xp.broadcast_arrays(logits, labels)
    require(logits.ndim == 2, "logits and labels must broadcast to a matrix")
    log_odds = log_softmax(logits, xp=xp)
    return [xp.sum(labels * -log_odds, -1), xp.exp(log_odds) - labels]


def _sparse_loss_shapes(logits: Partial, labels: Partial) -> list[Shape | None]:
    shape = merge(logits.sizes(2), (*labels.sizes(1), None)) or ()
    return [shape[:1], shape]


@kernel("tf.SparseSoftmaxCrossEntropyWithLogits", shape=_sparse_loss_shapes, widens=True)
def sparse_cross_entropy(logits: Array, labels: Array, *, xp: Library) -> list[Array]:
    require(logits.ndim == 2 and labels.shape == logits.shape[:1], "there must be one label for each row of logits")
    classes, log_odds = logits.shape[1], log_softmax(logits, xp=xp)
    is_label = labels[:, None] == xp.arange(classes, dtype=labels.dtype)
    loss, gradient = -xp.sum(xp.where(is_label, log_odds, 0), -1), xp.exp(log_odds) - is_label
    if xp is np:
        require_indices(labels, classes, "labels")
        return [loss, gradient]
    is_valid = (labels >= 0) & (labels < classes)
    return [xp.where(is_valid, loss, np.nan), xp.where(is_valid[:, None], gradient, np.nan)]
