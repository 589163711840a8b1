import numpy as np

from tests.ops.table import (
    COMPLEX,
    FINITE,
    FLOATS,
    NUMBERS,
    REALS,
    TIES,
    WIDE,
    boolean,
    c64,
    c128,
    call,
    f32,
    f64,
    i8,
    i32,
    i64,
    ints,
    row,
    u8,
)

SOLVABLE = (*WIDE, c64)


@row("Sum Mean Prod", (*NUMBERS, u8), rounds=2)
@row("All Any", (boolean,), rounds=4)
@row("EuclideanNorm", SOLVABLE)
def reduction(draw):
    x = draw.array(draw.shape(0, 3), low=-1.5, high=1.5)
    return call(x, draw.index(draw.axes(x.ndim)), keep_dims=draw.flag())


@row("Max Min", REALS, rounds=2)
@row("Sum", WIDE)
def reduction_of_edges(draw):
    x = draw.with_edges()
    return call(x, draw.index(draw.axes(x.ndim)), keep_dims=draw.flag())


@row("Sum Mean Prod Max Min", (f32, i32))
def reduction_of_nothing(draw):
    return call(draw.array((2, 0)), np.int32(1))


@row("Mean", (i8, i32), differs=True)
def mean_of_large_integers(draw):
    return call(draw.with_edges((3, 9)), np.int32(1))


@row("ArgMax ArgMin", (*REALS, boolean))
def arg_extreme(draw):
    x = draw.array(draw.shape(1, may_be_empty=False))
    return call(x, draw.index(draw.axis(x.ndim)), output_type=draw.index_type())


@row("ArgMax ArgMin")
def arg_extreme_with_nan(draw):
    return call(np.float32([[1, np.nan, 3], [np.nan, 2, -1], [np.nan] * 3]), np.int32(1))


@row("Cumsum Cumprod", NUMBERS)
@row("CumulativeLogsumexp", WIDE, rounds=2, harsh=FINITE)  # TensorFlow keeps or drops a NaN by its position.
def scan(draw):
    x = draw.array(draw.shape(1, 3))
    return call(x, draw.index(draw.axis(x.ndim)), exclusive=draw.flag(), reverse=draw.flag())


@row("L2Loss", FLOATS)
def l2_loss(draw):
    return call(draw.array(draw.shape(0, 2)))


def _factors(draw, batches, flip_left, flip_right):
    rows, inner, columns = (draw.choice(0, 1, 2, 3, 4, 5) for _ in range(3))
    left = draw.array(batches[0] + (rows, inner)[:: -1 if flip_left else 1], low=-1, high=1)
    return left, draw.array(batches[1] + (inner, columns)[:: -1 if flip_right else 1], low=-1, high=1)


@row("MatMul", NUMBERS, rounds=2)
@row("SparseMatMul")
def matmul(draw):
    a, b = draw.flag(), draw.flag()
    return call(*_factors(draw, [(), ()], a, b), transpose_a=a, transpose_b=b)


@row("BatchMatMul BatchMatMulV2", NUMBERS)
@row("BatchMatMulV3", (*SOLVABLE, i32))
def batch_matmul(draw):
    a, b, batch = draw.flag(), draw.flag(), draw.shape(0, 2)
    batches = [batch, draw.broadcastable(batch) if "V" in draw.name else batch][:: draw.choice(1, -1)]
    return call(*_factors(draw, batches, a, b), adj_x=a, adj_y=b, **({"Tout": draw.dtype} if "3" in draw.name else {}))


@row("BatchMatMulV3", (i8,), xla=True)
def widening_matmul(draw):
    return call(draw.with_edges((2, 3, 4)), draw.with_edges((4, 2)), Tout=i32)


_EQUATIONS = "ij,jk->ik bij,bjk->bki ...ij,...jk->...ik i...j,j->...i ii->i ij-> i,j->ij i->ii ...i->...ii aBc,cB->a"


@row("Einsum", (*WIDE, i32, c64), rounds=6)
def einsum(draw):
    equation, batch = draw.choice(*_EQUATIONS.split()), draw.shape(0, 2)
    sizes = {label: (draw.integer(1, 4),) for label in equation}
    terms = equation.replace("...", ".").split("->")[0].split(",")
    shapes = [sum((sizes[c] if c != "." else draw.broadcastable(batch) for c in term), ()) for term in terms]
    return call(list(map(draw.array, shapes)), equation=equation)


