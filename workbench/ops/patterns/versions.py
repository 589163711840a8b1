"""Ops that a newer or a more special op takes the place of."""

from collections.abc import Callable

from workbench.dialects.tf import RESOURCE, attribute
from workbench.ir import F32, I32, I64, Builder, Dense, DenseArray, Op, TensorType, Value
from workbench.ops.patterns.editing import build_for, carried_attributes, is_complex
from workbench.ops.patterns.rules import canonicalization
from workbench.ops.patterns.terms import Computed, Variable, equation, scalar, tf, x, y, z

_NEWER = "a newer op does the same"


def _of_rank(rank: int) -> Callable[[Value], bool]:
    return lambda value: value.type.rank == rank


def _is_static(value: Value) -> bool:
    return value.type.is_static


def _from_attribute(name: str) -> Callable[[Op], object]:
    return lambda op: attribute(op, name)


def _only_transposes(op: Op) -> bool:
    """The adjoint of a complex matrix is conjugated as well, which MatMul cannot do."""
    return not (is_complex(op.result.type) and (op.get("adj_x") or op.get("adj_y")))


_matrices = x.where(_of_rank(2)), y.where(_of_rank(2))
_product = tf.MatMul(
    x,
    y,
    transpose_a=_from_attribute("adj_x"),
    transpose_b=_from_attribute("adj_y"),
    grad_a=_from_attribute("grad_x"),
    grad_b=_from_attribute("grad_y"),
)
equation("use_matmul", tf.BatchMatMul(*_matrices), _product, "it has no batch", where=_only_transposes)
equation("use_matmul", tf.BatchMatMulV2(*_matrices), _product, "it has no batch", where=_only_transposes)

_block_shape = Computed(lambda op: Dense([op["block_size"]] * 2, I64))
_zero = Computed(lambda op: Dense(0, op.operands[0].type.element))
_convolved = [Variable(name) for name in ("lhs", "rhs", "strides", "padding", "lhs_dilation", "rhs_dilation", "groups")]

for _old, _new in [
    (tf.BatchMatMul(x.where(_is_static), y.where(_is_static)), tf.BatchMatMulV2(x, y)),
    (tf.BatchToSpace(x.where(_of_rank(4)), y.where(_of_rank(2))), tf.BatchToSpaceND(x, _block_shape, y)),
    (tf.BiasAddV1(x, y), tf.BiasAdd(x, y)),
    (tf.Gather(x, y), tf.GatherV2(x, y, scalar(0))),
    (tf.MatrixDiag(x.where(lambda x: x.type.dtype)), tf.MatrixDiagV3(x, scalar(0), scalar(-1), scalar(-1), _zero)),
    (tf.MatrixSetDiag(x, y), tf.MatrixSetDiagV3(x, y, scalar(0))),
    (tf.MatrixSetDiagV2(x, y, z), tf.MatrixSetDiagV3(x, y, z, align="LEFT_LEFT")),
    (tf.QuantizeAndDequantizeV2(x, y, z), tf.QuantizeAndDequantizeV4(x, y, z)),
    (tf.Variable(), tf.VariableV2()),
    (tf.XlaConv(*_convolved), tf.XlaConvV2(*_convolved)),
]:
    equation("use_newer_op", _old, _new, _NEWER)


@canonicalization("tf.Concat")
def use_concat_v2(op: Op) -> None:
    axis, *parts = op.operands
    op.replace_with(build_for(op, "tf.ConcatV2", [*parts, axis], op.result_types), _NEWER)


@canonicalization("tf.XlaReduce", "tf.XlaVariadicReduce")
def use_variadic_reduce_v2(op: Op) -> None:
    name, segments = "tf.XlaVariadicReduceV2", DenseArray([len(op.operands) // 2] * 2, I32)
    attributes = carried_attributes(name, op) | {"operandSegmentSizes": segments}
    op.replace_with(build_for(op, name, op.operands, op.result_types, attributes), _NEWER)


@canonicalization("tf.FusedBatchNorm")
def use_fused_batch_norm_v3(op: Op) -> None:
    types = [*op.result_types, TensorType(None, F32)]
    newer = Builder.before(op).op("tf.FusedBatchNormV3", op.operands, types, op.attributes)
    op.replace_with(newer.results[:-1], _NEWER)


@canonicalization("tf.NonMaxSuppressionV3")
def use_non_max_suppression_v4(op: Op) -> None:
    name, types = "tf.NonMaxSuppressionV4", [op.result.type, TensorType((), op.result.type.element)]
    op.replace_with(build_for(op, name, op.operands, types, carried_attributes(name)).results[0], _NEWER)


@canonicalization("tf.InitializeTableFromTextFile", "tf.LookupTableFind", "tf.LookupTableSize")
def use_table_handle(op: Op) -> None:
    """Each user gets a handle of its own, so only a table with a name stays one table."""
    table = op.operands[0].producer("tf.HashTable")
    if table and table.get("shared_name"):
        attributes = carried_attributes("tf.HashTableV2", table)
        handle = build_for(op, "tf.HashTableV2", [], [TensorType((), RESOURCE)], attributes).result
        name = f"{op.name}V2"
        newer = build_for(op, name, [handle, *op.operands[1:]], op.result_types, carried_attributes(name, op))
        op.replace_with(newer, _NEWER)
        if not table.is_used:
            table.erase(_NEWER)
