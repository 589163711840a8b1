"""Factorizations, and solving linear systems."""

from collections.abc import Callable, Iterable

import numpy as np

from workbench.interrupts import import_uninterrupted
from workbench.ir import Shape
from workbench.ops.arrays import (
    Array,
    Constant,
    DType,
    Library,
    float_info,
    is_complex,
    padded_to_rank,
    require,
    widened,
)
from workbench.ops.definition import kernel
from workbench.ops.lazy_jax import jnp, lax
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import broadcast, like_first
from workbench.ops.tf.matmul import adjoint_of


def _require_square(x: Array) -> None:
    require(x.ndim >= 2 and x.shape[-1] == x.shape[-2], "the matrices must be square")


def _where_finite(factorize: Callable[[Array], Iterable[Array]], x: Array, xp: Library) -> list[Array]:
    """Return `factorize(x)`, with NaN for each matrix that is not finite: on such a one, LAPACK may never return."""
    is_finite = xp.isfinite(x).all((-2, -1))
    results = factorize(xp.where(is_finite[..., None, None], x, 0))
    return [xp.where(padded_to_rank(is_finite, result.ndim), result, np.nan) for result in results]


def _per_matrix(x: Partial) -> Shape | None:
    return x.shape and x.shape[:-2]


def _matrices(x: Partial) -> tuple[Shape, int | None, int | None]:
    """The batch, the rows and the columns of an operand whose rank is known."""
    require(x.shape is not None and len(x.shape) >= 2, "the operand must hold matrices")
    *batch, rows, columns = x.shape or ()
    return tuple(batch), rows, columns


def _factors(x: Partial, *, full_matrices: bool) -> list[Shape | None]:
    if x.shape is None:
        return [None, None]
    batch, rows, columns = _matrices(x)
    least = None if rows is None or columns is None else min(rows, columns)
    inner = rows if full_matrices else least
    return [(*batch, rows, inner), (*batch, inner, columns)]


def _solution(matrix: Partial, rhs: Partial, *others: Partial) -> Shape | None:
    if matrix.shape is None or rhs.shape is None:
        return None
    (batch, _, unknowns), (other_batch, _, count) = _matrices(matrix), _matrices(rhs)
    return (*(broadcast(batch, other_batch) or ()), unknowns, count)


@kernel("tf.Cholesky", shape=like_first, widens=True)
def cholesky(x: Array) -> Array:
    _require_square(x)
    return lax.linalg.cholesky(x, symmetrize_input=False)


@kernel("tf.Qr", shape=_factors, widens=True)
def qr(x: Array, *, full_matrices: bool) -> list[Array]:
    return list(lax.linalg.qr(x, full_matrices=full_matrices))


@kernel("tf.Svd", widens=True)
def svd(x: Array, *, compute_uv: bool, full_matrices: bool) -> list[Array]:
    if not compute_uv:
        return [*_where_finite(lambda x: [jnp.linalg.svd(x, compute_uv=False)], x, jnp), np.zeros(0), np.zeros(0)]
    left, values, right = _where_finite(lambda x: jnp.linalg.svd(x, full_matrices=full_matrices), x, jnp)
    return [values, left, adjoint_of(right)]


@kernel("tf.XlaSvd", widens=True)
def xla_svd(x: Array) -> list[Array]:
    return svd(x, compute_uv=True, full_matrices=True)


@kernel("tf.SelfAdjointEigV2", "tf.XlaSelfAdjointEig", widens=True)
def self_adjoint_eig(x: Array, *, compute_v: bool = True, lower: bool = True) -> list[Array]:
    _require_square(x)
    vectors, values = lax.linalg.eigh(x, lower=lower, symmetrize_input=False)
    return [values, vectors if compute_v else np.zeros(())]


@kernel("tf.Eig", host_only=True)
def eig(x: Constant, *, compute_v: bool) -> list[Constant]:
    """In order of magnitude. TensorFlow has that order for complex matrices, and none for real ones."""
    values, vectors = np.linalg.eig(x)
    order = np.argsort(abs(values), kind="stable")
    vectors = np.take_along_axis(vectors, order[..., None, :], -1)
    return [np.take_along_axis(values, order, -1), vectors if compute_v else np.zeros(())]


@kernel("tf.Lu", shape=lambda x: [x.shape, x.shape and x.shape[:-1]])
def lu(x: Array) -> list[Array]:
    _require_square(x)
    factors, _, permutation = lax.linalg.lu(x)
    return [factors, permutation]