@row("XlaEinsum", xla=True)
def xla_einsum(draw):
    return call(draw.array((2, 3, 4)), draw.array((4, 5)), equation="abc,cd->abd")


# Where a NaN ends up in a factorization depends on the algorithm, so these rows have none.


def _well_conditioned(draw, size=4):
    return (draw.array((*draw.shape(0, 2, may_be_empty=False), size, size), low=-1, high=1) + 5 * np.eye(size)).astype(
        draw.dtype
    )


def _adjoint(x):
    return x.conj().swapaxes(-1, -2)


@row("Cholesky", SOLVABLE, harsh=TIES)
def cholesky(draw):
    x = _well_conditioned(draw)
    return call(np.tril(x @ _adjoint(x)))


@row("MatrixDeterminant LogMatrixDeterminant Lu MatrixSquareRoot", SOLVABLE, harsh=TIES)
def square_matrix(draw):
    x = _well_conditioned(draw)
    return call(x if "Root" in draw.name else x[..., draw.random.permutation(4), :])


@row("MatrixInverse", SOLVABLE, harsh=TIES)
def inverse(draw):
    return call(_well_conditioned(draw), adjoint=draw.flag())


@row("MatrixSolve", SOLVABLE, harsh=TIES)
def solve(draw):
    x = _well_conditioned(draw)
    return call(x, draw.array((*x.shape[:-1], 2)), adjoint=draw.flag())


@row("MatrixTriangularSolve", SOLVABLE, rounds=2, harsh=TIES)
def triangular_solve(draw):
    x = _well_conditioned(draw)
    return call(x, draw.array((*draw.broadcastable(x.shape[:-2]), 4, 2)), lower=draw.flag(), adjoint=draw.flag())


@row("MatrixSolveLs", WIDE, rounds=2, harsh=TIES)
def least_squares(draw):
    x = _well_conditioned(draw, 5)[..., : draw.choice(3, 5), :4]
    return call(x, draw.array((*x.shape[:-1], 2)), np.float64(0.5), fast=draw.flag())


def _projections(vectors):
    """Each column times its own adjoint, which does not depend on the column's phase."""
    return vectors[..., :, None, :] * vectors[..., None, :, :].conj() if vectors.ndim else np.zeros(())


@row("Qr", SOLVABLE, rounds=2, canonical=lambda q, r: [q @ r, abs(r), _adjoint(q) @ q], harsh=TIES)
def qr(draw):
    return call(_well_conditioned(draw, 5)[..., : draw.choice(3, 5), :4], full_matrices=draw.flag())


def _recomposed(values, left, right):
    count = values.shape[-1]
    return [values, left[..., :count] * values[..., None, :] @ _adjoint(right[..., :count])]


@row("Svd", SOLVABLE, rounds=2, canonical=_recomposed, harsh=TIES)
def svd(draw):
    return call(draw.array((2, draw.choice(3, 5), 4), low=-1, high=1), full_matrices=draw.flag())


@row("XlaSvd", xla=True, canonical=_recomposed, harsh=TIES)
def xla_svd(draw):
    return call(draw.array((2, 5, 4), low=-1, high=1), max_iter=100, epsilon=1e-7, precision_config=b"")


def _separated_spectrum(draw):
    return (draw.array((2, 4, 4), low=-0.3, high=0.3) + np.diag([3, -5, 1, 8])).astype(draw.dtype)


@row(
    "SelfAdjointEigV2",
    SOLVABLE,
    rounds=2,
    canonical=lambda values, vectors: [values, _projections(vectors)],
    harsh=TIES,
)
def self_adjoint_eig(draw):
    x = _separated_spectrum(draw)
    return call(np.tril(x + _adjoint(x)), compute_v=draw.flag())


@row("XlaSelfAdjointEig", xla=True, canonical=lambda values, vectors: [values, _projections(vectors)], harsh=TIES)
def xla_self_adjoint_eig(draw):
    return call(_separated_spectrum(draw), lower=False, max_iter=100, epsilon=1e-7)


