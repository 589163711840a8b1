"""How much two correct implementations of an op may differ by rounding."""

from enum import Enum, auto
from functools import cache

from workbench.ops.definition import definition


class Rounding(Enum):
    NONE = auto()
    """Each element of a result is an element of an operand, up to its sign, or a constant."""
    ONCE = auto()
    """Each element is the exact result, rounded."""
    APPROXIMATES = auto()
    """Each element is within a few units in its last place."""
    ACCUMULATES = auto()
    """The error goes by the size of the terms, whose order is free, and may far exceed that of the result."""


_BY_FAMILY = {
    Rounding.NONE: """creation data_dependent diagonals gathering identities joining layout padding printing shapes
        slicing sorting strings tensor_lists variables""",
    Rounding.APPROXIMATES: "binary quantization sampling unary",
}
_TF_EXCEPTIONS = {
    Rounding.NONE: """Abs Bitcast Ceil ClipByValue Complex Conj DynamicStitch Floor Imag Max Maximum MaxPool MaxPool3D
        MaxPoolV2 MaxPoolWithArgmax Min Minimum Neg NextAfter Real Relu Relu6 Relu6Grad ReluGrad ResizeNearestNeighbor
        ResourceScatterUpdate Rint Round SegmentMax SegmentMin Select SelectV2 Sign TensorScatterUpdate
        UnsortedSegmentMax UnsortedSegmentMin XlaGather XlaKeyValueSort XlaOptimizationBarrier XlaPad XlaSort
        XlaVariadicSort""",
    Rounding.ONCE: """Add AddV2 AssignAdd AssignAddVariableOp AssignSub AssignSubVariableOp BiasAdd Cast Div LeakyRelu
        LeakyReluGrad Mul RealDiv Square Sub""",
    Rounding.APPROXIMATES: "Elu LinSpace Range Selu Softplus Softsign",
    Rounding.ACCUMULATES: "AccumulateNV2 AddN MirrorPadGrad SigmoidGrad TanhGrad",
}
_STABLEHLO = {
    Rounding.NONE: """abs bitcast_convert broadcast broadcast_in_dim ceil clamp complex concatenate constant
        dynamic_slice dynamic_update_slice floor gather imag iota maximum minimum negate optimization_barrier pad real
        reshape reverse round_nearest_afz round_nearest_even select sign slice sort transpose""",
    Rounding.ONCE: "add convert divide multiply subtract",
    Rounding.APPROXIMATES: """atan2 cbrt cosine exponential exponential_minus_one log log_plus_one logistic power rsqrt
        sine sqrt tan tanh""",
}
_BY_NAME = {
    f"{dialect}.{name}": kind
    for dialect, table in (("tf", _TF_EXCEPTIONS), ("stablehlo", _STABLEHLO))
    for kind, names in table.items()
    for name in names.split()
}


@cache
def rounding_of(name: str) -> Rounding:
    """Return how the ops called `name` round. One of which nothing is known is taken to accumulate."""
    family = definition(name).family
    by_family = (kind for kind, families in _BY_FAMILY.items() if family in families.split())
    return _BY_NAME.get(name) or next(by_family, Rounding.ACCUMULATES)
