"""Convolutions of an image that is smaller than the window, as in the last layers of a network, on a CPU.

XLA swaps the operands of such a convolution, and then has only a plain loop for it, which is ten times slower.
"""

import math

from workbench.dialects.stablehlo import constant, convolution_dimensions, integers
from workbench.ir import Builder, Dense, DenseArray, Function, Op, TensorType


def pad_small_images(main: Function) -> None:
    """Give each such convolution an image that is padded and dilated already, behind an optimization barrier."""
    for op in list(main.walk("stablehlo.convolution")):
        image, window = (type_.static_shape for type_ in op.operand_types)
        if image is None or window is None or not op.result.type.size or 0 in image:
            continue
        numbers = convolution_dimensions(op["dimension_numbers"])
        axes, window_axes = (numbers.get(f"{name}_spatial_dimensions", ()) for name in ("input", "kernel"))
        if math.prod(image[axis] for axis in axes) < math.prod(window[axis] for axis in window_axes):
            _pad_image(op, image, axes)


def _pad_image(op: Op, shape: tuple[int, ...], axes: tuple[int, ...]) -> None:
    lows, highs, gaps = ([0] * len(shape) for _ in range(3))
    paddings, dilations = integers(op, "padding", [(0, 0)] * len(axes)), integers(op, "lhs_dilation", [1] * len(axes))
    for axis, (low, high), dilation in zip(axes, paddings, dilations, strict=True):
        lows[axis], highs[axis], gaps[axis] = low, high, dilation - 1
    sizes = [
        low + size + (size - 1) * gap + high for size, low, high, gap in zip(shape, lows, highs, gaps, strict=True)
    ]
    margins = {"edge_padding_low": lows, "edge_padding_high": highs, "interior_padding": gaps}
    builder, (image, filters) = Builder.before(op), op.operands
    type_, zero = TensorType(sizes, image.type.element), constant(builder, Dense(0, image.type.element))
    padded = builder.value(
        "stablehlo.pad", [image, zero], type_, {key: DenseArray(own) for key, own in margins.items()}
    )
    op.operands = builder.value("stablehlo.optimization_barrier", [padded], type_), filters
    op.discard("padding", "lhs_dilation")
