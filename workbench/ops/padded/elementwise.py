"""Ops whose results at each place depend only on their operands at that place."""

from typing import Any

from workbench.ir import Shape
from workbench.ops.arrays import require
from workbench.ops.padded.rules import by_labels, padding_rule
from workbench.ops.padded.tensors import CannotPadError, Padded, Program, aligned, broadcast_sizes, common_size


@padding_rule("""
    Abs Acos Acosh Angle Asin Asinh Atan Atanh Cast Ceil ComplexAbs Conj Cos Cosh Exp Expm1 Floor Imag Invert IsFinite
    IsInf IsNan Log Log1p LogicalNot Neg PopulationCount Real Rint Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Square Tan
    Tanh
    Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor ClipByValue Complex DivNoNan Equal Greater GreaterEqual LeftShift
    Less LessEqual LogicalAnd LogicalOr Maximum Minimum Mul MulNoNan NextAfter NotEqual RightShift SelectV2
    SquaredDifference Sub Xdivy Xlog1py Xlogy
    BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1 BesselK0 BesselK0e BesselK1 BesselK1e BesselY0 BesselY1
    Dawsn Digamma Erf Erfc Erfinv FresnelCos FresnelSin Lgamma Ndtri Spence
    Elu LeakyRelu Relu Relu6 Selu Softplus Softsign
    Bucketize DeepCopy FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars OnesLike XlaReducePrecision XlaSharding ZerosLike
""")
def broadcasting(program: Program, *operands: Padded) -> Padded:
    sizes = broadcast_sizes(*[x.sizes for x in operands])
    return program.again(*[x.stretched(sizes) for x in operands])[0].sized(sizes)


@padding_rule("Div FloorDiv FloorMod Inv Mod Pow RealDiv Reciprocal TruncateDiv TruncateMod")
def dividing(program: Program, *operands: Padded) -> Padded:
    """Integers fail for a divisor of 0 and for a negative exponent."""
    sizes = broadcast_sizes(*[x.sizes for x in operands])
    *others, last = [x.stretched(sizes) for x in operands]
    return program.again(*others, last.masked(1) if last.dtype.kind in "iu" else last)[0].sized(sizes)


@padding_rule("Betainc CheckNumerics CheckNumericsV2 Igamma IgammaGradA Igammac Polygamma RandomGammaGrad Zeta")
def on_finite_numbers(program: Program, *operands: Padded) -> Padded:
    """These fail, or iterate for long, on what padding may hold."""
    sizes = broadcast_sizes(*[x.sizes for x in operands])
    return program.again(*[x.stretched(sizes).masked(1) for x in operands])[0].sized(sizes)


@padding_rule("""
    ApproximateEqual EluGrad FakeQuantWithMinMaxArgsGradient InvGrad LeakyReluGrad ReciprocalGrad Relu6Grad ReluGrad
    RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad SoftsignGrad SqrtGrad TanhGrad
""")
def of_one_shape(program: Program, *operands: Padded) -> Padded:
    alike = aligned(*operands)
    return program.again(*alike)[0].sized(alike[0].sizes)


@padding_rule("AddN AccumulateNV2")
def add_n(program: Program, inputs: list[Padded]) -> Padded:
    return of_one_shape(program, *inputs)


@padding_rule("Select")
def select(program: Program, condition: Padded, t: Padded, e: Padded) -> list[Padded]:
    axes = range(t.rank)
    return by_labels(program, [condition, t, e], [range(condition.rank), axes, axes], [axes])


@padding_rule("Bitcast")
def bitcast(program: Program, x: Padded) -> list[Padded]:
    dtype = program.op.result.type.dtype
    assert dtype is not None
    axes: list[Any] = list(range(x.rank - (dtype.itemsize > x.dtype.itemsize)))
    extra = [None] * (dtype.itemsize < x.dtype.itemsize)
    return by_labels(program, [x], [[*axes, None][: x.rank]], [[*axes, *extra]])


@padding_rule("BiasAdd BiasAddV1")
def bias_add(program: Program, x: Padded, bias: Padded, *, data_format: str = "NHWC") -> list[Padded]:
    channels = 1 if data_format.startswith("NC") else x.rank - 1
    return by_labels(program, [x, bias], [range(x.rank), [channels]], [range(x.rank)])


@padding_rule("DebugGradientIdentity DebugIdentity GuaranteeConst PlaceholderWithDefault XlaClusterOutput XlaSetBound")
def identity(program: Program, x: Padded, *hints: Padded) -> Padded:
    return x


@padding_rule("XlaOptimizationBarrier")
def barrier(program: Program, inputs: list[Padded]) -> list[Padded]:
    return [result.sized(x.sizes) for result, x in zip(program.again(*inputs), inputs, strict=True)]


@padding_rule("EnsureShape")
def ensure_shape(program: Program, x: Padded, *, shape: Any) -> Padded:
    """A device cannot fail, so the tensor is taken to have the shape."""
    stated: Shape | None = shape.shape
    if stated is None:
        return x
    require(len(stated) == x.rank, f"the operand does not have rank {len(stated)}")
    return x.sized(own if size is None else common_size([own, size]) for own, size in zip(x.sizes, stated, strict=True))


@padding_rule("AllToAll CollectiveGatherV2 CollectivePermute CollectiveReduceV2 CrossReplicaSum XlaAllReduce")
def exchange(program: Program, *operands: object) -> Padded:
    raise CannotPadError(
        "needs one shape in all replicas, but takes a tensor whose size is known only at run time; "
        "reduce it, or pad it with tf.pad"
    )
