"""Where TensorFlow's shape inference treats an op specially, which mostly means that it knows less than our rules.

Only `tf-shape-inference` heeds these. Legalization uses all that the rules know.
"""

from collections.abc import Callable, Sequence
from functools import cache

from workbench.dialects.tf import facts
from workbench.dialects.tf_executor.ops import V1_FORWARDERS
from workbench.ir import Op, Shape, TensorType, Type
from workbench.ops.partial import Partial
from workbench.ops.shape_rules import replaced

CASTS = ("tf.Cast", "tensor.cast")
RESTORES = ("tf.Restore", "tf.RestoreV2")
LIST_CONSTRUCTORS = ("tf.EmptyTensorList", "tf.TensorListReserve", "tf.TensorListFromTensor")
"""The lists whose item type is inferred from what is written to them."""

TAKES_ANY_SHAPE = frozenset(
    {*V1_FORWARDERS, "tf_executor.NextIteration.Sink", "tf_executor.fetch", "tf_executor.yield", "tf_device.return"}
)
"""The ops of other dialects whose operands may be refined."""

KNOWN_BY_ELEMENT = frozenset({"tf.Shape", "tf.Pack", "tf.ConcatV2", "tf.GatherV2"})
"""The ops through which a vector is followed although some of its elements are not known."""

FOLDS_FROM_TYPES = frozenset({"tf.Shape", "tf.Rank", "tf.Size", "tf.TensorListElementShape"})

NEUTRAL_ELEMENTS = {"tf.AddV2": 0, "tf.Mul": 1}
"""With such an operand a commutative op folds to the other one, and so its operands are not reordered."""

SCALAR_FUNCTIONS = {
    "tf.XlaReduceWindow": ("computation",),
    "tf.XlaSelectAndScatter": ("select", "scatter"),
    "tf.XlaVariadicReduceV2": ("reducer",),
    "tf.XlaVariadicSort": ("comparator",),
}
"""The attributes that name functions of scalars."""

DATASET_FUNCTIONS = {"tf.MapDataset": "f", "tf.TakeWhileDataset": "predicate", "tf.ReduceDataset": "f"}
"""The attribute that names a function of the op's state, an element of its dataset, and its other operands."""

_READ_BY_SHAPE_FUNCTION = {
    f"tf.{name}": attributes.split()
    for names, attributes in {
        "Equal NotEqual": "incompatible_shape_error",
        "All Any EuclideanNorm Max Mean Min Prod ReduceJoin Sum": "keep_dims",
        "MatMul": "transpose_a transpose_b",
        "BatchMatMul BatchMatMulV2 BatchMatMulV3": "adj_x adj_y",
        "Qr": "full_matrices",
        "Svd": "compute_uv",
        "SelfAdjointEigV2": "compute_v",
        "Squeeze": "squeeze_dims",
        "OneHot Pack Unpack": "axis",
        "ReverseSequence": "batch_dim",
        "DepthToSpace SpaceToDepth": "data_format",
        "StridedSlice": "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask",
        "GatherV2 ResourceGather": "batch_dims",
        "Conv": "batch_dims data_format dilations groups",
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": "data_format is_training",
        "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3": "data_format is_training",
    }.items()
    for name in names.split()
}
_CONVOLUTIONS = ("tf.Conv2D", "tf.Conv3D")


def lacks_attribute(op: Op) -> bool:
    """Whether the shape function reads an attribute that the op leaves at its default, and so gives up."""
    return not all(name in op for name in _READ_BY_SHAPE_FUNCTION.get(op.name, ()))


def _without_windows(op: Op, operands: Sequence[Partial], shape: Shape) -> Shape:
    """Even with `SAME` padding, a size is not inferred unless the filter's is known."""
    first = 2 if op.get("data_format", "").startswith("NC") else 1
    window = dict(enumerate(operands[1].sizes(len(shape))[:-2], first))
    return tuple(None if window.get(axis, 0) is None else size for axis, size in enumerate(shape))


def _without_set_size(op: Op, operands: Sequence[Partial], shape: Shape) -> Shape:
    axis = operands[1].integer
    return (None,) * len(shape) if axis is None else replaced(shape, axis, None)


_VAGUER: dict[str, Callable[[Op, Sequence[Partial], Shape], Shape | None]] = {
    **dict.fromkeys(_CONVOLUTIONS, _without_windows),
    "tf.XlaSetDynamicDimensionSize": _without_set_size,
    **dict.fromkeys(("tf.XlaSvd", "tf.XlaSelfAdjointEig", "tf.ResourceCountUpTo"), lambda op, operands, shape: None),
    **dict.fromkeys(
        [f"tf.Segment{name}" for name in ("Sum", "Prod", "Min", "Max", "Mean")]
        + [f"tf.SparseSegment{name}" for name in ("Sum", "Mean", "SqrtN")],
        lambda op, operands, shape: (None, *shape[1:]),
    ),
    **dict.fromkeys(
        ("tf.Conv3DBackpropInputV2", "tf.DepthwiseConv2dNativeBackpropInput"),
        lambda op, operands, shape: operands[0].as_shape() or (None,) * len(shape),
    ),
}


def as_tensorflow_infers(op: Op, operands: Sequence[Partial], index: int, type_: Type) -> Type:
    """`type_`, which our rule gives to the result of `op` at `index`, less what TensorFlow's does not find."""
    if op.name == "tf.FusedBatchNormV3" and index == 5:  # What this holds is left to the device.
        return TensorType(None, type_.element)
    if op.name in _VAGUER and type_.shape is not None:
        return TensorType(_VAGUER[op.name](op, operands, type_.shape), type_.element)
    return type_


@cache
def has_type_of_operands(name: str) -> bool:
    return (known := facts(name)) is not None and "same_types" in known.traits


@cache
def is_never_evaluated(name: str) -> bool:
    """Whether MLIR infers the op's types by itself, in which case inference does not try to fold it."""
    return has_type_of_operands(name) or name in _CONVOLUTIONS
