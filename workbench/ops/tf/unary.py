"""Elementwise functions of one tensor, and their gradients."""

from collections.abc import Callable

import numpy as np

from workbench.dialects.tf import HandleType
from workbench.ir import Op, Shape, is_float, type_of
from workbench.ops.arrays import Array, DType, Library, is_complex, is_integral, require, unsigned
from workbench.ops.definition import kernel
from workbench.ops.interfaces import Elementwise, Forwards
from workbench.ops.lazy_jax import lax
from workbench.ops.numerics import comparable, flushed, truncate_mantissa
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_all, like_first

_IN_BOTH_LIBRARIES = {
    "Abs": "abs",
    "Acos": "arccos",
    "Acosh": "arccosh",
    "Angle": "angle",
    "Asin": "arcsin",
    "Asinh": "arcsinh",
    "Atan": "arctan",
    "Atanh": "arctanh",
    "Ceil": "ceil",
    "ComplexAbs": "abs",
    "Conj": "conjugate",
    "Cos": "cos",
    "Cosh": "cosh",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "Imag": "imag",
    "Invert": "invert",
    "IsFinite": "isfinite",
    "IsInf": "isinf",
    "IsNan": "isnan",
    "Log": "log",
    "Log1p": "log1p",
    "LogicalNot": "logical_not",
    "Neg": "negative",
    "Real": "real",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Square": "square",
    "Tan": "tan",
    "Tanh": "tanh",
}


_READING_BITS = {"arcsin", "arcsinh", "arctan", "arctanh", "expm1", "log", "log1p", "sin", "sinh", "tan", "tanh"}
"""The functions that may see a denormal although the processor does not."""


def _library_function(name: str) -> Callable[..., Array]:
    if name in _READING_BITS:
        return lambda x, *, xp: getattr(xp, name)(flushed(x, xp))
    return lambda x, *, xp: getattr(xp, name)(x)


for _op, _function in _IN_BOTH_LIBRARIES.items():
    kernel(f"tf.{_op}", shape=like_first, traits=[Elementwise()])(_library_function(_function))


@kernel("tf.Round", "tf.Rint", shape=like_first, traits=[Elementwise()])
def round_half_to_even(x: Array, *, xp: Library) -> Array:
    return x if is_integral(x) else xp.rint(x)


@kernel("tf.Reciprocal", "tf.Inv", shape=like_first, traits=[Elementwise(is_partial=True)])
def reciprocal(x: Array, *, xp: Library) -> Array:
    if not is_integral(x):
        return 1 / x
    require(xp is not np or x.all(), "integer division by zero")
    return xp.where(abs(x) == 1, x, 0)


@kernel("tf.Rsqrt", shape=like_first, widens=True, traits=[Elementwise()])
def rsqrt(x: Array, *, xp: Library) -> Array:
    return 1 / np.sqrt(x) if xp is np else lax.rsqrt(x)


@kernel("tf.Sigmoid", shape=like_first, widens=True, traits=[Elementwise()])
def sigmoid(x: Array, *, xp: Library) -> Array:
    return 1 / (1 + np.exp(-x)) if xp is np else lax.logistic(x)


@kernel("tf.PopulationCount", shape=like_first, traits=[Elementwise()])
def population_count(x: Array, *, xp: Library) -> Array:
    return xp.bitwise_count(x.view(unsigned(x.dtype)))


@kernel("tf.ReciprocalGrad", "tf.InvGrad", shape=like_all, traits=[Elementwise()])
def reciprocal_grad(y: Array, dy: Array, *, xp: Library) -> Array:
    return -dy * xp.conjugate(y * y)


@kernel("tf.RsqrtGrad", shape=like_all, traits=[Elementwise()])
def rsqrt_grad(y: Array, dy: Array, *, xp: Library) -> Array:
    y = xp.conjugate(y)
    return -0.5 * (dy * y) * (y * y)


@kernel("tf.SqrtGrad", shape=like_all, traits=[Elementwise()])
def sqrt_grad(y: Array, dy: Array, *, xp: Library) -> Array:
    return 0.5 * dy / xp.conjugate(y)


@kernel("tf.SigmoidGrad", shape=like_all, traits=[Elementwise()])
def sigmoid_grad(y: Array, dy: Array, *, xp: Library) -> Array:
    return dy * y * (1 - y)


@kernel("tf.TanhGrad", shape=like_all, traits=[Elementwise()])
def tanh_grad(y: Array, dy: Array, *, xp: Library) -> Array:
    return dy * (1 - y * y)


def _converts_nothing(op: Op) -> bool:
    source, target = op.operands[0].type.element, op.result.type.element
    return source is target or isinstance(target, HandleType)


@kernel("tf.Cast", shape=like_first, traits=[Forwards(when=_converts_nothing), Elementwise()])
def cast(x: Array, *, Truncate: bool, dtype: DType | None, xp: Library) -> Array:
    if dtype is None or not hasattr(x, "dtype") or x.dtype == dtype:  # Only the declared shape changes.
        return x
    require(object not in (x.dtype, dtype), "strings cannot be cast; use tf.AsString or tf.StringToNumber")
    if dtype.kind == "b":
        return comparable(x, xp) != 0
    if is_complex(x) and dtype.kind != "c":
        x = x.real
    if Truncate and x.dtype.kind == "f" and dtype.kind in "fV":
        x = truncate_mantissa(x, dtype, xp)
    if xp is not np and is_float(type_of(x)) and dtype.name.startswith("uint"):
        return xp.where((x < 0) & xp.isfinite(x), _wrapped_around(x, dtype, xp), x.astype(dtype))
    return x.astype(dtype)


def _wrapped_around(x: Array, dtype: DType, xp: Library) -> Array:
    """Convert negative floats as TensorFlow's XLA kernel does: by way of a signed type of twice the width, or int64."""
    bits = int(dtype.name.removeprefix("uint"))
    size = xp.minimum(-x.astype(np.float64 if x.dtype == np.float64 else np.float32), 2.0 ** (min(2 * bits, 64) - 1))
    return (-(size.astype(dtype) if bits == 64 else xp.fmod(size, 2.0**32).astype(np.uint32))).astype(dtype)


def _bitcast_shape(x: Partial, *, dtype: DType | None) -> Shape | None:
    if x.shape is None or x.dtype is None or dtype is None:
        return None
    if x.dtype.itemsize == dtype.itemsize:
        return x.shape
    return (*x.shape, x.dtype.itemsize // dtype.itemsize) if x.dtype.itemsize > dtype.itemsize else x.shape[:-1]


@kernel("tf.Bitcast", shape=_bitcast_shape)
def bitcast(x: Array, *, dtype: DType, xp: Library) -> Array:
    ratio = dtype.itemsize // x.dtype.itemsize
    require(ratio <= 1 or x.shape[-1:] == (ratio,), f"the last dimension must be {ratio} to make a {dtype}")
    if xp is not np and "c" not in (x.dtype.kind, dtype.kind) and "b" not in (x.dtype.kind, dtype.kind):
        return lax.bitcast_convert_type(x, dtype)
    shape = _bitcast_shape(Partial.of(type_of(x)), dtype=dtype)
    if xp is np or dtype.kind != "c":
        return x.ravel().view(dtype).reshape(shape)
    parts = x.ravel().view(np.finfo(dtype).dtype)  # JAX's own view adds the parts, which loses subnormal ones.
    return lax.complex(parts[::2], parts[1::2]).reshape(shape)
