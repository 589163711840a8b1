import numpy as np

from tests.ops.table import FINITE, NO_NAN, WIDE, Quantized, bf16, call, f16, f32, i8, i16, i32, row, u8, u16, u32
from workbench.protos.messages import QuantizedConvolutionDimensions


def steps(draw, shape, dtype, limit=2**31):
    info = np.iinfo(dtype)
    return draw.gentle(shape, dtype, max(info.min, -limit), min(info.max, limit)).view(Quantized)


def ranges(draw, shape, may_have_axis=True):
    """An axis or -1, and the ends of the ranges along it. Some start above zero."""
    axis = draw.integer(-1, len(shape) - 1) if may_have_axis else -1
    low = draw.gentle(() if axis == -1 else (shape[axis],), None, -2.5, 0.5)
    return axis, low, np.asarray(low + draw.gentle(low.shape, None, 2.75, 4))


def mode_and_range(draw, shape):
    mode = draw.choice("MIN_COMBINED", "MIN_FIRST", "SCALED")
    axis, *ends = ranges(draw, shape, mode != "MIN_FIRST")
    return ends, {"mode": mode, "axis": axis, "narrow_range": draw.flag()}


# What a NaN becomes depends on the processor's conversion.
@row("QuantizeV2", rounds=7, harsh=NO_NAN)
def quantize(draw):
    ends, attributes = mode_and_range(draw, (3, 5))
    is_even = attributes["mode"] == "SCALED" and draw.flag()
    attributes |= {
        "T": draw.choice("qint8", "quint8", "qint16", "quint16"),
        "ensure_minimum_range": draw.choice(0.01, 2.0),
    }
    return call(
        draw.array((3, 5)), *ends, round_mode="HALF_TO_EVEN" if is_even else "HALF_AWAY_FROM_ZERO", **attributes
    )


@row("Dequantize", rounds=10)
def dequantize(draw):
    ends, attributes = mode_and_range(draw, (3, 5))
    dtype = draw.choice(f32, bf16) if attributes["mode"] == "MIN_COMBINED" else f32
    return call(steps(draw, (3, 5), draw.choice(i8, u8, i16, u16, i32)), *ends, dtype=dtype, **attributes)


@row("XlaDequantize", rounds=2, xla=True)
def dequantize_packed(draw):
    packed = draw.gentle(draw.shape(1, 3, may_be_empty=False), u32, 0, 2**32 - 1)
    return call(packed, min_range=-1.0, max_range=3.0, mode="MIN_COMBINED", transpose_output=draw.flag())


# With a NaN or an infinity among them, the smallest and largest values make no range.
@row("QuantizeAndDequantizeV2", WIDE, harsh=FINITE)
@row("QuantizeAndDequantizeV3", rounds=3, harsh=FINITE)
@row("QuantizeAndDequantizeV4", (f16, f32, f32), xla=True, harsh=())
def round_trip(draw):
    x, bits = draw.array((3, 5)), draw.integer(2, 4 if draw.dtype == f16 else 8)
    attributes = {"signed_input": draw.flag(), "range_given": draw.flag()}
    axis, *ends = ranges(draw, x.shape, not draw.name.endswith("V2"))
    attributes |= {"axis": axis, "narrow_range": draw.flag()}
    if draw.name.endswith("V3"):
        return call(x, *ends, np.int32(bits), **attributes)
    return call(x, *ends, num_bits=bits, round_mode=draw.choice("HALF_UP", "HALF_TO_EVEN"), **attributes)


@row("QuantizeAndDequantizeV2", rounds=2, differs=True)
def round_trip_at_ties(draw):
    x, mode = np.arange(-20, 20, dtype=f32) / 16, draw.choice("HALF_UP", "HALF_TO_EVEN")
    return call(x, np.float32(-1), np.float32(0.5), num_bits=4, range_given=True, round_mode=mode)


@row("QuantizeAndDequantizeV4Grad", rounds=3, harsh=FINITE)
def round_trip_grad(draw):
    axis, *ends = ranges(draw, (3, 5))
    return call(draw.array((3, 5)), draw.array((3, 5)), *ends, axis=axis)


