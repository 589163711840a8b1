import numpy as np

from tests.ops.table import FINITE, WIDE, bf16, call, f16, f32, i8, row


# Which channel is the brightest of a pixel with a NaN or an infinity depends on the order of the comparisons.
@row("RGBToHSV HSVToRGB", (bf16, f32), harsh=FINITE)
def convert_colors(draw):
    return call(draw.array((*draw.shape(0, 2), 3), low=-0.25, high=1.25))


@row("AdjustHue AdjustSaturation", harsh=FINITE, differs=True)
@row("AdjustContrastv2", rounds=2)
@row("AdjustHue AdjustSaturation AdjustContrastv2", (f16,), xla=True)
def adjust(draw):
    channels, lowest = draw.integer(1, 4) if "Contrast" in draw.name else 3, 0.1 if draw.dtype == f16 else -0.5
    images = draw.array((*draw.shape(2, 4, may_be_empty=False), channels), low=lowest, high=1.5)
    return call(images, draw.gentle((), f32, -1, 1 if "Hue" in draw.name else 2))


@row("SpaceToDepth DepthToSpace", (f32,), xla=True)
def vectorized_channels(draw):
    return call(draw.gentle((2, 4, 2, 4, 4)), block_size=2, data_format="NCHW_VECT_C")


@row("MaxPool", (i8,), xla=True)
def pool_vectorized_channels(draw):
    window = {"ksize": [1, 1, 2, 3], "strides": [1, 1, 2, 1], "padding": "SAME"}
    return call(draw.gentle((2, 2, 5, 4, 4), low=-100, high=100), data_format="NCHW_VECT_C", **window)


@row("_UnaryOpsComposition", WIDE, harsh=FINITE)
def composition(draw):
    return call(draw.array((3, 4)), op_names=["Tanh", draw.choice("Relu", "Sigmoid", "Elu"), "Neg", "Exp"])


@row("_FusedBatchNormEx", (f32, bf16), xla=True, harsh=(), canonical=lambda *results: results[:3])
def batch_norm_and_activate(draw):
    x, mode = draw.array((2, 3, 2, 4)), draw.choice("Identity", "Relu")
    sides = [draw.array(x.shape)] * (mode == "Relu")
    return call(x, *draw.positive((4, 4), f32), sides, activation_mode=mode, is_training=draw.flag())


@row("_FusedConv2D", rounds=2, harsh=())
def convolve_and_finish(draw):
    first, count = draw.choice(("BiasAdd", 1), ("FusedBatchNorm", 4))
    fused = [first, *draw.choice([], ["Relu6"], ["LeakyRelu"], ["Elu"])]
    operands = draw.array((2, 4, 5, 2)), draw.array((2, 3, 2, 3)), list(draw.positive((count, 3))), []
    return call(*operands, num_args=count, strides=[1, 1, 2, 1], padding="SAME", fused_ops=fused)


@row("_FusedConv2D", (i8,), xla=True)
def convolve_integers(draw):
    x, filters, side = (
        draw.gentle(shape, low=-9, high=9) for shape in ((1, 2, 4, 5, 4), (4, 2, 2, 3, 4), (1, 1, 4, 5, 4))
    )
    layouts = {"data_format": "NCHW_VECT_C", "filter_format": "OIHW_VECT_I"}
    fused, scales = ["BiasAdd", *draw.choice([], ["Relu"])], [np.float32(0.37), np.float32(1.3)]
    return call(
        x,
        filters,
        [draw.gentle((4,), f32), side],
        scales,
        num_args=2,
        strides=[1] * 4,
        padding="SAME",
        fused_ops=fused,
        **layouts,
    )


# XLA leaves open what it pads with, so the ties and the flat boxes are drawn here, not as harsh ones.
@row("NonMaxSuppressionV3 NonMaxSuppressionV4", rounds=4, harsh=())
@row("NonMaxSuppressionV4", (f16,))
def suppress(draw):
    count = draw.choice(0, 12, 30, 30)
    corners = draw.gentle((count, 4), i8, 0, 5).astype(draw.dtype)  # Some boxes are flipped, flat or the same.
    scores = draw.gentle((count,), i8, -9, 9).astype(draw.dtype)
    thresholds = np.array([draw.choice(0, 0.25, 0.5), draw.choice(-np.inf, 0)], draw.dtype)
    flags = {"pad_to_max_output_size": draw.integer(0, 3) > 0} if draw.name.endswith("V4") else {}
    return call(corners, scores, np.int32(draw.choice(5, 40)), *thresholds, **flags)
