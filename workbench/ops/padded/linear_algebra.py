"""Factorizations and solvers. Padding is filled from the identity matrix, which changes neither, and is regular."""

from workbench.ops.arrays import require
from workbench.ops.padded.rules import padding_rule
from workbench.ops.padded.tensors import CannotPadError, Padded, Program, broadcast_sizes, common_size


def _with_identity(x: Padded) -> Padded:
    require(x.rank >= 2, "the operand must have a rank of 2 or more")
    rows, columns = (x.program.iota(x.bounds[axis - 2], axis, 2) for axis in range(2))
    return x.masked(rows.equals(columns).cast(x.element))


def _square(x: Padded) -> Padded:
    return x.sized([*x.sizes[:-2], *[common_size(x.sizes[-2:])] * 2])


@padding_rule("Cholesky MatrixInverse MatrixSquareRoot")
def of_square(program: Program, x: Padded) -> Padded:
    x = _square(x)
    return program.again(_with_identity(x))[0].sized(x.sizes)


@padding_rule("LogMatrixDeterminant MatrixDeterminant")
def determinant(program: Program, x: Padded) -> list[Padded]:
    return [result.sized(x.sizes[:-2]) for result in program.again(_with_identity(_square(x)))]


@padding_rule("MatrixSolve MatrixTriangularSolve")
def solve(program: Program, matrix: Padded, rhs: Padded) -> Padded:
    require(min(matrix.rank, rhs.rank) >= 2, "both operands must have a rank of 2 or more")
    batch, size = broadcast_sizes(matrix.sizes[:-2], rhs.sizes[:-2]), common_size([*matrix.sizes[-2:], rhs.sizes[-2]])
    matrix, sizes = matrix.sized([*matrix.sizes[:-2], size, size]), [*batch, size, rhs.sizes[-1]]
    rhs = rhs.resized(rhs.rank - 2, size).stretched(sizes).masked(0)
    return program.again(_with_identity(matrix.stretched([*batch, size, size])), rhs)[0].sized(sizes)


@padding_rule("Qr SelfAdjointEigV2 Svd", only_batches=True)
def factorize(program: Program, x: Padded) -> list[Padded]:
    if any(axis >= x.rank - 2 for axis in x.padded_axes):
        raise CannotPadError("takes a size that is known only at run time for the batch only")
    batch, results = x.sizes[:-2], program.again(_with_identity(x))
    # A result that is not asked for is an empty vector.
    return [own.sized((*batch, *own.sizes[len(batch) :])) if own.rank > len(batch) else own for own in results]
