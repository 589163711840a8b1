"""Fourier transforms over the last one to three dimensions."""

import numpy as np

from workbench.ir import Shape
from workbench.ops.arrays import Array, Constant, Library, integers, require
from workbench.ops.definition import VALUE, kernel
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import like_first


def _register(rank: int, suffix: str) -> None:
    axes = tuple(range(-rank, 0))

    def signal_shape(x: Partial, lengths: Partial) -> Shape | None:
        return x.shape and (*x.shape[:-rank], *(lengths.as_shape() or (None,) * rank))

    def spectrum_shape(x: Partial, lengths: Partial) -> Shape | None:
        shape = signal_shape(x, lengths)
        return shape and (*shape[:-1], shape[-1] and shape[-1] // 2 + 1)

    def cropped(x: Array, sizes: tuple[int, ...]) -> Array:
        require(len(sizes) == rank <= x.ndim, f"there must be {rank} dimensions to transform, and a length for each")
        require(
            not x.size or np.greater_equal(x.shape[-rank:], sizes).all(), f"the input is smaller than {list(sizes)}"
        )
        return x[..., *map(slice, sizes)]

    @kernel(f"tf.FFT{suffix}", shape=like_first)
    def forward(x: Array, *, xp: Library) -> Array:
        return xp.fft.fftn(x, axes=axes) if x.size else x

    @kernel(f"tf.IFFT{suffix}", shape=like_first)
    def inverse(x: Array, *, xp: Library) -> Array:
        return xp.fft.ifftn(x, axes=axes) if x.size else x

    @kernel(f"tf.RFFT{suffix}", needs={"lengths": VALUE}, shape=spectrum_shape)
    def of_real(x: Array, lengths: Constant, *, xp: Library) -> Array:
        return xp.fft.rfftn(cropped(x, integers(lengths)), integers(lengths), axes)

    @kernel(f"tf.IRFFT{suffix}", needs={"lengths": VALUE}, shape=signal_shape)
    def to_real(x: Array, lengths: Constant, *, xp: Library) -> Array:
        sizes = integers(lengths)
        return xp.fft.irfftn(cropped(x, (*sizes[:-1], sizes[-1] // 2 + 1)), sizes, axes)


for _rank, _suffix in ((1, ""), (2, "2D"), (3, "3D")):
    _register(_rank, _suffix)
