"""Ops that treat each item of a batch by itself, and take padding only there."""

from workbench.ops.padded.rules import by_labels, leading, padding_rule
from workbench.ops.padded.tensors import CannotPadError, Padded, Program, bound_of


def _register(names: str, batched: tuple[int, ...] = (0,), *, sums: bool = False) -> None:
    """The operands at `batched` have the batch as their first axis. So have the results, unless the op `sums`."""

    @padding_rule(names, only_batches=True)
    def each_item(program: Program, *operands: Padded) -> list[Padded]:
        inputs = [leading(x.rank, index in batched) for index, x in enumerate(operands)]
        results = [leading(operands[0].rank, not sums)] * len(program.op.results)
        return by_labels(program, operands, inputs, results)


_register("""
    AvgPool AvgPool3D Conv2D Conv3D DepthToSpace DepthwiseConv2dNative Dilation2D ExtractImagePatches LRN MaxPool
    MaxPool3D MaxPoolV2 ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ResizeNearestNeighborGrad
    ScaleAndTranslate SpaceToDepth
""")
_register("AdjustHue AdjustSaturation HSVToRGB RGBToHSV")
_register("ResizeBicubicGrad ResizeBilinearGrad", (0, 1))
_register("LRNGrad MaxPool3DGrad MaxPoolGrad MaxPoolGradV2", (0, 1, 2))
_register("Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter", (0, 2), sums=True)


@padding_rule("AvgPool3DGrad AvgPoolGrad Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def gradient_of_input(program: Program, shape: Padded, *operands: Padded) -> list[Padded]:
    *filters, dy = operands
    item = shape.entries[1:]
    if not all(isinstance(size, int) for size in item):
        raise CannotPadError("takes a size that is known only at run time for the batch only")
    inputs = [[None], *([None] * x.rank for x in filters), leading(dy.rank)]
    return by_labels(program, [[bound_of(dy.sizes[0]), *item], *operands], inputs, [leading(dy.rank)])


@padding_rule("FFT IFFT IRFFT RFFT", only_batches=True)
def fourier(program: Program, x: Padded, *length: Padded) -> list[Padded]:
    return by_labels(program, [x, *length], [leading(x.rank, x.rank - 1)], [leading(x.rank, x.rank - 1)])