@kernel("tf.MatrixDeterminant", shape=_per_matrix, widens=True)
def determinant(x: Array, *, xp: Library) -> Array:
    return xp.linalg.det(x)


@kernel("tf.LogMatrixDeterminant", shape=lambda x: [_per_matrix(x)] * 2, widens=True)
def log_determinant(x: Array, *, xp: Library) -> list[Array]:
    return list(xp.linalg.slogdet(x))


@kernel("tf.MatrixInverse", shape=like_first, widens=True)
def inverse(x: Array, *, adjoint: bool, xp: Library) -> Array:
    return xp.linalg.inv(adjoint_of(x) if adjoint else x)


@kernel("tf.MatrixSolve", shape=lambda matrix, rhs: rhs.shape, widens=True)
def solve(matrix: Array, rhs: Array, *, adjoint: bool, xp: Library) -> Array:
    require(matrix.ndim == rhs.ndim, "the matrices and the right-hand sides must have one rank")
    return xp.linalg.solve(adjoint_of(matrix) if adjoint else matrix, rhs)


@kernel("tf.MatrixSolveLs", shape=_solution, widens=True)
def least_squares(matrix: Array, rhs: Array, regularizer: Array, *, fast: bool, xp: Library) -> Array:
    if not fast:
        # The rank is that of TensorFlow's orthogonal decomposition, which has this threshold.
        cutoff = float_info(matrix.dtype).eps * min(matrix.shape[-2:])
        return _where_finite(lambda x: [xp.linalg.pinv(x, rtol=cutoff)], matrix, xp)[0] @ rhs
    (rows, columns), other = matrix.shape[-2:], adjoint_of(matrix)
    ridge = (regularizer * xp.eye(min(rows, columns))).astype(matrix.dtype)
    if rows >= columns:
        return xp.linalg.solve(other @ matrix + ridge, other @ rhs)
    return other @ xp.linalg.solve(matrix @ other + ridge, rhs)


@kernel("tf.MatrixTriangularSolve", shape=_solution, widens=True)
def triangular_solve(matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    _require_square(matrix)
    batch = np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2])
    matrix, rhs = (jnp.broadcast_to(x, batch + x.shape[-2:]) for x in (matrix, rhs))
    flags = {"transpose_a": adjoint, "conjugate_a": adjoint and is_complex(matrix)}
    return lax.linalg.triangular_solve(matrix, rhs, left_side=True, lower=lower, **flags)


@kernel("tf.TridiagonalMatMul", shape=lambda upper, main, lower, rhs: rhs.shape)
def tridiagonal_matmul(upper: Array, main: Array, lower: Array, rhs: Array, *, xp: Library) -> Array:
    expected = (*rhs.shape[:-2], 1, *rhs.shape[-2:-1])
    require(upper.shape == main.shape == lower.shape == expected, f"each diagonal must have the shape {list(expected)}")
    upper, main, lower = (diagonal.swapaxes(-1, -2) for diagonal in (upper, main, lower))
    edge = xp.zeros_like(rhs[..., :1, :])
    from_below = xp.concatenate([upper[..., :-1, :] * rhs[..., 1:, :], edge], -2)
    return main * rhs + from_below + xp.concatenate([edge, lower[..., 1:, :] * rhs[..., :-1, :]], -2)


@kernel("tf.TridiagonalSolve", shape=lambda diagonals, rhs: rhs.shape)
def tridiagonal_solve(diagonals: Array, rhs: Array) -> Array:
    require(diagonals.shape == (*rhs.shape[:-2], 3, *rhs.shape[-2:-1]), "there must be three diagonals for each system")
    upper, main, lower = jnp.unstack(diagonals, axis=-2)
    return lax.linalg.tridiagonal_solve(lower.at[..., 0].set(0), main, upper.at[..., -1].set(0), rhs)


@kernel("tf.MatrixSquareRoot", shape=like_first, host_only=True)
def square_root(x: Constant, *, dtype: DType) -> Constant:
    _require_square(x)
    if not x.size:
        return x
    root_of_each = np.vectorize(import_uninterrupted("scipy.linalg").sqrtm, [complex], signature="(n,n)->(n,n)")
    (roots,) = _where_finite(lambda x: [root_of_each(x)], widened(x), np)
    return np.asarray(roots if dtype.kind == "c" else np.where(np.isclose(roots.imag, 0), roots.real, np.nan))
