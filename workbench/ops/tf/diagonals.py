"""Bands and diagonals of matrices."""

import math
from dataclasses import dataclass

import numpy as np

from workbench.ops.arrays import Array, Constant, Library, integers, require, zeros
from workbench.ops.definition import VALUE, kernel
from workbench.ops.shape_rules import like_first

_MAIN = np.array(0)


@kernel("tf.MatrixBandPart", shape=like_first)
def band_part(x: Array, lower: Array, upper: Array, *, xp: Library) -> Array:
    require(x.ndim >= 2, "the input must have a rank of 2 or more")
    require(xp is not np or (lower <= x.shape[-2] and upper <= x.shape[-1]), "the band is wider than the matrix")
    offsets = xp.arange(x.shape[-1], dtype=np.int32) - xp.arange(x.shape[-2], dtype=np.int32)[:, None]
    is_inside = ((lower < 0) | (-offsets <= lower)) & ((upper < 0) | (offsets <= upper))
    return xp.where(is_inside, x, zeros((), x.dtype))


@dataclass(frozen=True)
class _Band:
    """Diagonals `low` to `high` of a matrix, packed into rows of one length, the highest first."""

    low: int
    high: int
    rows: int
    columns: int
    align: str

    @property
    def length(self) -> int:
        return min(self.rows + min(self.high, 0), self.columns - max(self.low, 0))

    @property
    def packed_shape(self) -> tuple[int, ...]:
        return (self.length,) if self.low == self.high else (self.high - self.low + 1, self.length)

    def places(self) -> Constant:
        """For each element of the matrix its index among the packed ones, or -1 outside the band."""
        row, column = np.indices((self.rows, self.columns))
        k, (above, below) = column - row, (side == "RIGHT" for side in self.align.split("_"))
        spare = self.length - np.minimum(self.rows + np.minimum(k, 0), self.columns - np.maximum(k, 0))
        index = (self.high - k) * self.length + np.minimum(row, column) + spare * ((k >= 0) & above | (k <= 0) & below)
        return np.where((self.low <= k) & (k <= self.high), index, -1)

    def unpack(self, packed: Array, background: Array, xp: Library) -> Array:
        rank = len(self.packed_shape)
        require(packed.shape[-rank:] == self.packed_shape, f"the diagonals must end in {list(self.packed_shape)}")
        places, flat = self.places(), packed.reshape(*packed.shape[:-rank], math.prod(self.packed_shape))
        if not flat.shape[-1]:
            return xp.broadcast_to(background, flat.shape[:-1] + places.shape)
        return xp.where(places >= 0, flat[..., np.maximum(places, 0)], background)

    def pack(self, matrix: Array, filler: Array, xp: Library) -> Array:
        require(filler.ndim == 0, "the padding value must be a scalar")
        places, sources = self.places().ravel(), np.full(math.prod(self.packed_shape), -1)
        sources[places[places >= 0]] = np.flatnonzero(places >= 0)
        sources = sources.reshape(self.packed_shape)
        return xp.where(sources >= 0, matrix.reshape(*matrix.shape[:-2], places.size)[..., sources], filler)


def _limits(k: Constant) -> tuple[int, int]:
    limits = integers(k)
    require(len(limits) in (1, 2) and limits[0] <= limits[-1], "k must be one diagonal, or the lowest and the highest")
    return limits[0], limits[-1]


def _band_of(matrix: Array, k: Constant, align: str) -> _Band:
    require(matrix.ndim >= 2, "the input must have a rank of 2 or more")
    rows, columns = matrix.shape[-2:]
    require(((k == 0) | ((-rows < k) & (k < columns))).all(), f"the diagonals {k.tolist()} are not all in the matrix")
    return _Band(*_limits(k), rows, columns, align)


@kernel("tf.MatrixDiagV2", "tf.MatrixDiagV3", needs={"k": VALUE, "rows": VALUE, "columns": VALUE})
def matrix_diag(
    packed: Array,
    k: Constant,
    rows: Constant,
    columns: Constant,
    filler: Array,
    *,
    align: str = "LEFT_LEFT",
    xp: Library,
) -> Array:
    low, high = _limits(k)
    fewest = packed.shape[-1] - min(high, 0), packed.shape[-1] + max(low, 0)
    sizes = rows.item(), columns.item()
    height, width = (max(fewest),) * 2 if max(sizes) < 0 else np.where(np.less(sizes, 0), fewest, sizes).tolist()
    return _Band(low, high, height, width, align).unpack(packed, filler, xp)


@kernel("tf.MatrixDiag", shape=lambda packed: packed.shape and (*packed.shape, packed.shape[-1]))
def main_diag(packed: Array, *, xp: Library) -> Array:
    return matrix_diag(packed, _MAIN, np.array(-1), np.array(-1), zeros((), packed.dtype), xp=xp)


@kernel("tf.MatrixDiagPartV2", "tf.MatrixDiagPartV3", needs={"k": VALUE})
def matrix_diag_part(matrix: Array, k: Constant, filler: Array, *, align: str = "LEFT_LEFT", xp: Library) -> Array:
    return _band_of(matrix, k, align).pack(matrix, filler, xp)


@kernel("tf.MatrixDiagPart")
def main_diag_part(matrix: Array, *, xp: Library) -> Array:
    return xp.diagonal(matrix, 0, -2, -1)


@kernel("tf.MatrixSetDiag", "tf.MatrixSetDiagV2", "tf.MatrixSetDiagV3", needs={"k": VALUE}, shape=like_first)
def set_diag(matrix: Array, packed: Array, k: Constant = _MAIN, *, align: str = "LEFT_LEFT", xp: Library) -> Array:
    band = _band_of(matrix, k, align)
    require(packed.shape[: -len(band.packed_shape)] == matrix.shape[:-2], "there must be diagonals for each matrix")
    return band.unpack(packed, matrix, xp)


@kernel("tf.Diag", shape=lambda x: x.shape and x.shape * 2)
def diag(x: Array, *, xp: Library) -> Array:
    require(x.ndim, "the input must have a rank of 1 or more")
    return xp.diag(x.ravel()).reshape(x.shape * 2)


@kernel("tf.DiagPart", shape=lambda x: x.shape and x.shape[: len(x.shape) // 2])
def diag_part(x: Array, *, xp: Library) -> Array:
    half = x.shape[: x.ndim // 2]
    require(half and x.shape == half * 2, "the second half of the shape must repeat the first")
    return xp.diagonal(x.reshape(math.prod(half), math.prod(half))).reshape(half)
