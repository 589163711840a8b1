import ml_dtypes
import numpy as np

from tests.ops.table import (
    COMPLEX,
    FINITE,
    FLOATS,
    INEXACT,
    INTEGERS,
    NO_NAN,
    NUMBERS,
    REALS,
    SIGNED,
    WIDE,
    bf16,
    boolean,
    c64,
    c128,
    call,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    row,
    string,
    u8,
    u16,
    u32,
    u64,
)


@row(
    "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Exp Expm1 Log Log1p Rsqrt Sigmoid Sin Sinh Sqrt Tan Tanh", (*FLOATS, c64)
)
@row("Reciprocal Inv", (*FLOATS, c64))
@row("Ceil Floor IsFinite IsInf IsNan Elu Selu Softplus Softsign", FLOATS)
@row("Erf Erfc Digamma", (f16, f32))
@row("Lgamma", (f16, *WIDE), harsh=("nan", "inf", "ties"))  # The C library half sees a denormal, and gives 104.
@row("Abs Round Relu Relu6", REALS)
@row("Neg Sign Square", NUMBERS)
@row("Invert PopulationCount", INTEGERS)
@row("LogicalNot", (boolean,))
@row("Conj", COMPLEX)
@row("Rint Digamma Erfinv Ndtri BesselI0e BesselI1e", WIDE)
def unary(draw):
    return call(draw.with_edges(draw.choice((5, 9), (2, 3, 8))))


@row("Neg Exp Sigmoid Relu Erf Softplus", rounds=4)
@row(
    "Erf Erfc BesselI0 BesselI1 BesselJ0 BesselJ1 Dawsn FresnelSin FresnelCos", WIDE, harsh=("nan", *FINITE)
)  # Eigen: erf(inf) = NaN.
def any_shape(draw):
    return call(draw.array())


@row("BesselK0 BesselK0e BesselK1 BesselK1e BesselY0 BesselY1 Spence", WIDE, harsh=("nan", "ties"))  # In their domain.
def positive(draw):
    return call(draw.positive((3, 4)))


@row("Real Imag Angle ComplexAbs", COMPLEX)
def complex_part(draw):
    return call(draw.array(), Tout=f32 if draw.dtype == c64 else f64)


@row("Add AddV2 Sub Mul SquaredDifference Equal NotEqual", NUMBERS)
@row("Maximum Minimum Greater GreaterEqual Less LessEqual", (*REALS, u8))
@row("RealDiv Div DivNoNan MulNoNan Xdivy", (*FLOATS, c64))
@row("Xlogy Xlog1py", (*WIDE, c64))
@row("Atan2 FloorMod", FLOATS)
@row("Pow", WIDE)
@row("Pow", (f16, bf16), harsh=("nan", "inf", "ties"))  # The C library sees their denormals.
@row("Mod TruncateMod FloorDiv TruncateDiv NextAfter", WIDE)
@row("BitwiseAnd BitwiseOr BitwiseXor", INTEGERS)
@row("LeftShift RightShift", INTEGERS, differs=True)
@row("LogicalAnd LogicalOr Equal NotEqual", (boolean,))
@row("Add Equal NotEqual", (string,))
def binary(draw):
    return call(*draw.pair())


@row("RealDiv Div DivNoNan MulNoNan Xdivy Xlogy Xlog1py Pow Atan2 FloorMod FloorDiv Mod Maximum Minimum", WIDE)
def all_pairs_of_edges(draw):
    edges = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -2.5, 7], draw.dtype)
    return call(edges[:, None], edges)


@row("AddV2 Mul RealDiv DivNoNan MulNoNan Maximum Minimum Less GreaterEqual Equal NotEqual", (f32,), differs=True)
@row("AddV2 Mul RealDiv DivNoNan MulNoNan Maximum Less Equal NotEqual", (f16, bf16, f64), compiles=False)
def all_pairs_of_tiny_and_huge(draw):
    info = ml_dtypes.finfo(draw.dtype)
    edges = np.array([0, float(info.tiny) / 4, float(info.tiny) / -2, info.tiny, 0.25, 4, info.max, 1], draw.dtype)
    return call(edges[:, None], edges)


@row("Div FloorDiv FloorMod TruncateDiv", (*SIGNED, u8, u64))
@row("Mod TruncateMod", (i32, i64))
def integer_division(draw):
    divisors = draw.array((7,), low=-9, high=9)
    return call(draw.array((5, 7), low=-100, high=100), np.where(divisors == 0, 4, divisors))


@row("Pow", (i32, i64))
def integer_power(draw):
    return call(draw.array((4, 1)), draw.array((9,), low=0, high=70))


