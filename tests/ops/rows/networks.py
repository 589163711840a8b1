import numpy as np

from tests.ops.single_ops import on_host
from tests.ops.table import (
    FLOATS,
    NO_NAN,
    NUMBERS,
    TIES,
    WIDE,
    bf16,
    call,
    f16,
    f32,
    f64,
    i32,
    ints,
    row,
    u8,
)
from workbench.ops.handles import Variable


@row("BiasAdd BiasAddGrad", NUMBERS)
def bias(draw):
    x, layout = draw.array(draw.shape(2, 4, may_be_empty=False), low=-1, high=1), draw.choice("NHWC", "NCHW")
    return call(
        x, *[draw.array((x.shape[layout.index("C") % 3 or -1],))] * (draw.name == "BiasAdd"), data_format=layout
    )


@row("BiasAddV1")
def bias_v1(draw):
    return call(draw.array((2, 3)), draw.array((3,)))


@row("Softmax LogSoftmax", FLOATS, rounds=2)
def softmax(draw):
    return call(draw.array(draw.shape(1)))


@row("Softmax LogSoftmax")
def masked_softmax(draw):
    return call(np.float32([[1e4, -np.inf, 0], [-1e9, -1e9, -1e9]]))


@row("SoftmaxCrossEntropyWithLogits", FLOATS)
def cross_entropy(draw):
    return call(draw.array((3, 4)), draw.array(draw.choice((3, 4), (1, 4)), low=0, high=0.5))


@row("SparseSoftmaxCrossEntropyWithLogits", FLOATS)
def sparse_cross_entropy(draw):
    return call(draw.array((5, 4)), draw.indices((5,), 4))


def _in_layout(draw, spatial, batch=1, channels=1):
    return [batch, channels, *spatial] if draw.channels_first else [batch, *spatial, channels]


