import numpy as np

from workbench.ops import host_convolution
from workbench.ops.host_convolution import Patches


def test_a_batch_that_is_taken_in_parts_gives_what_the_whole_does(monkeypatch):
    patches, draw = Patches((3, 2), (2, 1), (1, 2), [(1, 0), (2, 1)], groups=2), np.random.default_rng(0)
    x, filters, dy = (draw.integers(9, size=size).astype(float) for size in ((5, 6, 4, 4), (3, 2, 2, 6), (5, 3, 5, 6)))

    def results():
        return (
            patches.convolve(x, filters),
            patches.input_gradient(x.shape, filters, dy),
            patches.filter_gradient(x, dy),
        )

    y, dx, dfilters = whole = results()
    assert (y * dy).sum() == (x * dx).sum() == (filters * dfilters).sum() > 0
    monkeypatch.setattr(host_convolution, "_MOST_PATCH_ELEMENTS", 2 * 3 * 5 * 6 * 4)
    np.testing.assert_equal(results(), whole)