@row("Pow", COMPLEX, slack=10)
def complex_power(draw):
    return call(*draw.pair(draw.array))


@row("Equal NotEqual", rounds=2)
def incompatible_shapes(draw):
    return call(draw.array((2, 3)), draw.array((draw.choice(3, 4),)), incompatible_shape_error=False)


@row("Igamma Igammac IgammaGradA RandomGammaGrad", WIDE, slack=10, harsh=("nan", "ties"))  # In their domain.
@row("Complex")
def positive_pair(draw):
    return call(*draw.pair(draw.positive))


@row("Complex", (f64,))
def complex_of_edges(draw):
    return call(*draw.pair(), Tout=c128)


@row("Polygamma Zeta", WIDE)
def of_whole_order(draw):
    return call(draw.array((3, 1), i32, 2, 4).astype(draw.dtype), draw.positive((4,)))


@row("Betainc", WIDE)
def betainc(draw):
    return call(draw.positive((5,)), draw.positive((5,)), draw.array((5,), low=0, high=1))


@row("ReciprocalGrad InvGrad RsqrtGrad SqrtGrad", INEXACT)
def gradient_of_a_pole(draw):
    """No `dy` is 0: times infinity, that is 0 in TensorFlow's scalar loop and NaN in its vector loop."""
    shape = (*draw.shape(), 3)
    return call(draw.array(shape, high=7), draw.gentle(shape, high=7))


@row("SigmoidGrad TanhGrad", INEXACT)
@row("ReluGrad Relu6Grad EluGrad SeluGrad SoftplusGrad SoftsignGrad", FLOATS)
@row("Cross", (f32, i64))
def gradient(draw):
    shape = (*draw.shape(), 3)
    return call(draw.array(shape, high=7), draw.array(shape, high=7))


@row("ReluGrad Relu6Grad", compiles=False)
def masked_gradient_of_edges(draw):
    return call(draw.with_edges((40,)), draw.with_edges((40,)))


@row("LeakyRelu LeakyReluGrad", FLOATS)
def leaky(draw):
    return call(*[draw.with_edges((20,)) for _ in range(1 + ("Grad" in draw.name))], alpha=draw.choice(0.25, 1.5, -0.5))


@row("ApproximateEqual", WIDE)
def approximate_equal(draw):
    return call(draw.array((20,)), draw.array((20,)), tolerance=1.5)


@row("Cast", (*NUMBERS, u8, u64, boolean), rounds=4)
def cast(draw):
    target = draw.choice(*FLOATS, i8, i32, i64, u16, u32, c64, c128, boolean)
    return call(draw.array(low=0 if target.kind == "u" else -100, high=100), DstT=target)


@row("Cast", WIDE, rounds=2, slack=0)
def cast_to_fewer_bits(draw):
    return call(draw.with_edges((40,)), DstT=draw.choice(bf16, f16) if draw.dtype == f32 else f32, Truncate=draw.flag())


@row("Bitcast", (u8, i16, f32, i64), rounds=3, slack=0)
def bitcast(draw):
    target = draw.choice(i8, u16, i32, u64, c64)
    last = [target.itemsize // draw.dtype.itemsize] * (target.itemsize > draw.dtype.itemsize)
    return call(draw.array((*draw.shape(0, 2), *last), low=0), type=target)


@row("Select", (f32, i64, string), rounds=3)
def select(draw):
    shape = draw.shape()
    return call(draw.array(draw.choice((), shape[:1], shape), boolean), draw.array(shape), draw.array(shape))


@row("SelectV2", (*NUMBERS, string))
def select_v2(draw):
    shape = draw.shape()
    return call(
        draw.array(draw.broadcastable(shape), boolean), draw.array(shape), draw.array(draw.broadcastable(shape))
    )


@row("ClipByValue", WIDE, harsh=())
def clip_with_nan(draw):
    return call(*np.array([[np.nan, 5, -5, 5, -5], [0, np.nan, np.nan, 0, 0], [1, 1, 1, np.nan, np.nan]], draw.dtype))


@row("ClipByValue", REALS, harsh=NO_NAN)  # With a NaN, TensorFlow's XLA takes a shortcut on CPUs.
def clip(draw):
    shape = draw.shape()
    return call(
        draw.array(shape), draw.array(draw.choice((), shape), high=0), draw.array(draw.choice((), shape), low=0)
    )


@row("AddN", NUMBERS)
def add_n(draw):
    shape = draw.shape()
    return call([draw.array(shape) for _ in range(draw.integer(1, 4))])