def _window(draw, rank, *, may_be_explicit):
    """Attributes of a sliding window, and a function from sizes and extents to the number of its places."""
    strides = [draw.integer(1, 3)] * rank if "Depthwise" in draw.name else [draw.integer(1, 3) for _ in range(rank)]
    padding = draw.choice("SAME", "VALID", *["EXPLICIT"] * may_be_explicit)
    margins = draw.indices((rank, 2), 2).astype(int) * (padding == "EXPLICIT")
    letters = "".join(_in_layout(draw, "DHW"[-rank:], "N", "C"))
    attributes = {"strides": _in_layout(draw, strides), "padding": padding, "data_format": letters}
    if padding == "EXPLICIT":
        attributes["explicit_paddings"] = np.ravel(_in_layout(draw, margins.tolist(), [0, 0], [0, 0])).tolist()

    def counts(sizes, extents):
        return -(-(np.array(sizes) + (padding != "SAME") * (margins.sum(1) - extents + 1)) // strides)

    return attributes, counts


def convolution(draw, channels_first=False, dilates=False):
    draw.channels_first, rank = channels_first, 3 if "3D" in draw.name else 2
    attributes, counts = _window(draw, rank, may_be_explicit=rank == 2)
    sizes, window = [draw.integer(5, 7) for _ in range(rank)], np.array([draw.integer(1, 3) for _ in range(rank)])
    dilations = [draw.integer(1, 2) if dilates else 1 for _ in range(rank)]
    groups = 2 if dilates and draw.name.startswith("Conv2D") and draw.flag() else 1
    depth = 2 * 4 if "Depthwise" in draw.name else 4
    x = draw.array(_in_layout(draw, sizes, 2, 2 * groups), low=-1, high=1)
    filters = draw.array((*window, 2, 4), low=-1, high=1)
    dy = draw.array(_in_layout(draw, counts(sizes, (window - 1) * dilations + 1), 2, depth), low=-1, high=1)
    attributes["dilations"] = _in_layout(draw, dilations)
    if "Backprop" not in draw.name:
        return call(x, filters, **attributes)
    return (
        call(ints(*x.shape), filters, dy, **attributes)
        if "Input" in draw.name
        else call(x, ints(*filters.shape), dy, **attributes)
    )


_CONVOLUTIONS = """Conv2D Conv2DBackpropInput Conv2DBackpropFilter Conv3D Conv3DBackpropInputV2 Conv3DBackpropFilterV2
    DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter"""
# Whether padding meets a NaN or an infinity, and so makes a NaN, depends on the algorithm.
row(_CONVOLUTIONS, WIDE, harsh=TIES)(convolution)
row("Conv2D", (f16, bf16, i32), harsh=TIES)(convolution)
row(_CONVOLUTIONS, rounds=3, xla=True, harsh=())(lambda draw: convolution(draw, draw.flag(), dilates=True))
row("Conv2DBackpropInput", (i32,), rounds=3, xla=True, harsh=())(
    lambda draw: convolution(draw, draw.flag(), dilates=True)
)


@row("Conv2DBackpropInput", harsh=())
def transposed_by_spatial_sizes(draw):
    return call(ints(5, 6), draw.array((2, 2, 3, 4)), draw.array((2, 3, 3, 4)), strides=[1, 2, 2, 1], padding="SAME")


@row("Conv2D")
def empty_batch(draw):
    return call(draw.array((0, 4, 4, 2)), draw.array((2, 2, 2, 3)), strides=[1, 1, 1, 1], padding="VALID")


@row("Conv", rounds=3, harsh=TIES)
def general_convolution(draw):
    rank, batch = draw.integer(2, 3), draw.choice((2,), (2, 3))
    x, filters = draw.array((*batch, *[4] * rank, 2), low=-1, high=1), draw.array((*[2] * rank, 2, 3), low=-1, high=1)
    return call(x, filters, strides=[1, *[2] * rank, 1], padding="SAME", batch_dims=len(batch))


def pooling(draw, channels_first=False):
    draw.channels_first, rank, name = channels_first, 3 if "3D" in draw.name else 2, draw.name
    attributes, counts = _window(draw, rank, may_be_explicit=False)
    sizes, window = [draw.integer(3, 5) for _ in range(rank)], np.array([draw.integer(2, 3) for _ in range(rank)])
    attributes["ksize"] = _in_layout(draw, window.tolist())
    x, dy = draw.distinct(_in_layout(draw, sizes, 2, 2)), draw.array(_in_layout(draw, counts(sizes, window), 2, 2))
    operands = [ints(*attributes.pop("ksize")), ints(*attributes.pop("strides"))] if "V2" in name else []
    if "Argmax" in name:
        attributes = {**attributes, "include_batch_in_index": draw.flag()}
        del attributes["data_format"]
    if "Grad" not in name:
        return call(x / 8 if "Avg" in name else x, *operands, **attributes)
    if "Avg" in name:
        return call(ints(*x.shape), dy, **attributes)
    if "Argmax" in name:
        offsets = np.arange(2).reshape(2, 1, 1, 1) * x[0].size * attributes["include_batch_in_index"]
        return call(x, dy, draw.indices(dy.shape, x[0].size, np.int64) + offsets, **attributes)
    y = _max_pool(x, attributes, operands)
    return call(x, y, draw.array(x.shape) if "GradGrad" in name else dy, *operands, **attributes)


def _max_pool(x, attributes, operands):
    return on_host("tf.MaxPoolV2" if operands else "tf.MaxPool", x, *operands, **attributes)[0]


_POOLS = "MaxPool MaxPoolGrad AvgPool AvgPoolGrad MaxPool3D MaxPool3DGrad AvgPool3D AvgPool3DGrad"
_MAX_POOL_GRADIENTS = "MaxPoolGrad MaxPoolGradV2 MaxPoolGradGrad MaxPoolGradGradV2 MaxPool3DGrad MaxPool3DGradGrad"
row("MaxPool MaxPoolV2 AvgPool AvgPoolGrad AvgPool3D AvgPool3DGrad", rounds=2)(pooling)
# For these, a NaN's effect depends on its position: in the CPU kernel's vector loop, or beside XLA's padding.
row(f"MaxPool3D {_MAX_POOL_GRADIENTS}", rounds=2, harsh=NO_NAN)(pooling)
row(_MAX_POOL_GRADIENTS, compiles=False)(pooling)
row("MaxPoolGrad", (i32,), harsh=())(pooling)
row("MaxPoolWithArgmax MaxPoolGradWithArgmax", rounds=3)(pooling)
row("MaxPool AvgPool", (f16, f64))(pooling)
row("MaxPool", (i32,))(pooling)
row(_POOLS, rounds=2, xla=True, harsh=())(lambda draw: pooling(draw, channels_first=True))


@row("MaxPoolGrad MaxPool3DGrad MaxPoolGradGrad MaxPool3DGradGrad", differs=True, harsh=())
def tied_maxima(draw):
    rank = 3 if "3D" in draw.name else 2
    x, y = np.ones((1, *[4] * rank, 1), f32), np.ones((1, *[2] * rank, 1), f32)
    window = {"ksize": [1, *[3] * rank, 1], "strides": [1, *[2] * rank, 1], "padding": "SAME"}
    return call(x, y, draw.array((x if "GradGrad" in draw.name else y).shape), **window)


@row("ExtractImagePatches", (f32, i32), rounds=2)
def image_patches(draw):
    window = {"ksizes": [1, 2, 3, 1], "strides": [1, 2, 1, 1], "rates": [1, 1, draw.integer(1, 2), 1]}
    return call(draw.array((2, 5, 6, 2)), padding=draw.choice("SAME", "VALID"), **window)


@row("ExtractVolumePatches", rounds=2)
def volume_patches(draw):
    window = {"ksizes": [1, 2, 1, 2, 1], "strides": [1, 2, 1, 3, 1]}
    return call(draw.array((2, 3, 4, 5, 2)), padding=draw.choice("SAME", "VALID"), **window)


@row("Dilation2D Dilation2DBackpropInput Dilation2DBackpropFilter", WIDE)
@row("Dilation2D Dilation2DBackpropInput Dilation2DBackpropFilter", (i32,), harsh=())
def dilation(draw):
    dy = [draw.array((2, 3, 5, 2))] * ("Backprop" in draw.name)
    return call(
        draw.array((2, 5, 5, 2)), draw.array((2, 2, 2)), *dy, strides=[1, 2, 1, 1], rates=[1, 1, 2, 1], padding="SAME"
    )


def _normalized(draw):
    layout = draw.choice("NHWC", "NCHW", *["NDHWC"] * ("V3" in draw.name))
    shape = [3 if letter == "C" else draw.integer(2, 3) for letter in layout]
    return shape, {"data_format": layout, "is_training": draw.flag(), "epsilon": 0.01}


@row("FusedBatchNorm", rounds=2)
@row("FusedBatchNormV2 FusedBatchNormV3", (f16, bf16, f32), canonical=lambda *results: results[:5])
def batch_norm(draw, is_training=True):
    shape, attributes = _normalized(draw)
    attributes["is_training"] = is_training
    return call(
        draw.array(shape), *draw.positive((4, 3), f32), exponential_avg_factor=draw.choice(1.0, 0.25), **attributes
    )


@row("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", rounds=2, canonical=lambda *results: results[:3])
def batch_norm_inference(draw):
    """TensorFlow leaves the reserved results uninitialized."""
    return batch_norm(draw, is_training=False)


@row("FusedBatchNormGrad", rounds=3)
@row("FusedBatchNormGradV2 FusedBatchNormGradV3", (f16, bf16, f32), rounds=2)
def batch_norm_grad(draw):
    shape, attributes = _normalized(draw)
    if not attributes["is_training"] and attributes["data_format"] == "NCHW":  # TensorFlow's CPU kernel lacks this.
        shape, attributes["data_format"] = [*shape[:1], *shape[2:], 3], "NHWC"
    saved = [*draw.positive((3, 3), f32), *[np.float32(0)] * ("V3" in draw.name)]
    return call(draw.array(shape), draw.array(shape), *saved, **attributes)


@row("LRN LRNGrad", rounds=2, harsh=TIES)  # TensorFlow multiplies by a band matrix, which spreads a NaN.
def local_response_norm(draw):
    x, dy = draw.array((2, 2, 2, 2, 6))
    y = x / (2 + 0.5 * np.apply_along_axis(np.convolve, -1, x * x, np.ones(3, f32), "same")) ** 0.75
    return call(*([dy, x, y] if "Grad" in draw.name else [x]), depth_radius=1, bias=2.0, alpha=0.5, beta=0.75)


# TensorFlow makes a NaN of an infinity whose weight is 0, for some of the pixels that have that weight.
@row("ResizeBilinear ResizeBicubic ResizeArea", (f32, f64, u8), rounds=3, harsh=TIES)
@row("ResizeNearestNeighbor", (f32, f64, u8), rounds=3)
@row("ResizeBilinearGrad ResizeBicubicGrad ResizeNearestNeighborGrad", rounds=4, harsh=TIES)
def resize(draw):
    images, size = (
        draw.array((2, draw.integer(1, 6), draw.integer(1, 6), 2)),
        ints(draw.integer(1, 9), draw.integer(1, 9)),
    )
    flags = draw.choice({}, {"align_corners": True}, {} if "Area" in draw.name else {"half_pixel_centers": True})
    if "Grad" not in draw.name or "Nearest" in draw.name:
        return call(images, size, **flags)
    return call(draw.array((2, *size, 2)), images, **flags)


@row("ScaleAndTranslate ScaleAndTranslateGrad", rounds=10, harsh=())
def scale_and_translate(draw):
    images, size = draw.array((1, 6, 5, 2)), ints(draw.integer(2, 9), draw.integer(2, 9))
    kind = draw.choice("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic")
    operands = (draw.array((1, *size, 2)), images) if "Grad" in draw.name else (images, size)
    return call(
        *operands, np.float32(size / [6, 5]), draw.array((2,), low=-1, high=1), kernel_type=kind, antialias=draw.flag()
    )


@row("FakeQuantWithMinMaxArgs", rounds=2)
@row("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", rounds=2, harsh=NO_NAN)  # XLA on CPUs drops it.
@row(
    "FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannelGradient",
    rounds=2,
)
def fake_quantize(draw):
    tensors = draw.array((1 + ("Gradient" in draw.name), 5, 3))
    steps = {"num_bits": draw.integer(2, 8), "narrow_range": draw.flag()}
    if "Args" in draw.name:
        return call(*tensors, min=-1.25, max=2.0, **steps)
    low, high = draw.gentle((2, 3) if "Channel" in draw.name else (2,), low=0.25)
    return call(*tensors, np.asarray(-low), np.asarray(high), **steps)


def fake_quantize_at_ties(draw):
    """A symmetric range puts zero at a tie, and the values are the steps and the points halfway between them."""
    bound, bits, is_narrow = draw.choice(1, 3, 6, 0.7), draw.choice(4, 8), draw.flag()
    count = 2**bits - 1 - is_narrow
    x = (np.arange(-count - 3, count + 4) * (bound / count)).astype(f32)[:, None]
    tensors, steps = [np.ones_like(x)] * ("Gradient" in draw.name) + [x], {"num_bits": bits, "narrow_range": is_narrow}
    if "Args" in draw.name:
        return call(*tensors, min=-bound, max=bound, **steps)
    high = np.full((1,) * ("Channel" in draw.name), bound, f32)
    return call(*tensors, np.asarray(-high), high, **steps)


for _form in ("Args", "Vars", "VarsPerChannel"):
    row(f"FakeQuantWithMinMax{_form} FakeQuantWithMinMax{_form}Gradient", rounds=5, differs=True)(fake_quantize_at_ties)


@row("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsGradient")
def fake_quantize_without_a_range(draw):
    return call(*draw.gentle((1 + ("Gradient" in draw.name), 5)), np.float32(0), np.float32(0))


# Each optimizer's operands: `v` is a variable, `s` a scalar, `g` the gradient, `p` a negative power and `n` a step.
_OPTIMIZERS = {
    "AdaMax": ("vvvsssssg", ()),
    "Adadelta": ("vvvsssg", ()),
    "Adagrad": ("vvsg", ["update_slots"]),
    "AdagradDA": ("vvvgsssn", ()),
    "AdagradV2": ("vvssg", ["update_slots"]),
    "Adam": ("vvvssssssg", ["use_nesterov"]),
    "AdamWithAmsgrad": ("vvvvssssssg", ()),
    "AddSign": ("vvssssg", ()),
    "CenteredRMSProp": ("vvvvssssg", ()),
    "Ftrl": ("vvvgsssp", ["multiply_linear_by_lr"]),
    "FtrlV2": ("vvvgssssp", ["multiply_linear_by_lr"]),
    "GradientDescent": ("vsg", ()),
    "KerasMomentum": ("vvsgs", ["use_nesterov"]),
    "Momentum": ("vvsgs", ["use_nesterov"]),
    "PowerSign": ("vvssssg", ()),
    "ProximalAdagrad": ("vvsssg", ()),
    "ProximalGradientDescent": ("vsssg", ()),
    "RMSProp": ("vvvssssg", ()),
}
_ONLY_DENSE = ("AdaMax", "Adam", "AdamWithAmsgrad", "AddSign", "GradientDescent", "PowerSign")


@row(" ".join(f"ResourceApply{name}" for name in _OPTIMIZERS), WIDE, rounds=2)
# The sparse kernels factor a moving average differently, which decides whether an infinite one becomes NaN.
@row(
    " ".join(f"ResourceSparseApply{name}" for name in _OPTIMIZERS if name not in _ONLY_DENSE),
    WIDE,
    harsh=("nan", "denormal", "ties"),
)
@row("ResourceApplyAdam ResourceApplyMomentum ResourceApplyGradientDescent", (f16, bf16))
def optimizer(draw):
    (pattern, flags), is_sparse = _OPTIMIZERS[draw.name.partition("Apply")[2]], "Sparse" in draw.name
    makers = {
        "v": lambda: [Variable(draw.gentle((4, 3), low=0.6, high=0.75))],
        "s": lambda: [draw.gentle((), low=0.1, high=0.8)],
        "g": lambda: [draw.array((3, 3)), draw.index([2, 0, 2])] if is_sparse else [draw.array((4, 3))],
        "p": lambda: [np.asarray(draw.choice(-0.5, -0.25), draw.dtype)],
        "n": lambda: [np.int64(2)],
    }
    return call(
        *[operand for letter in pattern for operand in makers[letter]()], **{flag: draw.flag() for flag in flags}
    )