def uniform(draw, prefix, dtype, axis=-1, size=0, zero=4):
    """Scales and zero points, and their attributes."""
    shape, info = () if axis == -1 else (size,), np.iinfo(dtype)
    values = {"axis": axis, "min_val": int(info.min), "max_val": int(info.max)}
    parameters = [draw.gentle(shape, f32, 0.01, 0.3), draw.gentle(shape, i32, max(info.min, -zero), zero)]
    return parameters, {f"{prefix}quantization_{name}": value for name, value in values.items()}


@row("UniformQuantize", rounds=3, differs=True, harsh=FINITE)
@row("UniformDequantize", rounds=3, differs=True)
def uniform_conversion(draw):
    dtype = draw.choice(i8, u8, i32)
    parameters, attributes = uniform(draw, "", dtype, draw.choice(-1, 1), 5)
    if draw.name == "UniformQuantize":
        return call(draw.array((3, 5)), *parameters, Tout=f"q{dtype}", **attributes)
    return call(steps(draw, (3, 5), dtype, 10**6), *parameters, Tout=f32, **attributes)


@row("UniformRequantize", rounds=4, differs=True)
def requantize(draw):
    old, new = draw.choice(i8, i32), i8
    first, attributes = uniform(draw, "input_", old, draw.choice(-1, 1), 5)
    second, more = uniform(draw, "output_", new, draw.choice(-1, 1), 5)
    return call(steps(draw, (3, 5), old, 1000), *first, *second, Tout=f"q{new}", **attributes, **more)


@row("UniformQuantizedClipByValue", rounds=2)
def uniform_clip(draw):
    (scales, zeros), attributes = uniform(draw, "", i32, draw.choice(-1, 0), 3)
    low, high = (draw.gentle(scales.shape, i32, *ends).view(Quantized) for ends in ((-60, -1), (0, 60)))
    return call(steps(draw, (3, 5), i32, 100), low, high, scales, zeros, **attributes)


def binary(lhs, rhs, *quantizations, **attributes):
    for _, more in quantizations:
        attributes |= more
    return call(lhs, rhs, *[array for parameters, _ in quantizations for array in parameters], **attributes)


@row("UniformQuantizedAdd", rounds=3, differs=True)
def uniform_add(draw):
    size = draw.choice(0, 5)
    sides = [
        uniform(draw, name, i32, axis if size else -1, size)
        for name, axis in (("lhs_", 1), ("rhs_", 0), ("output_", 1))
    ]
    return binary(steps(draw, (3, 5), i32, 1000), steps(draw, (5,), i32, 1000), *sides)


@row("UniformQuantizedDot", rounds=3, differs=True)
def uniform_dot(draw):
    sides = uniform(draw, "lhs_", i8), uniform(draw, "rhs_", i8), uniform(draw, "output_", i32)
    return binary(steps(draw, (3, 4), i8), steps(draw, (4, 5), i8), *sides, Tout="qint32")


@row("UniformQuantizedConvolution", rounds=2, differs=True)
def uniform_convolution(draw):
    numbers = QuantizedConvolutionDimensions(
        **{f"{side}_feature_dimension": 3 for side in ("input", "output", "kernel_output")},
        **{f"{side}_spatial_dimensions": [1, 2] for side in ("input", "output")},
        kernel_input_feature_dimension=2,
        kernel_spatial_dimensions=[0, 1],
    )
    sides = uniform(draw, "lhs_", i8), uniform(draw, "rhs_", i8, zero=0), uniform(draw, "output_", i32)
    padding, groups = draw.choice("SAME", "VALID", "EXPLICIT"), draw.integer(1, 2)
    return binary(
        steps(draw, (2, 6, 5, 2 * groups), i8),
        steps(draw, (2, 3, 2, 4), i8),
        *sides,
        Tout="qint32",
        padding=padding,
        explicit_padding=[1, 0, 2, 1] * (padding == "EXPLICIT"),
        window_strides=[draw.integer(1, 2), 1],
        rhs_dilation=[1, draw.integer(1, 2)],
        feature_group_count=groups,
        dimension_numbers=numbers.SerializeToString(),
    )