def _in_rising_order(values, vectors):
    order = np.argsort(values.real)
    vectors = np.take_along_axis(vectors, order[:, None], -1) if vectors.ndim else vectors
    return [np.take_along_axis(values, order, -1), _projections(vectors)]


@row("Eig", SOLVABLE, rounds=2, canonical=_in_rising_order, harsh=TIES)
def eig(draw):
    return call(_separated_spectrum(draw), Tout=c128 if draw.dtype == f64 else c64, compute_v=draw.flag())


def _of_low_rank(draw, rows, columns):
    rank = draw.integer(1, 2)
    return draw.gentle((2, rows, rank), low=-1, high=1) @ draw.gentle((2, rank, columns), low=-1, high=1)


@row("MatrixSolveLs", SOLVABLE, rounds=2, slack=100, harsh=())
def least_squares_of_low_rank(draw):
    x = _of_low_rank(draw, draw.choice(4, 7), 5)
    return call(x, draw.array((*x.shape[:-1], 2)), np.float64(0), fast=False)


@row("MatrixSolveLs", (f32,), slack=1000, harsh=())
@row("MatrixSolveLs", (f64,), slack=10, harsh=())
def least_squares_of_full_rank_barely(draw):
    """Columns of very different sizes must not be taken for a low rank."""
    x = _well_conditioned(draw) * np.array([1, 1e-2, 1e-4, 1], draw.dtype)
    return call(x, x @ draw.array((4, 1)), np.float64(0), fast=False)


@row("Svd", SOLVABLE, canonical=_recomposed)
@row("Qr", SOLVABLE, canonical=lambda q, r: [q @ r, _adjoint(q) @ q])
@row("MatrixDeterminant", SOLVABLE)
def singular(draw):
    return call(_of_low_rank(draw, 4, 4))


@row("Svd", WIDE, canonical=_recomposed, harsh=())
def svd_of_what_is_not_finite(draw):
    x = draw.array((3, 4, 4))
    x[0, 0, 0], x[1, 2, 1] = np.inf, np.nan
    return call(x)


@row("Cholesky", WIDE, canonical=lambda x: [np.tril(x)])
def not_positive_definite(draw):
    return call(np.array([[[1, 2], [2, 1]], [[4, 2], [2, 5]]], draw.dtype))


@row("Cholesky MatrixDeterminant LogMatrixDeterminant MatrixInverse MatrixSquareRoot Qr Svd SelfAdjointEigV2", harsh=())
@row("MatrixSolve MatrixTriangularSolve", harsh=())
def no_matrices_or_empty_ones(draw):
    return call(*[draw.array(draw.choice((0, 3, 3), (2, 0, 0)))] * (1 + ("Solve" in draw.name)))


@row("TridiagonalMatMul", SOLVABLE)
def tridiagonal_matmul(draw):
    return call(*draw.array((3, 2, 1, 5)), draw.array((2, 5, 3)))


@row("TridiagonalSolve", SOLVABLE, harsh=TIES)
def tridiagonal_solve(draw):
    return call(draw.array((2, 3, 5), low=-1, high=1) + np.array([[0], [5], [0]], draw.dtype), draw.array((2, 5, 3)))


@row("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D", COMPLEX)
def fft(draw):
    return call(draw.array(draw.shape(3), low=-1, high=1))


@row("RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D", WIDE, rounds=2, harsh=TIES)  # Which bins an infinity reaches is open.
def real_fft(draw):
    rank, spectral = {"2D": 2, "3D": 3}.get(draw.name[-2:], 1), c64 if draw.dtype == f32 else c128
    lengths, signal = [draw.integer(2, 5) for _ in range(rank)], draw.array((2, 5, 5, 5), low=-1, high=1)
    if draw.name.startswith("R"):
        return call(signal, ints(*lengths), Tcomplex=spectral)
    return call(np.fft.rfftn(signal, lengths, range(-rank, 0)).astype(spectral), ints(*lengths), Treal=draw.dtype)


@row("Sum", (i64,))
def sum_past_32_bits(draw):
    return call(np.full(3, 2**40), np.int32(0))
