"""Matrix products and einsum."""

from collections.abc import Callable
from functools import partial

import numpy as np

from workbench.ir import Op, Shape, shapes_agree
from workbench.ops.arrays import Array, DType, Library, assume, is_complex, require, widened
from workbench.ops.definition import kernel
from workbench.ops.numerics import flushed
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import broadcast, like_all, merge


def adjoint_of(x: Array) -> Array:
    return (x.conj() if is_complex(x) else x).swapaxes(-1, -2)


def _batch_product_shape(x: Partial, y: Partial, *, adj_x: bool, adj_y: bool) -> Shape | None:
    if x.shape is None or y.shape is None:
        return None
    (rows, inner), (other, columns) = x.shape[-2:][:: -1 if adj_x else 1], y.shape[-2:][:: -1 if adj_y else 1]
    assume(shapes_agree((inner,), (other,)), f"a matrix with {inner} columns meets one with {other} rows")
    return (*(broadcast(x.shape[:-2], y.shape[:-2]) or ()), rows, columns)


def _product_shape(a: Partial, b: Partial, *, transpose_a: bool, transpose_b: bool) -> Shape | None:
    return _batch_product_shape(Partial(a.sizes(2)), Partial(b.sizes(2)), adj_x=transpose_a, adj_y=transpose_b)


def _product(x: Array, y: Array, dtype: DType, xp: Library) -> Array:
    require(x.shape[-1] == y.shape[-2], f"a matrix with {x.shape[-1]} columns meets one with {y.shape[-2]} rows")
    x, y = x.astype(dtype, copy=False), y.astype(dtype, copy=False)
    return _in_blas(np.matmul, x, y) if xp is np else xp.matmul(x, y)


def _in_blas(product: Callable[..., Array], *factors: Array) -> Array:
    """BLAS has no 16-bit floats, and its threads do not flush denormals."""
    return flushed(product(*[flushed(widened(factor)) for factor in factors]))


@kernel("tf.MatMul", "tf.SparseMatMul", shape=_product_shape)
def matmul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool, dtype: DType, xp: Library) -> Array:
    require(a.ndim == b.ndim == 2, "both operands must be matrices")
    return _product(a.T if transpose_a else a, b.T if transpose_b else b, dtype, xp)


@kernel("tf.BatchMatMul", shape=_batch_product_shape, verify=lambda op: None)  # TensorFlow takes any batch sizes.
@kernel("tf.BatchMatMulV2", "tf.BatchMatMulV3", shape=_batch_product_shape)
def batch_matmul(x: Array, y: Array, *, adj_x: bool, adj_y: bool, dtype: DType, xp: Library) -> Array:
    require(min(x.ndim, y.ndim) >= 2, "both operands must have a rank of 2 or more")
    return _product(adjoint_of(x) if adj_x else x, adjoint_of(y) if adj_y else y, dtype, xp)


def _einsum_shape(inputs: list[Partial], *, equation: str) -> Shape | None:
    terms, output = equation.replace(" ", "").split("->")
    sizes: dict[str, Shape | None] = {}
    batches: list[Shape | None] = []
    for term, x in zip(terms.split(","), inputs, strict=True):
        front, dots, back = term.partition("...")
        shape = x.shape if dots else x.sizes(len(term))
        batches.append(shape and shape[len(front) : len(shape) - len(back)])
        labelled = (None,) * len(term) if shape is None else shape[: len(front)] + shape[len(shape) - len(back) :]
        for label, size in zip(front + back, labelled, strict=False):
            sizes[label] = merge(sizes.get(label), (size,))
    front, dots, back = output.partition("...")
    batch = broadcast(*batches) if dots else ()
    before, after = ([(sizes.get(label) or (None,))[0] for label in labels] for labels in (front, back))
    return None if batch is None else (*before, *batch, *after)


def _verify_einsum(op: Op) -> None:
    """TensorFlow's verifier never looks at the equation."""
    if len(op.operands) not in (1, 2):
        raise op.error(f"takes one or two operands, not {len(op.operands)}")


@kernel("tf.Einsum", shape=_einsum_shape, verify=_verify_einsum)
def einsum(inputs: list[Array], *, equation: str, xp: Library) -> Array:
    _einsum_shape([Partial(x.shape) for x in inputs], equation=equation)  # Labelled sizes do not broadcast.
    terms, output = equation.replace(" ", "").replace("...", ".").split("->")
    distinct = "".join(dict.fromkeys(output))
    plain = f"{terms}->{distinct}".replace(".", "...")
    result = _in_blas(partial(np.einsum, plain, optimize=True), *inputs) if xp is np else xp.einsum(plain, *inputs)
    return result if distinct == output else _on_diagonals(result, distinct, output, xp)


def _on_diagonals(x: Array, labels: str, repeated: str, xp: Library) -> Array:
    """The gradient of a trace repeats a label in its output: `i->ii`."""
    batch = "0123456789"[: x.ndim - len(labels) + 1]
    labels, repeated = labels.replace(".", batch), repeated.replace(".", batch)
    grid = np.indices([x.shape[labels.index(label)] for label in repeated], sparse=True)
    is_kept = True
    for axis, label in enumerate(repeated):
        is_kept = is_kept & (grid[axis] == grid[repeated.index(label)])
    spread = xp.expand_dims(x, [axis for axis, label in enumerate(repeated) if repeated.index(label) != axis])
    return xp.where(is_kept, spread, 0)


@kernel("tf.XlaEinsum", shape=lambda a, b, *, equation: _einsum_shape([a, b], equation=equation))
def xla_einsum(a: Array, b: Array, *, equation: str, xp: Library) -> Array:
    return einsum([a, b], equation=equation, xp=xp)


@kernel("tf.Cross", shape=like_all)
def cross(a: Array, b: Array, *, xp: Library) -> Array:
    require(a.shape == b.shape and a.shape[-1:] == (3,), "the operands must have one shape, which ends in 3")
    return xp.cross(a, b)
